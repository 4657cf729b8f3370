//! The narrowest grant that a request lacked. It is tried against the config, and never applied.

mod find;
mod request;

use std::{fmt, fs, path::PathBuf, sync::Arc};

use find::Receipt;
pub use find::line_of;
use request::Request;
use serde::Serialize;

use super::snippet::{comment, key, literal, string, strings};
use crate::{
    config::{Config, Home, Library, Report},
    ledger::{Fault, Ledger, Level},
    model::{Code, Labels, Param, Reach, Text, printable::word},
    pack::UNCLASSIFIED,
    policy::{Connection, Decision, Question, Verdict, decide},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Why there is no draft, and what to do instead.
    #[error("{0}")]
    Said(String),
    #[error("{0}")]
    Config(#[from] Report),
    #[error(transparent)]
    Ledger(#[from] Fault),
}

impl Error {
    fn said(why: impl fmt::Display) -> Self {
        Self::Said(why.to_string())
    }
}

type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, Serialize)]
pub struct Draft {
    pub receipt: Text,
    pub code: Code,
    /// Those that lacked it.
    pub agents: Vec<Text>,
    pub connection: Text,
    pub operation: Text,
    /// The parameters that the receipt lacks, so that the grant can't name them.
    pub not_limited: Vec<Text>,
    /// To append to the config.
    pub toml: String,
}

/// The config as it was when this was made. Making one compiles packs, so keep it for as many drafts as there are.
pub struct Drafter {
    path: PathBuf,
    written: String,
    config: Arc<Config>,
    packs: Library,
}

impl Drafter {
    pub fn new(home: &Home) -> Result<Self> {
        let (path, mut packs, stamp) = (home.config.clone(), Library::new(&home.rules()), home.stamp());
        let written = fs::read_to_string(&path)
            .map_err(|error| Error::said(format!("can't read {}: {error}", path.display())))?;
        let config = Arc::new(Config { stamp, ..Config::parse_with(&written, &path, &mut packs)? });
        Ok(Self { path, written, config, packs })
    }

    /// Whether the config and the operator's packs are still as it read them.
    pub fn is_current(&self, home: &Home) -> bool {
        self.config.stamp == home.stamp()
    }

    fn with(&mut self, added: &str) -> Result<Arc<Config>> {
        if added.is_empty() {
            return Ok(self.config.clone());
        }
        Ok(Arc::new(Config::parse_with(&format!("{}\n{added}", self.written), &self.path, &mut self.packs)?))
    }

    /// `line` is a record. Of the ledger, only its view's state is read.
    pub async fn draft(&mut self, ledger: &Ledger, line: &str) -> Result<Draft> {
        let receipt: Receipt =
            serde_json::from_str(line).map_err(|_| Error::said("this record is no receipt"))?;
        let Some(code) = receipt.code else {
            return Err(Error::said(format!("{} was allowed, so it lacked nothing", receipt.receipt)));
        };
        if let Some(remedy) = remedy(code, &receipt) {
            let said = receipt.reason.iter().chain(&receipt.detail).map(|text| format!("\n  {}", word(text)));
            return Err(Error::said(format!(
                "no new grant fixes this `{code}`. {remedy}{}",
                said.collect::<String>()
            )));
        }
        let id = receipt.state_view_id.clone();
        let (view, labels) = ledger
            .run(Level::Read, move |books| {
                let view = books.view(&id)?.view;
                let labels = books.view(&view.root)?.marks.labels;
                Ok((view, labels))
            })
            .await?;

        let connection = request::missing_connection(self, &receipt)?;
        let mut added = connection.map(|connection| format!("\n{connection}")).unwrap_or_default();
        let mut config = self.with(&added)?;
        let requests = Request::restore(&config.policy, &receipt)?;
        if requests.iter().any(|request| request.call.misses_endpoint()) {
            return Err(Error::said(
                "this is not the connection's MCP endpoint. If the path is right, set it as `endpoint`",
            ));
        }

        // A child view has no more than its ancestors' grants, so each of them that lacks it needs it.
        let mut agents = Vec::new();
        for agent in &view.agents {
            for request in &requests {
                let (verdict, reach) = judge(&config, agent, labels, request)?;
                if matches!(verdict, Verdict::Allow(_)) {
                    continue;
                }
                // The receipt's reach is that of the furthest part, or of the one that was refused.
                let reach = reach.max(receipt.reach.filter(|_| requests.len() == 1));
                added += &grant(agent, request, connection_of(&config, request)?, reach);
                config = self.with(&added)?;
                if matches!(judge(&config, agent, labels, request)?.0, Verdict::Hold(..)) {
                    added += &comment(
                        "The view holds both private data and strangers' text. This lets it send all the same.",
                    );
                    added += "flow = \"record\"\n";
                    config = self.with(&added)?;
                }
                require_allowed(judge(&config, agent, labels, request)?.0)?;
                agents.push(agent.clone());
            }
        }
        agents.dedup();
        let request = requests.first().ok_or_else(|| Error::said("the receipt names no operation"))?;
        if agents.is_empty() {
            return Err(Error::said("the config as it is now allows this request; send it again"));
        }

        let toml = format!(
            "\n{}{added}",
            comment(&format!("For {}: {} {}", receipt.receipt, receipt.method, receipt.url))
        );
        Ok(Draft {
            receipt: receipt.receipt,
            code,
            agents,
            connection: request.connection.clone(),
            operation: request.call.operation.id.clone(),
            not_limited: request.unknown.clone(),
            toml,
        })
    }
}

/// What to do instead, where a grant is not the fix.
fn remedy(code: Code, receipt: &Receipt) -> Option<&'static str> {
    Some(match code {
        Code::NotGranted if receipt.status.is_some() => "Widen the `where` of the grant that covers it.",
        Code::UnknownDestination | Code::NotGranted | Code::BeyondReach | Code::ApprovalPending => {
            return None;
        }
        Code::ForbiddenAddress => "If you trust the address, list it in the connection's `addresses`.",
        Code::OverBudget => "Raise the `budget` of the grant that covers it, or open a new view.",
        Code::RateLimited => "Wait, or raise the `rate` of the grant that covers it.",
        Code::Leak => {
            "Use a new view, or if this may be sent, change the grant's `flow` or the connection's `accepts`."
        }
        Code::ApprovalDenied => "A person denied the request.",
        Code::Unread => "The agent must read the resource first, unless its grant says `blind = true`.",
        Code::StaleView => "The agent must read the resource again, then retry.",
        Code::PartialView => {
            "The agent must write only what it was shown, or its read grant needs more `fields`."
        }
        Code::Duplicate => "The first request was sent; a repeat passes once `duplicate_window` is over.",
        Code::AmbiguousRequest | Code::TooLarge => "The agent must change the request.",
        Code::Untrimmable => "The agent must ask for plain JSON, or its grant needs `fields = \"all\"`.",
        Code::Unidentified => "Open a new view.",
        Code::UpstreamFailed | Code::Unverified => "Try the connection with `viewgate check --live`.",
        Code::RecordFailed => "Make sure that the proxy is running and can write its ledger.",
    })
}

fn connection_of<'c>(config: &'c Config, request: &Request) -> Result<&'c Connection> {
    let found = config.policy.connections.iter().find(|connection| connection.name == request.connection);
    Ok(found.ok_or_else(|| Error::said(format!("the config has no connection `{}`", request.connection)))?)
}

fn judge(
    config: &Config,
    agent: &Text,
    labels: Labels,
    request: &Request,
) -> Result<(Verdict, Option<Reach>)> {
    let (agents, connection) = (std::slice::from_ref(agent), connection_of(config, request)?);
    match decide(&config.policy, &Question { agents, labels, connection, call: &request.call }) {
        Decision::Made { verdict, graded } => Ok((verdict, graded.map(|graded| graded.reach))),
        Decision::Needs(_) => Err(Error::said("the receipt does not say enough to decide the request again")),
    }
}

fn require_allowed(verdict: Verdict) -> Result<()> {
    match verdict {
        Verdict::Allow(_) => Ok(()),
        Verdict::Hold(_, why) => Err(Error::said(format!(
            "no new grant fixes this, because {why}. Set `flow = \"record\"` on the first grant that covers it"
        ))),
        Verdict::Refuse(refusal) => match (refusal.code, &refusal.detail) {
            (Code::NotGranted, Some(deny)) => Err(Error::said(format!(
                "no new grant fixes this: {}, and a deny beats every grant. Narrow or remove it",
                word(deny)
            ))),
            _ => Err(Error::said(format!("no new grant fixes this: {}", word(&refusal.reason)))),
        },
    }
}

fn grant(agent: &str, request: &Request, connection: &Connection, reach: Option<Reach>) -> String {
    let (operation, mut text) = (&request.call.operation, String::from("\n"));
    let (mut at, mut unresolved) = (Vec::new(), Vec::new());
    for (name, param) in request.call.params.public() {
        match param {
            Param::Known(values) if values.is_empty() && !operation.prepares.is_empty() => {}
            Param::Known(values) => {
                // Only a whole folder covers all that starts with a prefix.
                let glob = |value: &str| match operation.is_prefix(name) {
                    true => literal(value.trim_end_matches(|c| c != '/')) + "**",
                    false => literal(value),
                };
                let mut globs: Vec<String> = values.iter().map(|value| glob(value)).collect();
                if !operation.catch_all && operation.rule(name).is_some_and(|rule| rule.below) {
                    let inside =
                        |folder: &Text| format!("{}/**", literal(folder)).trim_start_matches('/').to_owned();
                    globs.extend(values.iter().map(inside));
                }
                at.push(format!("{} = {}", key(name), strings(&globs)));
            }
            Param::Pending | Param::Unresolved => unresolved.push(name),
        }
    }
    if operation.id == UNCLASSIFIED {
        text += &comment(
            "Careful: the pack doesn't know this request, so this covers every one that it doesn't know.",
        );
        text += &comment("An operation in a pack of your own would be narrower.");
    }
    if let Some(next) = operation.prepares.first() {
        text += &comment(&format!(
            "This only prepares for {next}. If that is refused next, allow its receipt too."
        ));
    }
    if !unresolved.is_empty() {
        text += &comment(&format!(
            "Careful: any {} will do, as the request left that unresolved.",
            unresolved.join(", ")
        ));
    }
    if !request.unknown.is_empty() {
        let names = request.unknown.join(", ");
        text += &comment(&format!(
            "Careful: any {names} will do, as the receipt lacks that. Narrow `at` if you can."
        ));
    }
    text += &format!("[[agent.{}.grant]]\nconnection = {}\n", key(agent), string(&connection.name));
    text += &format!("{} = [{}]\n", operation.kind(), string(&operation.id));
    if !at.is_empty() {
        text += &format!("at = {{ {} }}\n", at.join(", "));
    }
    if let Some(reach) = reach.filter(|_| operation.write().is_some()) {
        text += &format!("reach = \"{reach}\"\n");
        if let Some(ask) = possible_raise(request, connection).filter(|ask| *ask > reach) {
            text += &format!("ask = \"{ask}\"  # a zone may raise it, by what the receipt lacks\n");
        }
    }
    text
}

/// The furthest that a zone could raise the write by a parameter that is not known.
fn possible_raise(request: &Request, connection: &Connection) -> Option<Reach> {
    (connection.pack.zones.iter().chain(&connection.zones))
        .filter(|zone| zone.operations.contains(&request.call.operation))
        .filter(|zone| zone.at.iter().any(|(name, _)| request.unknown.contains(name)))
        .filter_map(|zone| zone.raise_to)
        .max()
}
