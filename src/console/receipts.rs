//! Searching receipts, a view's timeline, and the grant that a refusal lacked.

use axum::Json;
use http::{StatusCode, Uri};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    Shared, State,
    answer::{Answer, Named, Page, Paging, Problem, query},
};
use crate::{
    ledger::{Filter, Level, Records, Search},
    operator::{
        Criteria, Record,
        draft::{self, Drafter},
    },
};

#[derive(Serialize, ToSchema)]
pub(super) struct Grant {
    /// To append to the config. Nothing applies it.
    toml: String,
    /// Those that lacked it.
    agents: Vec<String>,
    /// The parameters that the receipt lacks, so that the grant can't name them.
    not_limited: Vec<String>,
}

async fn page(shared: &Shared, filter: Filter, paging: Paging) -> Answer<Page<Record>> {
    let mut search = Search::newest(filter, paging.limit()?);
    if let Some(cursor) = paging.cursor {
        search.within.end =
            cursor.parse().map_err(|_| Problem::malformed("this `cursor` is no record's number"))?;
    }
    let found = shared.ledger.search(search).await?;
    Ok(Json(Page { items: Record::all(found.rows), next: found.rest.map(|rest| rest.end.to_string()) }))
}

/// Search receipts
///
/// A receipt must meet every criterion. A `cursor` is a record's `seq`, and the page has those before it.
#[utoipa::path(get, path = "/api/receipts", tag = "receipts", operation_id = "search_receipts", params(Criteria, Paging),
    responses((status = OK, description = "Newest first", body = Page<Record>), Problem))]
pub(super) async fn search(shared: State, uri: Uri) -> Answer<Page<Record>> {
    let (criteria, paging): (Criteria, _) = query(&uri)?;
    page(&shared, criteria.filter(Records::Receipts)?, paging).await
}

/// List what happened in a view
///
/// Its opening, versions, refusals, approvals and closing, and intents that have no outcome yet.
#[utoipa::path(get, path = "/api/views/{id}/records", tag = "views", operation_id = "list_records",
    params(("id" = String, Path), Criteria, Paging),
    responses((status = OK, description = "Newest first", body = Page<Record>), Problem))]
pub(super) async fn timeline(shared: State, Named(id): Named, uri: Uri) -> Answer<Page<Record>> {
    let (criteria, paging): (Criteria, _) = query(&uri)?;
    let filter = Filter { view: Some(id.clone()), ..criteria.filter(Records::Events)? };
    shared.ledger.run(Level::Read, move |books| books.view(&id)).await?;
    page(&shared, filter, paging).await
}

impl From<draft::Error> for Problem {
    fn from(error: draft::Error) -> Self {
        match error {
            draft::Error::Ledger(fault) => fault.into(),
            said => Self::new(StatusCode::CONFLICT, said),
        }
    }
}

/// Show a receipt
#[utoipa::path(get, path = "/api/receipts/{id}", tag = "receipts", operation_id = "show_receipt", params(("id" = String, Path)),
    responses((status = OK, description = "Its newest record", body = Record), Problem))]
pub(super) async fn show(shared: State, Named(id): Named) -> Answer<Record> {
    Ok(Json(Record(shared.ledger.run(Level::Read, move |books| books.receipt(&id)).await?)))
}

/// Draft the narrowest grant that a refused or held request lacked
///
/// Where no grant is the fix, the answer is a 409 that says what is.
#[utoipa::path(get, path = "/api/receipts/{id}/grant", tag = "receipts", operation_id = "draft_grant", params(("id" = String, Path)),
    responses((status = OK, description = "As `viewgate allow` prints it", body = Grant), Problem))]
pub(super) async fn grant(shared: State, Named(id): Named) -> Answer<Grant> {
    let row = shared.ledger.run(Level::Read, move |books| books.receipt(&id)).await?;
    let mut kept = shared.drafter.lock().await;
    let current = kept.take().filter(|drafter| drafter.is_current(&shared.home));
    let drafter = kept.insert(current.map_or_else(|| Drafter::new(&shared.home), Ok)?);
    let draft = drafter.draft(&shared.ledger, &row.line).await?;
    let strings = |texts: Vec<_>| texts.into_iter().map(String::from).collect();
    Ok(Json(Grant {
        toml: draft.toml,
        agents: strings(draft.agents),
        not_limited: strings(draft.not_limited),
    }))
}
