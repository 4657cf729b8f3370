//! The store on embedded SQLite.

use std::{
    borrow::Cow,
    fs::{self, File, OpenOptions},
    io::{ErrorKind, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, params};

use super::store::{BULK, Begun, Level, Query, Result, Row, Store, StoreError, migrations, unless_missing};

/// Step N takes a ledger from format N to N + 1. A released step never changes.
const MIGRATIONS: [&str; 1] = ["
    CREATE TABLE records (seq INTEGER PRIMARY KEY, view TEXT, version INTEGER, line TEXT NOT NULL) STRICT;
    CREATE INDEX records_of_view ON records (view);
    CREATE TABLE state (
        kind TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, expires INTEGER, PRIMARY KEY (kind, key)
    ) STRICT, WITHOUT ROWID;
    CREATE INDEX state_by_expiry ON state (expires) WHERE expires IS NOT NULL;
    CREATE TABLE bulk (kind TEXT, key TEXT, value TEXT NOT NULL, expires INTEGER, UNIQUE (kind, key)) STRICT;
"];

pub(super) const FILE: &str = "viewgate.db";
const OPENING: &str = "running/opening";

/// How long a commit waits for another process's.
const LOCK_WAIT: Duration = Duration::from_secs(5);
/// About how much the write-ahead log may hold before it is folded into the database.
const LOG_BYTES: usize = 16 << 20;
/// What a commit adds to the log beyond its records: the pages of the index and of the state.
const COMMIT_BYTES: usize = 16 << 10;

pub(super) struct Sqlite {
    connection: Connection,
    home: PathBuf,
    data_version: i64,
    synced: bool,
    waits: bool,
    logged: usize,
    process: Option<(String, File)>,
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::new(error)
    }
}

impl Sqlite {
    pub fn open(home: &Path) -> Result<Self> {
        let path = home.join(FILE);
        let connection = connect(home, &path).map_err(|error| StoreError::at(&path, error))?;
        Ok(Self::on(connection, home))
    }

    /// For state alone: held content and processes are files.
    pub fn in_memory() -> Result<Self> {
        let connection = Connection::open_in_memory()?;
        MIGRATIONS.iter().try_for_each(|step| connection.execute_batch(step))?;
        Ok(Self::on(connection, Path::new("")))
    }

    fn on(connection: Connection, home: &Path) -> Self {
        Self {
            connection,
            home: home.to_owned(),
            data_version: -1,
            synced: false,
            waits: true,
            logged: 0,
            process: None,
        }
    }

    fn execute(&self, sql: &str, values: impl Params) -> rusqlite::Result<()> {
        self.connection.prepare_cached(sql)?.execute(values).map(drop)
    }

    fn pairs(&self, sql: &str, values: impl Params) -> Result<Vec<(String, String)>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        Ok(statement
            .query_map(values, |row| Ok((row.get(0)?, row.get(1)?)))?
            .collect::<rusqlite::Result<_>>()?)
    }

    fn lock(&mut self, level: Level) -> rusqlite::Result<i64> {
        if level > Level::Read {
            if self.synced != (level == Level::Synced) {
                self.connection.pragma_update(
                    None,
                    "synchronous",
                    if self.synced { "NORMAL" } else { "FULL" },
                )?;
                self.synced = !self.synced;
            }
            self.execute("BEGIN IMMEDIATE", [])?;
        }
        self.connection.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))
    }

    /// Keeps every other process out for as long as this one lasts. It fails if one has the ledger open.
    pub fn seize(&mut self) -> Result<()> {
        let alone = "PRAGMA journal_mode = DELETE; PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT";
        self.connection.execute_batch(alone).map_err(|error| match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => {
                StoreError::new("a proxy or a command is using it: stop that first")
            }
            _ => error.into(),
        })
    }

    /// Gives `visit` each entry's kind, key, value and expiry.
    pub fn each_entry(
        &self,
        mut visit: impl FnMut(&str, &str, &str, Option<i64>) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self.connection.prepare("SELECT * FROM state UNION ALL SELECT * FROM bulk")?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            let (kind, key, value): (String, String, String) = (row.get(0)?, row.get(1)?, row.get(2)?);
            visit(&kind, &key, &value, row.get(3)?)?;
        }
        Ok(())
    }

    fn file(&self, folder: &str, name: &str) -> PathBuf {
        self.home.join(folder).join(name)
    }
}

/// Large values have a table of their own: in `state`, every lookup would have to read past some of them.
fn for_kind<'s>(kind: &str, sql: &'s str) -> Cow<'s, str> {
    if kind == BULK { sql.replace(" state ", " bulk ").into() } else { sql.into() }
}

fn create(path: &Path) -> std::io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    OpenOptions::new().create(true).write(true).truncate(false).mode(0o600).open(path)
}

fn connect(home: &Path, path: &Path) -> std::result::Result<Connection, Box<dyn std::error::Error>> {
    // Switching to the write-ahead log doesn't wait for a lock, so processes that start together take turns.
    let turn = create(&home.join(OPENING))?;
    turn.lock()?;
    // Closing any handle on the file would drop the locks that SQLite holds on it in this process.
    if !path.exists() {
        create(path)?;
    }
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(LOCK_WAIT)?;
    let steps =
        migrations(&MIGRATIONS, connection.pragma_query_value(None, "user_version", |row| row.get(0))?)?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    if !steps.is_empty() {
        let transaction = connection.transaction()?;
        steps.iter().try_for_each(|step| transaction.execute_batch(step))?;
        transaction.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
        transaction.commit()?;
    }
    // Folding the log in waits for the disk, so `commit` chooses when.
    connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0;")?;
    connection.pragma_update(None, "journal_size_limit", 2 * LOG_BYTES as i64)?;
    Ok(connection)
}

impl Store for Sqlite {
    fn begin(&mut self, level: Level, may_wait: bool) -> Result<Begun> {
        if !may_wait && (level == Level::Synced || (level == Level::Append && self.logged > LOG_BYTES)) {
            return Ok(Begun::NotNow);
        }
        if self.waits != may_wait {
            self.connection.busy_timeout(if may_wait { LOCK_WAIT } else { Duration::ZERO })?;
            self.waits = may_wait;
        }
        match self.lock(level) {
            Ok(version) if std::mem::replace(&mut self.data_version, version) == version => {
                Ok(Begun::Unchanged)
            }
            Ok(_) => Ok(Begun::Changed),
            Err(error) if !may_wait && error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
                Ok(Begun::NotNow)
            }
            Err(error) => Err(error.into()),
        }
    }

    fn commit(&mut self) -> Result<()> {
        if self.connection.is_autocommit() {
            return Ok(());
        }
        self.execute("COMMIT", [])?;
        self.logged += COMMIT_BYTES;
        if self.waits && self.logged > LOG_BYTES {
            self.logged = 0;
            // The commit stands either way, and the next fold takes up what this one left.
            if let Err(error) = self.connection.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(())) {
                tracing::warn!("can't fold the ledger's log into its database: {error}");
            }
        }
        Ok(())
    }

    fn rollback(&mut self) {
        let _ = self.execute("ROLLBACK", []);
        // A full disk may be the log's doing, and only a fold lets its space be used again.
        if self.waits {
            let _ = self.connection.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()));
        }
        self.logged = LOG_BYTES + 1;
    }

    fn append(&mut self, row: Row<&str>) -> Result<()> {
        self.logged += row.line.len();
        let values = params![row.seq as i64, row.view, row.version.map(|version| version as i64), row.line];
        Ok(self.execute("INSERT INTO records (seq, view, version, line) VALUES (?, ?, ?, ?)", values)?)
    }

    fn rows(&mut self, query: &Query) -> Result<Vec<Row>> {
        let view = if query.view.is_some() { "view = ?1" } else { "?1 IS NULL" };
        let order = if query.newest { "DESC" } else { "ASC" };
        let sql = format!(
            "SELECT seq, view, version, line FROM records WHERE {view} AND seq > ?2 ORDER BY seq {order} LIMIT ?3"
        );
        let mut statement = self.connection.prepare_cached(&sql)?;
        let rows = statement.query_map(params![query.view, query.after as i64, query.limit], |row| {
            let version = row.get::<_, Option<i64>>(2)?.map(|version| version as u64);
            Ok(Row { seq: row.get::<_, i64>(0)? as u64, view: row.get(1)?, version, line: row.get(3)? })
        })?;
        let mut rows = rows.collect::<rusqlite::Result<Vec<_>>>()?;
        if query.newest {
            rows.reverse();
        }
        Ok(rows)
    }

    fn prune(&mut self, through: u64) -> Result<()> {
        Ok(self.execute("DELETE FROM records WHERE seq <= ?", [through as i64])?)
    }

    fn get(&mut self, kind: &str, key: &str) -> Result<Option<String>> {
        let mut statement = self
            .connection
            .prepare_cached(&for_kind(kind, "SELECT value FROM state WHERE kind = ? AND key = ?"))?;
        Ok(statement.query_row([kind, key], |row| row.get(0)).optional()?)
    }

    fn put(&mut self, kind: &str, key: &str, value: &str, expires: Option<i64>) -> Result<()> {
        let sql = "INSERT INTO state (kind, key, value, expires) VALUES (?1, ?2, ?3, ?4)
                   ON CONFLICT DO UPDATE SET value = ?3, expires = ?4";
        Ok(self.execute(&for_kind(kind, sql), params![kind, key, value, expires])?)
    }

    fn delete(&mut self, kind: &str, key: &str) -> Result<()> {
        Ok(self.execute(&for_kind(kind, "DELETE FROM state WHERE kind = ? AND key = ?"), [kind, key])?)
    }

    fn scan(&mut self, kind: &str, prefix: &str) -> Result<Vec<(String, String)>> {
        let sql = "SELECT key, value FROM state WHERE kind = ?1 AND key >= ?2 AND key < ?2 || char(1114111) ORDER BY key";
        self.pairs(&for_kind(kind, sql), [kind, prefix])
    }

    fn expired(&mut self, now: i64) -> Result<Vec<(String, String)>> {
        self.pairs("SELECT kind, key FROM state WHERE expires <= ? LIMIT 10000", [now])
    }

    fn keep(&mut self, id: &str, content: &[u8]) -> Result<()> {
        let path = self.file("held", id);
        let written =
            create(&path).and_then(|mut file| file.write_all(content).and_then(|()| file.sync_all()));
        written.map_err(|error| StoreError::at(&path, error))
    }

    fn kept(&mut self, id: &str) -> Result<Option<Vec<u8>>> {
        let path = self.file("held", id);
        unless_missing(&path, fs::read(&path))
    }

    fn erase(&mut self, id: &str) -> Result<()> {
        let path = self.file("held", id);
        unless_missing(&path, fs::remove_file(&path)).map(drop)
    }

    /// The system drops a file's lock when its holder dies, however it dies.
    fn process(&mut self) -> Result<&str> {
        let (name, _) = match &mut self.process {
            Some(process) => process,
            none => {
                let name = ulid::Ulid::generate().to_string();
                let path = self.home.join("running").join(&name);
                let file = create(&path).and_then(|file| file.lock().map(|()| file));
                none.insert((name, file.map_err(|error| StoreError::at(&path, error))?))
            }
        };
        Ok(name)
    }

    fn is_alive(&mut self, process: &str) -> bool {
        let path = self.file("running", process);
        match File::open(&path) {
            Ok(file) if file.try_lock().is_ok() => {
                let _ = fs::remove_file(&path);
                false
            }
            Ok(_) => true,
            Err(error) => error.kind() != ErrorKind::NotFound,
        }
    }
}

impl Drop for Sqlite {
    fn drop(&mut self) {
        if let Some((name, _)) = &self.process {
            let _ = fs::remove_file(self.file("running", name));
        }
    }
}
