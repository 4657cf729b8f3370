//! Deciding with nothing sent and nothing looked up: a request that is written out, or one that a receipt tells of.
//!
//! Both become a [`Call`], and the verdict is that of the proxy's own [`decide`].

mod explain;
mod history;
mod receipt;

use std::fmt;

pub use explain::{Explanation, Request};
pub(super) use history::view;
pub use history::{History, Selection};
pub use receipt::Receipt;
use serde::Serialize;

use crate::{
    config::Report,
    ledger::Fault,
    model::{Code, Labels, Text},
    pack::Call,
    policy::{Connection, Decision, Policy, Question, Verdict, decide},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What is in the way, and what to do instead.
    #[error("{0}")]
    Said(String),
    #[error("{0}")]
    Config(#[from] Report),
    #[error(transparent)]
    Ledger(#[from] Fault),
}

impl Error {
    pub(super) fn said(why: impl fmt::Display) -> Self {
        Self::Said(why.to_string())
    }
}

pub(super) type Result<T> = std::result::Result<T, Error>;

/// A view as policy sees it.
#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub policy: &'a Policy,
    /// The view's agent, then those of its ancestors.
    pub agents: &'a [Text],
    pub labels: Labels,
}

impl<'a> Judge<'a> {
    /// The view holds `labels`, and whatever its agents start with.
    pub fn new(policy: &'a Policy, agents: &'a [Text], labels: Labels) -> Self {
        let own = agents.iter().filter_map(|name| policy.agents.get(name)).map(|agent| agent.labels);
        Self { policy, agents, labels: own.fold(labels, Labels::join) }
    }

    pub fn question(&self, connection: &'a Connection, call: &'a Call) -> Question<'a> {
        Question { agents: self.agents, labels: self.labels, connection, call }
    }

    pub fn decide(&self, connection: &Connection, call: &Call) -> Decision {
        decide(self.policy, &self.question(connection, call))
    }
}

/// A verdict, in the words of a receipt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Ruling {
    pub decision: &'static str,
    pub code: Option<Code>,
}

impl Ruling {
    pub const ALLOWED: Self = Self { decision: "allowed", code: None };
    pub const HELD: Self = Self { decision: "held", code: Some(Code::ApprovalPending) };
}

impl Default for Ruling {
    fn default() -> Self {
        Self::ALLOWED
    }
}

impl From<Code> for Ruling {
    fn from(code: Code) -> Self {
        Self { decision: code.decision(), code: Some(code) }
    }
}

impl From<&Verdict> for Ruling {
    fn from(verdict: &Verdict) -> Self {
        match verdict {
            Verdict::Allow(_) => Self::ALLOWED,
            Verdict::Hold(..) => Self::HELD,
            Verdict::Refuse(refusal) => refusal.code.into(),
        }
    }
}

impl fmt::Display for Ruling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.decision)?;
        self.code.map_or(Ok(()), |code| write!(f, " ({code})"))
    }
}
