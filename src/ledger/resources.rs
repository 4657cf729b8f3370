//! The resource index: which version of each resource a view was shown, and who is writing to one.

use std::time::Duration;

use http::{HeaderName, header};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Books, Fault, View, books::State};
use crate::{model::Text, pack::Version};

/// How far back `Viewgate-View` can name a version of one resource.
const MAX_SIGHTINGS: usize = 16;
/// A write whose end could not be recorded must not block its resource for ever.
const MAX_TURN: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    pub copy: Text,
    /// `None` once the view has seen that it is gone.
    pub version: Option<Text>,
    /// Something that a replacing write would erase was trimmed or redacted.
    pub partial: bool,
    /// The values of [`Self::VARY`] that it was asked for with. A fresh look sends the same.
    pub asked: Option<[Option<Text>; 2]>,
    /// The version of the view in which it was first shown.
    pub at: u64,
    /// Where to look again, if it was seen by GraphQL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Box<Node>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    /// Of the endpoint.
    pub path: Text,
    pub kind: Text,
    pub id: Text,
}

impl Sighting {
    /// The request headers with which an origin's version may vary.
    pub const VARY: [HeaderName; 2] = [header::ACCEPT, header::ACCEPT_ENCODING];

    pub fn is_of(&self, version: &str) -> bool {
        self.version.as_deref().map(Version::bare) == Some(Version::bare(version))
    }
}

/// Oldest first.
#[derive(Default, Serialize, Deserialize)]
struct Sightings(Vec<Sighting>);

impl State for Sightings {
    const KIND: &'static str = "resource";
}

#[derive(Serialize, Deserialize)]
pub(super) struct Turn {
    pub process: String,
    holder: Text,
    until: Timestamp,
}

impl State for Turn {
    const KIND: &'static str = "turn";

    fn expires(&self) -> Option<Timestamp> {
        Some(self.until)
    }
}

impl Books {
    /// Oldest first.
    pub fn sightings(&mut self, view: &View, resource: &str) -> Result<Vec<Sighting>, Fault> {
        Ok(self
            .get::<Sightings>(&format!("{}/{resource}", view.id))?
            .map(|known| known.0.clone())
            .unwrap_or_default())
    }

    pub(super) fn foresee_resource(&mut self, view: &View, resource: &str) {
        self.foresee::<Sightings>(&format!("{}/{resource}", view.id));
    }

    /// With `only_if_known`, as for a 304, it counts only if the view was shown that version before.
    pub(super) fn sight(
        &mut self,
        view: &View,
        resource: &str,
        mut new: Sighting,
        only_if_known: bool,
    ) -> Result<(), Fault> {
        let key = format!("{}/{resource}", view.id);
        let known = self.get::<Sightings>(&key)?.map_or(&[][..], |known| &known.0);
        let same = |old: &&Sighting| new.version.as_deref().is_some_and(|version| old.is_of(version));
        match known.iter().filter(same).map(|old| old.partial).min() {
            Some(partial) => new.partial = partial && (only_if_known || new.partial),
            None if only_if_known || (new.version.is_none() && known.is_empty()) => return Ok(()),
            None => {}
        }
        if known.last().is_some_and(|last| {
            (&last.copy, &last.version, last.partial) == (&new.copy, &new.version, new.partial)
        }) {
            return Ok(());
        }
        let known = &mut self.edit_or_new::<Sightings>(&key)?.0;
        if known.len() == MAX_SIGHTINGS {
            // The newest of each copy is what a write binds to, so an outdated one goes first.
            let outdated = |at: &usize| known[at + 1..].iter().any(|later| later.copy == known[*at].copy);
            known.remove((0..known.len()).find(outdated).unwrap_or_default());
        }
        known.push(new);
        Ok(())
    }

    pub(super) fn forget_resources(&mut self, view: &str) -> Result<(), Fault> {
        for (key, _) in self.scan::<Sightings>(&format!("{view}/"))? {
            self.forget(Sightings::KIND, &key)?;
        }
        Ok(())
    }

    /// Writes to one resource go one at a time, whichever process they reach. False if another has the turn.
    pub fn take_turn(&mut self, resource: &str, holder: &Text) -> Result<bool, Fault> {
        if self.current::<Turn>(resource)?.is_some_and(|turn| turn.holder != *holder) {
            return Ok(false);
        }
        let turn = Turn {
            process: self.store.process()?.to_owned(),
            holder: holder.clone(),
            until: self.after(MAX_TURN),
        };
        self.put(resource, turn)?;
        Ok(true)
    }

    pub fn end_turn(&mut self, resource: &str, holder: &Text) -> Result<(), Fault> {
        if self.get::<Turn>(resource)?.is_some_and(|turn| turn.holder == *holder) {
            self.take::<Turn>(resource)?;
        }
        Ok(())
    }
}
