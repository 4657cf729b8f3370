//! The last step: the observation is committed, and only then is the response marked and handed over.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, Method, Response, StatusCode, header, response::Parts};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;

use super::{
    bind::{Check, Tie, source_version},
    body::Body,
    exchange::Exchange,
    feedback,
    identify::Peer,
    link::own_headers,
    receipt::Seen,
    reply::{Content, Shaped, Whole},
    share::Seat,
    stream::Stream,
};
use crate::{
    ledger::{Marks, Observation, Sighting, Ticket, Usage},
    model::{Digest, FieldPath, Labels, Outcome, Refusal, Target, Text},
    pack::{Bodies, Call, Checked, Operation, Template, Version},
    protocol::{
        json::{self, Keys},
        xml,
    },
};

/// How long the `Location` of a redirect may be fetched.
const TICKET_LIFE: Duration = Duration::from_secs(5 * 60);

/// A smaller body fits into the socket's buffer.
const MIN_SEATED: usize = 256 << 10;
const MAX_ASKED: usize = 512;
/// How many records of one list count as read.
const MAX_LISTED: usize = 1000;

/// A response whose observation is committed.
pub(super) enum Shown {
    Whole(Response<Body>),
    Stream(Response<Body>, Box<Stream>),
}

/// A resource, what was seen of it, and whether that only confirms an earlier sighting.
pub(super) type Sighted = Option<(String, Sighting, bool)>;

impl Exchange {
    pub async fn record(&mut self, shaped: Shaped) -> Result<Shown, Refusal> {
        let Shaped { mut head, content, limits, tie, filters } = shaped;
        let whole = match &content {
            Content::Whole(whole) => Some(whole),
            Content::Stream(..) => None,
        };
        let refs = self.refs_shown(&head, whole);
        self.earn_transfers(whole);
        let trimmed = whole.and_then(|whole| whole.trimmed.as_ref());
        let mut seen = Seen::new(self.labels(&head, whole, tie.as_deref()));
        seen.source_version = self.version_shown(&head, whole);
        if let Some(whole) = whole {
            let digest = Digest::of(&whole.shown);
            seen.body(whole.shown.len() as u64, digest, whole.redacted);
            seen.trimmed = trimmed;
        }
        let sighting = match self.call.operation.write() {
            _ if whole.is_some_and(|whole| whole.failed) => None,
            Some(_) => Box::pin(self.written(&head, whole, tie.as_deref())).await,
            None => self.read(head.status, whole.is_some(), &seen),
        };
        let moved_from = (tie.as_ref().zip(sighting.as_ref()))
            .and_then(|(tie, (now, ..))| (tie.resource != *now).then(|| tie.resource.clone()));

        // A stream of known length pays for all its bytes first, and any other as they pass.
        let length =
            head.headers.get(header::CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
        let items = trimmed.map_or(0, |trimmed| trimmed.items);
        let fenced = match &content {
            Content::Whole(_) => trimmed.is_some_and(|trimmed| trimmed.fenced),
            Content::Stream(_, sieve) => sieve.events.is_some(),
        };
        let outcome = if whole.is_some() { self.arrival.notes.outcome } else { Outcome::Streaming };
        let observation = Observation {
            view: self.arrival.standing.view.clone(),
            receipt: self.arrival.receipt.clone(),
            entry: self.entry(outcome, Some(&seen)),
            settlement: self.arrival.notes.settlement,
            marks: Marks { labels: seen.labels, fenced, redacted: seen.redacted },
            limits: limits.clone(),
            usage: Usage { items, bytes: seen.bytes.or(length).unwrap_or_default(), ..Usage::default() },
            sightings: self.listed(&head, whole).unwrap_or_else(|| {
                whole.iter().flat_map(|whole| whole.sightings.clone()).chain(sighting).collect()
            }),
            refs,
            moved_from,
            tickets: self.ticket(&head).into_iter().chain(self.upload_ticket(&head, seen.labels)).collect(),
            opens_stream: whole.is_none(),
        };
        let version = self.arrival.shared.ledger.observe(observation).await?;
        // Only now may the next write to the resource go: the view has moved on.
        drop(tie);

        feedback::mark(&mut head.headers, &self.arrival, version);
        if let Some(trimmed) = trimmed.filter(|_| filters) {
            head.headers.insert(feedback::OMITTED, trimmed.omitted.into());
        }
        self.arrival.count(None);
        let (labels, source_version) = (seen.labels, seen.source_version);
        Ok(match content {
            Content::Whole(Whole { shown, trailers, .. }) => Shown::Whole(Response::from_parts(
                head,
                Body::Whole { data: self.seated(shown), trailers: trailers.map(Box::new) },
            )),
            Content::Stream(source, sieve) => {
                let limits = if length.is_some() { Vec::new() } else { limits };
                let (stream, body) = Stream::new(source, sieve, length, limits, (labels, source_version));
                Shown::Stream(Response::from_parts(head, body), Box::new(stream))
            }
        })
    }

    /// A large body counts against its agent, and keeps a drain waiting, until the client has taken it, however slowly it does.
    fn seated(&mut self, body: Bytes) -> Bytes {
        struct Seated {
            body: Bytes,
            _seat: Seat,
            _peer: Arc<Peer>,
        }
        impl AsRef<[u8]> for Seated {
            fn as_ref(&self) -> &[u8] {
                &self.body
            }
        }
        if body.len() < MIN_SEATED {
            return body;
        }
        Bytes::from_owner(Seated {
            body,
            _seat: std::mem::take(&mut self.arrival.seat),
            _peer: self.arrival.peer.clone(),
        })
    }

    fn labels(&self, head: &Parts, whole: Option<&Whole>, tie: Option<&Tie>) -> Labels {
        // A mistyped name fails its lookup as well as its read, and its error shows nothing of any source.
        let unknown = if head.status.is_client_error()
            || head.status.is_server_error()
            || whole.is_some_and(|whole| whole.failed)
        {
            Labels::default()
        } else {
            Labels::WORST
        };
        let of = |call: &Call| call.labels(unknown);
        let shows_resource = head.status.is_success() && whole.is_none_or(|whole| !whole.shown.is_empty());
        let reader = tie.filter(|tie| tie.may_read.is_some() && tie.check != Check::Absent && shows_resource);
        reader.map_or(Labels::default(), |tie| of(&tie.reader)).join(of(&self.call))
    }

    /// From the untrimmed response. A stream with no version in its head has one only at its end.
    fn version_shown(&self, head: &Parts, whole: Option<&Whole>) -> Option<Text> {
        let operation = &self.call.operation;
        match whole.filter(|_| head.status.is_success() && self.call.method != Method::HEAD) {
            Some(whole) => Some(source_version(operation, &head.headers, &whole.source)),
            None => operation.version.as_ref()?.of(&head.headers, None, &FieldPath::default()),
        }
    }

    /// Only a whole 2xx body lets a write bind, or a 304 for a version that this view was served.
    pub fn read(&self, status: StatusCode, is_whole: bool, seen: &Seen<'_>) -> Sighted {
        let operation = &self.call.operation;
        let template = operation
            .resource
            .as_ref()
            .filter(|_| operation.write().is_none() && self.call.method != Method::HEAD)?;
        let version = match status {
            StatusCode::NOT_FOUND | StatusCode::GONE => None,
            StatusCode::PARTIAL_CONTENT => return None,
            StatusCode::NOT_MODIFIED => Some(seen.source_version.clone()?),
            status if status.is_success() && is_whole => Some(seen.source_version.clone()?),
            _ => return None,
        };
        let partial = seen.redacted || seen.trimmed.is_some_and(|trimmed| trimmed.lost_writable);
        // Where `Accept` chose the operation, the read that checks it is another one.
        let value = |name| {
            self.call
                .headers
                .get(name)?
                .to_str()
                .ok()
                .filter(|value| value.len() <= MAX_ASKED)
                .map(Text::from)
        };
        let asked = operation.when.is_empty().then(|| Sighting::VARY.map(value));
        let sighting = Sighting { copy: self.copy(), version, partial, asked, ..Sighting::default() };
        Some((self.resource(template)?, sighting, status == StatusCode::NOT_MODIFIED))
    }

    /// The agent's own write moves its view on, so a second write needs no second read.
    async fn written(&self, head: &Parts, whole: Option<&Whole>, tie: Option<&Tie>) -> Sighted {
        if !head.status.is_success() {
            return None;
        }
        let (operation, body) = (&self.call.operation, whole.map(|whole| &whole.source[..]));
        let own = operation
            .version
            .as_ref()
            .and_then(|version| version.of(&head.headers, body, &FieldPath::default()));
        let Some((tie, binding)) = tie.zip(operation.write()?.binding.as_ref()) else {
            return self.created(operation.resource.as_ref()?, &head.headers, whole?, own);
        };
        // A blind edit teaches the agent nothing of the rest of the resource, unless it answers as a read does.
        let is_shown = binding.checked == Checked::Never && tie.may_read.is_some();
        if tie.check == Check::Blind && !binding.replaces && !is_shown {
            return None;
        }
        let as_read = || tie.reader.operation.version.as_ref()?.of(&head.headers, body, &binding.returns);
        // What was seen by GraphQL has versions of another kind than this answer.
        let is_comparable = tie.seen.as_ref().is_none_or(|seen| seen.node.is_none());
        let version = match own.or_else(as_read).filter(|_| is_comparable) {
            // It may have been a dry run.
            _ if is_shown => self.current_version(tie).await.ok()?,
            _ if self.call.method == Method::DELETE
                && tie.reader.target.segments() == self.call.target.segments() =>
            {
                None
            }
            Some(version) => Some(version),
            None => self.current_version(tie).await.ok()?,
        };
        let was_partial = tie.check != Check::Absent && tie.seen.as_ref().is_some_and(|seen| seen.partial);
        let partial = was_partial
            || (!binding.replaces
                && body.is_some_and(|body| self.hides_writable(tie, &binding.returns, body)));
        let moved_to = operation.resource.as_ref().and_then(|template| self.resource(template));
        let resource = moved_to.unwrap_or_else(|| tie.resource.clone());
        let Sighting { asked, node, .. } = tie.seen.clone().unwrap_or_default();
        Some((resource, Sighting { copy: self.copy(), version, partial, asked, node, at: 0 }, false))
    }

    /// Whether the resource in an edit's answer has writable fields that a read would not show. The origin may have
    /// added them just now, as when it assigns a ticket.
    fn hides_writable(&self, tie: &Tie, returns: &FieldPath, body: &[u8]) -> bool {
        let Some(permit) = tie.may_read.as_ref().filter(|_| !tie.reader.operation.writable.is_empty()) else {
            return false;
        };
        let Some(trimmer) = self
            .arrival
            .live
            .shapes
            .get(&self.arrival.live.config.policy, &tie.reader, permit, None)
            .success
            .clone()
        else {
            return false;
        };
        let found = json::pick(body, std::slice::from_ref(returns), Keys::AsWritten).unwrap_or_default();
        let mut trimmed = found.iter().flatten().filter_map(|one| trimmer.trim(one.as_bytes(), None).ok());
        // An answer with none of the resource's fields is only a confirmation.
        trimmed.any(|trimmed| trimmed.lost_writable && !trimmed.fields.is_empty())
    }

    fn created(&self, template: &Template, headers: &HeaderMap, whole: &Whole, own: Option<Text>) -> Sighted {
        let (resource, read) = (self.named_by(template, &whole.source)?, self.read_of(template)?);
        let version = own.unwrap_or_else(|| source_version(read, headers, &whole.source));
        let partial = whole.redacted || whole.trimmed.as_ref().is_some_and(|trimmed| trimmed.dropped > 0);
        Some((
            resource,
            Sighting { copy: self.copy(), version: Some(version), partial, ..Sighting::default() },
            false,
        ))
    }

    /// A list that shows each of its records whole, or its version, counts as a read of each.
    fn listed(&self, head: &Parts, whole: Option<&Whole>) -> Option<Vec<(String, Sighting, bool)>> {
        let operation = &self.call.operation;
        let template = operation.resource.as_ref().filter(|_| operation.lists_resources())?;
        let whole = whole.filter(|_| head.status == StatusCode::OK)?;
        let trimmed = whole.trimmed.as_ref();
        if trimmed.is_some_and(|trimmed| trimmed.omitted > 0) {
            return None;
        }
        let partial = whole.redacted || trimmed.is_some_and(|trimmed| trimmed.dropped > 0);
        let (read, items) = (self.read_of(template)?, operation.items.clone()?);
        let sighted = |(resource, version)| {
            let sighting =
                Sighting { copy: self.copy(), version: Some(version), partial, ..Sighting::default() };
            (resource, sighting, false)
        };
        if self.call.pack.reading.bodies == Bodies::Xml {
            return Some(
                self.listed_in_xml(template, &items, &whole.source)?.into_iter().map(sighted).collect(),
            );
        }
        let records = json::pick(&whole.source, &[items], Keys::AsWritten).ok()?;
        let records = records.iter().flatten().take(MAX_LISTED).filter_map(|record| {
            let record = record.as_bytes();
            Some((self.named_by(template, record)?, source_version(read, &HeaderMap::new(), record)))
        });
        Some(records.map(sighted).collect())
    }

    /// Each record's name and version. A list may or may not escape its names, so both readings count: under the
    /// wrong one, the version fits only a resource with the same content.
    fn listed_in_xml(
        &self,
        template: &Template,
        items: &FieldPath,
        xml: &[u8],
    ) -> Option<Vec<(String, Text)>> {
        let Some(Version::Body(version)) = &self.call.operation.version else { return None };
        let hole = template.names().find(|name| name.starts_with(Template::RESPONSE))?;
        let fields =
            [items.join(&hole[Template::RESPONSE.len()..].parse().ok()?), items.join(version.first()?)];
        let [names, versions] = xml::pick(xml, &fields)?.try_into().ok()?;
        let records =
            (names.len() == versions.len()).then(|| names.iter().zip(&versions).take(MAX_LISTED))?;
        let unescaped =
            records.clone().filter(|(name, _)| name.contains(['%', '+'])).map(|(name, version)| {
                (Text::from(percent_decode_str(&name.replace('+', " ")).decode_utf8_lossy()), version)
            });
        let named = |(name, version): (Text, &Text)| {
            let value =
                |one: &str| if one == hole { Some(name.as_str()) } else { self.call.params.single(one) };
            Some((self.qualified(&template.text(value)?), version.clone()))
        };
        records.map(|(name, version)| (name.clone(), version)).chain(unescaped).map(named).collect()
    }

    /// The name in the index of a resource that is partly named by fields of its own.
    fn named_by(&self, template: &Template, json: &[u8]) -> Option<String> {
        let names: Vec<&str> = template.names().filter(|name| name.starts_with(Template::RESPONSE)).collect();
        let fields = names
            .iter()
            .map(|name| name[Template::RESPONSE.len()..].parse().ok())
            .collect::<Option<Vec<_>>>()?;
        let values = json::pick(json, &fields, Keys::AsWritten).ok()?;
        let resource = template.text(|name| match names.iter().position(|known| *known == name) {
            Some(at) => values[at].first().map(Text::as_str),
            None => self.call.params.single(name),
        })?;
        Some(self.qualified(&resource))
    }

    fn read_of(&self, template: &Template) -> Option<&Operation> {
        self.call.pack.operations.iter().map(|one| &**one).find(|read| read.shows(template))
    }

    fn ticket(&self, head: &Parts) -> Option<Ticket> {
        let earns =
            self.call.operation.redirects && head.status.is_redirection() && self.call.method == Method::GET;
        let location = head.headers.get(header::LOCATION).filter(|_| earns)?.to_str().ok()?;
        let here = self.destination();
        let location: Target = match location {
            url if url.starts_with("//") => format!("{}:{url}", here.origin.scheme.as_str()).parse(),
            path if path.starts_with('/') => Target::at(&here.origin, path),
            url => url.parse(),
        }
        .ok()?;
        // A hop to another of the API's own operations, as after a rename, is decided anew and needs the credential.
        let is_own = self.connection.pattern(&location.origin).is_some()
            && self
                .connection
                .call((Method::GET, location.clone(), own_headers()), false)
                .is_ok_and(|call| call.operation.write().is_none());
        (!is_own).then(|| Ticket {
            location: Digest::of(location.to_string().as_bytes()),
            earned_by: self.call.target.to_string(),
            expires_at: Timestamp::now() + TICKET_LIFE,
        })
    }
}
