//! Which connection a refused request belongs to, and a new one where the config has none.

use std::{net::IpAddr, sync::Arc};

use super::Drafter;
use crate::{
    config::Config,
    model::{Host, Scheme},
    operator::{
        offline::{Error, Receipt, Result},
        snippet::{self, comment, key, string},
    },
    pack::{Operation, UNCLASSIFIED},
    policy::{Connection, Policy},
};

pub(in crate::operator) struct NewConnection {
    wanted_name: String,
    /// What follows its heading.
    pub lines: String,
}

impl NewConnection {
    pub fn toml(&self, policy: &Policy) -> String {
        let is_taken = |name: &str| policy.connections.iter().any(|known| known.name == name);
        let name = snippet::free_name(&self.wanted_name, is_taken);
        let note = comment("It has no credential. If it needs one, add `credential = { env = \"NAME\" }`.");
        format!("\n{note}[connection.{}]\n{}", key(&name), self.lines)
    }
}

impl Drafter {
    /// The connection to add, if none of the config's serves the request's origin.
    pub(in crate::operator) fn missing_connection(
        &mut self,
        receipt: &Receipt,
    ) -> Result<Option<NewConnection>> {
        let origin = receipt.request().map_err(super::no_help)?.1.origin;
        if self.config.policy.serving(&origin).next().is_some() {
            return Ok(None);
        }
        if matches!(origin.host, Host::Ip(IpAddr::V4(address)) if address.is_link_local()) {
            return Err(Error::said(format!(
                "{origin} is link-local, where cloud hosts hand out their own credentials; do not grant it"
            )));
        }
        let knows = |connection: &Connection| {
            receipt.classify(connection).is_ok_and(|call| call.operation.id != UNCLASSIFIED)
        };
        let (pack, candidates) = (|name: &str| format!("pack = {}\n", string(name)), self.candidates());
        let hosted = candidates.iter().filter(|one| one.pattern(&origin).is_some());
        if let Some(found) = hosted.rev().max_by_key(|one| knows(one)).filter(|one| one.pack.name != "git") {
            return Ok(Some(NewConnection {
                wanted_name: found.pack.name.to_string(),
                lines: pack(&found.pack.name),
            }));
        }
        let name = match origin.scheme {
            Scheme::Tcp => "tunnel",
            _ if candidates.iter().any(|one| one.pack.name == "git" && knows(one)) => "git",
            _ => "web",
        };
        let wanted_name = origin.authority().to_string().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        Ok(Some(NewConnection { wanted_name, lines: pack(name) + &snippet::origin(&origin) }))
    }

    /// A connection for each pack that brings its own origins, and one to try `git` with.
    fn candidates(&mut self) -> &[Arc<Connection>] {
        let Self { path, packs, candidates, .. } = self;
        candidates.get_or_insert_with(|| {
            let names = packs.names();
            let connect = |name: String| {
                let origin = if name == "git" { "origin = 'https://git.invalid'" } else { "" };
                let text = format!("[connection.{}]\n{origin}", key(&name));
                Config::parse_with(&text, path, packs).ok()?.policy.connections.pop()
            };
            names.into_keys().filter_map(connect).collect()
        })
    }
}

/// Where connections share an origin, a refusal may be recorded under one whose pack doesn't know the request.
pub(in crate::operator) fn that_knows<'p>(
    policy: &'p Policy,
    receipt: &Receipt,
) -> Result<&'p Arc<Connection>> {
    let origin = receipt.request().map_err(super::no_help)?.1.origin;
    let rank = |connection: &Connection| {
        let knows = receipt.call_on(connection).map_or(Knows::Nothing, |call| Knows::of(&call.operation));
        (knows, receipt.connection.as_ref() == Some(&connection.name))
    };
    // `max_by_key` keeps the last of equals, and the proxy takes the first.
    let found = policy.serving(&origin).rev().max_by_key(|connection| rank(connection));
    found.ok_or_else(|| Error::said(format!("no connection serves {origin}")))
}

/// How well a pack knows a request.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Knows {
    Nothing,
    /// Its route takes any path, as a registry's does.
    Method,
    Route,
}

impl Knows {
    fn of(operation: &Operation) -> Self {
        match "/{path*}".parse() {
            _ if operation.id == UNCLASSIFIED => Self::Nothing,
            Ok(any) if operation.route.same_paths(&any) => Self::Method,
            _ => Self::Route,
        }
    }
}
