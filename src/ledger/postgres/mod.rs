//! The store on PostgreSQL, which any number of replicas share.
//!
//! A transaction takes one lock, and two round trips: one that begins it and learns which state other processes have
//! changed, and one that writes and commits.

mod draft;
mod session;

use std::time::{Duration, Instant};

use draft::{Draft, slot};
use foldhash::HashMap;
use session::{Session, Values, column};

use super::store::{Begun, Level, Query, Result, Row, Store, StoreError};
use crate::{config, model::random_bytes};

/// Each ledger of a database has a lock of its own.
const LOCK: &str = "SELECT pg_advisory_xact_lock('viewgate_records'::regclass::oid::int, 0)";
/// A process that is further behind than this forgets all that it has cached.
const CHANGES: &str =
    "SELECT number, kinds, keys FROM viewgate_changes WHERE number > $1 ORDER BY number DESC LIMIT 256";
const KEPT_CHANGES: i64 = 256;
const FETCH: &str = "
    SELECT (SELECT value FROM viewgate_state AS state WHERE state.kind = wanted.kind AND state.slot = wanted.slot)
    FROM unnest($1::text[], $2::bytea[]) WITH ORDINALITY AS wanted (kind, slot, position) ORDER BY position";

/// While the database is away, requests are refused at once, and it is tried this often.
const RETRY: Duration = Duration::from_millis(250);
/// A process that has lost its connection has this long to come back before it counts as dead.
const ABSENCE: Duration = Duration::from_secs(3);

pub(super) struct Postgres {
    store: config::Store,
    session: Option<Session>,
    failed: Option<(Instant, StoreError)>,
    /// The newest change that this process has taken into account.
    seen: Option<i64>,
    is_writing: bool,
    draft: Draft,
    foreseen: Vec<(String, String)>,
    /// The values of those, as the transaction found them.
    fetched: HashMap<(String, String), Option<String>>,
    /// The key of the lock that this process holds for as long as it is connected, and that as its name.
    process: (i64, String),
    /// When each absent process was first missed.
    missed: HashMap<String, Instant>,
}

impl Postgres {
    /// Connects on first use, and again whenever the connection has failed.
    pub fn new(store: config::Store) -> Self {
        let key = i64::from_be_bytes(random_bytes());
        Self {
            store,
            session: None,
            failed: None,
            seen: None,
            is_writing: false,
            draft: Draft::default(),
            foreseen: Vec::new(),
            fetched: HashMap::default(),
            process: (key, key.to_string()),
            missed: HashMap::default(),
        }
    }

    fn connect(&mut self) -> Result<()> {
        if let Some((_, error)) = self.failed.as_ref().filter(|(at, _)| at.elapsed() < RETRY) {
            return Err(error.clone());
        }
        let opened = self.store.database().map_err(StoreError::of_config);
        let opened = opened.and_then(|database| Session::open(&database)).and_then(|mut session| {
            session.rows("SELECT pg_advisory_lock_shared($1)", &[&self.process.0]).map(|_| session)
        });
        self.failed = opened.as_ref().err().map(|error| (Instant::now(), error.clone()));
        // Whoever is absent now may only have lost the database too.
        (self.session, self.seen, self.missed) = (Some(opened?), None, HashMap::default());
        Ok(())
    }

    fn session(&mut self) -> Result<&mut Session> {
        self.session.as_mut().ok_or_else(|| StoreError::new("PostgreSQL: the connection was lost"))
    }

    /// Sends what the transaction has written so far, without committing it.
    pub fn flush(&mut self) -> Result<()> {
        self.send(&[])
    }

    /// For a statement that must see the transaction's own writes.
    fn flushed(&mut self) -> Result<&mut Session> {
        self.flush()?;
        self.session()
    }

    fn send(&mut self, then: &[(&'static str, Values<'_>)]) -> Result<()> {
        if self.draft.is_empty() {
            return if then.is_empty() { Ok(()) } else { self.session()?.query(then).map(drop) };
        }
        if !self.is_writing {
            return Err(StoreError::new("a job that may only read has written"));
        }
        let (draft, number) = (std::mem::take(&mut self.draft), self.seen.unwrap_or_default() + 1);
        let oldest: Values<'_> = &[&(number - KEPT_CHANGES)];
        let prune = (number % KEPT_CHANGES == 0)
            .then_some(("DELETE FROM viewgate_changes WHERE number < $1", oldest));
        draft.send(self.session()?, number, &[prune.as_slice(), then].concat())?;
        self.fetched.clear();
        self.seen = Some(number);
        Ok(())
    }

    fn start(&mut self, level: Level) -> Result<Begun> {
        let wanted = std::mem::take(&mut self.foreseen);
        let (kinds, slots): (Vec<&str>, Vec<_>) =
            wanted.iter().map(|(kind, key)| (&**kind, slot(key))).unzip();
        let slots: Vec<&[u8]> = slots.iter().map(|slot| &slot[..]).collect();
        let (since, keys): (Values<'_>, Values<'_>) = (&[&self.seen.unwrap_or_default()], &[&kinds, &slots]);
        let all = [("BEGIN", &[][..]), (LOCK, &[]), (CHANGES, since), (FETCH, keys)];
        self.is_writing = level > Level::Read;
        let (statements, changes) = if self.is_writing { (&all[..], 2) } else { (&all[2..3], 0) };
        let answers = self.session()?.query(statements)?;

        let values = answers.get(3).into_iter().flatten().map(|row| column(row, 0));
        self.fetched = wanted.iter().cloned().zip(values.collect::<Result<Vec<_>>>()?).collect();
        self.catch_up(answers.get(changes).map_or(&[], |rows| rows))
    }

    /// `changes` are newest first.
    fn catch_up(&mut self, changes: &[tokio_postgres::Row]) -> Result<Begun> {
        let number = |row: Option<_>| row.map(|row| column::<i64>(row, 0)).transpose();
        let (newest, oldest) = (number(changes.first())?, number(changes.last())?);
        let before = self.seen.replace(newest.or(self.seen).unwrap_or_default());
        if before.is_none_or(|seen| oldest.is_some_and(|oldest| oldest != seen + 1)) {
            return Ok(Begun::Changed);
        }
        let mut changed = Vec::new();
        for row in changes {
            let (kinds, keys): (Vec<String>, Vec<&[u8]>) = (column(row, 1)?, column(row, 2)?);
            changed.extend(kinds.into_iter().zip(keys.into_iter().map(text)));
        }
        Ok(Begun::ChangedOnly(changed))
    }

    fn pairs(&mut self, sql: &'static str, values: Values<'_>) -> Result<Vec<(String, String)>> {
        let rows = self.flushed()?.rows(sql, values)?;
        rows.iter().map(|row| Ok((text(column(row, 0)?), column(row, 1)?))).collect()
    }
}

fn text(key: &[u8]) -> String {
    String::from_utf8_lossy(key).into_owned()
}

impl Store for Postgres {
    fn foresee(&mut self, kind: &str, key: &str) {
        self.foreseen.push((kind.to_owned(), key.to_owned()));
    }

    fn begin(&mut self, level: Level, may_wait: bool) -> Result<Begun> {
        if !may_wait {
            return Ok(Begun::NotNow);
        }
        // The database may have restarted while the connection lay idle.
        if self.session.is_some() {
            let began = Instant::now();
            match self.start(level) {
                Err(_) if began.elapsed() < ABSENCE => self.rollback(),
                begun => return begun,
            }
        }
        self.connect()?;
        self.start(level)
    }

    fn commit(&mut self) -> Result<()> {
        self.send(if self.is_writing { &[("COMMIT", &[])] } else { &[] })?;
        self.is_writing = false;
        Ok(())
    }

    /// Closing the connection undoes the transaction in whatever state it is.
    fn rollback(&mut self) {
        (self.session, self.is_writing, self.draft, self.foreseen) = Default::default();
    }

    fn append(&mut self, Row { seq, view, version, line }: Row<&str>) -> Result<()> {
        self.draft.records.push(Row { seq, view: view.map(str::to_owned), version, line: line.to_owned() });
        Ok(())
    }

    fn rows(&mut self, query: &Query) -> Result<Vec<Row>> {
        macro_rules! select {
            ($which:literal, $order:literal) => {
                concat!(
                    "SELECT seq, view, version, line FROM viewgate_records WHERE ",
                    $which,
                    " ORDER BY ",
                    $order,
                    " LIMIT $3"
                )
            };
        }
        // With `view = $1`, the planner may walk the whole log in order.
        let sql = match (query.view.is_some(), query.newest) {
            (false, false) => select!("$1::text IS NULL AND seq > $2", "seq"),
            (false, true) => select!("$1::text IS NULL AND seq > $2", "seq DESC"),
            (true, false) => select!("(view, seq) > ($1, $2) AND view <= $1", "view, seq"),
            (true, true) => select!("(view, seq) > ($1, $2) AND view <= $1", "view DESC, seq DESC"),
        };
        let view = query.view.as_ref().map(|view| view.replace('\0', "?"));
        let found =
            self.flushed()?.rows(sql, &[&view, &query.after.cast_signed(), &i64::from(query.limit)])?;
        let rows = found.iter().map(|row| {
            let (seq, version) = (column::<i64>(row, 0)?, column::<Option<i64>>(row, 2)?);
            let (seq, version) = (seq.cast_unsigned(), version.map(i64::cast_unsigned));
            Ok(Row { seq, view: column(row, 1)?, version, line: column(row, 3)? })
        });
        if query.newest { rows.rev().collect() } else { rows.collect() }
    }

    fn prune(&mut self, through: u64) -> Result<()> {
        self.session()?
            .rows("DELETE FROM viewgate_records WHERE seq <= $1", &[&through.cast_signed()])
            .map(drop)
    }

    fn get(&mut self, kind: &str, key: &str) -> Result<Option<String>> {
        let name = (kind.to_owned(), key.to_owned());
        if let Some(written) = self.draft.state.get(&name) {
            return Ok(written.as_ref().map(|(value, _)| value.clone()));
        }
        let sql = "SELECT value FROM viewgate_state WHERE kind = $1 AND slot = $2";
        self.fetched.remove(&name).map_or_else(|| self.session()?.one(sql, &[&kind, &&slot(key)[..]]), Ok)
    }

    fn put(&mut self, kind: &str, key: &str, value: &str, expires: Option<i64>) -> Result<()> {
        self.draft.state.insert((kind.to_owned(), key.to_owned()), Some((value.to_owned(), expires)));
        Ok(())
    }

    fn delete(&mut self, kind: &str, key: &str) -> Result<()> {
        self.draft.state.insert((kind.to_owned(), key.to_owned()), None);
        Ok(())
    }

    fn scan(&mut self, kind: &str, prefix: &str) -> Result<Vec<(String, String)>> {
        // No byte of UTF-8 is 0xFF.
        let sql = r"SELECT coalesce(long_key, slot), value FROM viewgate_state
                    WHERE kind = $1 AND slot >= $2 AND slot < $2 || '\xff'::bytea ORDER BY slot";
        self.pairs(sql, &[&kind, &prefix.as_bytes()])
    }

    fn expired(&mut self, now: i64) -> Result<Vec<(String, String)>> {
        let sql = "SELECT coalesce(long_key, slot), kind FROM viewgate_state WHERE expires <= $1 LIMIT 10000";
        Ok(self.pairs(sql, &[&now])?.into_iter().map(|(key, kind)| (kind, key)).collect())
    }

    fn keep(&mut self, id: &str, content: &[u8]) -> Result<()> {
        self.session()?.rows("INSERT INTO viewgate_held VALUES ($1, $2)", &[&id, &content]).map(drop)
    }

    fn kept(&mut self, id: &str) -> Result<Option<Vec<u8>>> {
        self.session()?.one("SELECT content FROM viewgate_held WHERE id = $1", &[&id])
    }

    fn erase(&mut self, id: &str) -> Result<()> {
        self.session()?.rows("DELETE FROM viewgate_held WHERE id = $1", &[&id]).map(drop)
    }

    fn process(&mut self) -> Result<&str> {
        Ok(&self.process.1)
    }

    /// The server drops a session's locks when its connection ends, however that ends.
    fn is_alive(&mut self, process: &str) -> bool {
        // Any other name is from before the ledger was moved here.
        let Ok(key) = process.parse::<i64>() else { return false };
        let is_free = |session: &mut Session| session.one("SELECT pg_try_advisory_xact_lock($1)", &[&key]);
        if key == self.process.0 || !matches!(self.session().and_then(is_free), Ok(Some(true))) {
            self.missed.remove(process);
            return true;
        }
        self.missed.retain(|_, since| since.elapsed() < 10 * ABSENCE);
        self.missed.entry(process.to_owned()).or_insert_with(Instant::now).elapsed() < ABSENCE
    }
}
