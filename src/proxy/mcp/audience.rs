//! Who is listening: what the agent's grants could cover, and which calls are its own.

use std::sync::Arc;

use http::HeaderValue;

use super::{
    calls::{LIFE, same_id},
    payload::Showing,
    prose::Fencing,
};
use crate::{
    ledger::{Level, View},
    model::{Digest, Labels, Refusal},
    pack::{Call, Operation, Part},
    policy::{self, Connection, Fields, Grant, Question},
    protocol::mcp::{Favour, SESSION, plain_id},
    proxy::{Shared, exchange::Exchange, live::Live},
};

pub(super) struct Audience {
    shared: Arc<Shared>,
    live: Arc<Live>,
    connection: Arc<Connection>,
    call: Call,
    pub view: Arc<View>,
}

/// Something that the agent could use.
pub(super) struct Offer {
    pub fences: bool,
    /// Its data may not come back as the server sent it.
    pub is_altered: bool,
}

impl Audience {
    pub fn of(exchange: &Exchange) -> Self {
        let Exchange { arrival, connection, call, .. } = exchange;
        Self {
            shared: arrival.shared.clone(),
            live: arrival.live.clone(),
            connection: connection.clone(),
            call: call.clone(),
            view: arrival.standing.view.clone(),
        }
    }

    /// Those of the view's agent and its ancestors on this connection.
    pub fn grants(&self) -> impl Iterator<Item = &Arc<Grant>> {
        let agents = self.view.agents.iter().filter_map(|name| self.live.config.policy.agents.get(name));
        agents.flat_map(|agent| &agent.grants).filter(|grant| grant.connection == self.connection.index)
    }

    /// Whether any result on this connection is trimmed.
    pub fn is_restricted(&self) -> bool {
        let operations = &self.connection.pack.operations;
        self.grants().any(|grant| operations.iter().any(|one| grant.selects(one) && self.hides(one, grant)))
    }

    fn hides(&self, operation: &Operation, grant: &Grant) -> bool {
        let selects = match grant.fields {
            Fields::Pack => operation.fields.is_some(),
            Fields::All => false,
            Fields::Listed(_) => true,
        };
        selects || !grant.only.is_empty() || self.connection.pack.withheld(operation).next().is_some()
    }

    /// A part with no `arguments` stands for any.
    pub fn offer(&self, part: Part) -> Option<Offer> {
        let call = self.call.supposing(part).ok()?;
        let question = Question {
            agents: &self.view.agents,
            labels: Labels::default(),
            connection: &self.connection,
            call: &call,
        };
        let (grants, operation) = (policy::offers(&self.live.config.policy, &question), &call.operation);
        let fences = grants.iter().any(|grant| grant.fences);
        let is_altered = (fences
            && (!operation.prose.is_empty() || Fencing::of(operation) == Fencing::Whole))
            || grants.iter().any(|grant| self.hides(operation, grant));
        (!grants.is_empty()).then_some(Offer { fences, is_altered })
    }

    pub fn may_answer(&self, favour: &Favour) -> bool {
        self.offer(Part::answer(favour.capability)).is_some()
    }

    /// `None` outside a session, where a result has no way back but its own request.
    pub fn request(&self, id: &str) -> Option<Digest> {
        let session = self.call.headers.get(SESSION)?;
        Some(self.key(&[b"request", &session.as_bytes().to_ascii_lowercase(), plain_id(id).as_bytes()]))
    }

    pub fn task(&self, id: &str) -> Digest {
        self.key(&[b"task", id.as_bytes()])
    }

    /// Stands for a session that was opened through this process.
    pub fn session(&self, id: &HeaderValue) -> Digest {
        self.key(&[b"session", &id.as_bytes().to_ascii_lowercase()])
    }

    /// The call that a result with this id answers. In an older session, the id may have stood for a call that this
    /// process never saw.
    pub fn answered(&self, id: &str) -> Option<Showing> {
        let is_known = self.recall(self.session(self.call.headers.get(SESSION)?)).is_some();
        self.recall(self.request(id)?).filter(|_| is_known || !self.is_restricted())
    }

    fn key(&self, parts: &[&[u8]]) -> Digest {
        Digest::of_parts(parts.iter().chain([&self.connection.name.as_bytes()]))
    }

    /// Forgetting is harmless unless results are trimmed.
    pub fn begin(&self, key: Digest, showing: &Showing) -> Result<(), Refusal> {
        let begun = self.shared.mcp.begin(self.view.agent(), key, showing);
        begun.or_else(|refusal| if self.is_restricted() { Err(refusal) } else { Ok(()) })
    }

    /// As [`Self::begin`], for what other processes have sent in the session. `trimming` says how the result is.
    pub async fn begin_everywhere(&self, key: Digest, trimming: Digest) -> Result<(), Refusal> {
        if !self.is_restricted() {
            return Ok(());
        }
        let name = Digest::of_parts([self.view.agent().as_bytes(), &key.0]);
        let is_free =
            self.shared.ledger.run(Level::Append, move |books| books.use_name(name, trimming, 2 * LIFE));
        is_free.await?.then_some(()).ok_or_else(same_id)
    }

    pub fn end(&self, key: Digest) {
        self.shared.mcp.end(self.view.agent(), key);
    }

    pub fn recall(&self, key: Digest) -> Option<Showing> {
        self.shared.mcp.recall(self.view.agent(), key)
    }
}
