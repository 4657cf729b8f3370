//! How far each export has come, and which process is sending it.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Books, Fault, Query, Row, books::State};

/// Longer than any one delivery. After it, another replica takes over.
const LEASE: Duration = Duration::from_secs(60);
const PAGE: u32 = 500;

#[derive(Default, Serialize, Deserialize)]
struct Cursor {
    /// The last record that was delivered.
    after: u64,
    /// The process that is delivering the next ones, and until when it may.
    lease: Option<(String, Timestamp)>,
}

impl State for Cursor {
    const KIND: &'static str = "cursor";
}

impl Books {
    /// The last record that the export has delivered.
    pub fn cursor(&mut self, export: &str) -> Result<u64, Fault> {
        Ok(self.get::<Cursor>(export)?.map_or(0, |cursor| cursor.after))
    }

    /// The next records, which this process is now to deliver. None if another process is at it.
    pub fn claim(&mut self, export: &str) -> Result<Vec<Row>, Fault> {
        let own = self.store.process()?.to_owned();
        if let Some((holder, until)) = self.get::<Cursor>(export)?.and_then(|cursor| cursor.lease.clone())
            && holder != own
            && until > self.now
            && self.store.is_alive(&holder)
        {
            return Ok(Vec::new());
        }
        let query = Query { view: None, after: self.cursor(export)?, limit: PAGE, newest: false };
        self.edit_or_new::<Cursor>(export)?.lease = Some((own, self.after(LEASE)));
        self.rows(&query)
    }

    /// Ends a claim, of which the records up to `delivered` have arrived.
    pub fn advance(&mut self, export: &str, delivered: u64) -> Result<(), Fault> {
        let after = self.cursor(export)?.max(delivered);
        Ok(self.put(export, Cursor { after, lease: None })?)
    }
}
