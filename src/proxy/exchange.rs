//! The request path. Every way in comes through [`begin_with`].

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, ready},
};

use http::{HeaderValue, Method, Request, Response, header::CONNECTION, request::Parts};
use hyper::body::Incoming;

use super::{
    Shared,
    body::Body,
    feedback,
    graphql::Screen,
    identify::{Caller, Peer, identify},
    inbound::Way,
    link::Link,
    live::Live,
    notes::Notes,
    record::Shown,
    share::Seat,
    upload::Upload,
};
use crate::{
    ledger::Standing,
    model::{Code, Origin, Refusal, Scheme, Target, Text},
    pack::{Call, Protocol},
    policy::{Connection, Verdict},
};

/// A request whose view is known.
pub(super) struct Arrival {
    pub shared: Arc<Shared>,
    /// One snapshot, so a reload cannot mix two policies.
    pub live: Arc<Live>,
    pub standing: Standing,
    pub receipt: Text,
    pub notes: Notes,
    pub upload: Upload,
    pub client: Client,
    pub caller: Caller,
    pub peer: Arc<Peer>,
    pub seat: Seat,
}

/// A request whose operation is known too.
pub(super) struct Exchange {
    pub arrival: Arrival,
    pub connection: Arc<Connection>,
    pub call: Call,
    /// Where it really goes, if it is the GET that a redirect from `call` earned.
    pub redirect: Option<Target>,
    /// What the last decision lets a GraphQL query show.
    pub screen: Option<Box<Screen>>,
}

async fn respond(
    shared: Arc<Shared>,
    way: Arc<Way>,
    head: Parts,
    upload: Upload,
    client: Client,
) -> Response<Body> {
    let _under_way = shared.under_way.token();
    let (caller, standing) = match identify(&shared, &way, &head.headers).await {
        Ok(identified) => identified,
        Err(refusal) => return upload.discard(feedback::unidentified(&shared, &way, &refusal)),
    };
    let (live, receipt, notes) = (shared.live.load_full(), new_receipt(), Notes::new(&head));
    let (peer, seat) = (way.peer.clone(), Seat::default());
    let mut arrival = Arrival { shared, live, standing, receipt, notes, upload, client, caller, peer, seat };

    let mut exchange = match arrival.classify(&way, head).await {
        Ok((connection, call, redirect)) => Exchange { arrival, connection, call, redirect, screen: None },
        Err(refusal) => return Box::pin(arrival.refuse(None, refusal)).await,
    };
    let is_last = exchange.arrival.shared.is_draining.load(Ordering::Relaxed);
    let mut response = match exchange.run().await {
        Ok(Shown::Whole(response)) => response,
        Ok(Shown::Stream(response, stream)) => {
            exchange.arrival.shared.under_way.clone().spawn(exchange.relay(stream));
            response
        }
        Err(refusal) => {
            let Exchange { arrival, connection, mut call, .. } = exchange;
            refusal.part.into_iter().for_each(|at| call.lead_with(at));
            Box::pin(arrival.refuse(Some((&connection, &call)), refusal)).await
        }
    };
    if is_last && way.tunnel.as_ref().is_none_or(|tunnel| tunnel.origin.scheme != Scheme::Tcp) {
        response.headers_mut().entry(CONNECTION).or_insert(HeaderValue::from_static("close"));
    }
    response
}

impl Exchange {
    /// Each step needs what the one before it returns, so none can be skipped.
    async fn run(&mut self) -> Result<Shown, Refusal> {
        if self.arrival.notes.is_observed {
            return Box::pin(self.observe()).await;
        }
        self.refuse_leak_in_head()?;
        self.refuse_foreign_upload()?;
        if self.arrival.upload.batched_at.is_some() {
            self.call.may_be_batched()?;
        }
        let cleared = loop {
            let permit = match self.decide().await? {
                Verdict::Allow(permit) => permit,
                Verdict::Hold(permit, why) => Box::pin(self.hold(permit, why)).await?,
                Verdict::Refuse(refusal) => return Err(refusal),
            };
            if self.call.operation.carries == Some(Protocol::Batch) {
                return Box::pin(self.take_apart(permit)).await;
            }
            let bound = self.bind(permit).await?;
            let injected = self.inject(bound).await?;
            // `None`: the view's labels rose before the intent was committed. They can rise only twice.
            if let Some(cleared) = self.intend(injected).await? {
                break cleared;
            }
        };
        let shaped = match self.call.operation.answer.clone() {
            Some(answer) => self.answer_locally(cleared, &answer),
            None if self.call.method == Method::CONNECT => Box::pin(self.open_tunnel(cleared)).await?,
            None => {
                let answered = self.send(cleared).await?;
                self.shape(answered).await?
            }
        };
        self.record(shaped).await
    }

    pub fn link(&self) -> &Link {
        &self.arrival.live.links[self.connection.index]
    }

    /// Where the proxy's own requests go.
    pub fn home(&self) -> &Origin {
        self.connection.home(&self.call.target.origin)
    }

    /// Where the request is sent.
    pub fn destination(&self) -> &Target {
        self.redirect.as_ref().unwrap_or(&self.call.target)
    }
}

pub(super) fn new_receipt() -> Text {
    ["rc_", ulid::Ulid::generate().array_to_str(&mut [0; ulid::ULID_LEN])].concat().into()
}

/// Whether the agent is still waiting for its response.
#[derive(Clone, Default)]
pub(super) struct Client(Arc<AtomicBool>);

impl Client {
    pub fn is_there(&self) -> Result<(), Refusal> {
        match self.0.load(Ordering::Relaxed) {
            true => Err(Refusal::new(Code::UpstreamFailed, "the client left before its response.")),
            false => Ok(()),
        }
    }

    /// Gives up on `work` when the client leaves. No waker is needed: leaving moves the exchange to a new task.
    pub async fn unless_gone<T>(&self, work: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
        let mut work = pin!(work);
        poll_fn(|cx| self.is_there().map_or_else(|gone| Poll::Ready(Err(gone)), |()| work.as_mut().poll(cx)))
            .await
    }
}

/// hyper drops the future of a request whose client has left. This one then goes on by itself, so that
/// what has been sent is seen through and every request gets its record.
pub(super) struct Responding {
    work: Option<Pin<Box<dyn Future<Output = Response<Body>> + Send>>>,
    client: Client,
}

pub(super) fn begin(shared: Arc<Shared>, way: Arc<Way>, request: Request<Incoming>) -> Responding {
    let (mut head, body) = request.into_parts();
    let upload = Upload::new(&mut head, body);
    begin_with(shared, way, head, upload)
}

pub(super) fn begin_with(shared: Arc<Shared>, way: Arc<Way>, head: Parts, upload: Upload) -> Responding {
    let client = Client::default();
    Responding { work: Some(Box::pin(respond(shared, way, head, upload, client.clone()))), client }
}

impl Future for Responding {
    type Output = Response<Body>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(work) = &mut self.work else { return Poll::Pending };
        let response = ready!(work.as_mut().poll(cx));
        self.work = None;
        Poll::Ready(response)
    }
}

impl Drop for Responding {
    fn drop(&mut self) {
        if let Some(work) = self.work.take()
            && !std::thread::panicking()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            self.client.0.store(true, Ordering::Relaxed);
            runtime.spawn(work);
        }
    }
}
