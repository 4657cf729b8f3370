//! One connection to PostgreSQL: its TLS, its settings, the tables, and a deadline on every round trip.

use std::{error::Error as _, time::Duration};

use foldhash::HashMap;
use tokio::{runtime::Runtime, time::timeout};
use tokio_postgres::{Client, Row, Statement, config::SslMode, types::ToSql};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{
    config::Database,
    ledger::store::{Result, StoreError, migrations},
    tls::{Identity, Trust, read_certificates},
};

/// Step N takes a ledger from format N to N + 1. A released step never changes.
const MIGRATIONS: [&str; 1] = [r#"
    CREATE TABLE viewgate_format (format int NOT NULL);
    INSERT INTO viewgate_format VALUES (0);
    CREATE TABLE viewgate_records (seq bigint PRIMARY KEY, view text COLLATE "C", version bigint, line text NOT NULL);
    CREATE INDEX viewgate_records_of_view ON viewgate_records (view, seq);
    CREATE TABLE viewgate_state (
        kind text COLLATE "C", slot bytea, long_key bytea, value text NOT NULL, expires bigint, PRIMARY KEY (kind, slot)
    ) WITH (fillfactor = 70);
    CREATE INDEX viewgate_state_by_expiry ON viewgate_state (expires) WHERE expires IS NOT NULL;
    CREATE TABLE viewgate_changes (number bigint PRIMARY KEY, kinds text[] NOT NULL, keys bytea[] NOT NULL);
    CREATE TABLE viewgate_held (id text PRIMARY KEY, content bytea NOT NULL);
"#];

/// A replica that hangs or vanishes must soon lose the lock, and its name. A plan is made once, perhaps while the
/// tables are empty, so it must be the one for large tables. A commit that a crash could undo would break promise 4.
const SETTINGS: &str = "
    SET lock_timeout = '8s'; SET idle_in_transaction_session_timeout = '5s';
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 5;
    SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET enable_bitmapscan = off;
    SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off;
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
";

/// Keeps processes that start together from each making the tables. It spells `viewgate`.
const MIGRATING: &str = "BEGIN; SELECT pg_advisory_xact_lock(x'7669657767617465'::bigint)";

/// For connecting, and for each round trip.
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) type Values<'a> = &'a [&'a (dyn ToSql + Sync)];

pub(super) struct Session {
    client: Client,
    prepared: HashMap<&'static str, Statement>,
    driver: Driver,
}

/// Drives the connection on whichever thread waits for it. Dropping it closes the connection.
struct Driver(Option<Runtime>);

impl Driver {
    fn wait<T>(
        &self,
        work: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        match self.0.as_ref().map(|runtime| runtime.block_on(async { timeout(PATIENCE, work).await })) {
            Some(Ok(done)) => done.map_err(|error| described(&error)),
            _ => Err(StoreError::new(format_args!("PostgreSQL did not answer within {PATIENCE:?}"))),
        }
    }
}

impl Drop for Driver {
    /// The usual way blocks, which the writer's task may not.
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// The server's `DETAIL` is left out: it quotes rows.
fn described(error: &tokio_postgres::Error) -> StoreError {
    let cause = match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(cause)) if cause.to_string().contains("UnknownIssuer") => {
            "its certificate is not trusted; name its CA with `sslrootcert=FILE`".to_owned()
        }
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    };
    StoreError::new(format_args!("PostgreSQL: {cause}"))
}

impl Session {
    pub fn open(database: &Database) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let driver = Driver(Some(runtime.map_err(StoreError::new)?));
        let tls =
            (database.settings.get_ssl_mode() != SslMode::Disable).then(|| tls(database)).transpose()?;
        let client = driver.wait(async {
            let settings = &database.settings;
            let client = match tls {
                Some(tls) => settings.connect(tls).await.map(driven)?,
                None => settings.connect(tokio_postgres::NoTls).await.map(driven)?,
            };
            client.batch_execute(SETTINGS).await.map(|()| client)
        })?;
        let mut session = Self { client, prepared: HashMap::default(), driver };
        session.migrate()?;
        Ok(session)
    }

    /// Sends the statements together, so that they take one round trip, and returns the rows of each.
    pub fn query(&mut self, statements: &[(&'static str, Values<'_>)]) -> Result<Vec<Vec<Row>>> {
        let Self { client, prepared, driver } = self;
        driver.wait(async {
            for (sql, _) in statements {
                if !prepared.contains_key(sql) {
                    prepared.insert(sql, client.prepare(sql).await?);
                }
            }
            // Each is sent when it is first polled, and up to 30 futures are polled in order.
            let sent = statements.iter().map(|(sql, values)| client.query(&prepared[sql], values));
            futures_util::future::join_all(sent).await.into_iter().collect()
        })
    }

    pub fn rows(&mut self, sql: &'static str, values: Values<'_>) -> Result<Vec<Row>> {
        Ok(self.query(&[(sql, values)])?.pop().unwrap_or_default())
    }

    /// The first column of the first row.
    pub fn one<T>(&mut self, sql: &'static str, values: Values<'_>) -> Result<Option<T>>
    where
        T: for<'r> tokio_postgres::types::FromSql<'r>,
    {
        self.rows(sql, values)?.first().map(|row| column(row, 0)).transpose()
    }

    fn execute(&self, script: &str) -> Result<()> {
        self.driver.wait(self.client.batch_execute(script))
    }

    /// Writes only if it must, so that a role that may only read can `log` and `verify`.
    fn migrate(&mut self) -> Result<()> {
        if self.steps()?.is_empty() {
            return Ok(());
        }
        let encoding: Option<String> = self.one("SELECT current_setting('server_encoding')", &[])?;
        if !matches!(encoding.as_deref(), Some("UTF8" | "SQL_ASCII")) {
            return Err(StoreError::new("PostgreSQL: the database must have the encoding UTF8"));
        }
        self.execute(MIGRATING)?;
        self.steps()?.iter().try_for_each(|step| self.execute(step))?;
        self.execute(&format!("UPDATE viewgate_format SET format = {}; COMMIT", MIGRATIONS.len()))
    }

    fn steps(&mut self) -> Result<&'static [&'static str]> {
        // Unlike a lookup by name, this sees a table that was made while it waited for the lock.
        let exists = "SELECT true FROM pg_tables WHERE tablename = 'viewgate_format' \
                      AND schemaname = ANY (current_schemas(false))";
        let format: Option<i32> = match self.one::<bool>(exists, &[])? {
            Some(_) => self.one("SELECT format FROM viewgate_format", &[])?,
            None => None,
        };
        migrations(&MIGRATIONS, format.unwrap_or_default().unsigned_abs())
    }
}

fn driven<C: Future<Output: Send> + Send + 'static>((client, connection): (Client, C)) -> Client {
    // An error of the connection also fails whatever waits on it.
    tokio::spawn(connection);
    client
}

fn tls(database: &Database) -> Result<MakeRustlsConnect> {
    let build = || {
        let roots = database.root.as_deref().map(read_certificates).transpose()?;
        let mut config = Trust::new(None).client_config(&roots.unwrap_or_default())?;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        if let Some((cert, key)) = &database.identity {
            config.client_auth_cert_resolver = Identity::read(cert, key)?.0;
        }
        Ok(MakeRustlsConnect::new(config))
    };
    build().map_err(|error: crate::tls::TlsError| StoreError::new(error))
}

pub(super) fn column<'r, T: tokio_postgres::types::FromSql<'r>>(row: &'r Row, at: usize) -> Result<T> {
    row.try_get(at).map_err(|error| described(&error))
}
