//! Which of an operation's parameters say where it acts, and which only name one record of many.

use std::sync::Arc;

use foldhash::HashMap;

use crate::{
    model::Text,
    pack::{Operation, Pack, Rule, Source},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pin {
    Value,
    /// Only in a write that reaches `production` or further, where reach no longer tells two targets apart.
    Far,
    Folder,
    Most,
}

type Pins = Arc<[(Text, Pin)]>;

/// By pack and operation. Finding them takes a look at the whole pack.
#[derive(Default)]
pub(super) struct Places(HashMap<(Text, usize), Pins>);

impl Places {
    pub fn of(&mut self, pack: &Pack, operation: &Operation) -> Pins {
        let pins = self.0.entry((pack.name.clone(), operation.index)).or_insert_with(|| {
            let rules = operation.params.iter().filter(|rule| !rule.name.starts_with('_'));
            rules.filter_map(|rule| Some((rule.name.clone(), pin(pack, operation, rule)?))).collect()
        });
        pins.clone()
    }
}

fn pin(pack: &Pack, operation: &Operation, rule: &Rule) -> Option<Pin> {
    let (learning, name) = (&pack.learning, &rule.name);
    let in_path = operation.route.template.names().any(|hole| hole == name);
    match &learning.pin {
        _ if follows_from_the_id(pack, operation, rule) => None,
        _ if learning.most.contains(name) => Some(Pin::Most),
        _ if learning.folder.contains(name) => Some(Pin::Folder),
        // The next secret, or the next key, is a neighbour too.
        _ if in_path && matches!(operation.scope.as_str(), "secrets" | "admin") => Some(Pin::Value),
        _ if learning.far.contains(name) => Some(Pin::Far),
        Some(pinned) => pinned.contains(name).then_some(Pin::Value),
        None if in_path && !operation.route.is_one_segment(name) => Some(Pin::Folder),
        None => (!in_path || !names_a_record(pack, name)).then_some(Pin::Value),
    }
}

/// Every operation with that id gives it the same text.
fn follows_from_the_id(pack: &Pack, operation: &Operation, rule: &Rule) -> bool {
    let mut forms = pack.operations.iter().filter(|other| other.id == operation.id);
    matches!(&rule.sources[..], [Source::Text(text)] if text.names().next().is_none())
        && forms.all(|other| other.rule(&rule.name).is_some_and(|theirs| theirs.sources == rule.sources))
}

/// As `ticket` does in `/projects/{project}/tickets/{ticket}`: in every route that has it, it is the last hole and not
/// the first, and it follows a word.
fn names_a_record(pack: &Pack, name: &str) -> bool {
    let routes = pack.operations.iter().map(|operation| &operation.route.template);
    routes.filter(|route| route.names().any(|hole| hole == name)).all(|route| {
        route.names().skip(1).last() == Some(name) && !route.to_string().contains(&format!("}}/{{{name}}}"))
    })
}
