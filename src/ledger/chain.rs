//! Appending. Each record is one line of JSON that holds the digest of the line before it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{
    Books, Fault, Object, Query, Row, ViewState,
    books::State,
    store::{Result, StoreError},
    views::reference,
};
use crate::model::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A response that the agent was handed, with its receipt. Only these have a version.
    Observation,
    Intent,
    /// A request that ended with no response from the origin handed over.
    Receipt,
    ViewOpened,
    ViewClosed,
    /// What became of a held request: approved, denied, withdrawn or expired.
    Approval,
    /// A proxy began to use a config.
    Policy,
    AgentStopped,
    AgentResumed,
    OperatorAdded,
    OperatorRemoved,
    Checkpoint,
    /// Retention has taken away the records up to one that this names.
    Pruned,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A record's own fields, as a JSON object. They are written out before they reach the one writer.
#[derive(Clone, Debug)]
pub struct Entry {
    text: Vec<u8>,
    refers_to_itself: bool,
}

impl Entry {
    /// `fields` is a struct or map with at least one field, which always has a JSON form.
    pub fn of(fields: &impl Serialize) -> Self {
        Self { text: serde_json::to_vec(fields).unwrap_or_default(), refers_to_itself: false }
    }

    pub(super) fn replacing(&self, id: &str, with: &str) -> Self {
        Self { text: String::from_utf8_lossy(&self.text).replace(id, with).into(), ..*self }
    }

    /// Lets `hide` overwrite parts of the text.
    #[must_use]
    pub fn redacted(self, hide: impl FnOnce(&[u8]) -> Option<Vec<u8>>) -> Self {
        match hide(&self.text) {
            Some(hidden) => Self { text: String::from_utf8_lossy(&hidden).into_owned().into(), ..self },
            None => self,
        }
    }

    /// Makes its `state_view_ref` the version that it becomes, which only the writer knows.
    #[must_use]
    pub fn referring_to_itself(self) -> Self {
        Self { refers_to_itself: true, ..self }
    }
}

impl From<Object> for Entry {
    fn from(fields: Object) -> Self {
        Self { text: fields.finish(), refers_to_itself: false }
    }
}

/// The fields that [`Books::append`] puts before an entry's own.
pub(super) const ENVELOPE: [&str; 7] =
    ["seq", "record", "at", "follows", "state_view_id", "view_version", "previous"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Head {
    pub seq: u64,
    pub digest: Digest,
    /// The newest checkpoint.
    pub signed: u64,
}

impl State for Head {
    const KIND: &'static str = "head";
}

impl Books {
    /// A store that is behind the anchor has lost records. Going on from the anchor keeps that visible.
    pub(super) fn head(&mut self) -> Result<Head> {
        let stored = self.get::<Head>("")?.copied().unwrap_or_default();
        Ok(if stored.seq < self.anchor.head.seq { self.anchor.head } else { stored })
    }

    /// Returns the record's number, and its version if it is an observation.
    pub(super) fn append(&mut self, kind: Kind, view: Option<&str>, entry: &Entry) -> Result<(u64, u64)> {
        let head = self.head()?;
        // A gap is what `verify` can still see of a loss once the anchor has moved on.
        let seq = head.seq + 1 + u64::from(self.has_forked()?);
        let mut line = Object::reusing(std::mem::take(&mut self.line));
        line.value("seq", seq);
        line.value("record", kind);
        line.text("at", self.written_now.get_or_insert_with(|| format!("{:.3}", self.now)));
        line.digest("follows", head.digest);
        view.into_iter().for_each(|view| line.text("state_view_id", view));
        let state = match view.filter(|_| matches!(kind, Kind::Observation | Kind::ViewOpened)) {
            Some(view) => self.edit::<ViewState>(view)?,
            None => None,
        };
        let version = state.as_ref().filter(|_| kind == Kind::Observation).map(|state| {
            line.value("view_version", state.version + 1);
            line.digest("previous", state.previous);
            state.version + 1
        });
        if let Some((view, version)) = view.zip(version).filter(|_| entry.refers_to_itself) {
            line.text("state_view_ref", &reference(view, version));
        }
        let line = line.finish_with(&entry.text);

        let digest = Digest::of(&line);
        if let Some(state) = state {
            (state.version, state.previous) = (version.unwrap_or_default(), digest);
        }
        let text = simdutf8::basic::from_utf8(&line).map_err(StoreError::new)?;
        self.store.append(Row { seq, view, version, line: text })?;
        self.index(seq, text)?;
        let head = Head { seq, digest, signed: if kind == Kind::Checkpoint { seq } else { head.signed } };
        (*self.edit_or_new::<Head>("")?, self.anchor.appended) = (head, Some(head));
        self.line = line;
        Ok((seq, version.unwrap_or_default()))
    }

    pub fn rows(&mut self, query: &Query) -> std::result::Result<Vec<Row>, Fault> {
        Ok(self.store.rows(query)?)
    }

    pub fn last_seq(&mut self) -> std::result::Result<u64, Fault> {
        Ok(self.head()?.seq)
    }

    /// How many records no checkpoint covers yet.
    pub fn unsigned(&mut self) -> std::result::Result<u64, Fault> {
        Ok(self.head().map(|head| head.seq.saturating_sub(head.signed))?)
    }

    pub fn note_policy(&mut self, policy: Digest) -> std::result::Result<(), Fault> {
        self.append(Kind::Policy, None, &Entry::of(&serde_json::json!({ "policy": policy })))?;
        Ok(())
    }
}
