//! `store`: the PostgreSQL database that holds the ledger in place of `viewgate.db`.

use std::{
    fs,
    net::IpAddr,
    path::{Path, PathBuf},
};

use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

use super::{
    Home, Problem, Report, SecretSource, Source, beside,
    discreet::{Field, Node, Written},
    secret,
};

/// Read only where the URL has no password.
pub(super) const PASSWORD: &str = "PGPASSWORD";

#[derive(Clone, Debug)]
pub struct Store {
    url: Url,
    config: PathBuf,
}

#[derive(Clone, Debug)]
enum Url {
    Given(SecretString),
    /// A variable or a file.
    From(SecretSource),
}

/// What it takes to connect.
pub struct Database {
    pub settings: tokio_postgres::Config,
    /// Trusted beside the system's roots.
    pub root: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Store {
    /// Reads nothing else of the config, so that views can be closed and holds decided while the rest is broken.
    pub fn of(home: &Home) -> Result<Option<Self>, Report> {
        #[derive(Deserialize)]
        struct Only {
            store: Option<Node>,
        }
        if !home.config.exists() {
            return Ok(None);
        }
        let source = Source::read(&home.config)?;
        let names_it =
            |line: &&str| line.trim_start_matches([' ', '\t', '[', '"', '\'']).starts_with("store");
        let Some(line) = source.text.lines().find(names_it) else { return Ok(None) };
        let Only { store } = source.parse().or_else(|report| toml::from_str(line).map_err(|_| report))?;
        store
            .map(|node| Self::compile(&node, &source.path).map_err(|problem| source.report(&problem)))
            .transpose()
    }

    pub(super) fn compile(node: &Node, config: &Path) -> Result<Self, Problem> {
        let (field, store) = (Field { key: "store", node }, |url| Self { url, config: config.to_owned() });
        if !matches!(node.get_ref(), Written::Table(_)) {
            let store = store(Url::Given(field.text()?.into()));
            return store.database().map(|_| store).map_err(|why| field.problem(why));
        }
        Ok(store(Url::From(secret::stored(field, config)?)))
    }

    pub(super) fn source(&self) -> Option<&SecretSource> {
        match &self.url {
            Url::From(source) => Some(source),
            Url::Given(_) => None,
        }
    }

    /// Reads the URL anew each time, so that a password can change under a running proxy. An error is a clause
    /// about `store`, and quotes nothing of the URL.
    pub fn database(&self) -> Result<Database, String> {
        let url = match &self.url {
            Url::Given(url) => url.expose_secret().to_owned(),
            Url::From(SecretSource::File(path)) => fs::read_to_string(path)
                .map_err(|error| format!("comes from {}, which can't be read: {error}", path.display()))?,
            Url::From(source) => {
                let name = source.variables().concat();
                std::env::var(&name).map_err(|_| format!("comes from ${name}, which is not set"))?
            }
        };
        parse(url.trim_start_matches('\u{feff}').trim(), &self.config)
    }
}

impl PartialEq for Store {
    fn eq(&self, other: &Self) -> bool {
        match (&self.url, &other.url) {
            (Url::Given(one), Url::Given(other)) => one.expose_secret() == other.expose_secret(),
            _ => self.source().is_some() && self.source() == other.source(),
        }
    }
}

fn parse(url: &str, config: &Path) -> Result<Database, String> {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    if !["postgres", "postgresql"].iter().any(|known| scheme.eq_ignore_ascii_case(known)) {
        return Err("must be a URL such as `postgres://USER@HOST/DATABASE`".to_owned());
    }
    // The driver knows only some of libpq's parameters for TLS.
    let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
    let mut pairs: Vec<&str> = query.split('&').filter(|pair| !pair.is_empty()).collect();
    let [mode, root, cert, key] = ["sslmode=", "sslrootcert=", "sslcert=", "sslkey="].map(|name| {
        let last = pairs.extract_if(.., |pair| pair.starts_with(name)).last();
        last.map(|pair| percent_decode_str(&pair[name.len()..]).decode_utf8_lossy().into_owned())
    });
    let url = format!("postgres://{place}{}{}", if pairs.is_empty() { "" } else { "?" }, pairs.join("&"));
    let mut settings: tokio_postgres::Config = url.parse().map_err(|error: tokio_postgres::Error| {
        let cause = std::error::Error::source(&error).map(ToString::to_string).unwrap_or_default();
        // With a `?` in the password, the rest of that would be quoted as an option's name.
        let cause = if query.contains('@') { "percent-encode its password" } else { &cause };
        format!("is no PostgreSQL URL: {cause}")
    })?;
    if settings.get_hosts().is_empty() && settings.get_hostaddrs().is_empty() {
        return Err("names no host".to_owned());
    }

    let is_local = settings.get_hostaddrs().iter().all(IpAddr::is_loopback)
        && settings.get_hosts().iter().all(|host| match host {
            Host::Tcp(name) => name == "localhost" || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()),
            Host::Unix(_) => true,
        });
    settings.ssl_mode(match mode.map(|mode| mode.to_lowercase()).as_deref() {
        Some("disable") => SslMode::Disable,
        None | Some("allow" | "prefer") if is_local && root.is_none() => SslMode::Disable,
        // Whoever could pass for the database could approve a write, so its certificate is always checked.
        None | Some("allow" | "prefer" | "require" | "verify-ca" | "verify-full") => SslMode::Require,
        Some(_) => return Err("has an unknown `sslmode`: write `verify-full` or `disable`".to_owned()),
    });
    // A standby would answer with views that have since been closed.
    settings.target_session_attrs(TargetSessionAttrs::ReadWrite);
    if let (None, Ok(password)) = (settings.get_password(), std::env::var(PASSWORD)) {
        settings.password(password.trim_end_matches(['\r', '\n']));
    }
    if settings.get_application_name().is_none() {
        settings.application_name("viewgate");
    }
    let file = |path: &String| beside(config, path);
    Ok(Database {
        settings,
        root: root.as_ref().filter(|root| *root != "system").map(file),
        identity: cert.as_ref().map(|cert| (file(cert), file(key.as_ref().unwrap_or(cert)))),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mode(url: &str) -> Result<SslMode, String> {
        parse(url, Path::new("/etc/viewgate.toml")).map(|database| database.settings.get_ssl_mode())
    }

    #[test]
    fn only_loopback_or_a_plain_word_goes_without_tls() {
        for url in [
            "postgres://db.example/x",
            "postgres://db.example/x?sslmode=prefer",
            "postgres://localhost,db.example/x",
            "postgres://localhost/x?hostaddr=192.0.2.1",
            "PostgreSQL://127.0.0.1/x?sslrootcert=ca.pem",
        ] {
            assert_eq!(mode(url), Ok(SslMode::Require), "{url}");
        }
        for url in
            ["postgres://[::1]/x", "postgres:///x?host=/run/postgresql", "postgres://db/x?sslmode=disable"]
        {
            assert_eq!(mode(url), Ok(SslMode::Disable), "{url}");
        }
    }

    #[test]
    fn no_error_quotes_the_password() {
        for url in
            ["postgres://u:hunter2@db:port/x", "postgres://u:a?hunter2=@db/x?y=1", "mysql://u:hunter2@db"]
        {
            assert!(!mode(url).unwrap_err().contains("hunter2"), "{url}");
        }
    }
}
