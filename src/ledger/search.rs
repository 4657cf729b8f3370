//! Finding records: the index names candidates, and each is then checked against its own line.

use std::ops::{ControlFlow, Range};

use jiff::Timestamp;

use super::{
    Books, Fault, Kind, Ledger, Level, Query, Row,
    index::{BLOCK, Members, RUN, SHELF},
    terms::{self, Field, Term},
};
use crate::model::{Authors, Code};

/// How many bytes of the index and of records one page may read before it hands back a cursor.
const MAX_WORK: usize = 24 << 20;
/// A page ends early once its records are this large.
const MAX_PAGE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Records {
    /// One for each request. A write or a stream has two records, and the second says all that the first does.
    #[default]
    Receipts,
    /// All but the intents that have their outcome.
    Events,
    All,
    Only(Kind),
}

/// What a record must have; all of it.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub records: Records,
    pub view: Option<String>,
    pub receipt: Option<String>,
    pub agent: Option<String>,
    /// A URL, or words between slashes and spaces. Each must be such a word of the URL or of a parameter.
    pub resource: Option<String>,
    /// That was shown, or that a write was bound to.
    pub source_version: Option<String>,
    pub code: Option<Code>,
    pub decision: Option<String>,
    /// `read` or `write`.
    pub kind: Option<String>,
    pub authors: Option<Authors>,
    pub since: Option<Timestamp>,
    /// Exclusive.
    pub until: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct Search {
    pub filter: Filter,
    /// The numbers of the records to look at.
    pub within: Range<u64>,
    pub limit: usize,
    pub newest_first: bool,
}

impl Search {
    pub fn newest(filter: Filter, limit: usize) -> Self {
        Self { filter, within: 0..u64::MAX, limit, newest_first: true }
    }
}

#[derive(Debug, Default)]
pub struct Found {
    pub rows: Vec<Row>,
    /// What it did not get to, if anything. A page may be short, or empty, and still have this.
    pub rest: Option<Range<u64>>,
    /// The ledger's newest record when it looked.
    pub head: u64,
}

impl Ledger {
    pub async fn search(&self, search: Search) -> Result<Found, Fault> {
        self.run(Level::Read, move |books| books.search(&search)).await
    }
}

/// A filter in the form in which it is applied.
struct Sieve {
    terms: Vec<Term>,
    /// Written as records write them.
    since: Option<String>,
    until: Option<String>,
    records: Records,
    open: Vec<u64>,
}

impl Sieve {
    fn new(filter: &Filter, open: Vec<u64>) -> Self {
        let mut terms: Vec<Term> = filter.source_version.iter().map(|it| terms::source_version(it)).collect();
        filter
            .resource
            .iter()
            .for_each(|resource| terms::of_resource(resource, &mut |term| terms.push(term)));
        let record = if let Records::Only(kind) = filter.records { Some(kind.to_string()) } else { None };
        let authors =
            filter.authors.and_then(|authors| Some(serde_json::json!(authors).as_str()?.to_owned()));
        let fields = [
            (Field::Receipt, &filter.receipt),
            (Field::View, &filter.view),
            (Field::Code, &filter.code.map(|code| code.to_string())),
            (Field::Agent, &filter.agent),
            (Field::Decision, &filter.decision),
            (Field::Kind, &filter.kind),
            (Field::Authors, &authors),
            (Field::Record, &record),
        ];
        terms.extend(fields.into_iter().filter_map(|(field, value)| Some(field.is(value.as_ref()?))));
        let written = |at: Timestamp| format!("{:.3}", at.max(Timestamp::UNIX_EPOCH));
        let (since, until) = (filter.since.map(written), filter.until.map(written));
        Self { terms, since, until, records: filter.records, open }
    }

    fn overlaps(&self, earliest: &str, latest: &str) -> bool {
        self.since.as_deref().is_none_or(|since| since <= latest)
            && self.until.as_deref().is_none_or(|until| earliest < until)
    }

    fn passes(&self, row: &Row) -> bool {
        if !self.terms.is_empty() || self.since.is_some() || self.until.is_some() {
            let mut missing = self.terms.clone();
            let at = terms::of_record(&row.line, &mut |term| missing.retain(|wanted| *wanted != term));
            if !missing.is_empty() || !self.overlaps(&at, &at) {
                return false;
            }
        }
        match (self.records, terms::outcome(&row.line).as_deref()) {
            (Records::All | Records::Only(_), _) | (Records::Events, None | Some("streaming")) => true,
            (_, Some("pending" | "streaming")) => self.open.contains(&row.seq),
            (_, outcome) => outcome.is_some(),
        }
    }
}

/// One page in the making.
struct Walk<'s> {
    search: &'s Search,
    sieve: Sieve,
    left: Range<u64>,
    rows: Vec<Row>,
    work: usize,
    bytes: usize,
}

impl Walk<'_> {
    /// Leaves these records behind, with all that came before them.
    fn pass(&mut self, numbers: Range<u64>) {
        match self.search.newest_first {
            true => self.left.end = numbers.start,
            false => self.left.start = numbers.end,
        }
    }

    fn in_order<T>(&self, mut all: Vec<T>) -> Vec<T> {
        if self.search.newest_first {
            all.reverse();
        }
        all
    }

    /// What is left of the block or the shelf of this size that comes next.
    fn next(&self, size: u64) -> Range<u64> {
        let start = if self.search.newest_first { self.left.end - 1 } else { self.left.start } / size * size;
        start.max(self.left.start)..(start + size).min(self.left.end)
    }

    fn shelf(&mut self, books: &mut Books) -> Result<ControlFlow<()>, Fault> {
        let shelf = self.next(BLOCK * SHELF);
        let overlaps = |earliest: &str, latest: &str| self.sieve.overlaps(earliest, latest);
        let candidates = books.candidates(shelf.start / BLOCK / SHELF, &self.sieve.terms, overlaps)?;
        self.work += candidates.bytes;
        while !self.left.is_empty() && shelf.contains(&self.next(BLOCK).start) {
            let block = self.next(BLOCK);
            let members = &candidates.blocks[(block.start / BLOCK % SHELF) as usize];
            if *members != Members::NONE {
                let numbers: Vec<u64> = block.clone().filter(|seq| members.has(*seq)).collect();
                let runs = numbers.chunk_by(|a, b| a + 1 == *b).flat_map(|run| run.chunks(RUN));
                for run in self.in_order(runs.map(|run| run[0]..run[0] + run.len() as u64).collect()) {
                    if self.read(books.run_of(run)?).is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
            }
            self.pass(block);
        }
        Ok(if self.work < MAX_WORK { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    }

    fn read(&mut self, rows: Vec<Row>) -> ControlFlow<()> {
        for row in self.in_order(rows) {
            self.pass(row.seq..row.seq + 1);
            self.work += row.line.len();
            if self.sieve.passes(&row) {
                self.bytes += row.line.len();
                self.rows.push(row);
            }
            if self.rows.len() >= self.search.limit || self.work >= MAX_WORK || self.bytes >= MAX_PAGE_BYTES {
                return ControlFlow::Break(());
            }
        }
        ControlFlow::Continue(())
    }
}

impl Books {
    pub fn search(&mut self, search: &Search) -> Result<Found, Fault> {
        let (head, stored) = (self.last_seq()?, self.span(search.filter.view.as_deref())?);
        let left = search.within.start.max(stored.start)..search.within.end.min(stored.end);
        let sieve = Sieve::new(&search.filter, self.open_records()?);
        let mut walk = Walk { search, sieve, left, rows: Vec::new(), work: 0, bytes: 0 };
        while !walk.left.is_empty() && walk.shelf(self)?.is_continue() {}
        Ok(Found {
            rows: walk.rows,
            rest: Some(walk.left).filter(|left| !left.is_empty()),
            head: head.max(stored.end.saturating_sub(1)),
        })
    }

    /// The first that it finds, however far it has to look.
    pub fn first(&mut self, mut search: Search) -> Result<Option<Row>, Fault> {
        loop {
            let mut found = self.search(&search)?;
            match found.rest {
                Some(rest) if found.rows.is_empty() => search.within = rest,
                _ => return Ok(found.rows.pop()),
            }
        }
    }

    /// The newest record of a receipt.
    pub fn receipt(&mut self, id: &str) -> Result<Row, Fault> {
        let filter = Filter { receipt: Some(id.to_owned()), records: Records::All, ..Filter::default() };
        self.first(Search::newest(filter, 1))?
            .ok_or_else(|| Fault::Unknown(format!("the ledger has no receipt {id}")))
    }

    /// From the first to the last record that the store has, of one view or of all.
    pub(super) fn span(&mut self, view: Option<&str>) -> Result<Range<u64>, Fault> {
        let mut end = |newest| {
            let rows = self.rows(&Query { view: view.map(str::to_owned), after: 0, limit: 1, newest })?;
            Ok::<_, Fault>(rows.first().map(|row| row.seq))
        };
        Ok(end(false)?.zip(end(true)?).map_or(0..0, |(first, last)| first..last + 1))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::ledger::{Entry, StoreError};

    fn receipt(number: u64) -> Entry {
        Entry::of(&json!({
            "receipt": number.to_string(), "agent": format!("a{}", number % 3), "decision": "refused",
            "code": if number.is_multiple_of(5) { "leak" } else { "unread" }, "url": format!("https://h/f/{}", number % 997),
        }))
    }

    async fn write(ledger: &Ledger, numbers: Range<u64>, fails: bool) {
        let job = move |books: &mut Books| {
            for number in numbers {
                books.append(Kind::Receipt, None, &receipt(number + u64::from(fails)))?;
            }
            if fails { Err(StoreError::new("it is full").into()) } else { Ok(()) }
        };
        assert_eq!(ledger.run(Level::Append, job).await.is_err(), fails);
    }

    async fn every(ledger: &Ledger, filter: &Filter, newest_first: bool) -> Vec<u64> {
        let (mut within, mut numbers) = (Some(0..u64::MAX), Vec::new());
        while let Some(left) = within {
            let search = Search { filter: filter.clone(), within: left, limit: 700, newest_first };
            let found = ledger.search(search).await.unwrap();
            numbers.extend(found.rows.iter().map(|row| row.seq));
            within = found.rest;
        }
        numbers
    }

    #[tokio::test]
    async fn it_finds_what_reading_every_record_would_whoever_wrote_them() {
        let home = tempfile::tempdir().unwrap();
        let [one, other] =
            [(); 2].map(|()| Ledger::open(&crate::config::Home::at(home.path()).unwrap()).unwrap());
        let last = BLOCK * (SHELF + 1) + 300;
        write(&one, 1..3000, false).await;
        write(&one, 3000..3100, true).await;
        write(&other, 3000..3100, false).await;
        write(&one, 3100..5000, false).await;
        write(&other, 5000..last + 1, false).await;
        let store = rusqlite::Connection::open(home.path().join("viewgate.db")).unwrap();
        store.execute("DELETE FROM records WHERE seq < 100", []).unwrap();
        assert_eq!(store.execute("DELETE FROM bulk WHERE key LIKE '%/000000000003'", []).unwrap(), 17);

        let text = |text: &str| Some(text.to_owned());
        type IsWanted = fn(&u64) -> bool;
        let cases: [(Filter, IsWanted); 4] = [
            (Filter { resource: text("F/12"), ..Filter::default() }, |n| n % 997 == 12),
            (Filter { agent: text("a1"), code: Some(Code::Leak), ..Filter::default() }, |n| n % 15 == 10),
            (Filter { resource: text("f/12/13"), ..Filter::default() }, |_| false),
            (Filter { until: Some(Timestamp::UNIX_EPOCH), ..Filter::default() }, |_| false),
        ];
        for (filter, is_wanted) in cases {
            let mut expected: Vec<u64> = (100..=last).filter(is_wanted).collect();
            assert_eq!(every(&one, &filter, false).await, expected, "{filter:?}");
            expected.reverse();
            assert_eq!(every(&other, &filter, true).await, expected, "{filter:?}");
        }
    }
}
