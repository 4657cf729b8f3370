//! The ledger's state as typed values, cached for as long as no other process writes.

use std::{
    any::Any,
    path::{Path, PathBuf},
};

use foldhash::HashMap;
use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    checkpoint::Anchor,
    index::Draft,
    store::{Begun, Level, Result, Store, StoreError},
    views::Deadline,
};

/// Past this many entries the cache starts again.
const MAX_CACHED: usize = 50_000;

/// A kind of state. It is stored as JSON, so a new field needs a default.
pub(super) trait State: Serialize + DeserializeOwned + Send + 'static {
    const KIND: &'static str;

    /// When [`Books::tidy`] may take it away.
    fn expires(&self) -> Option<Timestamp> {
        None
    }
}

trait Stored: Any + Send {
    fn encode(&self) -> serde_json::Result<(String, Option<i64>)>;
}

impl<T: State> Stored for T {
    fn encode(&self) -> serde_json::Result<(String, Option<i64>)> {
        Ok((serde_json::to_string(self)?, self.expires().map(Timestamp::as_millisecond)))
    }
}

#[derive(Default)]
struct Cached {
    value: Option<Box<dyn Stored>>,
    dirty: bool,
}

pub struct Books {
    pub(super) store: Box<dyn Store>,
    pub(super) home: PathBuf,
    /// One time for a whole group.
    pub(super) now: Timestamp,
    pub(super) anchor: Anchor,
    /// Reused for each record.
    pub(super) line: Vec<u8>,
    /// `now` as records give it, once one has.
    pub(super) written_now: Option<String>,
    /// Counts the times at which a view may have been closed.
    pub(super) closings: u64,
    pub(super) draft: Draft,
    cache: HashMap<&'static str, HashMap<String, Cached>>,
    dirty: Vec<(&'static str, String)>,
}

impl Books {
    pub(super) fn new(store: Box<dyn Store>, home: &Path, anchor: Anchor) -> Self {
        Self {
            store,
            home: home.to_owned(),
            now: Timestamp::UNIX_EPOCH,
            anchor,
            line: Vec::new(),
            written_now: None,
            closings: 0,
            draft: Draft::default(),
            cache: HashMap::default(),
            dirty: Vec::new(),
        }
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Changes whenever a view may have been closed, by this process or another.
    pub fn closings(&self) -> u64 {
        self.closings
    }

    pub fn after(&self, period: std::time::Duration) -> Timestamp {
        self.now.checked_add(period).unwrap_or(Timestamp::MAX)
    }

    /// False if it would have had to wait.
    pub(super) fn begin(&mut self, level: Level, may_wait: bool) -> Result<bool> {
        match self.store.begin(level, may_wait)? {
            Begun::NotNow => return Ok(false),
            _ if self.cache.values().map(HashMap::len).sum::<usize>() >= MAX_CACHED => self.forget_all(),
            Begun::Changed => self.forget_all(),
            Begun::ChangedOnly(changed) => {
                for (kind, key) in changed {
                    self.cache.get_mut(&*kind).map(|entries| entries.remove(&key));
                    self.closings += u64::from(kind == Deadline::KIND);
                }
            }
            Begun::Unchanged => {}
        }
        self.now = Timestamp::from_millisecond(Timestamp::now().as_millisecond()).map_err(StoreError::new)?;
        self.written_now = None;
        Ok(true)
    }

    fn forget_all(&mut self) {
        self.cache.clear();
        self.anchor.is_checked = false;
        self.closings += 1;
    }

    /// Has a store that is far away fetch it as the next transaction begins, unless it is at hand.
    pub(super) fn foresee<T: State>(&mut self, key: &str) {
        if !self.cache.get(T::KIND).is_some_and(|entries| entries.contains_key(key)) {
            self.store.foresee(T::KIND, key);
        }
    }

    pub(super) fn commit(&mut self) -> Result<()> {
        self.flush()?;
        self.store.commit()?;
        self.anchor.committed();
        Ok(())
    }

    pub(super) fn rollback(&mut self) {
        self.store.rollback();
        self.anchor.undone();
        self.draft = Draft::default();
        self.cache.clear();
        self.dirty.clear();
    }

    fn flush(&mut self) -> Result<()> {
        for (kind, key) in self.dirty.drain(..) {
            let Some(cached) = self.cache.get_mut(kind).and_then(|entries| entries.get_mut(&key)) else {
                continue;
            };
            cached.dirty = false;
            match cached.value.as_ref().map(|value| value.encode()).transpose().map_err(StoreError::new)? {
                Some((value, expires)) => self.store.put(kind, &key, &value, expires)?,
                None => self.store.delete(kind, &key)?,
            }
        }
        Ok(())
    }

    fn cached<T: State>(&mut self, key: &str, to_change: bool) -> Result<&mut Option<Box<dyn Stored>>> {
        let entries = self.cache.entry(T::KIND).or_default();
        if !entries.contains_key(key) {
            let value = self.store.get(T::KIND, key)?.map(|text| decode::<T>(key, &text)).transpose()?;
            entries.insert(
                key.to_owned(),
                Cached { value: value.map(|value| Box::new(value) as _), dirty: false },
            );
        }
        let cached = entries.get_mut(key).ok_or_else(|| StoreError::new("its cache lost an entry"))?;
        if to_change && !std::mem::replace(&mut cached.dirty, true) {
            self.dirty.push((T::KIND, key.to_owned()));
        }
        Ok(&mut cached.value)
    }

    pub(super) fn get<T: State>(&mut self, key: &str) -> Result<Option<&T>> {
        Ok(self.cached::<T>(key, false)?.as_deref().and_then(|value| (value as &dyn Any).downcast_ref()))
    }

    /// As [`Self::get`], but what has expired is gone even before it is tidied away.
    pub(super) fn current<T: State>(&mut self, key: &str) -> Result<Option<&T>> {
        let now = self.now;
        Ok(self.get::<T>(key)?.filter(|value| value.expires().is_none_or(|expires| expires > now)))
    }

    pub(super) fn edit<T: State>(&mut self, key: &str) -> Result<Option<&mut T>> {
        Ok(self
            .cached::<T>(key, true)?
            .as_deref_mut()
            .and_then(|value| (value as &mut dyn Any).downcast_mut()))
    }

    pub(super) fn edit_or_new<T: State + Default>(&mut self, key: &str) -> Result<&mut T> {
        let value = self.cached::<T>(key, true)?.get_or_insert_with(|| Box::new(T::default()));
        (&mut **value as &mut dyn Any)
            .downcast_mut()
            .ok_or_else(|| StoreError::new("two kinds of state share a name"))
    }

    pub(super) fn put<T: State>(&mut self, key: &str, value: T) -> Result<()> {
        let entries = self.cache.entry(T::KIND).or_default();
        if !entries.contains_key(key) {
            entries.insert(key.to_owned(), Cached::default());
        }
        *self.cached::<T>(key, true)? = Some(Box::new(value));
        Ok(())
    }

    pub(super) fn take<T: State>(&mut self, key: &str) -> Result<Option<T>> {
        let value = self.cached::<T>(key, true)?.take();
        Ok(value.and_then(|value| (value as Box<dyn Any>).downcast().ok()).map(|value| *value))
    }

    /// Removes an entry whose type the caller doesn't know.
    pub(super) fn forget(&mut self, kind: &str, key: &str) -> Result<()> {
        self.cache.get_mut(kind).map(|entries| entries.remove(key));
        self.store.delete(kind, key)
    }

    pub(super) fn scan<T: State>(&mut self, prefix: &str) -> Result<Vec<(String, T)>> {
        self.flush()?;
        let found = self.store.scan(T::KIND, prefix)?.into_iter();
        found.map(|(key, text)| decode(&key, &text).map(|value| (key, value))).collect()
    }

    pub(super) fn expired(&mut self) -> Result<Vec<(String, String)>> {
        self.flush()?;
        self.store.expired(self.now.as_millisecond())
    }
}

fn decode<T: State>(key: &str, text: &str) -> Result<T> {
    serde_json::from_str(text)
        .map_err(|error| StoreError::new(format_args!("its {} `{key}` is damaged: {error}", T::KIND)))
}
