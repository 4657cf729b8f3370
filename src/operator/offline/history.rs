//! Finding past receipts: one by its id, or each in turn, a page at a time.

use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use serde::Deserialize;
use ulid::Ulid;

use super::{Error, Receipt, Result};
use crate::{
    ledger::{Kind, Ledger, Level, Query, Row, View},
    model::{Outcome, Text},
};

const PAGE: u32 = 500;
/// A group of records has one time, which can be a little before that of a request in it.
const EARLY_MS: i64 = 5_000;
/// A refusal may have waited for a body, for lookups or for the origin.
const LATE_MS: i64 = 3_600_000;

const MAX_VIEWS_KEPT: usize = 1024;

/// Which receipts to take.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Those of its views, and of their descendants.
    pub agent: Option<Text>,
    pub view: Option<Text>,
    pub since: Option<Timestamp>,
}

/// Each request once, oldest first, up to where the ledger ended when this began.
pub struct History<'l> {
    ledger: &'l Ledger,
    selection: Selection,
    after: u64,
    last: u64,
    /// The records whose intent or stream had no end.
    open: Vec<u64>,
    page: std::vec::IntoIter<Row>,
    views: HashMap<Text, Arc<View>>,
}

impl<'l> History<'l> {
    pub async fn new(ledger: &'l Ledger, selection: Selection) -> Result<Self> {
        let view = selection.view.clone();
        let job = ledger.run(Level::Read, move |books| {
            view.iter().try_for_each(|id| books.view(id).map(drop))?;
            Ok((books.last_seq()?, books.open_records()?))
        });
        let (last, open) = job.await?;
        let after = match selection.since {
            Some(since) => last_before(ledger, since.as_millisecond()).await?,
            None => 0,
        };
        let (page, views) = Default::default();
        Ok(Self { ledger, selection, after, last, open, page, views })
    }

    pub async fn next(&mut self) -> Result<Option<(Receipt, Arc<View>)>> {
        while let Some(row) = self.next_row().await? {
            let receipt = match serde_json::from_str::<Receipt>(&row.line) {
                Ok(receipt) => receipt,
                Err(_) if matches!(head(&row)?.record, Kind::Observation | Kind::Intent | Kind::Receipt) => {
                    return Err(damaged(&row));
                }
                Err(_) => continue,
            };
            if receipt.is_final() || self.open.contains(&row.seq) {
                let view = self.view(&receipt.state_view_id).await?;
                if self.selection.agent.as_ref().is_none_or(|agent| view.agents.contains(agent)) {
                    return Ok(Some((receipt, view)));
                }
            }
        }
        Ok(None)
    }

    async fn next_row(&mut self) -> Result<Option<Row>> {
        if self.page.len() == 0 {
            let view = self.selection.view.as_deref().map(str::to_owned);
            self.page = rows(self.ledger, view, self.after, PAGE).await?.into_iter();
        }
        Ok(self.page.next().inspect(|row| self.after = row.seq).filter(|row| row.seq <= self.last))
    }

    async fn view(&mut self, id: &Text) -> Result<Arc<View>> {
        if let Some(view) = self.views.get(id) {
            return Ok(view.clone());
        }
        if self.views.len() == MAX_VIEWS_KEPT {
            self.views.clear();
        }
        let view = view(self.ledger, id.clone()).await?;
        self.views.insert(id.clone(), view.clone());
        Ok(view)
    }
}

impl Receipt {
    /// A write or a stream has two records, and the second says all that the first does.
    fn is_final(&self) -> bool {
        !matches!(self.outcome, Outcome::Pending | Outcome::Streaming)
    }
}

pub(in crate::operator) async fn view(ledger: &Ledger, id: Text) -> Result<Arc<View>> {
    Ok(ledger.run(Level::Read, move |books| books.view(&id)).await?.view)
}

/// The line of the newest record of that receipt.
pub async fn line_of(ledger: &Ledger, id: &str) -> Result<String> {
    let ulid = id.strip_prefix("rc_").and_then(|ulid| Ulid::from_string(ulid).ok());
    let ulid =
        ulid.ok_or_else(|| Error::said(format!("`{id}` is no receipt: those are `rc_` and 26 characters")))?;
    let (id, arrived) = (format!("rc_{ulid}"), ulid.timestamp_ms().cast_signed());
    let needle = format!(r#""receipt":"{id}""#);

    let (mut after, mut found) = (last_before(ledger, arrived - EARLY_MS).await?, None);
    loop {
        let rows = rows(ledger, None, after, PAGE).await?;
        let candidates = rows.iter().filter(|row| row.line.contains(&needle));
        let parsed =
            candidates.filter_map(|row| Some((row, serde_json::from_str::<Receipt>(&row.line).ok()?)));
        for (row, receipt) in parsed.filter(|(_, receipt)| receipt.receipt == id) {
            if receipt.is_final() {
                return Ok(row.line.clone());
            }
            found = Some(row.line.clone());
        }
        match rows.last() {
            Some(last) if head(last)?.at.as_millisecond() <= arrived + LATE_MS => after = last.seq,
            _ => return found.ok_or_else(|| Error::said(format!("the ledger has no receipt {id}"))),
        }
    }
}

/// The number of the last record from before `moment`, or 0.
async fn last_before(ledger: &Ledger, moment: i64) -> Result<u64> {
    let (mut low, mut high) = (0, ledger.run(Level::Read, |books| books.last_seq()).await?);
    while low < high {
        let middle = low.midpoint(high);
        match rows(ledger, None, middle, 1).await?.first() {
            Some(row) if head(row)?.at.as_millisecond() < moment => low = row.seq,
            _ => high = middle,
        }
    }
    Ok(low)
}

async fn rows(ledger: &Ledger, view: Option<String>, after: u64, limit: u32) -> Result<Vec<Row>> {
    let query = Query { view, after, limit, newest: false };
    Ok(ledger.run(Level::Read, move |books| books.rows(&query)).await?)
}

#[derive(Deserialize)]
struct Head {
    record: Kind,
    at: Timestamp,
}

fn head(row: &Row) -> Result<Head> {
    serde_json::from_str(&row.line).map_err(|_| damaged(row))
}

fn damaged(row: &Row) -> Error {
    Error::said(format!("record {} is damaged; run `viewgate verify`", row.seq))
}
