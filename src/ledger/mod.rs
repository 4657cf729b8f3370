//! The record: an append-only chain, and the state that decisions take from it.
//!
//! Everything that reads or changes state is a job on the [`Books`]. One writer runs the jobs that are
//! waiting in one transaction, so the store is the arbiter between processes and the logic is written once.

mod automatic;
mod books;
mod budget;
mod chain;
mod checkpoint;
mod cursors;
mod history;
mod holds;
mod index;
mod keys;
mod moving;
mod names;
mod object;
mod operators;
mod postgres;
mod refs;
mod rehearsal;
mod resources;
mod retention;
mod search;
mod sqlite;
mod stops;
mod store;
mod terms;
mod tidy;
mod verify;
mod views;
mod work;
mod writer;

pub use automatic::Source;
pub use books::Books;
pub use budget::{Limits, Usage};
pub use chain::{Entry, Kind};
pub use history::Rise;
pub use holds::{Approval, Held, Hold, HoldState, Summary};
pub use keys::PublicKeys;
pub use moving::{Moved, move_to_store, reach_store};
pub use object::Object;
pub use operators::{Badge, Session};
pub use refs::Refs;
pub use rehearsal::Rehearsal;
pub use resources::{Node, Sighting};
pub use retention::Pruned;
pub use search::{Filter, Found, Records, Search};
pub use stops::Stop;
pub use store::{Level, Query, Row, StoreError};
use tokio::sync::{mpsc, oneshot};
pub use verify::{Flaw, Verified, Verifier};
pub use views::{Marks, NewView, Standing, Ticket, View, ViewState, Who};
pub use work::{Intended, Intent, Observation, Settlement};

use self::{checkpoint::Anchor, postgres::Postgres, sqlite::Sqlite, writer::Work};
use crate::{
    config::{self, Home},
    model::{Code, Refusal},
};

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// Undoes the whole group.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A job that refuses has changed nothing.
    #[error("{}", .0.reason.trim_end_matches('.'))]
    Refused(Refusal),
    /// The operator named something that doesn't exist.
    #[error("{0}")]
    Unknown(String),
    /// What the operator asked for can't be done, or not any more.
    #[error("{0}")]
    Invalid(String),
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Refused(refusal) => refusal,
            // The cause may name the database and its user.
            other => Self::new(Code::RecordFailed, "the proxy can't write its record.").because(other),
        }
    }
}

#[derive(Clone)]
pub struct Ledger {
    jobs: mpsc::UnboundedSender<Box<dyn writer::Job>>,
}

impl Ledger {
    /// Opens the store that the home's config names, or else its `viewgate.db`, and starts the writer on the
    /// current runtime.
    pub fn open(home: &Home) -> Result<Self, StoreError> {
        let (named, marker) = (config::Store::of(home).map_err(StoreError::new)?, home.store_marker());
        let anchor = Anchor::path(&home.dir, named.as_ref())?;
        let store: Box<dyn store::Store> = match named {
            // Its stops, labels and budgets would be forgotten.
            Some(_) if home.dir.join(sqlite::FILE).exists() => {
                let why = "the config names a `store`, and the home still has a viewgate.db: stop any proxy that uses it, then run `viewgate store move`, or remove it to start afresh";
                return Err(StoreError::new(why));
            }
            Some(store) => {
                let _ = std::fs::write(marker, "");
                Box::new(Postgres::new(store))
            }
            // A view would seem closed, or an agent stopped, in a ledger that no proxy reads.
            None if marker.exists() => {
                let why = "this home's ledger is in PostgreSQL, and the config names no `store`; if that is meant, start `viewgate serve` with it";
                return Err(StoreError::new(why));
            }
            None => Box::new(Sqlite::open(&home.dir)?),
        };
        let books = Books::new(store, &home.dir, Anchor::read(anchor)?);
        // Each waiting job has a request behind it, and those are bounded.
        let (jobs, queue) = mpsc::unbounded_channel();
        tokio::spawn(writer::serve(Box::new(books), queue));
        Ok(Self { jobs })
    }

    /// Queues `job` at once, so it runs even if the future is dropped. The future ends after the commit.
    pub fn run<T, F>(&self, level: Level, job: F) -> impl Future<Output = Result<T, Fault>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut Books) -> Result<T, Fault> + Send + 'static,
    {
        self.queue(level, job)
    }

    fn queue<W: Work>(
        &self,
        level: Level,
        work: W,
    ) -> impl Future<Output = Result<W::Output, Fault>> + use<W> {
        let (reply, replied) = oneshot::channel();
        let _ = self.jobs.send(writer::job(level, work, reply));
        async { replied.await.unwrap_or_else(|_| Err(StoreError::new("its writer has stopped").into())) }
    }

    /// Signs the chain as it stands, if anything is unsigned.
    pub async fn checkpoint(&self) -> Result<(), Fault> {
        if self.run(Level::Read, Books::is_signed).await? {
            return Ok(());
        }
        self.run(Level::Synced, Books::checkpoint).await
    }
}
