//! Checks a chain line by line, needing nothing but the lines and the public key.

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::{Kind, Pruned, PublicKeys, Row, checkpoint::Export, keys::Seal};
use crate::model::{Digest, Outcome, Text};

/// The first bad record.
#[derive(Debug, Serialize, thiserror::Error)]
#[error("record {seq} {problem}")]
pub struct Flaw {
    pub seq: u64,
    pub problem: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Verified {
    pub records: u64,
    /// Retention has taken away the records up to this one.
    pub pruned_through: u64,
    pub views: u64,
    pub checkpoints: u64,
    /// Records after this one are chained, but no signature covers them yet.
    pub signed_through: u64,
}

#[derive(Deserialize)]
struct Envelope {
    seq: u64,
    record: Kind,
    follows: Digest,
    state_view_id: Option<Text>,
    view_version: Option<u64>,
    previous: Option<Digest>,
    receipt: Option<Text>,
    outcome: Option<Outcome>,
}

/// A view that may have further versions.
struct Chain {
    version: u64,
    newest: Digest,
    /// The receipts of its open streams, whose ends are recorded even after it has closed.
    streams: HashSet<Text>,
    is_closed: bool,
}

pub struct Verifier {
    keys: PublicKeys,
    /// The digest that the first record follows.
    start: Digest,
    /// Records that must be there, with their digests.
    known: Vec<(u64, Digest)>,
    last: Option<(Envelope, Digest)>,
    views: HashMap<Text, Chain>,
    verified: Verified,
}

impl Verifier {
    /// `keys` may be empty only for a ledger that has no checkpoint.
    pub fn new(keys: PublicKeys, known: Vec<(u64, Digest)>, pruned: &Pruned) -> Result<Self, Flaw> {
        if pruned.0.as_ref().is_some_and(|seal| !keys.accept("pruned", seal)) {
            let problem =
                format!("was removed, with all up to record {}, and not by retention", pruned.through());
            return Err(Flaw { seq: 1, problem });
        }
        let start = pruned.0.as_ref().map(|seal| seal.head).unwrap_or_default();
        let verified = Verified { pruned_through: pruned.through(), ..Verified::default() };
        Ok(Self { keys, start, known, last: None, views: HashMap::default(), verified })
    }

    /// For the export that starts with `header`.
    pub fn for_export(keys: PublicKeys, header: &str) -> Result<Self, String> {
        let Export { seal, pruned } =
            serde_json::from_str(header).map_err(|_| "its first line is not that of an export")?;
        if !keys.accept("export", &seal) {
            return Err(format!("its first line is not signed by {keys}"));
        }
        let known = (seal.through > 0).then_some((seal.through, seal.head)).into_iter().collect();
        Self::new(keys, known, &Pruned(pruned)).map_err(|flaw| flaw.to_string())
    }

    /// The number of the last record that has been checked, or pruned.
    pub fn position(&self) -> u64 {
        self.verified.pruned_through + self.verified.records
    }

    /// The number of the last record that is known to exist.
    pub fn expected(&self) -> u64 {
        self.known.iter().map(|(seq, _)| *seq).max().unwrap_or_default()
    }

    /// Also checks the columns by which `log` and `view show` find the record.
    pub fn check_row(&mut self, row: &Row) -> Result<(), Flaw> {
        self.check(&row.line)?;
        match &self.last {
            Some((line, _))
                if (line.seq, line.state_view_id.as_deref(), line.view_version)
                    != (row.seq, row.view.as_deref(), row.version) =>
            {
                Err(flaw(line, "is filed under another number, view or version than its own"))
            }
            _ => Ok(()),
        }
    }

    pub fn check(&mut self, line: &str) -> Result<(), Flaw> {
        let seq = self.position() + 1;
        let record: Envelope = serde_json::from_str(line)
            .map_err(|error| Flaw { seq, problem: format!("was edited: it is no record ({error})") })?;
        if record.seq != seq {
            return Err(Flaw {
                seq,
                problem: format!("was removed or moved: record {} stands in its place", record.seq),
            });
        }
        match &self.last {
            Some((last, digest)) if *digest != record.follows => {
                return Err(flaw(
                    last,
                    &format!("was edited, or else the digest of it that record {seq} holds"),
                ));
            }
            None if record.follows != self.start => {
                return Err(flaw(&record, "was edited: it starts no chain"));
            }
            _ => {}
        }
        let digest = Digest::of(line.as_bytes());
        if self.known.iter().any(|known| known.0 == seq && known.1 != digest) {
            return Err(flaw(
                &record,
                "was edited: it is not the record that the ledger is known to hold there",
            ));
        }
        self.adopt(&record);
        match (record.record, &record.state_view_id) {
            (Kind::Checkpoint, _) => self.check_seal(&record, line)?,
            (Kind::ViewOpened, Some(view)) => {
                let chain =
                    Chain { version: 0, newest: digest, streams: HashSet::default(), is_closed: false };
                self.views.insert(view.clone(), chain);
                self.verified.views += 1;
            }
            (Kind::Observation, view) => match view.as_ref().and_then(|view| self.views.get_mut(view)) {
                Some(chain)
                    if (record.view_version, record.previous)
                        == (Some(chain.version + 1), Some(chain.newest)) =>
                {
                    (chain.version, chain.newest) = (chain.version + 1, digest);
                }
                _ => {
                    return Err(flaw(
                        &record,
                        "was edited: it does not follow the version before it in its view",
                    ));
                }
            },
            _ => {}
        }
        self.forget_if_ended(&record);
        (self.verified.records, self.last) = (self.verified.records + 1, Some((record, digest)));
        Ok(())
    }

    /// A view whose start has been pruned is followed from its first version that is left.
    fn adopt(&mut self, record: &Envelope) {
        if self.verified.pruned_through > 0
            && let (Some(view), Some(version), Some(newest)) =
                (&record.state_view_id, record.view_version, record.previous)
            && !self.views.contains_key(view)
        {
            let version = version.saturating_sub(1);
            self.views.insert(
                view.clone(),
                Chain { version, newest, streams: HashSet::default(), is_closed: false },
            );
        }
    }

    /// So that memory follows the views that are open at once, not the length of the ledger.
    fn forget_if_ended(&mut self, record: &Envelope) {
        let Some(view) = &record.state_view_id else { return };
        let Some(chain) = self.views.get_mut(view) else { return };
        chain.is_closed |= record.record == Kind::ViewClosed;
        match (&record.receipt, record.outcome) {
            (Some(receipt), Some(Outcome::Streaming)) => drop(chain.streams.insert(receipt.clone())),
            (Some(receipt), Some(_)) => drop(chain.streams.remove(receipt)),
            _ => {}
        }
        if chain.is_closed && chain.streams.is_empty() {
            self.views.remove(view);
        }
    }

    fn check_seal(&mut self, record: &Envelope, line: &str) -> Result<(), Flaw> {
        if self.keys.is_empty() {
            return Err(flaw(record, "is a checkpoint, and there is no public key to check it with"));
        }
        let seal =
            serde_json::from_str::<Seal>(line).ok().filter(|seal| self.keys.accept("checkpoint", seal));
        if seal.is_none_or(|seal| (seal.through + 1, seal.head) != (record.seq, record.follows)) {
            let from = self.verified.signed_through.max(self.verified.pruned_through) + 1;
            return Err(flaw(
                record,
                &format!("has no valid signature: it, or records from {from} on, were rewritten"),
            ));
        }
        (self.verified.signed_through, self.verified.checkpoints) =
            (record.seq, self.verified.checkpoints + 1);
        Ok(())
    }

    pub fn finish(self) -> Result<Verified, Flaw> {
        let (records, expected) = (self.position(), self.expected());
        if records < expected {
            return Err(Flaw {
                seq: records + 1,
                problem: format!("is missing: the tail up to record {expected} was cut off"),
            });
        }
        Ok(self.verified)
    }
}

fn flaw(record: &Envelope, problem: &str) -> Flaw {
    let version = record.view_version.map(|version| format!("@{version}")).unwrap_or_default();
    let view = record.state_view_id.as_ref().map(|view| format!(", {view}{version}")).unwrap_or_default();
    let receipt = record.receipt.as_ref().map(|receipt| format!(", {receipt}")).unwrap_or_default();
    Flaw { seq: record.seq, problem: format!("({}{view}{receipt}) {problem}", record.record) }
}
