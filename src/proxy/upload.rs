//! The request's body: read whole where a rule needs that, and otherwise passed on as it comes.

use std::{
    pin::Pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::{
    Extensions, HeaderMap, Method, Response,
    header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, EXPECT, TRANSFER_ENCODING},
    request::Parts,
};
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{Instant, timeout};

use super::{
    body::{self, Body, MAX_BODY},
    exchange::Exchange,
    git::Surveyed,
    share::Seat,
    spool::Spool,
    stream::End,
};
use crate::{
    credential::needs_body,
    ledger::{Level, Who},
    model::{Code, Refusal, Scheme, Target},
    pack::{Call, MAX_QUERY, Protocol, Slot},
    protocol::{encoded, media::Media},
    shape::{Framing, REDACTED, ScrubStream, Scrubber, unfence},
    upstream::{BoxError, Payload},
};

/// A body of known length up to this is always read first, so a refusal comes before any byte has left.
const SMALL: u64 = 1 << 20;
/// For each wait on the client within a body that is read whole.
const IDLE: Duration = Duration::from_secs(60);
/// How long the rest of a refused body is read, so that a client that is still sending sees the refusal.
const LINGER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Upload {
    unread: Option<Incoming>,
    /// That of a request inside a batch.
    given: Option<Bytes>,
    /// When the batch that it came in arrived.
    pub batched_at: Option<Instant>,
    /// The client sends its body only once it is asked for it.
    waits: bool,
    /// As it arrived, if it has been read.
    original: Option<Bytes>,
    /// The same, where it stands for a GET's query.
    query: Option<Bytes>,
    /// Some of it has been asked for.
    is_begun: bool,
    /// In observe mode, the head that goes with it.
    pub observed: Option<Box<(Method, Target, HeaderMap)>>,
    pub upgrade: Option<End>,
    /// They carry the letter case of the headers.
    pub extensions: Extensions,
    /// Why a body that was being passed on was stopped.
    pub stopped: Arc<OnceLock<Refusal>>,
    /// The body, if it is kept on disk. The call then has only something that stands for it.
    pub spool: Option<Arc<Spool>>,
    pub push: Option<Box<Surveyed>>,
    /// Headers that its ticket adds as it leaves.
    pub earned: Option<Box<HeaderMap>>,
}

impl Upload {
    pub fn new(head: &mut Parts, body: Incoming) -> Self {
        Self {
            unread: (!body.is_end_stream()).then_some(body),
            waits: head.headers.contains_key(EXPECT),
            upgrade: head.extensions.remove().map(End::Upgrade),
            extensions: std::mem::take(&mut head.extensions),
            ..Self::default()
        }
    }

    pub fn batched(body: Bytes, at: Instant) -> Self {
        Self { given: (!body.is_empty()).then_some(body), batched_at: Some(at), ..Self::default() }
    }

    pub fn is_expected(&self) -> bool {
        self.unread.is_some() || self.given.is_some()
    }

    /// Reads the query that a GET has in its body. What is sent then has none.
    pub async fn read_query(&mut self, seat: &Seat) -> Result<Bytes, Refusal> {
        if self.unread.as_ref().is_some_and(|body| body.size_hint().lower() > MAX_QUERY as u64) {
            return Err(Call::query_too_long());
        }
        self.read(seat).await.inspect(|_| self.query = self.original.take())
    }

    /// The body as it came. `None` if some of it has been read and not kept.
    pub fn unchanged(&mut self) -> Option<Payload> {
        match (self.unread.take(), self.original.take().or(self.query.take())) {
            (_, Some(whole)) => Some(Payload::whole(whole)),
            _ if self.is_begun => None,
            (Some(body), None) => Some(Payload::stream(body.map_err(BoxError::from).boxed_unsync())),
            (None, None) => Some(Payload::whole(Bytes::new())),
        }
    }

    pub fn discard(self, response: Response<Body>) -> Response<Body> {
        if let Some(mut body) = self.unread.filter(|_| !self.waits) {
            tokio::spawn(timeout(LINGER, async move { while let Some(Ok(_)) = body.frame().await {} }));
        }
        response
    }

    /// The body of a refused request. Empty if it can't be had.
    pub async fn refused(&mut self, seat: &Seat) -> Bytes {
        if self.is_expected() {
            let _ = timeout(LINGER, self.read(seat)).await;
        }
        self.original.clone().unwrap_or_default()
    }

    async fn read(&mut self, seat: &Seat) -> Result<Bytes, Refusal> {
        if let Some(body) = self.given.take() {
            return Ok(self.original.insert(body).clone());
        }
        let too_large = || {
            Refusal::new(
                Code::TooLarge,
                format!("this body must be read whole, and is over {} MiB.", MAX_BODY >> 20),
            )
        };
        let body = self.unread.as_ref().ok_or_else(|| broken("has been sent on already"))?;
        let mut gathered = body::Gathered::new(&body.size_hint()).ok_or_else(too_large)?;
        while let Some(data) = self.next_chunk().await? {
            seat.hold(data.len())?;
            gathered.push(data).ok_or_else(too_large)?;
        }
        Ok(self.original.insert(gathered.finish()).clone())
    }

    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>, Refusal> {
        let body = self.unread.as_mut().ok_or_else(|| broken("has been sent on already"))?;
        (self.waits, self.is_begun) = (false, true);
        let frame = timeout(IDLE, body.frame()).await.map_err(|_| broken("stalled"))?;
        let frame = frame.transpose().map_err(|_| broken("broke off"))?;
        self.unread.take_if(|_| frame.is_none());
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }
}

fn broken(why: &str) -> Refusal {
    Refusal::new(Code::AmbiguousRequest, format!("the request's body {why}."))
}

pub(super) fn leak() -> Refusal {
    Refusal::new(Code::Leak, "the request carries a real secret that belongs to another origin.").by_guard()
}

impl Exchange {
    /// Finds the secrets that must not go where this request goes.
    pub fn foreign_secrets(&self) -> Arc<Scrubber> {
        let keyring = &self.arrival.shared.keyring;
        match self.redirect.is_none() && self.call.target.origin.scheme == Scheme::Https {
            true => keyring.foreign_to(&self.connection.name),
            false => keyring.all(),
        }
    }

    pub fn refuse_leak_in_head(&self) -> Result<(), Refusal> {
        let secrets = self.foreign_secrets();
        if !secrets.is_empty()
            && (secrets.contains(self.destination().to_string().as_bytes())
                || holds(&self.call.headers, &secrets))
        {
            return Err(leak());
        }
        let query = self.call.target.query().as_bytes();
        self.call.operation.write().map_or(Ok(()), |_| self.refuse_redaction_mark(query))
    }

    /// Whether the body, which no decision has needed, must be read all the same.
    pub fn wants_body(&self, is_held: bool) -> bool {
        let Some(body) = &self.arrival.upload.unread else { return self.arrival.upload.given.is_some() };
        let (call, marks, length) = (&self.call, self.arrival.standing.marks, body.size_hint().exact());
        let write = call.operation.write();
        let precondition = write.and_then(|write| write.binding.as_ref()?.precondition.as_ref());
        let mut set =
            write.into_iter().flat_map(|write| &write.pin).map(|(slot, _)| slot).chain(precondition);
        if is_held
            || call.must_guard_body()
            || needs_body(call.auth(), &call.headers)
            || set.any(|slot| matches!(slot, Slot::Body(_)))
        {
            return true;
        }
        let is_text = matches!(call.media, Media::Text | Media::Lines);
        let is_marked_text = write.is_some() && (marks.fenced || marks.redacted) && is_text;
        match length {
            _ if call.media == Media::Grpc => false,
            Some(length) if length <= SMALL => true,
            Some(length) if length > MAX_BODY as u64 => is_marked_text || call.media == Media::Json,
            Some(_) => call.media.has_fields() || is_marked_text || self.checks_duplicates(),
            None => call.media.has_fields() || is_marked_text || (is_text && self.checks_duplicates()),
        }
    }

    /// Fences come out first, so that what is decided on is what is sent.
    pub async fn read_body(&mut self) -> Result<(), Refusal> {
        if self.call.operation.carries == Some(Protocol::GitPush) {
            return self.open_push().await;
        }
        if self.call.operation.spools {
            let summary = self.spool().await?.summary();
            return self.call.take_body(summary);
        }
        let mut body = self.arrival.upload.read(&self.arrival.seat).await?;
        // The view may have read more while the body arrived, and a plain read has no intent at which that shows.
        if self.call.operation.is_plain_read() {
            let who = Who::View(self.arrival.standing.view.clone());
            let marks =
                self.arrival.shared.ledger.run(Level::Read, move |books| Ok(books.standing(&who)?.marks));
            self.arrival.standing.marks = marks.await?;
        }
        let operation = self.call.operation.clone();
        let (mut marked, mut leaks, length) = (Ok(()), false, body.len());
        if operation.write().is_some()
            || operation.carries.is_some_and(|protocol| protocol != Protocol::Batch)
        {
            // Taking bytes out of an archive or a coded body would break it.
            let is_text = !self.call.headers.contains_key(CONTENT_ENCODING)
                && (matches!(self.call.media, Media::Multipart | Media::Text)
                    || simdutf8::basic::from_utf8(&body).is_ok());
            if let Some(plain) = is_text.then(|| unfence(&body)).flatten() {
                body = plain.into();
            }
            marked = self.refuse_redaction_mark(&body);
            let content = operation.write().and_then(|write| write.content.as_ref());
            if let Some(content) = content.filter(|content| content.field.is_encoded()) {
                let unfenced = encoded::rewrite(&body, content.field.steps(), &mut |text| {
                    marked = marked.clone().and_then(|()| self.refuse_redaction_mark(text));
                    leaks |= self.foreign_secrets().contains(text);
                    unfence(text)
                });
                body = unfenced.map_or(body, Bytes::from);
            }
            if body.len() != length && self.call.headers.contains_key(CONTENT_RANGE) {
                return Err(Refusal::ambiguous(
                    "it holds fence markers, and without them it would not fill its `Content-Range`",
                )
                .then("Take the `[[untrusted:…]]` markers out, or upload it in one request."));
            }
        }
        if leaks || self.foreign_secrets().contains(&body) {
            return Err(leak());
        }
        self.call.take_body(body)?;
        // Only now is it known whether an envelope holds a write.
        self.call.operation.write().map_or(Ok(()), |_| marked)
    }

    /// The bare word is a mark only in a view that has been shown one: a document may well mention it.
    fn refuse_redaction_mark(&self, text: &[u8]) -> Result<(), Refusal> {
        let is_mark = |at: usize| {
            self.arrival.standing.marks.redacted || text[at + REDACTED.len()..].starts_with(b"XXXX")
        };
        if memchr::memmem::find_iter(text, REDACTED).any(is_mark) {
            return Err(Refusal::new(
                Code::PartialView,
                format!("the write carries `{REDACTED}`, which stands for a secret that you were not shown."),
            )
            .then("Leave the field or the text that holds that mark out of the write."));
        }
        Ok(())
    }

    /// An untouched body keeps its framing; a changed one gets an exact length.
    pub fn payload(&mut self, headers: &mut HeaderMap) -> Payload {
        if let Some(spool) = self.arrival.upload.spool.take() {
            return spool.payload(headers);
        }
        let (secrets, upload) = (self.foreign_secrets(), &mut self.arrival.upload);
        match (upload.unread.take(), self.call.body()) {
            (Some(body), _) if secrets.is_empty() => {
                Payload::stream(self.watch_labels(body.map_err(BoxError::from).boxed_unsync()))
            }
            (Some(body), _) => {
                let framing = if self.call.media == Media::Grpc { Framing::Grpc } else { Framing::None };
                let scan = Some(ScrubStream::new(secrets.clone(), framing));
                let scanned =
                    Scanned { body, secrets, scan, trailers: None, stopped: upload.stopped.clone() };
                Payload::stream(self.watch_labels(scanned.boxed_unsync()))
            }
            (None, body) => {
                let body = body.cloned().unwrap_or_default();
                if body != upload.original.clone().unwrap_or_default() {
                    headers.remove(TRANSFER_ENCODING);
                    body::remove_checksums(headers);
                    headers.insert(CONTENT_LENGTH, body.len().into());
                }
                Payload::whole(body)
            }
        }
    }
}

fn holds(headers: &HeaderMap, secrets: &Scrubber) -> bool {
    headers.iter().any(|(name, value)| secrets.contains(value.as_bytes()) || secrets.contains(name.as_ref()))
}

/// A body on its way out. It fails rather than let the first byte of a secret go.
struct Scanned {
    body: Incoming,
    secrets: Arc<Scrubber>,
    /// `None` once the data has ended.
    scan: Option<ScrubStream>,
    trailers: Option<HeaderMap>,
    stopped: Arc<OnceLock<Refusal>>,
}

impl http_body::Body for Scanned {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        while let Some(scan) = &mut this.scan {
            let frame = ready!(Pin::new(&mut this.body).poll_frame(cx)).transpose()?.map(Frame::into_data);
            let is_last = !matches!(frame, Some(Ok(_)));
            let data = match frame {
                Some(Ok(data)) => scan.push(data)?,
                end => {
                    this.trailers = end.and_then(|frame| frame.err()?.into_trailers().ok());
                    scan.finish()
                }
            };
            if scan.redactions() > 0
                || this.trailers.as_ref().is_some_and(|trailers| holds(trailers, &this.secrets))
            {
                let _ = this.stopped.set(leak());
                return Poll::Ready(Some(Err("it holds a secret".into())));
            }
            this.scan.take_if(|_| is_last);
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
        }
        Poll::Ready(this.trailers.take().map(|trailers| Ok(Frame::trailers(trailers))))
    }
}
