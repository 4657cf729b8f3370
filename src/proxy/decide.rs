//! Classifying and deciding: fetches whatever fact the policy asks for, until it gives a verdict.

use std::{sync::Arc, time::Duration};

use http::{Method, request::Parts};

use super::{
    exchange::{Arrival, Exchange},
    graphql::Screen,
    inbound::{self, Way},
};
use crate::{
    ledger::Level,
    model::{Code, Digest, Labels, Refusal, Target},
    pack::{Answer, Ask, Call, Login, Need},
    policy::{self, Connection, Decision, Permit, Question, Verdict},
    shape::unfence,
};

const BRAKE: Duration = Duration::from_millis(100);

/// The last is the request's own target, where it follows a redirect that the call earned.
pub(super) type Classified = (Arc<Connection>, Call, Option<Target>);

impl Arrival {
    pub async fn classify(&mut self, way: &Way, mut head: Parts) -> Result<Classified, Refusal> {
        let sent = inbound::target(way, &head);
        let settled = self.peer.settle(&self.shared, &self.live, self.standing.view.agent());
        match settled.and_then(|(share, quota)| share.seat(&quota)) {
            Ok(seat) => self.seat = seat,
            Err(refusal) => {
                self.notes.target = sent.ok();
                // Its refusal needs a record, so an agent that floods must not get that at once.
                Box::pin(tokio::time::sleep(BRAKE)).await;
                return Err(refusal);
            }
        }
        self.notes.is_observed = self.live.config.policy.observes(&self.standing.view.agents);
        let target = if self.notes.is_observed { sent? } else { unfence_path(sent?)? };
        self.notes.target = Some(target.clone());
        self.notes.named_version = inbound::named_version(&self.standing, &head.headers)?;
        inbound::end_to_end(&mut head.headers)?;
        if self.shared.stopping.is_cancelled() {
            return Err(Refusal::new(Code::RecordFailed, "the proxy is stopping.").then("Retry later."));
        }
        match self.notes.is_observed {
            true => Box::pin(self.classify_observed(head, target)).await,
            false => self.find_operation(head, target).await,
        }
    }

    pub async fn find_operation(&mut self, head: Parts, mut target: Target) -> Result<Classified, Refusal> {
        let earned_by = match self.take_transfer(&head.method, &target) {
            None if head.method == Method::GET && !self.upload.is_expected() => {
                self.take_ticket(&target).await?
            }
            transfer => transfer,
        };
        let redirect = earned_by.map(|earned_by| std::mem::replace(&mut target, earned_by));
        self.notes.is_earned = redirect.is_some();

        let (policy, agents) = (&self.live.config.policy, &self.standing.view.agents);
        let (mut connection, mut call) =
            policy.classify(agents, (head.method, target, head.headers), self.upload.is_expected())?;
        if call.has_query_in_body {
            call.take_body(Box::pin(self.upload.read_query(&self.seat)).await?)?;
            self.notes.target = Some(call.target.clone());
            (connection, call) = policy.classify(agents, (call.method, call.target, call.headers), false)?;
        }
        self.notes.method.clone_from(&call.method);
        if call.operation.write().is_some() || call.is_mcp() {
            unfence_head(&mut call)?;
        }
        Ok((connection, call, redirect))
    }

    /// The target of the request whose redirect named `location`, if there was one.
    async fn take_ticket(&self, location: &Target) -> Result<Option<Target>, Refusal> {
        let location =
            (!self.standing.tickets.is_empty()).then(|| Digest::of(location.to_string().as_bytes()));
        let Some(location) =
            location.filter(|digest| self.standing.tickets.iter().any(|ticket| ticket.location == *digest))
        else {
            return Ok(None);
        };
        let view = self.standing.view.clone();
        let ticket =
            self.shared.ledger.run(Level::Append, move |books| books.take_ticket(&view, location)).await?;
        Ok(ticket.and_then(|ticket| ticket.earned_by.parse().ok()))
    }
}

/// The path chooses the operation, so its markers go before it is known whether this is a write.
fn unfence_path(target: Target) -> Result<Target, Refusal> {
    let Some(path) = unfence(target.path().as_bytes()) else { return Ok(target) };
    let mut plain =
        Target::at(&target.origin, &String::from_utf8_lossy(&path)).map_err(Refusal::ambiguous)?;
    plain.set_query(target.query()).map_err(Refusal::ambiguous)?;
    Ok(plain)
}

fn unfence_head(call: &mut Call) -> Result<(), Refusal> {
    let mut query = unfence(call.target.query().as_bytes());
    for value in call.headers.values_mut() {
        if let Some(plain) = unfence(value.as_bytes()) {
            *value = plain.try_into().map_err(Refusal::ambiguous)?;
            // Replacing the query resolves the parameters again, those in headers too.
            query.get_or_insert_with(|| call.target.query().into());
        }
    }
    query.map_or(Ok(()), |query| call.replace_query(&query))
}

impl Exchange {
    pub async fn decide(&mut self) -> Result<Verdict, Refusal> {
        loop {
            let need = match self.ask(&self.call) {
                Decision::Needs(need) => need,
                Decision::Made { verdict, graded } => {
                    self.arrival.notes.graded = graded;
                    let (permit, is_held) = match verdict {
                        Verdict::Refuse(refusal) if self.call.give_up_optional(&refusal)? => continue,
                        Verdict::Refuse(refusal) => {
                            return Ok(Verdict::Refuse(self.with_failed_lookups(refusal)));
                        }
                        Verdict::Allow(ref permit) => (permit, false),
                        Verdict::Hold(ref permit, _) => (permit, true),
                    };
                    self.arrival.notes.permit(permit);
                    let need =
                        (!self.arrival.notes.is_observed && self.wants_body(is_held)).then_some(Need::Body);
                    match need.or_else(|| self.still_to_record(permit)) {
                        Some(need) => need,
                        None => {
                            self.screen = Screen::of(&self.call, permit)?.map(Box::new);
                            return Ok(verdict);
                        }
                    }
                }
            };
            match need {
                Need::Body => Box::pin(self.read_body()).await?,
                Need::Lookup(ask) => {
                    let answer = self.answer(&self.call, &ask).await?;
                    self.call.learn(ask, answer)?;
                }
            }
        }
    }

    /// What the budgets and the record need, though the decision did not.
    fn still_to_record(&self, permit: &Permit) -> Option<Need> {
        self.call.all().zip(std::iter::once(permit).chain(permit.parts())).find_map(|(call, permit)| {
            let summed = permit.grants().iter().flat_map(|grant| &grant.limits).flat_map(|limit| &limit.sum);
            let mut wanted = call.operation.recorded_params().chain(summed.map(|(name, _)| name.as_str()));
            wanted.find_map(|name| call.need(name).cloned())
        })
    }

    /// Starts again under the config that is now in force, with no fact kept.
    pub async fn decide_afresh(&mut self) -> Result<Verdict, Refusal> {
        let live = self.arrival.shared.live.load_full();
        let request = (self.call.method.clone(), self.call.target.clone(), self.call.headers.clone());
        let (connection, mut call) =
            live.config.policy.classify(&self.arrival.standing.view.agents, request, true)?;
        // A push is surveyed again, from its spool.
        if let Some(body) = self.call.body().filter(|_| self.arrival.upload.push.is_none()) {
            call.take_body(body.clone())?;
        }
        (self.arrival.live, self.connection, self.call) = (live, connection, call);
        self.decide().await
    }

    /// Decides on a call of the proxy's own making, as if the agent had sent it.
    pub async fn decide_on(&self, call: &mut Call) -> Result<Verdict, Refusal> {
        loop {
            let need = match self.ask(call) {
                Decision::Needs(need) => need,
                Decision::Made { verdict, .. } => {
                    match call.operation.recorded_params().find_map(|name| call.need(name)) {
                        Some(need) => need.clone(),
                        None => return Ok(verdict),
                    }
                }
            };
            let Need::Lookup(ask) = need else {
                return Err(Refusal::ambiguous("the pack's `reread` needs a body"));
            };
            let known = self.call.answers().iter().find(|(asked, _)| *asked == ask);
            let answer = match known {
                Some((_, answer)) => answer.clone(),
                None => self.answer(call, &ask).await?,
            };
            call.learn(ask, answer)?;
        }
    }

    fn ask(&self, call: &Call) -> Decision {
        self.ask_under(call, self.arrival.standing.marks.labels)
    }

    pub fn ask_under(&self, call: &Call, labels: Labels) -> Decision {
        let question = Question {
            agents: &self.arrival.standing.view.agents,
            labels,
            connection: &self.connection,
            call,
        };
        policy::decide(&self.arrival.live.config.policy, &question)
    }

    /// What a write's reach depends on is looked up fresh, and what is found with the agent's own key, or in an
    /// account that it chose, is not shared.
    async fn answer(&self, call: &Call, ask: &Ask) -> Result<Answer, Refusal> {
        let is_elsewhere = call.pack.context.iter().any(|name| self.call.headers.contains_key(name));
        match call.operation.write().is_some() || call.login == Login::Client || is_elsewhere {
            true => Box::pin(self.link().look_up(self.home(), ask, self.side_headers())).await,
            false => self.link().recall(self.home(), ask).await,
        }
    }

    fn with_failed_lookups(&self, mut refusal: Refusal) -> Refusal {
        let failed = self.call.answers().iter().find(|(_, answer)| matches!(answer, Answer::Failed(_)));
        // The agent hears only the route, which holds no looked-up value. Under `not_granted` even that would tell
        // a denied target from one that doesn't exist.
        if let Some((ask, _)) = failed.filter(|_| refusal.code == Code::BeyondReach) {
            let route = self.call.pack.lookups[ask.lookup].route.to_string();
            let path = route.split('?').next().unwrap_or_default();
            refusal.reason += &format!(" The proxy's lookup of {path} failed.");
        }
        let failures = self.call.answers().iter().filter_map(|(ask, answer)| match answer {
            Answer::Failed(why) => Some(format!("a lookup failed ({why})")),
            Answer::Absent => Some(format!("a lookup found nothing ({})", ask.path)),
            Answer::Found(_) => None,
        });
        let failures = failures.chain(self.arrival.upload.push.iter().flat_map(|push| push.failures()));
        let details: Vec<String> = refusal.detail.clone().into_iter().chain(failures).collect();
        if details.is_empty() { refusal } else { refusal.because(details.join("; ")) }
    }
}
