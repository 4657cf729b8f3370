//! A response's head and trailers: what is taken out of them, and what must agree with a changed body.

use http::{HeaderMap, HeaderValue, StatusCode, header, response::Parts};
use hyper::ext::ReasonPhrase;

use super::{body, exchange::Exchange, inbound::remove_hop_by_hop, reply::untrimmable};
use crate::{
    model::{Code, Refusal},
    pack::Login,
    protocol::range::{Range, Window},
    shape::{REDACTED, Scrubber},
};

impl Exchange {
    pub fn clean_head(&self, head: &mut Parts, secrets: &Scrubber) {
        remove_hop_by_hop(&mut head.headers);
        // It would invite the client to go around the proxy.
        head.headers.remove(header::ALT_SVC);
        if self.connection.login == Login::Injected && !self.arrival.notes.is_observed {
            head.headers.remove(header::SET_COOKIE);
        }
        scrub_headers(&mut head.headers, secrets);
        if head.extensions.get::<ReasonPhrase>().is_some_and(|phrase| secrets.contains(phrase.as_bytes())) {
            head.extensions.remove::<ReasonPhrase>();
        }
        head.version = http::Version::default();
    }

    pub fn clean_trailers(&self, trailers: &mut HeaderMap, secrets: &Scrubber) {
        remove_hop_by_hop(trailers);
        trailers.remove(header::SET_COOKIE);
        scrub_headers(trailers, secrets);
    }
}

/// hyper undoes chunking and nothing else, so a body in another transfer coding would pass unread.
pub(super) fn check_framing(headers: &mut HeaderMap) -> Result<(), Refusal> {
    let mut codings = headers.get_all(header::TRANSFER_ENCODING).iter();
    let Some(coding) = codings.next() else { return Ok(()) };
    if !coding.as_bytes().eq_ignore_ascii_case(b"chunked") || codings.next().is_some() {
        return Err(Refusal::new(
            Code::UpstreamFailed,
            "the origin used a transfer coding other than chunking.",
        ));
    }
    // RFC 9112, section 6.3: chunking overrides a length.
    headers.remove(header::CONTENT_LENGTH);
    Ok(())
}

fn scrub_headers(headers: &mut HeaderMap, secrets: &Scrubber) {
    if secrets.is_empty() {
        return;
    }
    while let Some(name) = headers.keys().find(|name| secrets.contains(name.as_ref())).cloned() {
        headers.remove(name);
    }
    for value in headers.values_mut() {
        if let Some(scrubbed) = secrets.scrub(value.as_bytes()) {
            *value = HeaderValue::try_from(scrubbed).unwrap_or(HeaderValue::from_static(REDACTED));
        }
    }
}

/// Takes out the headers that describe the body as it came.
pub(super) fn changed(headers: &mut HeaderMap) {
    headers.remove(header::CONTENT_ENCODING);
    headers.remove(header::CONTENT_LENGTH);
    body::remove_checksums(headers);
}

/// Makes the head that of the range which the client asked for.
pub(super) fn narrow(head: &mut Parts, asked: Range) -> Result<Window, Refusal> {
    let sent = head.headers.get(header::CONTENT_RANGE).and_then(|value| value.to_str().ok());
    let window = sent
        .and_then(|sent| asked.within(sent))
        .filter(|_| !head.headers.contains_key(header::CONTENT_ENCODING));
    let window = window.ok_or_else(|| untrimmable("it is not one plain range of bytes"))?;
    changed(&mut head.headers);
    head.headers.insert(header::CONTENT_LENGTH, window.length.into());
    head.headers
        .insert(header::CONTENT_RANGE, window.content_range.as_str().try_into().map_err(untrimmable)?);
    if window.length == 0 {
        head.status = StatusCode::RANGE_NOT_SATISFIABLE;
    }
    Ok(window)
}
