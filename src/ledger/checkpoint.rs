//! Signatures over the head of the chain.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{
    Books, Entry, Fault, Kind, StoreError,
    chain::Head,
    keys::{Seal, replace},
    store::unless_missing,
};
use crate::{config, model::Digest};

/// A copy of the newest checkpoint outside the database, so that cutting the database's tail shows.
#[derive(Default)]
pub(super) struct Anchor {
    path: PathBuf,
    /// The newest record that this process knows to have been committed.
    pub head: Head,
    /// The same, of the open transaction.
    pub appended: Option<Head>,
    /// Whether the store has been seen to hold `head` since it may last have been replaced.
    pub is_checked: bool,
    /// A checkpoint that the open transaction appended.
    pending: Option<String>,
}

impl Anchor {
    /// Each database that a home has used has its own. Its host may change, as in a failover.
    pub fn path(home: &Path, store: Option<&config::Store>) -> Result<PathBuf, StoreError> {
        let Some(store) = store else { return Ok(home.join("checkpoint.json")) };
        let settings = store.database().map_err(StoreError::of_config)?.settings;
        let name = settings.get_dbname().or(settings.get_user()).unwrap_or_default();
        let name: String = form_urlencoded::byte_serialize(name.as_bytes()).collect();
        Ok(home.join(format!("checkpoint-{name}.json")))
    }

    pub fn read(path: PathBuf) -> Result<Self, StoreError> {
        let head = match unless_missing(&path, fs::read_to_string(&path))? {
            Some(line) => {
                let seal: Seal = serde_json::from_str(&line).map_err(|error| StoreError::at(&path, error))?;
                let seq = seal.through + 1;
                Head { seq, digest: Digest::of(line.trim().as_bytes()), signed: seq }
            }
            None => Head::default(),
        };
        Ok(Self { path, head, ..Self::default() })
    }

    pub fn committed(&mut self) {
        self.head = self.appended.take().unwrap_or(self.head);
        if let Some(Err(error)) = self.pending.take().map(|line| replace(&self.path, &format!("{line}\n"))) {
            tracing::warn!("can't write {}: {error}", self.path.display());
        }
    }

    pub fn undone(&mut self) {
        (self.pending, self.appended, self.is_checked) = Default::default();
    }
}

/// The first line of an export.
#[derive(Serialize, Deserialize)]
#[serde(tag = "record", rename = "export")]
pub(super) struct Export {
    /// Where it ends.
    #[serde(flatten)]
    pub seal: Seal,
    /// Where it starts, unless with the first record ever.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pruned: Option<Seal>,
}

impl Books {
    /// Whether the store has another record in the anchor's place, as after a failover that lost commits.
    pub(super) fn has_forked(&mut self) -> Result<bool, StoreError> {
        let Head { seq, digest, .. } = self.anchor.head;
        if std::mem::replace(&mut self.anchor.is_checked, true) || seq == 0 {
            return Ok(false);
        }
        let has_forked =
            self.run_of(seq..seq + 1)?.iter().any(|row| Digest::of(row.line.as_bytes()) != digest);
        if has_forked {
            tracing::error!("the ledger has lost record {seq}, and has another in its place");
        }
        Ok(has_forked)
    }

    pub(super) fn is_signed(&mut self) -> Result<bool, Fault> {
        Ok(self.unsigned()? == 0)
    }

    /// Needs [`super::Level::Synced`], or the anchor could outlive the records that it vouches for.
    pub(super) fn checkpoint(&mut self) -> Result<(), Fault> {
        if self.is_signed()? {
            return Ok(());
        }
        let head = self.head()?;
        match self.seal("checkpoint", head.seq, head.digest) {
            // Another replica has the key, and its next checkpoint covers these records too.
            Err(Fault::Invalid(why)) => {
                static WARNED: std::sync::Once = std::sync::Once::new();
                WARNED.call_once(|| tracing::warn!("{why}"));
            }
            seal => {
                self.append(Kind::Checkpoint, None, &Entry::of(&seal?))?;
                self.anchor.pending = Some(String::from_utf8_lossy(&self.line).into_owned());
            }
        }
        Ok(())
    }

    /// The first line of an export, and the numbers of its records.
    pub fn seal_export(&mut self) -> Result<(String, std::ops::RangeInclusive<u64>), Fault> {
        self.checkpoint()?;
        let (head, pruned) = (self.head()?, self.pruned()?);
        let numbers = pruned.through() + 1..=head.seq;
        let export = Export { seal: self.seal("export", head.seq, head.digest)?, pruned: pruned.0 };
        Ok((serde_json::to_string(&export).map_err(StoreError::new)?, numbers))
    }

    /// The records that the ledger is known to hold: that of the anchor, and the newest.
    pub fn known_records(&mut self) -> Result<Vec<(u64, Digest)>, Fault> {
        let heads = [self.anchor.head, self.head()?];
        Ok(heads.iter().filter(|head| head.seq > 0).map(|head| (head.seq, head.digest)).collect())
    }
}
