//! `/api/approvals`

use axum::{Extension, Json};
use http::Uri;
use serde::Deserialize;
use utoipa::ToSchema;

use super::answer::{Alone, Answer, Named, Page, Paging, Problem, Sent, query};
use crate::{
    config::Period,
    operator::{
        Operator,
        holds::{Decided, Review, Waiting},
    },
};

const SOURCES: usize = 20;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Approving {
    /// Cover this operation on this target, from this view, for that long, such as `1h`.
    #[serde(rename = "for")]
    #[schema(value_type = Option<String>)]
    period: Option<Period>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Denying {
    /// What the agent is told.
    reason: Option<String>,
}

/// List the requests that wait for a person
#[utoipa::path(get, path = "/api/approvals", tag = "approvals", operation_id = "list_approvals", params(Paging),
    responses((status = OK, description = "Oldest first", body = Page<Waiting>), Problem))]
pub(super) async fn list(operator: Extension<Operator>, uri: Uri) -> Answer<Page<Waiting>> {
    let (paging, Alone {}): (Paging, _) = query(&uri)?;
    let mut holds =
        operator.holds().await?.into_iter().filter(|hold| Some(hold.id.as_str()) > paging.cursor.as_deref());
    let items: Vec<Waiting> = holds.by_ref().take(paging.limit()?).map(Waiting::from).collect();
    let next = holds.next().and(items.last()).map(|last| last.approval.clone());
    Ok(Json(Page { items, next }))
}

/// Show a held request, with its content and the sources before it
#[utoipa::path(get, path = "/api/approvals/{id}", tag = "approvals", operation_id = "show_approval",
    params(("id" = String, Path)),
    responses((status = OK, description = "It is still waiting", body = Review), Problem))]
pub(super) async fn show(operator: Extension<Operator>, Named(id): Named) -> Answer<Review> {
    Ok(Json(operator.review(operator.hold(id).await?, SOURCES).await?))
}

/// Let a held request go
#[utoipa::path(post, path = "/api/approvals/{id}/approve", tag = "approvals",
    params(("id" = String, Path)), request_body = Option<Approving>,
    responses((status = OK, description = "It is approved", body = Decided), Problem))]
pub(super) async fn approve(
    operator: Extension<Operator>,
    Named(id): Named,
    Sent(sent): Sent<Approving>,
) -> Answer<Decided> {
    Ok(Json(operator.approve(id, sent.period).await?))
}

/// Refuse a held request
#[utoipa::path(post, path = "/api/approvals/{id}/deny", tag = "approvals",
    params(("id" = String, Path)), request_body = Option<Denying>,
    responses((status = OK, description = "It is denied", body = Decided), Problem))]
pub(super) async fn deny(
    operator: Extension<Operator>,
    Named(id): Named,
    Sent(sent): Sent<Denying>,
) -> Answer<Decided> {
    Ok(Json(operator.deny(id, sent.reason).await?))
}
