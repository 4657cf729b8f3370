//! The narrowest grant that a request lacked. It is tried against the config, and never applied.

mod connection;
mod wanted;

use std::{fs, path::PathBuf, sync::Arc};

pub(super) use connection::that_knows;
use serde::Serialize;
use wanted::Wanted;

pub use super::offline::Error;
use super::{
    offline::{self, Receipt, Result},
    snippet::comment,
};
use crate::{
    config::{Config, Home, Library},
    ledger::Ledger,
    model::{Code, Refusal, Text, printable::word},
    policy::{Connection, Verdict},
};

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
    pub(super) written: String,
    pub(super) config: Arc<Config>,
    packs: Library,
    candidates: Option<Vec<Arc<Connection>>>,
}

impl Drafter {
    pub fn new(home: &Home) -> Result<Self> {
        let (path, mut packs, stamp) = (home.config.clone(), Library::new(&home.rules()), home.stamp());
        let written = fs::read_to_string(&path)
            .map_err(|error| Error::said(format!("can't read {}: {error}", path.display())))?;
        let config = Arc::new(Config { stamp, ..Config::parse_with(&written, &path, &mut packs)? });
        let written = super::snippet::open_to_additions(&written);
        Ok(Self { path, written, config, packs, candidates: None })
    }

    /// Whether the config and the operator's packs are still as it read them.
    pub fn is_current(&self, home: &Home) -> bool {
        self.config.stamp == home.stamp()
    }

    /// The config with that text after it.
    pub(super) fn with(&mut self, added: &str) -> Result<Arc<Config>> {
        match added {
            "" => Ok(self.config.clone()),
            added => self.compile(&format!("{}\n{added}", self.written)),
        }
    }

    pub(super) fn compile(&mut self, text: &str) -> Result<Arc<Config>> {
        Ok(Arc::new(Config::parse_with(text, &self.path, &mut self.packs)?))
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
        let view = offline::view(ledger, receipt.state_view_id.clone()).await?;

        let missing = self.missing_connection(&receipt)?;
        let mut added = missing.map(|new| new.toml(&self.config.policy)).unwrap_or_default();
        let mut config = self.with(&added)?;
        let connection = that_knows(&config.policy, &receipt)?.clone();
        let wanted = Wanted::all(&connection, &receipt)?;
        let lead = wanted.first().ok_or_else(|| Error::said("the receipt names no operation"))?;
        if lead.call.misses_endpoint() {
            return Err(Error::said(
                "this is not the connection's MCP endpoint. If the path is right, set it as `endpoint`",
            ));
        }

        // A child view has no more than its ancestors' grants, so each of them that lacks it needs it.
        let mut agents = Vec::new();
        for agent in &view.agents {
            for one in &wanted {
                let judge = |config: &Config| one.judge(config, agent, &connection.name, &receipt);
                let (verdict, reach) = judge(&config)?;
                match verdict {
                    Verdict::Allow(_) => continue,
                    Verdict::Refuse(ref refusal) if refusal.is_denied => require_allowed(verdict)?,
                    _ => {}
                }
                // The receipt's reach is that of the furthest part, or of the one that was refused.
                let reach = reach.max(receipt.reach.filter(|_| wanted.len() == 1));
                added += &one.grant(agent, &connection.name, reach);
                config = self.with(&added)?;
                if matches!(judge(&config)?.0, Verdict::Hold(..)) {
                    added += &comment(FLOW_NOTE);
                    added += "flow = \"record\"\n";
                    config = self.with(&added)?;
                }
                require_allowed(judge(&config)?.0)?;
                agents.push(agent.clone());
            }
        }
        agents.dedup();
        if agents.is_empty() {
            return Err(Error::said("the config as it is now allows this request; send it again"));
        }

        let title = comment(&format!("For {}: {} {}", receipt.receipt, receipt.method, receipt.url));
        Ok(Draft {
            receipt: receipt.receipt,
            code,
            agents,
            connection: connection.name.clone(),
            operation: lead.call.operation.id.clone(),
            not_limited: lead.unknown.clone(),
            toml: format!("\n{title}{added}"),
        })
    }
}

pub(super) const FLOW_NOTE: &str =
    "The view holds both private data and strangers' text. This lets it send all the same.";

pub(super) fn no_help(refusal: Refusal) -> Error {
    Error::said(format!("a grant would not help, because {}", refusal.reason))
}

/// What to do instead, where a grant is not the fix.
fn remedy(code: Code, receipt: &Receipt) -> Option<&'static str> {
    Some(match code {
        Code::NotGranted if receipt.status.is_some() && receipt.authority.granted_by.is_some() => {
            "Widen the `where` of the grant that covers it."
        }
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

fn require_allowed(verdict: Verdict) -> Result<()> {
    match verdict {
        Verdict::Allow(_) => Ok(()),
        Verdict::Hold(_, why) => Err(Error::said(format!(
            "no new grant fixes this, because {why}. Set `flow = \"record\"` on the first grant that covers it"
        ))),
        Verdict::Refuse(refusal) => {
            Err(Error::said(match refusal.detail.as_ref().filter(|_| refusal.is_denied) {
                Some(deny) => format!(
                    "no new grant fixes this: {}, and a deny beats every grant. Narrow or remove it",
                    word(deny)
                ),
                None => format!("no new grant fixes this: {}", word(&refusal.reason)),
            }))
        }
    }
}
