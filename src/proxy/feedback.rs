//! The one place where a refusal becomes a response, and where every response gets its marks.

use http::{HeaderMap, HeaderName, HeaderValue, Response, header};
use hyper::ext::ReasonPhrase;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Shared, body::Body, exchange::Arrival, inbound::Way};
use crate::{
    model::{Code, Outcome, Refusal},
    pack::{Call, Pack, Protocol},
};

pub(super) const VIEW: HeaderName = HeaderName::from_static("viewgate-view");
pub(super) const OMITTED: HeaderName = HeaderName::from_static("viewgate-omitted");
const TRUST: HeaderName = HeaderName::from_static("viewgate-trust");
const CODE: HeaderName = HeaderName::from_static("viewgate-code");
const RECEIPT: HeaderName = HeaderName::from_static("viewgate-receipt");
const UNTRUSTED: HeaderValue = HeaderValue::from_static("untrusted");

/// Clients cut or refuse a longer status line.
const MAX_PHRASE: usize = 500;
/// Other dialects put it in a header or a packet, which have limits too.
const MAX_MESSAGE: usize = 1000;

pub(super) fn mark(headers: &mut HeaderMap, arrival: &Arrival, version: u64) {
    headers.insert(TRUST, UNTRUSTED);
    let reference = HeaderValue::from_str(&arrival.standing.view.at(version));
    headers.extend(reference.ok().map(|value| (VIEW, value)));
    headers.extend(HeaderValue::from_str(&arrival.receipt).ok().map(|value| (RECEIPT, value)));
}

#[derive(Serialize)]
struct Details<'a> {
    decision: &'a str,
    code: Code,
    outcome: Outcome,
    next: &'a str,
    receipt: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    approval: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    duplicate_of: Option<&'a str>,
}

/// What happened, whether anything changed, and what to do next.
pub(super) fn message(refusal: &Refusal) -> String {
    let effect = match refusal.outcome {
        Outcome::NoImpact | Outcome::Failed => "Nothing was written.",
        Outcome::Succeeded => "The request itself succeeded.",
        Outcome::Cut => "Nothing of it was shown.",
        Outcome::Unknown | Outcome::Pending | Outcome::Streaming => "The request may have taken effect.",
    };
    let next = match refusal.next.split_once(" /") {
        Some(("GET", _)) => format!("Read it with {}, then retry.", refusal.next),
        Some(("PATCH", _)) => format!("Send only the fields that you change, with {}.", refusal.next),
        _ => refusal.next.clone(),
    };
    let verb = if refusal.code == Code::ApprovalPending { "Held" } else { "Refused" };
    format!("{verb}: {} {effect} {next}", refusal.reason)
}

/// `arrival` comes with whether its receipt could be recorded.
pub(super) fn response(
    refusal: &Refusal,
    arrival: Option<(&Arrival, bool)>,
    call: Option<&Call>,
) -> Response<Body> {
    // A reason may quote the request, and the request may hold a secret.
    let hide = |text: Vec<u8>| {
        arrival.and_then(|(arrival, _)| arrival.shared.keyring.all().scrub(&text)).unwrap_or(text)
    };
    let message = message(refusal);
    let details = Details {
        decision: refusal.code.decision(),
        code: refusal.code,
        outcome: refusal.outcome,
        next: &refusal.next,
        receipt: arrival.filter(|(_, recorded)| *recorded).map(|(arrival, _)| arrival.receipt.as_str()),
        approval: refusal.approval.as_deref(),
        duplicate_of: refusal.first.as_deref(),
    };
    let mut body = json!({"message": message, "viewgate": details});
    if call.is_some_and(|call| call.sent_as().carries == Some(Protocol::Graphql)) {
        body["errors"] = json!([{"message": message, "extensions": {"code": refusal.code}}]);
    }
    let pack = call.map(|call| &*call.pack).or_else(|| likely_pack(arrival?.0));
    for (key, form) in pack.iter().flat_map(|pack| &pack.refusal) {
        body[key] = filled(form, refusal.code, &message);
    }
    let body = hide(body.to_string().into_bytes());

    let mut response = Response::new(Body::Whole { data: body.into(), trailers: None });
    *response.status_mut() = refusal.code.status();
    // Many clients print the status line and drop the body.
    let message = hide(message.into_bytes());
    let phrase = message.iter().copied().filter(|byte| (b' '..=b'~').contains(byte)).take(MAX_PHRASE);
    if let Ok(phrase) = ReasonPhrase::try_from(phrase.collect::<Vec<_>>()) {
        response.extensions_mut().insert(phrase);
    }
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.extend(refusal.code.to_string().try_into().ok().map(|value: HeaderValue| (CODE, value)));
    headers.extend(refusal.retry_after.map(|seconds| (header::RETRY_AFTER, HeaderValue::from(seconds))));
    headers.extend(refusal.closes.then(|| (header::CONNECTION, HeaderValue::from_static("close"))));
    if refusal.code == Code::Unidentified {
        headers.insert(header::PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"viewgate\""));
    }
    match arrival {
        Some((arrival, _)) => mark(headers, arrival, arrival.standing.version),
        None => drop(headers.insert(TRUST, UNTRUSTED)),
    }
    if let Some((Arrival { notes, .. }, _)) = arrival {
        let user_agent = notes.user_agent.as_ref().and_then(|value| value.to_str().ok()).unwrap_or_default();
        let path = notes.target.as_ref().map_or("", |target| target.path());
        let mut clients = pack.iter().flat_map(|pack| &pack.clients);
        if let Some(client) = clients.find(|client| client.sent(user_agent, path, notes.upgrades)) {
            client.adapt(&mut response, &String::from_utf8_lossy(&message[..message.len().min(MAX_MESSAGE)]));
        }
        notes.dialect.reword(&mut response, refusal.code, &message[..message.len().min(MAX_MESSAGE)]);
    }
    response
}

/// For a request that was refused before it had a connection.
fn likely_pack(arrival: &Arrival) -> Option<&Pack> {
    let origin = &arrival.notes.target.as_ref()?.origin;
    let serving = arrival.live.config.policy.connections.iter();
    let serving =
        serving.filter_map(|connection| Some((connection.pattern(origin)?.specificity(), connection)));
    serving.max_by_key(|(specificity, _)| *specificity).map(|(_, connection)| &*connection.pack)
}

/// Fills in a value of a pack's `refusal`.
fn filled(form: &Value, code: Code, message: &str) -> Value {
    match form {
        Value::String(text) if text == "{status}" => code.status().as_u16().into(),
        Value::String(text) => text.replace("{code}", &code.to_string()).replace("{message}", message).into(),
        Value::Array(list) => list.iter().map(|one| filled(one, code, message)).collect(),
        Value::Object(object) => object.iter().map(|(key, one)| (key, filled(one, code, message))).collect(),
        other => other.clone(),
    }
}

/// For a request that has no view, and so no record. A tunnel's client must connect anew to present another token.
pub(super) fn unidentified(shared: &Shared, way: &Way, refusal: &Refusal) -> Response<Body> {
    tracing::debug!(
        client = way.peer.evidence.address.map(tracing::field::display),
        "not served: {}",
        refusal.reason
    );
    shared.count("", "refused", Some(refusal.code), None);
    let mut response = response(refusal, None, None);
    if way.tunnel.is_some() {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}
