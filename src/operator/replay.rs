//! A past request against a config: would its verdict change?

use serde::Serialize;

use super::offline::{Judge, Receipt, Ruling};
use crate::{
    model::{Code, Text},
    policy::{Decision, Permit, Policy, Verdict},
};

#[derive(Debug, Serialize)]
#[serde(tag = "verdict", rename_all = "snake_case")]
pub enum Replayed {
    Unchanged {
        /// It passes under a budget or a rate, which is not counted again.
        is_limited: bool,
    },
    Changed {
        was: Ruling,
        now: Ruling,
        why: String,
    },
    NotJudged {
        was: Ruling,
        why: String,
    },
}

/// What policy made of a request, as far as its receipt shows.
enum Past {
    Decided(Ruling),
    /// It was allowed or held, and then something else stopped it.
    Passed,
    /// It was refused for something that no receipt holds.
    Hidden(&'static str),
}

impl Past {
    fn of(receipt: &Receipt) -> Self {
        let passed = receipt.authority.granted_by.is_some();
        match receipt.code {
            Some(Code::ApprovalPending | Code::ApprovalDenied) => Self::Decided(Ruling::HELD),
            Some(Code::OverBudget | Code::RateLimited) => {
                Self::Hidden("budgets and rates are not counted again")
            }
            Some(code) if receipt.is_refused_by_policy() => Self::Decided(code.into()),
            Some(Code::NotGranted | Code::Leak | Code::PartialView | Code::Untrimmable | Code::Unread) => {
                Self::Hidden("it was refused for its body, its response or what its view had read")
            }
            Some(_) if !passed => Self::Hidden("it was refused before policy had decided it"),
            _ if receipt.approved_by.is_some() => Self::Decided(Ruling::HELD),
            // These are checked before a hold begins, too.
            Some(
                Code::Duplicate
                | Code::RecordFailed
                | Code::TooLarge
                | Code::AmbiguousRequest
                | Code::Unidentified,
            ) => Self::Passed,
            Some(Code::UpstreamFailed) if receipt.status.is_none() => Self::Passed,
            _ => Self::Decided(Ruling::ALLOWED),
        }
    }
}

/// `agents` are those of the receipt's view.
pub fn replay(policy: &Policy, agents: &[Text], receipt: &Receipt) -> Replayed {
    let (judge, past) = (Judge::new(policy, agents, receipt.labels()), Past::of(receipt));
    let was = match past {
        Past::Decided(ruling) => ruling,
        Past::Passed => Ruling::ALLOWED,
        Past::Hidden(_) => receipt.code.map(Ruling::from).unwrap_or_default(),
    };
    let verdict = match judge.restore(receipt) {
        Err(refusal) => Verdict::Refuse(refusal),
        Ok((connection, call)) => match judge.decide(&connection, &call) {
            Decision::Made { verdict, .. } => verdict,
            Decision::Needs(_) => {
                let why = match (past, call.pending()) {
                    (Past::Hidden(why), _) => why.to_owned(),
                    _ if receipt.more_parts.is_some() => {
                        "its receipt lists only some of its operations".to_owned()
                    }
                    (_, names) if call.is_sealed() || names.is_empty() => {
                        "a grant may cover it now, but its body was never read".to_owned()
                    }
                    (_, names) => format!("it now depends on what its receipt lacks: {}", names.join(", ")),
                };
                return Replayed::NotJudged { was, why };
            }
        },
    };
    let now = Ruling::from(&verdict);
    let covered = |permit: &Permit| permit.grants().first().map(|grant| format!("{} covers it", grant.name));
    match (past, verdict) {
        (Past::Hidden(_), Verdict::Refuse(_)) => Replayed::Unchanged { is_limited: false },
        (Past::Hidden(why), _) => Replayed::NotJudged { was, why: why.to_owned() },
        (past, Verdict::Allow(permit) | Verdict::Hold(permit, _))
            if now == was || matches!(past, Past::Passed) =>
        {
            Replayed::Unchanged { is_limited: !permit.limits().is_empty() }
        }
        _ if now == was => Replayed::Unchanged { is_limited: false },
        (_, Verdict::Allow(permit)) => {
            Replayed::Changed { was, now, why: covered(&permit).unwrap_or_default() }
        }
        (_, Verdict::Hold(_, why)) => Replayed::Changed { was, now, why },
        (_, Verdict::Refuse(refusal)) => {
            let why =
                refusal.detail.clone().unwrap_or_else(|| refusal.reason.trim_end_matches('.').to_owned());
            Replayed::Changed { was, now, why }
        }
    }
}
