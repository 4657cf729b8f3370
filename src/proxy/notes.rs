//! What each step of the request path has found, kept for the receipt.

use std::time::Instant;

use http::{Method, StatusCode, request::Parts};
use serde::Serialize;

use super::{
    bind::{Check, Tie},
    dialect::Dialect,
};
use crate::{
    ledger::{Approval, Settlement},
    model::{Code, Outcome, Refusal, Target, Text},
    policy::{Graded, Permit},
};

/// Longer than any URL that a person would read; an agent must not fill the disk with refusals.
pub const MAX_URL: usize = 4096;

#[derive(Clone)]
pub(super) struct Notes {
    pub method: Method,
    /// Of a request whose target could not be resolved.
    raw: http::Uri,
    pub dialect: Dialect,
    pub user_agent: Option<http::HeaderValue>,
    pub upgrades: bool,
    pub target: Option<Target>,
    /// `target` is where a redirect led, and the call is the one that earned it.
    pub is_earned: bool,
    pub named_version: Option<u64>,
    pub graded: Option<Graded>,
    pub granted_by: Option<Text>,
    pub flows: bool,
    pub approval: Option<Approval>,
    pub binding: Option<BindingNote>,
    pub settlement: Settlement,
    pub status: Option<StatusCode>,
    /// What the origin's answer means, whatever becomes of the response.
    pub outcome: Outcome,
    /// Its receipt has been written.
    pub recorded: bool,
    pub began: Instant,
    /// Its agent is in observe mode.
    pub is_observed: bool,
    /// What would have stopped it otherwise.
    pub would_be: Option<Refusal>,
}

#[derive(Clone, Serialize)]
pub(super) struct BindingNote {
    pub resource: String,
    pub source_version: Option<Text>,
    /// The version of the view in which that was shown.
    pub observed_in: Option<u64>,
    pub check: Option<Check>,
}

impl Notes {
    pub fn new(head: &Parts) -> Self {
        Self {
            method: head.method.clone(),
            raw: head.uri.clone(),
            dialect: Dialect::of(head),
            user_agent: head.headers.get(http::header::USER_AGENT).cloned(),
            upgrades: head.headers.contains_key(http::header::UPGRADE),
            target: None,
            is_earned: false,
            named_version: None,
            graded: None,
            granted_by: None,
            flows: false,
            approval: None,
            binding: None,
            settlement: Settlement::None,
            status: None,
            outcome: Outcome::NoImpact,
            recorded: false,
            began: Instant::now(),
            is_observed: false,
            would_be: None,
        }
    }

    pub fn permit(&mut self, permit: &Permit) {
        (self.granted_by, self.flows) =
            (permit.grants().first().map(|grant| grant.name.clone()), permit.flows());
    }

    pub fn binding(&mut self, tie: &Tie, passed: bool) {
        let seen = tie.seen.as_ref().filter(|seen| seen.version.is_some() && tie.check != Check::Absent);
        self.binding = Some(BindingNote {
            resource: tie.resource.clone(),
            source_version: seen.and_then(|seen| seen.version.clone()),
            observed_in: seen.map(|seen| seen.at),
            check: passed.then_some(tie.check),
        });
    }

    pub fn answered(&mut self, status: StatusCode, is_plain_read: bool) {
        // A gateway's error says nothing of what the server behind it did, and these redirects ask for a repeat.
        self.outcome = match status.as_u16() {
            502 | 504 if !is_plain_read => Outcome::Unknown,
            301 | 307 | 308 if !is_plain_read => Outcome::Failed,
            ..400 => Outcome::Succeeded,
            _ => Outcome::Failed,
        };
        self.status = Some(status);
        if self.settlement != Settlement::None {
            self.settlement = match self.outcome {
                Outcome::Failed if status.is_server_error() => Settlement::Failed,
                Outcome::Failed => Settlement::DidNotAct,
                _ => Settlement::MayHaveActed,
            };
        }
    }

    /// The origin refused inside a 2xx.
    pub fn failed_inside(&mut self) {
        self.outcome = Outcome::Failed;
        if self.settlement != Settlement::None {
            self.settlement = Settlement::DidNotAct;
        }
    }

    /// With the values of whatever looks like a key or a signature left out.
    pub fn url(&self) -> String {
        let Some(target) = &self.target else { return self.raw.path().chars().take(MAX_URL).collect() };
        let mut url = target.origin.followed_by(&[target.path()]);
        for (position, pair) in target.query().split('&').filter(|pair| !pair.is_empty()).enumerate() {
            let key = pair.split('=').next().unwrap_or_default();
            let name = form_urlencoded::parse(key.as_bytes())
                .next()
                .map(|(name, _)| name.to_ascii_lowercase())
                .unwrap_or_default();
            let is_secret = ["token", "signature", "secret", "password", "credential", "key", "sig"]
                .iter()
                .any(|word| name.ends_with(word));
            url.push(if position == 0 { '?' } else { '&' });
            url.extend(if is_secret { [key, "=*"] } else { [pair, ""] });
        }
        // With no pack to say so, any part of an observed agent's URL may be its key, as a webhook's is.
        if self.would_be.as_ref().is_some_and(|refusal| refusal.code == Code::UnknownDestination) {
            let rest = url.split_off(target.origin.followed_by(&[]).len());
            url.extend(rest.split_inclusive(['/', '?', '&', '=']).flat_map(|piece| {
                let word = piece.trim_end_matches(['/', '?', '&', '=']);
                let is_random = word.len() >= 20 && word.contains(|c: char| c.is_ascii_digit());
                [if is_random { "*" } else { word }, &piece[word.len()..]]
            }));
        }
        url.truncate(url.floor_char_boundary(MAX_URL));
        url
    }
}
