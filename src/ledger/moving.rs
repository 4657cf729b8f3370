//! Moving a home's SQLite ledger into PostgreSQL.

use std::fs;

use serde::Serialize;

use super::{
    Anchor, Level, Postgres, Query, Row, Sqlite, StoreError,
    books::State,
    holds::Hold,
    sqlite,
    store::{Result, Store, unless_missing},
};
use crate::config::{self, Home};

const PAGE: u32 = 2000;

#[derive(Default, Serialize)]
pub struct Moved {
    pub records: u64,
    /// What the SQLite file is now called.
    pub kept: std::path::PathBuf,
}

/// Connects, which makes the tables in an empty database. It blocks.
pub fn reach_store(store: config::Store) -> Result<()> {
    Postgres::new(store).begin(Level::Read, true).map(drop)
}

/// Copies every record byte for byte, with all state, in one transaction. It blocks, and tells `progress` how
/// many records it has sent.
pub fn move_to_store(home: &Home, store: &config::Store, progress: impl Fn(u64)) -> Result<Moved> {
    let path = home.dir.join(sqlite::FILE);
    if !path.exists() {
        return Err(StoreError::at(&path, "there is no ledger here"));
    }
    let (mut from, mut to) = (Sqlite::open(&home.dir)?, Postgres::new(store.clone()));
    from.seize().map_err(|error| StoreError::at(&path, error))?;
    to.begin(Level::Synced, true)?;
    let mut query = Query { view: None, after: 0, limit: PAGE, newest: false };
    if !to.rows(&Query { limit: 1, ..query.clone() })?.is_empty() {
        return Err(StoreError::new("that database has a ledger already, and two chains can't be joined"));
    }

    let mut moved = Moved { records: 0, kept: path.with_added_extension("moved") };
    while let rows @ [.., last] = &from.rows(&query)?[..] {
        for Row { seq, view, version, line } in rows {
            to.append(Row { seq: *seq, view: view.as_deref(), version: *version, line })?;
        }
        to.flush()?;
        (query.after, moved.records) = (last.seq, moved.records + rows.len() as u64);
        progress(moved.records);
    }
    let (mut entries, mut holds) = (0, Vec::new());
    from.each_entry(|kind, key, value, expires| {
        holds.extend((kind == Hold::KIND).then(|| serde_json::from_str::<Hold>(value)));
        to.put(kind, key, value, expires)?;
        entries += 1;
        if entries % PAGE == 0 { to.flush() } else { Ok(()) }
    })?;
    let holds = holds.into_iter().collect::<serde_json::Result<Vec<_>>>().map_err(StoreError::new)?;
    for hold in &holds {
        from.kept(&hold.id)?.map_or(Ok(()), |content| to.keep(&hold.id, &content))?;
    }
    to.commit()?;

    let anchors = (Anchor::path(&home.dir, None)?, Anchor::path(&home.dir, Some(store))?);
    for (old, new) in [(path, moved.kept.clone()), anchors] {
        unless_missing(&old, fs::rename(&old, new))?;
    }
    holds.iter().try_for_each(|hold| from.erase(&hold.id)).map(|()| moved)
}
