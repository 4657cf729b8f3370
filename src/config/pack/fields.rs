//! Field lists, with the shapes that they name written out.

use std::{collections::hash_map::Entry, sync::Arc};

use foldhash::HashMap;

use super::file::PackFile;
use crate::{
    config::{
        Problem,
        values::{List, Name, Spanned, items, parsed},
    },
    model::FieldPath,
};

/// Deeper than any API nests its objects, so reaching it means that a shape contains itself.
const MAX_NESTING: usize = 8;

#[derive(Default)]
struct Shown {
    fields: Vec<FieldPath>,
    prose: Vec<FieldPath>,
}

/// The `fields` and `prose` written out so far, by their text. Many routes show the same.
#[derive(Default)]
pub(super) struct Expanded(HashMap<[Vec<Name>; 2], [Arc<[FieldPath]>; 2]>);

impl Expanded {
    pub fn of(
        &mut self,
        fields: &Option<List>,
        prose: &Option<List>,
        file: &PackFile,
    ) -> Result<[Arc<[FieldPath]>; 2], Problem> {
        Ok(match self.0.entry([fields, prose].map(items)) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => {
                let mut shown = Shown::default();
                shown.add(&FieldPath::default(), fields, prose, file, 0)?;
                place.insert([shown.fields.into(), shown.prose.into()]).clone()
            }
        })
    }
}

impl Shown {
    fn add(
        &mut self,
        below: &FieldPath,
        fields: &Option<List>,
        prose: &Option<List>,
        file: &PackFile,
        depth: usize,
    ) -> Result<(), Problem> {
        let prose = items(prose).into_iter().map(|path| (path, true));
        for (path, is_prose) in prose.chain(items(fields).into_iter().map(|path| (path, false))) {
            let Some((prefix, name)) =
                path.get_ref().strip_suffix('>').and_then(|text| text.rsplit_once('<'))
            else {
                if is_prose { &mut self.prose } else { &mut self.fields }.push(below.join(&parsed(&path)?));
                continue;
            };
            let shape = file.shape.get(name).ok_or_else(|| {
                Problem::at(&path, format!("no shape `{name}`"))
                    .suggest(name, file.shape.keys().map(String::as_str))
            })?;
            if depth == MAX_NESTING {
                return Err(Problem::at(&path, format!("the shape `{name}` contains itself")));
            }
            let prefix = match prefix.trim_end_matches('.') {
                "" => FieldPath::default(),
                prefix => parsed(&Spanned::new(path.span(), prefix.to_owned()))?,
            };
            // Named under `prose`, a shape brings in only its prose.
            let kept = if is_prose { self.fields.len() } else { usize::MAX };
            self.add(&below.join(&prefix), &shape.fields, &shape.prose, file, depth + 1)?;
            self.fields.truncate(kept);
        }
        Ok(())
    }
}
