//! Finds a receipt by the time in its id, without reading the whole ledger.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value};
use ulid::Ulid;

use super::{Error, Result};
use crate::{
    ledger::{Ledger, Level, Query, Row},
    model::{Code, Outcome, Reach, Text},
};

const PAGE: u32 = 500;
/// A group of records has one time, which can be a little before that of a request in it.
const EARLY_MS: i64 = 5_000;
/// A refusal may have waited for a body, for lookups or for the origin.
const LATE_MS: i64 = 3_600_000;

/// An operation's id and parameters.
pub(super) type Source = Map<String, Value>;

#[derive(Deserialize)]
pub(super) struct Receipt {
    pub receipt: Text,
    pub state_view_id: Text,
    pub code: Option<Code>,
    outcome: Outcome,
    /// Present once the origin has answered.
    pub status: Option<u16>,
    pub method: String,
    pub url: String,
    pub connection: Option<Text>,
    pub operation: Option<Text>,
    pub reach: Option<Reach>,
    pub reason: Option<String>,
    pub detail: Option<String>,
    #[serde(default)]
    pub source: Source,
    #[serde(default)]
    pub parts: Vec<Source>,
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
        let rows = rows(ledger, after, PAGE).await?;
        let candidates = rows.iter().filter(|row| row.line.contains(&needle));
        let parsed =
            candidates.filter_map(|row| Some((row, serde_json::from_str::<Receipt>(&row.line).ok()?)));
        for (row, receipt) in parsed.filter(|(_, receipt)| receipt.receipt == id) {
            if !matches!(receipt.outcome, Outcome::Pending | Outcome::Streaming) {
                return Ok(row.line.clone());
            }
            found = Some(row.line.clone());
        }
        match rows.last() {
            Some(last) if time(last)? <= arrived + LATE_MS => after = last.seq,
            _ => return found.ok_or_else(|| Error::said(format!("the ledger has no receipt {id}"))),
        }
    }
}

/// The number of the last record from before `moment`, or 0.
async fn last_before(ledger: &Ledger, moment: i64) -> Result<u64> {
    let (mut low, mut high) = (0, ledger.run(Level::Read, |books| books.last_seq()).await?);
    while low < high {
        let middle = low.midpoint(high);
        match rows(ledger, middle, 1).await?.first() {
            Some(row) if time(row)? < moment => low = row.seq,
            _ => high = middle,
        }
    }
    Ok(low)
}

async fn rows(ledger: &Ledger, after: u64, limit: u32) -> Result<Vec<Row>> {
    let query = Query { view: None, after, limit, newest: false };
    Ok(ledger.run(Level::Read, move |books| books.rows(&query)).await?)
}

fn time(row: &Row) -> Result<i64> {
    #[derive(Deserialize)]
    struct Timed {
        at: Timestamp,
    }
    let timed: Timed = serde_json::from_str(&row.line)
        .map_err(|_| Error::said(format!("record {} is damaged; run `viewgate verify`", row.seq)))?;
    Ok(timed.at.as_millisecond())
}
