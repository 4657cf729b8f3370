//! `viewgate.toml` as it is written.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use serde::Deserialize;
use toml::{Spanned, Value};

use super::{
    ConsoleSettings, Notify, Problem, Settings,
    conditions::{Conditions, ZoneEntry},
    confinement::FilesEntry,
    discreet::Node,
    values::{Either, List, Name, Period, Size, Table, Word, parsed},
};
use crate::{
    model::{Origin, Reach, Scheme, Visibility},
    policy::Flow,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    listen: Option<Name>,
    #[serde(default)]
    cleartext_tokens: bool,
    console: Option<Spanned<Value>>,
    console_url: Option<Name>,
    approval_wait: Option<Period>,
    hold_expiry: Option<Period>,
    approval_expiry: Option<Period>,
    view_expiry: Option<Period>,
    duplicate_window: Option<Period>,
    notify: Option<Spanned<NotifyEntry>>,
    pub parent_proxy: Option<Spanned<Value>>,
    #[serde(default)]
    pub connection: Table<ConnectionEntry>,
    #[serde(default)]
    pub agent: Table<AgentEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "`{ command = [\"…\"] }` or `{ webhook = \"https://…\" }`")]
struct NotifyEntry {
    command: Option<Either<String, Vec<String>>>,
    webhook: Option<Name>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct ConnectionEntry {
    pub pack: Option<Name>,
    pub origin: Option<List>,
    pub addresses: Option<List>,
    pub ca: Option<Name>,
    pub credential: Option<Node>,
    pub client_certificate: Option<Spanned<CertificateEntry>>,
    pub region: Option<String>,
    pub root: Option<Name>,
    pub endpoint: Option<Name>,
    pub parent_proxy: Option<Spanned<Value>>,
    pub accepts: Option<Word<Visibility>>,
    #[serde(default)]
    pub timeout: TimeoutEntry,
    #[serde(default)]
    pub zone: Vec<Spanned<ZoneEntry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `cert` and `key`")]
pub(super) struct CertificateEntry {
    pub cert: Name,
    pub key: Option<Name>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `connect`, `first_byte` or `idle`")]
pub(super) struct TimeoutEntry {
    pub connect: Option<Period>,
    pub first_byte: Option<Period>,
    pub idle: Option<Period>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct AgentEntry {
    pub holds: Option<Word<Visibility>>,
    #[serde(default)]
    pub files: FilesEntry,
    pub env: Option<List>,
    #[serde(default)]
    pub variables: Table<String>,
    #[serde(default)]
    pub grant: Vec<Spanned<GrantEntry>>,
    #[serde(default)]
    pub deny: Vec<Spanned<DenyEntry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct GrantEntry {
    pub connection: Name,
    pub read: Option<List>,
    pub write: Option<List>,
    #[serde(default)]
    pub at: Conditions,
    pub fields: Option<Spanned<Either<String, Vec<Name>>>>,
    #[serde(default, rename = "where")]
    pub only: Conditions,
    pub mark: Option<Word<Mark>>,
    pub budget: Option<Spanned<BudgetEntry>>,
    pub rate: Option<Spanned<RateEntry>>,
    pub reach: Option<Spanned<Word<Reach>>>,
    pub ask: Option<Spanned<Word<Reach>>>,
    #[serde(default)]
    pub blind: bool,
    pub flow: Option<Word<Flow>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Mark {
    Fence,
    Header,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `requests`, `items`, `bytes` or `sum`")]
pub(super) struct BudgetEntry {
    pub requests: Option<u64>,
    pub items: Option<u64>,
    pub bytes: Option<Size>,
    #[serde(default)]
    pub sum: Conditions,
    pub per: Option<Period>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "`{ requests = 60, per = \"1m\" }`")]
pub(super) struct RateEntry {
    pub requests: u64,
    pub per: Period,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct DenyEntry {
    pub connection: Name,
    pub read: Option<List>,
    pub write: Option<List>,
    #[serde(default)]
    pub at: Conditions,
}

impl File {
    pub fn settings(&self) -> Result<Settings, Problem> {
        let or =
            |period: Option<Period>, seconds| period.map_or(Duration::from_secs(seconds), |period| period.0);
        Ok(Settings {
            listen: self.listener(self.listen.as_ref(), 8642, "views'")?,
            console: self.console()?,
            parent: super::connection::parent(self.parent_proxy.as_ref())?,
            approval_wait: or(self.approval_wait, 45),
            hold_expiry: or(self.hold_expiry, 24 * 3600),
            approval_expiry: or(self.approval_expiry, 3600),
            view_expiry: or(self.view_expiry, 7 * 24 * 3600),
            duplicate_window: or(self.duplicate_window, 600),
            notify: self.notify.as_ref().map(notify).transpose()?,
        })
    }

    fn console(&self) -> Result<Option<ConsoleSettings>, Problem> {
        let written = match self.console.as_ref().map(|console| (console, console.get_ref())) {
            Some((_, Value::Boolean(false))) => return Ok(None),
            None | Some((_, Value::Boolean(true))) => None,
            Some((console, Value::String(address))) => Some(Name::new(console.span(), address.clone())),
            Some((console, _)) => {
                return Err(Problem::at(console, "`console` is an address, or false")
                    .help("write `\"127.0.0.1:8643\"`"));
            }
        };
        let url = self.console_url.as_ref().map(|url| match parsed::<Origin>(url)? {
            origin if origin.scheme == Scheme::Tcp => {
                Err(Problem::at(url, "a browser needs `https://` or `http://`"))
            }
            origin => Ok(origin),
        });
        let listen = self.listener(written.as_ref(), 8643, "operators'")?;
        Ok(Some(ConsoleSettings { listen, is_default: written.is_none(), url: url.transpose()? }))
    }

    fn listener(&self, written: Option<&Name>, usual_port: u16, whose: &str) -> Result<SocketAddr, Problem> {
        let usual = SocketAddr::from((Ipv4Addr::LOCALHOST, usual_port));
        let Some(written) = written else { return Ok(usual) };
        let address: SocketAddr =
            (written.get_ref().trim().to_lowercase().replace("localhost", "127.0.0.1").parse()).map_err(
                |_| Problem::at(written, "this is no address with a port").help(format!("write `{usual}`")),
            )?;
        if !address.ip().is_loopback() && !self.cleartext_tokens {
            return Err(Problem::at(
                written,
                format!("beyond loopback, {whose} tokens would cross the network in the clear"),
            )
            .help("set `cleartext_tokens = true` if that network is trusted"));
        }
        Ok(address)
    }
}

fn notify(entry: &Spanned<NotifyEntry>) -> Result<Notify, Problem> {
    match (&entry.get_ref().command, &entry.get_ref().webhook) {
        (Some(Either::Short(line)), None) => {
            Ok(Notify::Command(vec!["/bin/sh".into(), "-c".into(), line.clone()]))
        }
        (Some(Either::Long(words)), None) if !words.is_empty() => Ok(Notify::Command(words.clone())),
        (None, Some(url)) => parsed(url).map(Notify::Webhook),
        _ => Err(Problem::at(entry, "`notify` takes either a `command` or a `webhook`")),
    }
}
