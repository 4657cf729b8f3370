//! How the API reads a request, and words a failure.

use std::collections::BTreeMap;

use axum::{
    Json,
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Path, Request},
    response::{IntoResponse, Response},
};
use http::{StatusCode, Uri, request::Parts};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use utoipa::{
    IntoParams, IntoResponses, ToSchema,
    openapi::{ContentBuilder, Ref, RefOr, ResponseBuilder, response},
};

use super::PATIENCE;
use crate::{ledger::Fault, operator};

const USUAL_PAGE: usize = 50;
const MAX_PAGE: usize = 1000;

pub(super) type Answer<T> = Result<Json<T>, Problem>;

#[derive(Serialize, ToSchema)]
pub(super) struct Problem {
    #[serde(skip)]
    status: StatusCode,
    /// What went wrong, for a person.
    message: String,
}

impl Problem {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn malformed(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let challenge =
            (self.status == StatusCode::UNAUTHORIZED).then_some([(http::header::WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, Json(self)).into_response()
    }
}

impl IntoResponses for Problem {
    fn responses() -> BTreeMap<String, RefOr<response::Response>> {
        let content = ContentBuilder::new().schema(Some(Ref::from_schema_name("Problem"))).build();
        let response = ResponseBuilder::new().content("application/json", content).description(
            "400: malformed. 401: no valid token. 403: from another site. 404: no such thing. \
             409: it can't be done, or not any more. 503: the ledger or the home has failed.",
        );
        BTreeMap::from([("default".to_owned(), response.build().into())])
    }
}

impl From<Fault> for Problem {
    fn from(fault: Fault) -> Self {
        let status = match fault {
            Fault::Unknown(_) => StatusCode::NOT_FOUND,
            Fault::Invalid(_) | Fault::Refused(_) => StatusCode::CONFLICT,
            Fault::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, fault)
    }
}

impl From<operator::Error> for Problem {
    fn from(error: operator::Error) -> Self {
        match error {
            operator::Error::Ledger(fault) => fault.into(),
            operator::Error::Malformed(why) => Self::malformed(why),
            failed => Self::new(StatusCode::SERVICE_UNAVAILABLE, failed),
        }
    }
}

/// A JSON body. None at all stands for `{}`.
pub(super) struct Sent<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Sent<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self, Problem> {
        let body = tokio::time::timeout(PATIENCE, Bytes::from_request(request, state)).await;
        let body = body
            .map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive"))?
            .map_err(|rejection| Problem::new(rejection.status(), rejection.body_text()))?;
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body);
        serde_json::from_slice(if body.is_empty() { b"{}" } else { body })
            .map(Self)
            .map_err(|error| Problem::malformed(format!("the body: {error}")))
    }
}

/// What the path names.
pub(super) struct Named<T = String>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Named<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|Path(named)| Self(named)).map_err(|rejection| Problem::malformed(rejection.body_text()))
    }
}

/// Reads a query string as two sets of parameters. A mistyped name would widen a search unnoticed, so it is refused.
pub(super) fn query<A, B>(uri: &Uri) -> Result<(A, B), Problem>
where
    A: DeserializeOwned + IntoParams,
    B: DeserializeOwned + IntoParams,
{
    fn read<T: DeserializeOwned>(uri: &Uri) -> Result<T, Problem> {
        let query = axum::extract::Query::try_from_uri(uri);
        query.map(|query| query.0).map_err(|rejection| Problem::malformed(rejection.body_text()))
    }
    let known = A::into_params(|| None).into_iter().chain(B::into_params(|| None));
    let known: Vec<String> = known.map(|parameter| parameter.name).collect();
    let mut given = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    if let Some((name, _)) = given.find(|(name, _)| !known.iter().any(|known| known == name)) {
        return Err(Problem::malformed(format!("there is no parameter `{name}`, only {}", known.join(", "))));
    }
    Ok((read(uri)?, read(uri)?))
}

/// No further parameters.
#[derive(Deserialize, IntoParams)]
pub(super) struct Alone {}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Paging {
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// At most this many; 50 unless given.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<usize>,
}

impl Paging {
    pub fn limit(&self) -> Result<usize, Problem> {
        let limit = Some(self.limit.unwrap_or(USUAL_PAGE)).filter(|limit| (1..=MAX_PAGE).contains(limit));
        limit.ok_or_else(|| Problem::malformed(format!("`limit` is from 1 to {MAX_PAGE}")))
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct Page<T> {
    pub items: Vec<T>,
    /// The `cursor` of the next page, or null after the last. A page may be short, or empty, and still have a next.
    pub next: Option<String>,
}
