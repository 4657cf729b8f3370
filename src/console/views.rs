//! `/api/views`

use axum::{Extension, Json, response::IntoResponse};
use http::{StatusCode, Uri, header};
use rust_decimal::{Decimal, prelude::ToPrimitive};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    State,
    answer::{Answer, Named, Page, Paging, Problem, Sent, query},
};
use crate::{
    config::Config,
    ledger::{Books, Fault, Level, Row, ViewState},
    model::Labels,
    operator::{
        self, Operator, Record,
        views::{Listed, Opened, Opening},
    },
    tls::Authority,
};

/// Of one view; the fullest.
const MAX_BUDGETS: usize = 20;

#[derive(Serialize, ToSchema)]
pub(super) struct Budgeted {
    #[serde(flatten)]
    view: Listed,
    /// Under the config as it is now, the fullest first.
    budgets: Vec<Budget>,
}

#[derive(Serialize, ToSchema)]
struct Budget {
    grant: String,
    connection: String,
    /// `requests`, `items`, `bytes`, or the parameter that is summed.
    of: String,
    used: f64,
    most: f64,
    /// With a window, all of the agent's views share it.
    per_seconds: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Described {
    #[serde(flatten)]
    view: Budgeted,
    /// Its `view_opened` record, unless that has been pruned.
    opening: Option<Record>,
    /// Where the labels that it shares with its parent and children rose, oldest first.
    rises: Vec<Rise>,
}

#[derive(Serialize, ToSchema)]
struct Rise {
    /// The number of the record that raised them.
    seq: u64,
    #[serde(flatten)]
    labels: Labels,
    record: Option<Record>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Closed {
    /// The view, and those of its descendants that were still open.
    closed: Vec<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Which {
    agent: Option<String>,
    /// Leave out those that are closed.
    open: Option<bool>,
}

fn budgeted(books: &mut Books, config: &Config, state: &ViewState) -> Result<Budgeted, Fault> {
    let mut agents: Vec<_> = state.view.agents.iter().collect();
    agents.sort();
    agents.dedup();
    let mut budgets = Vec::new();
    for grant in
        agents.into_iter().filter_map(|name| config.policy.agents.get(name)).flat_map(|agent| &agent.grants)
    {
        for limit in grant.limits.iter().filter(|limit| !limit.is_rate) {
            let used = books.used(&state.view, limit)?;
            let counts = [
                ("requests", used.requests, limit.requests),
                ("items", used.items, limit.items),
                ("bytes", used.bytes, limit.bytes),
            ];
            let counts = counts
                .into_iter()
                .filter_map(|(of, used, most)| Some((of, Decimal::from(used), most?.into())));
            let sums = limit
                .sum
                .iter()
                .map(|(of, most)| (of.as_str(), used.sums.get(of).copied().unwrap_or_default(), *most));
            budgets.extend(counts.chain(sums).map(|(of, used, most)| Budget {
                grant: grant.name.to_string(),
                connection: config.policy.connections[grant.connection].name.to_string(),
                of: of.to_owned(),
                used: used.to_f64().unwrap_or_default(),
                most: most.to_f64().unwrap_or_default(),
                per_seconds: limit.per.map(|per| per.as_secs()),
            }));
        }
    }
    let share = |budget: &Budget| if budget.most > 0.0 { budget.used / budget.most } else { 1.0 };
    budgets.sort_by(|a, b| share(b).total_cmp(&share(a)));
    budgets.truncate(MAX_BUDGETS);
    Ok(Budgeted { view: Listed::of(state, books.now()), budgets })
}

/// The record of a version, which must exist.
pub(super) fn record_of(books: &mut Books, view: &str, version: u64) -> Result<Row, Fault> {
    let newest = books.view(view)?.version;
    books.version(view, version)?.ok_or_else(|| {
        Fault::Unknown(format!("the ledger has no version {version} of {view}, whose newest is {newest}"))
    })
}

/// List views
#[utoipa::path(get, path = "/api/views", tag = "views", operation_id = "list_views", params(Which, Paging),
    responses((status = OK, description = "Newest first", body = Page<Budgeted>), Problem))]
pub(super) async fn list(shared: State, uri: Uri) -> Answer<Page<Budgeted>> {
    let (Which { agent, open }, paging): (_, Paging) = query(&uri)?;
    let (config, limit) = (shared.config(), paging.limit()?);
    let page = shared.ledger.run(Level::Read, move |books| {
        let list = if open == Some(true) { Books::open_views } else { Books::recent_views };
        let (views, next) = list(books, agent.as_deref(), paging.cursor.as_deref(), limit)?;
        let items = views.iter().map(|state| budgeted(books, &config, state)).collect::<Result<_, _>>()?;
        Ok(Page { items, next: next.map(String::from) })
    });
    Ok(Json(page.await?))
}

/// Open a view, as `viewgate view open` does
#[utoipa::path(post, path = "/api/views", tag = "views", operation_id = "open_view", request_body = Opening,
    responses((status = CREATED, description = "Its token is given only here", body = Opened), Problem))]
pub(super) async fn open(
    shared: State,
    operator: Extension<Operator>,
    Sent(opening): Sent<Opening>,
) -> Result<(StatusCode, Json<Opened>), Problem> {
    Ok((StatusCode::CREATED, Json(operator.open_view(&shared.home, &shared.config(), opening).await?)))
}

/// Show a view
#[utoipa::path(get, path = "/api/views/{id}", tag = "views", operation_id = "show_view", params(("id" = String, Path)),
    responses((status = OK, description = "As it stands", body = Described), Problem))]
pub(super) async fn show(shared: State, Named(id): Named) -> Answer<Described> {
    let config = shared.config();
    let described = shared.ledger.run(Level::Read, move |books| {
        let state = books.view(&id)?;
        let rises = books.rises(&state.view)?.into_iter();
        let rises =
            rises.map(|(rise, row)| Rise { seq: rise.seq, labels: rise.labels, record: row.map(Record) });
        let opening = books.version(&id, 0)?.map(Record);
        Ok(Described { view: budgeted(books, &config, &state)?, opening, rises: rises.collect() })
    });
    Ok(Json(described.await?))
}

/// Show one version of a view
#[utoipa::path(get, path = "/api/views/{id}/versions/{version}", tag = "views", operation_id = "show_version",
    params(("id" = String, Path), ("version" = u64, Path)),
    responses((status = OK, description = "Its observation, or for version 0 its opening", body = Record), Problem))]
pub(super) async fn version(shared: State, Named((id, version)): Named<(String, u64)>) -> Answer<Record> {
    Ok(Json(Record(shared.ledger.run(Level::Read, move |books| record_of(books, &id, version)).await?)))
}

/// Close a view and its children, and cut their streams
#[utoipa::path(post, path = "/api/views/{id}/close", tag = "views", operation_id = "close_view", params(("id" = String, Path)),
    responses((status = OK, description = "It is closed", body = Closed), Problem))]
pub(super) async fn close(operator: Extension<Operator>, Named(id): Named) -> Answer<Closed> {
    Ok(Json(Closed { closed: operator.close_view(id).await?.into_iter().map(String::from).collect() }))
}

/// Get the CA's certificate, for an agent that can't read the home
#[utoipa::path(get, path = "/api/ca.pem", tag = "views", operation_id = "get_ca",
    responses((status = OK, description = "In PEM", body = String, content_type = "application/x-pem-file"), Problem))]
pub(super) async fn ca(shared: State) -> Result<impl IntoResponse, Problem> {
    let read =
        || Ok::<_, operator::Error>(std::fs::read(Authority::open(&shared.home.certs())?.cert_path())?);
    Ok(([(header::CONTENT_TYPE, "application/x-pem-file")], read()?))
}
