//! Who gets in.
//!
//! There are no cookies: a browser shares those among all ports of a host, and sends them unasked. The pages keep their
//! token in their own origin's storage and send it as a header, which no other site can make a browser do.

use axum::{
    Extension, Json,
    extract::Request,
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{HeaderMap, HeaderValue, StatusCode, header};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    State,
    answer::{Answer, Problem, Sent},
};
use crate::{
    ledger::Level,
    model::{Host, Origin, Scheme},
    operator::Operator,
};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const ALWAYS: [(&str, &str); 7] = [
    ("content-security-policy", POLICY),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// Stands before every route.
pub(super) async fn guard(shared: State, request: Request, next: Next) -> Response {
    let mut response = match check_site(&shared.url, &request) {
        Ok(()) => next.run(request).await,
        Err(why) => Problem::new(StatusCode::FORBIDDEN, why).into_response(),
    };
    for (name, value) in ALWAYS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn check_site(public: &Origin, request: &Request) -> Result<(), &'static str> {
    let text = |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text("host").unwrap_or_default();
    // DNS rebinding needs a name that its owner can point here. Any port will do, since a tunnel may change it.
    let direct = Origin::from_authority(Scheme::Http, host)
        .ok()
        .filter(|origin| matches!(origin.host, Host::Ip(_)) || origin.host.is("localhost"));
    if direct.is_none() && !public.has_authority(host) {
        return Err("the console does not answer to this name; if it should, set `console_url`");
    }
    let is_own = |origin: Origin| origin == *public || Some(origin) == direct;
    let is_foreign = text("origin").is_some_and(|origin| !origin.parse().is_ok_and(is_own));
    // A link on another site may lead to a page, which shows nothing until it has asked the API.
    let is_led = text("sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"));
    if is_foreign || (is_led && request.uri().path().starts_with("/api/")) {
        return Err(
            "the console takes no requests from other sites; behind a reverse proxy, set `console_url`",
        );
    }
    Ok(())
}

fn bearer(headers: &HeaderMap) -> String {
    let value = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    value.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).unwrap_or_default().1.trim().to_owned()
}

/// Stands before every route of the API but signing in, and hands it the [`Operator`].
pub(super) async fn identify(shared: State, mut request: Request, next: Next) -> Result<Response, Problem> {
    let token = bearer(request.headers());
    let name = shared.ledger.run(Level::Read, move |books| books.bearer(&token)).await?.ok_or_else(|| {
        Problem::new(
            StatusCode::UNAUTHORIZED,
            "this needs `Authorization: Bearer` and a token from `viewgate operator add`",
        )
    })?;
    request.extensions_mut().insert(Operator { ledger: shared.ledger.clone(), name });
    Ok(next.run(request).await)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SignIn {
    /// The code of a sign-in link, or an operator's token.
    secret: String,
}

#[derive(Serialize, ToSchema)]
pub(super) struct SignedIn {
    token: String,
    operator: String,
    #[schema(value_type = String, format = DateTime)]
    expires_at: Timestamp,
}

/// Begin a session, whose token lasts twelve hours
#[utoipa::path(post, path = "/api/session", tag = "session", security(()), request_body = SignIn,
    responses((status = OK, description = "Signed in", body = SignedIn), Problem))]
pub(super) async fn sign_in(shared: State, Sent(SignIn { secret }): Sent<SignIn>) -> Answer<SignedIn> {
    // A stranger's guess must not take the lock that agents' requests need.
    let tried = secret.trim().to_owned();
    let session = match shared.ledger.run(Level::Read, move |books| books.invited(&tried)).await? {
        Some(_) => shared.ledger.run(Level::Synced, move |books| books.sign_in(secret.trim())).await?,
        None => None,
    };
    let (token, session) = session.ok_or_else(|| {
        Problem::new(
            StatusCode::UNAUTHORIZED,
            "this link has been used or has lapsed, or the token is no operator's",
        )
    })?;
    Ok(Json(SignedIn { token, operator: session.name, expires_at: session.until }))
}

/// End the session whose token this is
#[utoipa::path(delete, path = "/api/session", tag = "session",
    responses((status = NO_CONTENT, description = "Signed out"), Problem))]
pub(super) async fn sign_out(shared: State, headers: HeaderMap) -> Result<StatusCode, Problem> {
    let token = bearer(&headers);
    shared.ledger.run(Level::Synced, move |books| books.sign_out(&token)).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, ToSchema)]
pub(super) struct Status {
    operator: String,
    /// The number of the ledger's newest record. While it stays the same, so does everything else.
    head: u64,
    /// How many requests wait for a person.
    waiting: usize,
    /// The digest of the config, as records give it.
    policy: String,
}

/// Say whether anything has changed
#[utoipa::path(get, path = "/api/status", tag = "session",
    responses((status = OK, description = "How things stand", body = Status), Problem))]
pub(super) async fn status(shared: State, Extension(operator): Extension<Operator>) -> Answer<Status> {
    // With no proxy running, nobody else ends what has expired.
    let _ = shared.ledger.tidy().await;
    let head = shared.ledger.run(Level::Read, |books| books.last_seq()).await?;
    let (waiting, policy) = (operator.holds().await?.len(), shared.config().policy.digest.to_string());
    Ok(Json(Status { operator: operator.name, head, waiting, policy }))
}
