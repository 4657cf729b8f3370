//! The least grants under which past requests would pass. They are printed, and never applied.
//!
//! Each operation of each receipt becomes a [`Need`]: what it did, at which place. Needs at one place are one grant,
//! and grants that differ in one parameter are merged, so that no combination is granted that was not asked for.

mod merge;
mod need;
mod places;
mod print;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use need::{Need, Seen};
use places::Places;
use serde::Serialize;

use super::{
    draft::{Drafter, no_help, that_knows},
    offline::{Error, History, Judge, Receipt, Result, Selection},
    snippet,
};
use crate::{
    config::Config,
    ledger::Ledger,
    model::{Code, Text},
    policy::{Decision, Verdict},
};

/// An agent can ask for any number of places and hosts, and nobody would read more than these.
const MAX_NEEDS: usize = 20_000;
const MAX_NEW_CONNECTIONS: usize = 200;
const MAX_REASONS: usize = 50;

pub struct Options {
    pub selection: Selection,
    pub only: Option<Only>,
    /// The whole config, rather than what to put into it.
    pub whole: bool,
}

/// By what the config says now, whatever the receipt's own decision.
#[derive(Clone, Copy, PartialEq)]
pub enum Only {
    Allowed,
    Refused,
}

#[derive(Debug, Serialize)]
pub struct Learned {
    pub requests: u64,
    pub agents: BTreeSet<Text>,
    pub grants: usize,
    /// Those that are printed as comments, because they could not be held to a place.
    pub commented_out: usize,
    pub left_out: Vec<LeftOut>,
    pub toml: String,
}

/// Requests for which nothing is drafted.
#[derive(Debug, Serialize)]
pub struct LeftOut {
    pub why: String,
    pub requests: u64,
    /// The first of them.
    pub receipt: Text,
    pub request: String,
}

struct Learner<'d> {
    drafter: &'d mut Drafter,
    options: &'d Options,
    /// With the new connections.
    config: Arc<Config>,
    /// Each as it is printed, by its lines.
    connections: BTreeMap<String, String>,
    places: Places,
    needs: BTreeMap<Need, Seen>,
    left_out: Vec<LeftOut>,
}

pub async fn learn(drafter: &mut Drafter, ledger: &Ledger, options: Options) -> Result<Learned> {
    let mut history = History::new(ledger, options.selection.clone()).await?;
    let (connections, places, needs, left_out) = Default::default();
    let config = drafter.config.clone();
    let mut learner = Learner { drafter, options: &options, config, connections, places, needs, left_out };
    let (mut requests, mut agents) = (0, BTreeSet::new());
    while let Some((receipt, view)) = history.next().await? {
        requests += 1;
        // A child view has no more than its ancestors' grants, so each of them needs what it did.
        let mut asking = view.agents.clone();
        asking.retain(|agent| options.selection.agent.as_ref().is_none_or(|wanted| wanted == agent));
        asking.sort_unstable();
        asking.dedup();
        match learner.take(&receipt, &view.agents, &asking) {
            Err(Error::Said(why)) => learner.leave_out(why, &receipt),
            other => other?,
        }
        agents.extend(asking);
    }
    if requests == 0 {
        return Err(Error::said("the ledger has no such requests to learn from; see `viewgate log`"));
    }
    learner.finish(requests, agents)
}

impl Learner<'_> {
    fn take(&mut self, receipt: &Receipt, agents: &[Text], asking: &[Text]) -> Result<()> {
        if let Some(code) = receipt.code.filter(|_| !receipt.is_refused_by_policy()) {
            // One that a grant let through was stopped by something that no grant lifts, or only by chance.
            if receipt.authority.granted_by.is_none() && code != Code::ApprovalPending {
                return Err(Error::said(format!("no grant lifts `{code}`")));
            }
        }
        self.connect(receipt)?;
        let config = self.config.clone();
        let judge = Judge::new(&config.policy, agents, receipt.labels());
        let (mut connection, mut call) = judge.restore(receipt).map_err(no_help)?;
        if config.policy.serving(&call.target.origin).nth(1).is_some()
            && matches!(judge.decide(&connection, &call), Decision::Made { verdict: Verdict::Refuse(_), .. })
        {
            connection = that_knows(&config.policy, receipt)?.clone();
            call = receipt.call_on(&connection).map_err(no_help)?;
        }
        if call.is_sealed() || call.misses_endpoint() {
            return match self.options.only {
                Some(Only::Allowed) => Ok(()),
                _ if call.is_sealed() => Err(Error::said(
                    "its body was never read. With any grant at its place it will be: run again, and learn again",
                )),
                _ => Err(Error::said("it is not at the connection's MCP `endpoint`")),
            };
        }

        let mut found = Vec::new();
        for call in call.into_parts() {
            for agent in asking {
                let judge = Judge { agents: std::slice::from_ref(agent), ..judge };
                found.push(need::of(&judge, &connection, &call, &mut self.places)?);
            }
        }
        let is_new = |(need, _): &(Need, Seen)| need.from.is_none();
        match self.options.only {
            Some(Only::Allowed) if found.iter().any(is_new) => return Ok(()),
            Some(Only::Refused) if !self.options.whole => found.retain(is_new),
            _ => {}
        }
        // Several operations of one request count as one request.
        let mut own = BTreeMap::<Need, Seen>::new();
        found.into_iter().for_each(|(need, seen)| own.entry(need).or_default().add(seen));
        for (need, seen) in own {
            if self.needs.len() == MAX_NEEDS && !self.needs.contains_key(&need) {
                return Err(Error::said(format!("a draft has at most {MAX_NEEDS} places")));
            }
            self.needs.entry(need).or_default().add(Seen { requests: 1, ..seen });
        }
        match receipt.more_parts {
            Some(_) => {
                Err(Error::said("its receipt lists only some of its operations, and only those are drafted"))
            }
            None => Ok(()),
        }
    }

    /// Drafts the connection that the request lacks, if it does.
    fn connect(&mut self, receipt: &Receipt) -> Result<()> {
        let Some(new) = self.drafter.missing_connection(receipt)? else { return Ok(()) };
        if !self.connections.contains_key(&new.lines) {
            if self.connections.len() == MAX_NEW_CONNECTIONS {
                return Err(Error::said(format!(
                    "a draft has at most {MAX_NEW_CONNECTIONS} new connections"
                )));
            }
            let toml = new.toml(&self.config.policy);
            let added = self.connections.values().chain([&toml]).map(String::as_str).collect::<String>();
            // The agent chose the host, and may have chosen one that is no origin.
            self.config =
                self.drafter.with(&added).map_err(|_| Error::said("no connection can have its origin"))?;
            self.connections.insert(new.lines, toml);
        }
        Ok(())
    }

    fn leave_out(&mut self, mut why: String, receipt: &Receipt) {
        if self.left_out.len() >= MAX_REASONS && self.left_out.iter().all(|known| known.why != why) {
            why = "for other reasons".to_owned();
        }
        match self.left_out.iter_mut().find(|known| known.why == why) {
            Some(known) => known.requests += 1,
            None => {
                let request = format!("{} {}", receipt.method, receipt.url);
                self.left_out.push(LeftOut { why, requests: 1, receipt: receipt.receipt.clone(), request });
            }
        }
    }

    fn finish(self, requests: u64, agents: BTreeSet<Text>) -> Result<Learned> {
        let Self { drafter, options, connections, needs, left_out, .. } = self;
        let adds = options.only == Some(Only::Refused);
        let mut grants = merge::merged(needs);
        grants.retain(|(need, _)| !adds || need.from.is_none());
        let mut draft = print::heading(requests, &agents, adds, options.whole);
        let commented_out = grants.iter().filter(|(need, _)| !need.is_safe).count();
        if commented_out > 0 {
            draft += &snippet::comment(
                "A grant that is commented out could not be held to a place. Without it, its requests are refused.",
            );
        }
        if options.only != Some(Only::Allowed) {
            draft.extend(connections.into_values());
        }
        draft += &print::grants(&grants, &drafter.written);
        draft += &print::left_out(&left_out);

        let mut rest = snippet::without_grants(&drafter.written, |agent| !adds && agents.contains(agent));
        // An agent that is left with no grant, and was written only as its grants, must still exist.
        let kept: toml::Table = rest.parse().unwrap_or_default();
        let is_kept = |agent: &&Text| kept.get("agent").is_some_and(|all| all.get(agent.as_str()).is_some());
        for agent in agents.iter().filter(|agent| !is_kept(agent)) {
            if !grants.iter().any(|(need, _)| need.is_safe && need.agent == *agent) {
                rest += &format!("\n[agent.{}]\n", snippet::key(agent));
            }
        }
        let whole = format!("{}\n\n{draft}", rest.trim_end());
        drafter.compile(&whole)?;
        let toml = if options.whole { whole } else { draft };
        Ok(Learned { requests, agents, grants: grants.len() - commented_out, commented_out, left_out, toml })
    }
}
