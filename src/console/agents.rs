//! `/api/agents`

use axum::{Extension, Json};
use serde::Deserialize;
use utoipa::ToSchema;

use super::{
    State,
    answer::{Answer, Named, Page, Problem, Sent},
};
use crate::operator::{
    Operator,
    agents::{Standing, Stopped},
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Stopping {
    /// For the record.
    reason: Option<String>,
}

/// List the agents, and say which are stopped
#[utoipa::path(get, path = "/api/agents", tag = "agents", operation_id = "list_agents",
    responses((status = OK, description = "All of them, by name", body = Page<Standing>), Problem))]
pub(super) async fn list(shared: State, operator: Extension<Operator>) -> Answer<Page<Standing>> {
    Ok(Json(Page { items: operator.agents(&shared.config()).await?, next: None }))
}

/// Close an agent's views and their children, cut their streams, and refuse it new views
#[utoipa::path(post, path = "/api/agents/{name}/stop", tag = "agents", operation_id = "stop_agent",
    params(("name" = String, Path)), request_body = Option<Stopping>,
    responses((status = OK, description = "It is stopped", body = Stopped), Problem))]
pub(super) async fn stop(
    shared: State,
    operator: Extension<Operator>,
    Named(name): Named,
    Sent(sent): Sent<Stopping>,
) -> Answer<Stopped> {
    Ok(Json(operator.stop(Some(&shared.config()), name, sent.reason).await?))
}

/// Let a stopped agent have views again
#[utoipa::path(post, path = "/api/agents/{name}/resume", tag = "agents", operation_id = "resume_agent",
    params(("name" = String, Path)),
    responses((status = OK, description = "It is no longer stopped", body = Standing), Problem))]
pub(super) async fn resume(operator: Extension<Operator>, Named(name): Named) -> Answer<Standing> {
    Ok(Json(operator.resume(name).await?))
}
