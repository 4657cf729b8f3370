//! From a receipt back to the call that policy judges, and the connection that it belongs to.

use std::net::IpAddr;

use http::{HeaderMap, Method};
use serde_json::Value;

use super::{
    Drafter, Error, Result,
    find::{Receipt, Source},
};
use crate::{
    config::Config,
    model::{Host, OriginPattern, Param, Params, Target, Text},
    operator::snippet::{self, comment, key, string},
    pack::{Call, Operation, UNCLASSIFIED},
    policy::{Connection, Policy},
};

pub(super) struct Request {
    pub connection: Text,
    /// It has only the parameters that the receipt gives.
    pub call: Call,
    /// The others: the request was refused before its body was read or they were looked up.
    pub unknown: Vec<Text>,
}

/// The connection to add, if none serves the request's origin.
pub(super) fn missing_connection(drafter: &mut Drafter, receipt: &Receipt) -> Result<Option<String>> {
    let Drafter { path, config, packs, .. } = drafter;
    let policy = &config.policy;
    let origin = target(receipt)?.origin;
    if policy.connections.iter().any(|connection| connection.pattern(&origin).is_some()) {
        return Ok(None);
    }
    if matches!(origin.host, Host::Ip(IpAddr::V4(address)) if address.is_link_local()) {
        return Err(Error::said(format!(
            "{origin} is link-local, where cloud hosts hand out their own credentials; do not grant it"
        )));
    }
    let names = packs.names();
    let mut serves = |lines: &str, must_know: bool| {
        let config = Config::parse_with(&format!("[connection.new]\n{lines}"), path, packs);
        config.iter().flat_map(|config| &config.policy.connections).any(|connection| {
            connection.pattern(&origin).is_some() && (!must_know || knows(connection, receipt))
        })
    };
    let (pack, place) = (|name: &str| format!("pack = {}\n", string(name)), snippet::origin(&origin));
    let mut hosted = |must_know| names.keys().find(|name| serves(&pack(name), must_know));
    let (name, lines) = match hosted(true).or_else(|| hosted(false)) {
        Some(name) => (name.to_owned(), pack(name)),
        None => {
            let name = origin.authority().to_string().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
            (name, pack(if serves(&(pack("git") + &place), true) { "git" } else { "web" }) + &place)
        }
    };
    let name = snippet::free_name(&name, |name| policy.connections.iter().any(|known| known.name == name));
    let note = comment("It has no credential. If it needs one, add `credential = { env = \"NAME\" }`.");
    Ok(Some(format!("{note}[connection.{}]\n{lines}", key(&name))))
}

impl Request {
    /// The operation that was refused, then the others that the request stands for.
    pub fn restore(policy: &Policy, receipt: &Receipt) -> Result<Vec<Self>> {
        let connection = connection(policy, receipt)?;
        let is_recorded = receipt.connection.as_ref() == Some(&connection.name);
        let sources = std::iter::once(&receipt.source).chain(receipt.parts.iter().filter(|_| is_recorded));
        let call = classify(connection, receipt)?;
        sources.map(|source| Self::of(connection, call.clone(), is_recorded.then_some(source))).collect()
    }

    fn of(connection: &Connection, mut call: Call, recorded: Option<&Source>) -> Result<Self> {
        let id = recorded.and_then(|source| source.get("operation")?.as_str());
        // The headers, which a receipt lacks, may have chosen another operation on the route.
        if let Some((id, source)) = id.filter(|id| call.operation.id != *id || call.is_sealed()).zip(recorded)
        {
            // Of the parts that share an id, as those of a push do, it was the one with these parameters.
            let fit = |operation: &Operation| {
                let public = operation.params.iter().filter(|rule| !rule.name.starts_with('_'));
                let recorded = public.clone().filter(|rule| source.contains_key(&*rule.name));
                (operation.carries.is_none(), recorded.count(), std::cmp::Reverse(public.count()))
            };
            let named = connection.pack.operations.iter().filter(|operation| operation.id == id);
            let operation = named.rev().max_by_key(|operation| fit(operation));
            call.operation =
                operation.ok_or_else(|| Error::said(format!("its pack no longer has `{id}`")))?.clone();
        }

        let (mut params, mut unknown) = (Params::default(), Vec::new());
        for name in call.operation.params.iter().map(|rule| &rule.name).filter(|name| !name.starts_with('_'))
        {
            let param = match recorded {
                Some(source) => recorded_param(source, name),
                None => call.params.get(name).filter(|param| matches!(param, Param::Known(_))).cloned(),
            };
            match param {
                Some(param) => params.push(name, param),
                None => unknown.push(name.clone()),
            }
        }
        (call.params, call.parts, call.awaited) = (params, Vec::new(), None);
        Ok(Self { connection: connection.name.clone(), call, unknown })
    }
}

/// Where connections share an origin, a refusal may be recorded under one whose pack doesn't know the request.
fn connection<'p>(policy: &'p Policy, receipt: &Receipt) -> Result<&'p Connection> {
    let origin = target(receipt)?.origin;
    let specificity = |connection: &Connection| connection.pattern(&origin).map(OriginPattern::specificity);
    let best = policy.connections.iter().filter_map(|connection| specificity(connection)).max();
    let serving = policy.connections.iter().filter(|one| best.is_some() && specificity(one) == best);
    let rank = |connection: &Connection| {
        let is_recorded = receipt.connection.as_ref() == Some(&connection.name);
        let operation = match receipt.operation.as_ref().filter(|_| is_recorded) {
            Some(id) => connection.pack.operations.iter().find(|operation| operation.id == *id).cloned(),
            None => classify(connection, receipt).ok().map(|call| call.operation),
        };
        (operation.map_or(Knows::Nothing, |operation| Knows::of(&operation)), is_recorded)
    };
    // `max_by_key` keeps the last of equals, and the proxy takes the first.
    let found = serving.rev().max_by_key(|connection| rank(connection));
    Ok(found.ok_or_else(|| Error::said(format!("no connection serves {origin}")))?)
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

fn knows(connection: &Connection, receipt: &Receipt) -> bool {
    classify(connection, receipt).is_ok_and(|call| call.operation.id != UNCLASSIFIED)
}

fn classify(connection: &Connection, receipt: &Receipt) -> Result<Call> {
    let method: Method = receipt.method.parse().map_err(Error::said)?;
    let has_body = !method.is_safe();
    let request = (method, target(receipt)?, HeaderMap::new());
    connection
        .call(request, has_body)
        .map_err(|refusal| Error::said(format!("a grant would not help, because {}", refusal.reason)))
}

fn target(receipt: &Receipt) -> Result<Target> {
    receipt.url.parse().map_err(|why| Error::said(format!("the receipt's URL can't be read: {why}")))
}

fn recorded_param(source: &Source, name: &str) -> Option<Param> {
    let mark = if matches!(name, "system" | "operation") { "_" } else { "" };
    match source.get(&format!("{name}{mark}"))? {
        Value::Null => Some(Param::Unresolved),
        // A digest stands for values that were too many or too long to record.
        Value::String(text) if text.starts_with('(') && text.contains(" values, sha256:") => None,
        Value::String(text) => Some(Param::one(text.as_str())),
        Value::Array(values) => {
            Some(Param::Known(values.iter().filter_map(Value::as_str).map(Text::from).collect()))
        }
        _ => None,
    }
}
