//! Resolved facts about a request's target.

use serde::{Serialize, Serializer, ser::SerializeMap};
use smallvec::SmallVec;

/// A string that is stored inline when short, as most names and values are.
pub type Text = compact_str::CompactString;
pub type Values = SmallVec<[Text; 1]>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Param {
    Known(Values),
    /// Needs the request's body or a lookup, and neither has been fetched yet.
    Pending,
    Unresolved,
}

impl Param {
    pub fn one(value: impl Into<Text>) -> Self {
        Self::Known(smallvec::smallvec![value.into()])
    }
}

/// An operation's parameters, in the order that it declares them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Params(Vec<(Text, Param)>);

impl Params {
    pub fn with_capacity(count: usize) -> Self {
        Self(Vec::with_capacity(count))
    }

    pub fn get(&self, name: &str) -> Option<&Param> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, param)| param)
    }

    /// The value of a parameter that has exactly one.
    pub fn single(&self, name: &str) -> Option<&str> {
        match self.get(name)? {
            Param::Known(values) if values.len() == 1 => values.first().map(Text::as_str),
            _ => None,
        }
    }

    pub fn set(&mut self, name: &str, param: Param) {
        match self.0.iter_mut().find(|(known, _)| known == name) {
            Some((_, slot)) => *slot = param,
            None => self.push(&name.into(), param),
        }
    }

    pub fn forget_pending(&mut self) {
        self.0.retain(|(_, param)| *param != Param::Pending);
    }

    /// `name` is new.
    pub fn push(&mut self, name: &Text, param: Param) {
        self.0.push((name.clone(), param));
    }

    /// All but those whose name starts with `_`, which are only steps towards others.
    pub fn public(&self) -> impl Iterator<Item = (&str, &Param)> {
        self.0.iter().filter(|(name, _)| !name.starts_with('_')).map(|(name, param)| (name.as_str(), param))
    }
}

/// One value is a string, several are a list, and an unresolved parameter is null.
impl Serialize for Param {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Known(values) => match values.as_slice() {
                [one] => one.serialize(serializer),
                many => many.serialize(serializer),
            },
            Self::Pending | Self::Unresolved => serializer.serialize_none(),
        }
    }
}

/// Leaves out what nothing needed to look up.
impl Serialize for Params {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (name, param) in self.public().filter(|(_, param)| **param != Param::Pending) {
            map.serialize_entry(name, param)?;
        }
        map.end()
    }
}
