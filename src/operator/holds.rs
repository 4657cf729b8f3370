//! Reviewing held requests, and deciding them.

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

use super::{Operator, Record, Result};
use crate::{
    config::Period,
    ledger::{Books, Fault, Filter, Hold, Kind, Level, Records, Search, Summary},
    model::Authors,
};

/// A request that waits for a person.
#[derive(Serialize, ToSchema)]
pub struct Waiting {
    pub approval: String,
    /// The same as `approval`.
    pub id: String,
    pub view: String,
    pub state_view_ref: String,
    #[serde(flatten)]
    pub summary: Summary,
    #[schema(value_type = String, format = DateTime)]
    pub held_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

impl From<Hold> for Waiting {
    fn from(hold: Hold) -> Self {
        Self {
            approval: hold.id.to_string(),
            id: hold.id.into(),
            state_view_ref: format!("{}@{}", hold.view, hold.summary.view_version),
            view: hold.view.into(),
            summary: hold.summary,
            held_at: hold.held_at,
            expires_at: hold.expires_at,
        }
    }
}

/// All that a person needs in order to judge it.
#[derive(Serialize, ToSchema)]
pub struct Review {
    #[serde(flatten)]
    pub waiting: Waiting,
    /// The newest of the observations that came before it, newest first.
    pub sources: Vec<Record>,
    /// The same of those that anyone could have written, and the first such of the view's whole family.
    pub untrusted: Vec<Record>,
    /// Its diff, or its body.
    pub content: String,
}

#[derive(Serialize, ToSchema)]
pub struct Decided {
    pub approval: String,
    /// `approved` or `denied`.
    pub decision: &'static str,
    pub operation: String,
    pub by: String,
    /// When an approval lapses.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
}

impl Decided {
    fn new(hold: Hold, decision: &'static str, by: &str) -> Self {
        let until = (decision == "approved").then_some(hold.expires_at);
        Self {
            approval: hold.id.into(),
            decision,
            operation: hold.summary.operation.into(),
            by: by.into(),
            until,
        }
    }
}

impl Operator {
    /// Oldest first.
    pub async fn holds(&self) -> Result<Vec<Hold>> {
        Ok(self.ledger.run(Level::Read, |books| books.waiting("")).await?)
    }

    pub async fn hold(&self, id: String) -> Result<Hold> {
        Ok(self.ledger.run(Level::Read, move |books| books.waiting_hold(&id)).await?)
    }

    /// With at most `most` of each kind of source.
    pub async fn review(&self, hold: Hold, most: usize) -> Result<Review> {
        Ok(self.ledger.run(Level::Read, move |books| review(books, hold, most)).await?)
    }

    /// Once, or with `period` for every request of that view with the same operation and target.
    pub async fn approve(&self, id: String, period: Option<Period>) -> Result<Decided> {
        let period = period.map(|period| period.0);
        self.act(move |books, by| Ok(Decided::new(books.approve(&id, by, period)?, "approved", by))).await
    }

    pub async fn deny(&self, id: String, reason: Option<String>) -> Result<Decided> {
        let reason = super::reason(reason)?;
        self.act(move |books, by| Ok(Decided::new(books.deny(&id, by, reason)?, "denied", by))).await
    }
}

fn review(books: &mut Books, hold: Hold, most: usize) -> std::result::Result<Review, Fault> {
    let within = 0..books.version(&hold.view, hold.summary.view_version)?.map_or(0, |row| row.seq + 1);
    let mut before = |authors| {
        let (view, records) = (Some(hold.view.to_string()), Records::Only(Kind::Observation));
        let filter = Filter { view, records, authors, ..Filter::default() };
        books
            .search(&Search { within: within.clone(), ..Search::newest(filter, most) })
            .map(|found| found.rows)
    };
    let (sources, mut untrusted) = (before(None)?, before(Some(Authors::Anyone))?);
    if hold.summary.labels.authors == Authors::Anyone {
        let view = books.view(&hold.view)?.view;
        let first = books.rises(&view)?.into_iter().find(|(rise, _)| rise.labels.authors == Authors::Anyone);
        let first =
            first.and_then(|(_, row)| row).filter(|row| untrusted.iter().all(|one| one.seq != row.seq));
        untrusted.extend(first);
    }
    Ok(Review {
        sources: Record::all(sources),
        untrusted: Record::all(untrusted),
        content: books.held_content(&hold)?,
        waiting: hold.into(),
    })
}
