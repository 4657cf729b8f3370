//! From many needs to few grants, which cover no combination of operation and place that the needs did not.

use std::collections::{BTreeMap, BTreeSet};

use super::need::{Condition, FILES_FOR_A_FOLDER, Need, Seen};
use crate::model::Text;

/// No condition of the result is a [`Condition::Folder`].
pub(super) fn merged(needs: BTreeMap<Need, Seen>) -> Vec<(Need, Seen)> {
    let mut grants: Vec<_> = needs.into_iter().map(with_folders_settled).collect();
    drop_what_comes_with_others(&mut grants);
    let names: BTreeSet<Text> = grants.iter().flat_map(|(need, _)| need.at.keys().cloned()).collect();
    // The name with the most values first, so that ten repositories of one owner are one grant.
    let mut names = Vec::from_iter(names);
    names.sort_by_cached_key(|name| {
        std::cmp::Reverse(
            grants.iter().filter_map(|(need, _)| need.at.get(name)).collect::<BTreeSet<_>>().len(),
        )
    });
    for name in names {
        grants = along(&name, grants);
    }
    // The first grant that covers a read supplies its fields, so the config's order is kept, with what is new last.
    grants.sort_by_cached_key(|(need, _)| {
        (need.agent.clone(), need.connection.clone(), need.from.is_none(), need.clone())
    });
    grants
}

fn with_folders_settled((mut need, mut seen): (Need, Seen)) -> (Need, Seen) {
    for (name, files) in &mut seen.files {
        if let Some(condition @ Condition::Folder(_)) = need.at.get_mut(name) {
            let globs = match &*condition {
                Condition::Folder(folder) if files.len() >= FILES_FOR_A_FOLDER => {
                    [format!("{folder}/*")].into()
                }
                _ => std::mem::take(files),
            };
            *condition = Condition::Globs(globs);
        }
    }
    seen.files.retain(|_, files| !files.is_empty());
    (need, seen)
}

/// A handshake comes with any grant on its connection, and the start of a push with the push.
fn drop_what_comes_with_others(grants: &mut Vec<(Need, Seen)>) {
    let mut granted = BTreeMap::<(Text, Text), BTreeMap<Text, Vec<_>>>::new();
    for (need, seen) in grants.iter().filter(|(need, _)| need.is_safe && !need.is_implied) {
        let operations = granted.entry((need.agent.clone(), need.connection.clone())).or_default();
        seen.operations.keys().for_each(|id| operations.entry(id.clone()).or_default().push(need.at.clone()));
    }
    grants.retain_mut(|(need, seen)| {
        let Some(granted) = granted.get(&(need.agent.clone(), need.connection.clone())) else { return true };
        seen.operations.retain(|_, operation| {
            let mut places = operation.prepares.iter().filter_map(|id| granted.get(id)).flatten();
            !places.any(|at| need.at.iter().all(|(name, condition)| at.get(name) == Some(condition)))
        });
        !need.is_implied && !seen.operations.is_empty()
    });
}

/// Joins the grants that differ in nothing but their values of that parameter.
fn along(name: &Text, grants: Vec<(Need, Seen)>) -> Vec<(Need, Seen)> {
    let (mut kept, mut joined) = (Vec::new(), BTreeMap::<_, (BTreeSet<String>, Seen)>::new());
    for (mut need, seen) in grants {
        let Some(Condition::Globs(globs)) = need.at.get_mut(name) else {
            kept.push((need, seen));
            continue;
        };
        let globs = std::mem::take(globs);
        let rest = (Vec::from_iter(seen.operations.keys().cloned()), seen.flows, seen.most.clone());
        let (all, together) = joined.entry((need, rest)).or_default();
        all.extend(globs);
        together.add(seen);
    }
    kept.extend(joined.into_iter().map(|((mut need, _), (globs, seen))| {
        need.at.insert(name.clone(), Condition::Globs(globs));
        (need, seen)
    }));
    kept
}
