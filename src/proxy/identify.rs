//! The first step: whose request it is.

use std::{sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderMap, header::PROXY_AUTHORIZATION};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{
    Shared,
    inbound::Way,
    live::Live,
    share::{Place, Share},
    workload,
};
use crate::{
    ledger::{Level, Source, Standing, View, Who},
    model::{Code, Digest, Refusal},
    policy::{Evidence, Quota},
};

/// The client at the other end of one connection.
pub(super) struct Peer {
    pub evidence: Evidence,
    /// Nobody else can have read a token that it sends.
    pub is_private: bool,
    pub place: Mutex<Option<Place>>,
    /// A drain waits for it.
    pub _open: TaskTrackerToken,
}

impl Peer {
    /// Counts the connection as this agent's, and returns what the agent has and may have.
    pub fn settle(&self, shared: &Shared, live: &Live, agent: &str) -> Result<(Arc<Share>, Quota), Refusal> {
        let quota = live.config.policy.agents.get(agent).map(|agent| agent.quota).unwrap_or_default();
        Ok((shared.shares.settle(&self.place, agent, &quota)?, quota))
    }
}

/// Whose all the requests of a connection are.
#[derive(Clone)]
pub(super) enum Caller {
    View(Arc<View>),
    /// Its view is whichever is its source's at the time, so a rotation or a reload reaches an open tunnel.
    Automatic(Arc<Automatic>),
}

pub(super) struct Automatic {
    evidence: Evidence,
    /// That of its workload's token.
    expires_at: Option<Timestamp>,
    /// What it was found to be, under the policy with that digest.
    known: Mutex<Option<(Digest, Arc<Source>)>>,
}

impl Caller {
    pub fn automatic(evidence: Evidence, expires_at: Option<Timestamp>) -> Self {
        Self::Automatic(Arc::new(Automatic { evidence, expires_at, known: Mutex::default() }))
    }

    /// Whether it would still be taken for that agent, and if so for how long at most.
    pub fn is_still(&self, agent: &str, live: &Live) -> Result<Duration, Refusal> {
        let Self::Automatic(automatic) = self else { return Ok(Duration::MAX) };
        if automatic.source(live)?.agent != agent {
            return Err(Refusal::new(Code::Unidentified, "its client is now known as another agent."));
        }
        let left = |at: Timestamp| Timestamp::now().duration_until(at).unsigned_abs();
        Ok(automatic.expires_at.map_or(Duration::MAX, left))
    }

    /// Asks the ledger each time, so a view that another process closed is closed at once.
    async fn standing(&self, shared: &Shared) -> Result<Standing, Refusal> {
        match self {
            Self::View(view) => standing(shared, Who::View(view.clone())).await,
            Self::Automatic(automatic) => {
                let source = automatic.source(&shared.live.load())?;
                let (ledger, again) = (&shared.ledger, source.clone());
                match ledger.run(Level::Read, move |books| books.current_view(&source)).await? {
                    Some(standing) => Ok(standing),
                    None => Ok(ledger.run(Level::Append, move |books| books.renew_view(&again)).await?),
                }
            }
        }
    }
}

impl Automatic {
    fn source(&self, live: &Live) -> Result<Arc<Source>, Refusal> {
        if self.expires_at.is_some_and(|at| at <= Timestamp::now()) {
            return Err(workload::refused("has expired"));
        }
        let (policy, mut known) = (&live.config.policy, self.known.lock());
        if let Some((_, source)) = known.as_ref().filter(|(digest, _)| *digest == policy.digest) {
            return Ok(source.clone());
        }
        let (agent, name) = policy.identities.of(&self.evidence)?;
        let (labels, rotate) =
            policy.agents.get(agent).map(|agent| (agent.labels, agent.rotate)).unwrap_or_default();
        let source = Arc::new(Source { agent: agent.clone(), name, labels, rotate });
        Ok(known.insert((policy.digest, source)).1.clone())
    }
}

async fn standing(shared: &Shared, who: Who) -> Result<Standing, Refusal> {
    Ok(shared.ledger.run(Level::Read, move |books| books.standing(&who)).await?)
}

/// Also says whose any further requests in the same tunnel are.
pub(super) async fn identify(
    shared: &Shared,
    way: &Way,
    headers: &HeaderMap,
) -> Result<(Caller, Standing), Refusal> {
    match &way.caller {
        Some(caller) => Ok((caller.clone(), caller.standing(shared).await?)),
        None => Box::pin(introduce(shared, way, headers)).await,
    }
}

/// A token that is no good is never made up for by an address: a closed view stays closed.
async fn introduce(shared: &Shared, way: &Way, headers: &HeaderMap) -> Result<(Caller, Standing), Refusal> {
    let evidence = || way.peer.evidence.clone();
    let caller = match token(headers)? {
        None => Caller::automatic(evidence(), None),
        Some(_) if !way.peer.is_private && !shared.live.load().config.settings.cleartext_tokens => {
            let refusal = Refusal::new(Code::Unidentified, "this listener takes no tokens in the clear.");
            return Err(refusal.then("Use a TLS listener, or send no token if your address is known."));
        }
        // A view's token has no dots.
        Some(token) if token.contains(&b'.') => {
            let (claims, expires_at) = workload::check(&shared.live.load_full(), &token).await?;
            Caller::automatic(Evidence { token: Some(claims), ..evidence() }, Some(expires_at))
        }
        Some(token) => {
            let standing = standing(shared, Who::Token(Digest::of(&token))).await?;
            return Ok((Caller::View(standing.view.clone()), standing));
        }
    };
    let standing = caller.standing(shared).await?;
    Ok((caller, standing))
}

/// A Basic password, or a Bearer token. Some clients send an empty one when they have none.
fn token(headers: &HeaderMap) -> Result<Option<Vec<u8>>, Refusal> {
    let written = headers.get(PROXY_AUTHORIZATION).map_or(&[][..], |value| value.as_bytes());
    let (scheme, value) =
        written.split_at(written.iter().position(|&byte| byte == b' ').unwrap_or(written.len()));
    let token = match (&scheme.to_ascii_lowercase()[..], value.trim_ascii()) {
        (b"" | b"bearer", value) => Some(value.to_vec()),
        (b"basic", value) => STANDARD.decode(value).ok().map(|pair| {
            let mut parts = pair.rsplit(|&byte| byte == b':').map(<[u8]>::trim_ascii);
            parts.find(|part| !part.is_empty()).unwrap_or_default().to_vec()
        }),
        _ => None,
    };
    let unreadable =
        || Refusal::new(Code::Unidentified, "its `Proxy-Authorization` is neither Basic nor Bearer.");
    Ok(Some(token.ok_or_else(unreadable)?).filter(|token| !token.is_empty()))
}
