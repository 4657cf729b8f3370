//! What the ledger needs of a database: a log, and a table of state.

use std::{fmt, io, path::Path, sync::Arc};

/// What a job needs of its transaction, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Read,
    /// Survives the death of the process.
    Append,
    /// Survives the loss of power.
    Synced,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(Arc<str>);

impl StoreError {
    pub fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string().into())
    }

    /// `why` is a clause about the config's `store`.
    pub(super) fn of_config(why: String) -> Self {
        Self::new(format_args!("`store` {why}"))
    }

    pub(super) fn at(path: &Path, cause: impl fmt::Display) -> Self {
        Self::new(format_args!("{}: {cause}", path.display()))
    }
}

/// One record. `view` and `version` repeat what `line` says, for the index.
#[derive(Clone, Debug)]
pub struct Row<S = String> {
    pub seq: u64,
    pub view: Option<S>,
    pub version: Option<u64>,
    pub line: S,
}

#[derive(Clone, Debug)]
pub struct Query {
    pub view: Option<String>,
    pub after: u64,
    pub limit: u32,
    /// Take the last `limit` rows rather than the first. Either way they come in order.
    pub newest: bool,
}

/// The kind of state that holds the search index: values of kilobytes, written once, that never expire.
pub(super) const BULK: &str = "index";

pub(super) enum Begun {
    /// No other process has written since this one last looked.
    Unchanged,
    Changed,
    /// Others have changed the state of these kinds and keys, and no other.
    ChangedOnly(Vec<(String, String)>),
    /// It would have had to wait, and was told not to.
    NotNow,
}

pub(super) type Result<T> = std::result::Result<T, StoreError>;

/// For what was done to a file that need not be there.
pub(super) fn unless_missing<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some).map_err(|error| StoreError::at(path, error)),
    }
}

/// The steps that a ledger of that format has not had yet.
pub(super) fn migrations(all: &'static [&'static str], format: u32) -> Result<&'static [&'static str]> {
    all.get(format as usize..).ok_or_else(|| {
        let known = all.len();
        StoreError::new(format_args!(
            "its format is {format}, and this viewgate knows formats up to {known}: use a newer one"
        ))
    })
}

pub(super) trait Store: Send {
    /// Says that the next transaction will `get` this, for a store that is far away to fetch it beforehand.
    fn foresee(&mut self, _kind: &str, _key: &str) {}
    /// Above [`Level::Read`], excludes every other writer until the commit. Without `may_wait` it begins
    /// only a transaction that waits for neither a lock nor the disk.
    fn begin(&mut self, level: Level, may_wait: bool) -> Result<Begun>;
    fn commit(&mut self) -> Result<()>;
    fn rollback(&mut self);

    fn append(&mut self, row: Row<&str>) -> Result<()>;
    fn rows(&mut self, query: &Query) -> Result<Vec<Row>>;
    /// Deletes the records up to that one.
    fn prune(&mut self, through: u64) -> Result<()>;

    fn get(&mut self, kind: &str, key: &str) -> Result<Option<String>>;
    /// `expires` is in Unix milliseconds.
    fn put(&mut self, kind: &str, key: &str, value: &str, expires: Option<i64>) -> Result<()>;
    fn delete(&mut self, kind: &str, key: &str) -> Result<()>;
    /// Keys and values, in the order of the keys.
    fn scan(&mut self, kind: &str, prefix: &str) -> Result<Vec<(String, String)>>;
    /// Some of the kinds and keys whose time has passed.
    fn expired(&mut self, now: i64) -> Result<Vec<(String, String)>>;

    /// Held content is kept apart from the rest, because it must really go when it is erased.
    fn keep(&mut self, id: &str, content: &[u8]) -> Result<()>;
    fn kept(&mut self, id: &str) -> Result<Option<Vec<u8>>>;
    fn erase(&mut self, id: &str) -> Result<()>;

    /// A name for this process, which is alive until the store is dropped or the process dies.
    fn process(&mut self) -> Result<&str>;
    fn is_alive(&mut self, process: &str) -> bool;
}
