//! Ends what has expired, and what a process that died left open.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::{
    Books, Entry, Fault, Hold, Kind, Ledger, Level, StoreError,
    books::State,
    chain::ENVELOPE,
    resources::Turn,
    views::{Deadline, Runner},
    work::Open,
};
use crate::model::Outcome;

const RETRY: Duration = Duration::from_millis(500);

impl Ledger {
    /// For a job that ends something of this process's, which nobody tidies while it lives. It is queued at
    /// once, and again for as long as the store fails.
    pub fn insist(&self, job: impl Fn(&mut Books) -> Result<(), Fault> + Clone + Send + 'static) {
        let (ledger, mut attempt) = (self.clone(), self.run(Level::Append, job.clone()));
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        runtime.spawn(async move {
            while let Err(Fault::Store(_)) = attempt.await {
                tokio::time::sleep(RETRY).await;
                attempt = ledger.run(Level::Append, job.clone());
            }
        });
    }

    /// Writes only if there is something to end, so an idle ledger stays untouched.
    pub async fn tidy(&self) -> Result<(), Fault> {
        let is_tidy = |books: &mut Books| {
            Ok(books.abandoned()?.iter().all(Vec::is_empty) && books.expired()?.is_empty())
        };
        if self.run(Level::Read, is_tidy).await? {
            return Ok(());
        }
        self.run(Level::Synced, Books::tidy).await
    }
}

impl Books {
    /// The keys of the open work, the turns and the views of processes that have died.
    fn abandoned(&mut self) -> Result<[Vec<String>; 3], Fault> {
        let work = self.scan::<Open>("")?.into_iter().map(|(key, open)| (key, open.process)).collect();
        let turns = self.scan::<Turn>("")?.into_iter().map(|(key, turn)| (key, turn.process)).collect();
        let views = self.scan::<Runner>("")?.into_iter().map(|(key, runner)| (key, runner.0)).collect();
        let mut alive = foldhash::HashMap::default();
        let of_the_dead = |owned: Vec<(String, String)>| {
            let mut is_alive =
                |process: String| *alive.entry(process).or_insert_with_key(|name| self.store.is_alive(name));
            owned.into_iter().filter_map(|(key, process)| (!is_alive(process)).then_some(key)).collect()
        };
        Ok([work, turns, views].map(of_the_dead))
    }

    pub(super) fn tidy(&mut self) -> Result<(), Fault> {
        let [work, turns, views] = self.abandoned()?;
        work.iter().try_for_each(|receipt| self.abandon(receipt, "the proxy stopped before this ended."))?;
        for resource in turns {
            self.take::<Turn>(&resource)?;
        }
        for view in views {
            self.close_view(&view, "the death of its run")?;
        }
        for (kind, key) in self.expired()? {
            match kind.as_str() {
                Hold::KIND => self.end_hold(&key, "expired")?,
                Deadline::KIND => drop(self.close_view(&key, "expiry")?),
                kind => self.forget(kind, &key)?,
            }
        }
        Ok(())
    }

    /// An open intent becomes `unknown`, and an open stream `cut`.
    pub fn abandon(&mut self, receipt: &str, reason: &str) -> Result<(), Fault> {
        let Some(open) = self.take::<Open>(receipt)? else { return Ok(()) };
        let Some(row) = self.run_of(open.seq..open.seq + 1)?.pop() else { return Ok(()) };
        let mut fields: Map<String, Value> = serde_json::from_str(&row.line).map_err(StoreError::new)?;
        fields.retain(|name, _| !ENVELOPE.contains(&name.as_str()));
        let (kind, outcome) = match row.version {
            Some(_) => (Kind::Observation, Outcome::Cut),
            None => (Kind::Receipt, Outcome::Unknown),
        };
        fields.insert("outcome".into(), json!(outcome));
        fields.insert("reason".into(), json!(reason));
        self.append(kind, Some(&open.view), &Entry::of(&fields))?;
        Ok(())
    }
}
