//! The one writer: it commits whatever is waiting as one group, with no timer.

use tokio::sync::{mpsc, oneshot};

use super::{Books, Fault, Level, StoreError, books::State, chain::Head};

/// Bounds how long one group keeps the store and its thread.
const MAX_GROUP: usize = 512;

/// Something to be done in a transaction.
pub(super) trait Work: Send + 'static {
    type Output: Send + 'static;

    /// Names the state that it will need, with [`Books::foresee`].
    fn foresee(&self, _: &mut Books) {}
    fn run(self, books: &mut Books) -> Result<Self::Output, Fault>;
}

impl<T: Send + 'static, F: FnOnce(&mut Books) -> Result<T, Fault> + Send + 'static> Work for F {
    type Output = T;

    fn run(self, books: &mut Books) -> Result<T, Fault> {
        self(books)
    }
}

pub(super) trait Job: Send {
    fn level(&self) -> Level;
    fn foresee(&self, books: &mut Books);
    /// Fails only for a fault of the store, which undoes the group.
    fn run(&mut self, books: &mut Books) -> Result<(), StoreError>;
    fn answer(self: Box<Self>, committed: &Result<(), StoreError>);
}

type Reply<W> = oneshot::Sender<Result<<W as Work>::Output, Fault>>;

struct Waiting<W: Work> {
    level: Level,
    work: Option<W>,
    result: Option<Result<W::Output, Fault>>,
    reply: Reply<W>,
}

pub(super) fn job<W: Work>(level: Level, work: W, reply: Reply<W>) -> Box<dyn Job> {
    Box::new(Waiting { level, work: Some(work), result: None, reply })
}

impl<W: Work> Job for Waiting<W> {
    fn level(&self) -> Level {
        self.level
    }

    fn foresee(&self, books: &mut Books) {
        self.work.iter().for_each(|work| work.foresee(books));
    }

    fn run(&mut self, books: &mut Books) -> Result<(), StoreError> {
        match self.work.take().map(|work| work.run(books)) {
            Some(Err(Fault::Store(error))) => return Err(error),
            result => self.result = result,
        }
        Ok(())
    }

    fn answer(self: Box<Self>, committed: &Result<(), StoreError>) {
        let _ = match (committed, self.result) {
            (Err(error), _) => self.reply.send(Err(error.clone().into())),
            (Ok(()), Some(result)) => self.reply.send(result),
            (Ok(()), None) => Ok(()),
        };
    }
}

pub(super) async fn serve(mut books: Box<Books>, mut queue: mpsc::UnboundedReceiver<Box<dyn Job>>) {
    let (mut group, mut is_failing) = (Vec::new(), false);
    while let Some(first) = queue.recv().await {
        // Every request that can get this far without waiting joins the group.
        if first.level() > Level::Read {
            tokio::task::yield_now().await;
        }
        group.push(first);
        group.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(MAX_GROUP));

        // A commit that only hands pages to the kernel costs less than waking another thread would.
        let committed = match transact(&mut books, &mut group, false).transpose() {
            Some(committed) => committed,
            None => {
                let waiting = tokio::task::spawn_blocking(move || {
                    let committed = transact(&mut books, &mut group, true);
                    (
                        books,
                        group,
                        committed.and_then(|done| done.ok_or_else(|| StoreError::new("it is busy"))),
                    )
                });
                let Ok(returned) = waiting.await else { return };
                let committed;
                (books, group, committed) = returned;
                committed
            }
        };
        match (&committed, std::mem::replace(&mut is_failing, committed.is_err())) {
            (Err(error), false) => tracing::error!("the ledger failed, so requests are refused: {error}"),
            (Ok(()), true) => tracing::info!("the ledger answers again"),
            _ => {}
        }
        group.drain(..).for_each(|job| job.answer(&committed));
    }
}

/// `None` if it would have had to wait.
fn transact(books: &mut Books, group: &mut [Box<dyn Job>], may_wait: bool) -> Result<Option<()>, StoreError> {
    let level = group.iter().map(|job| job.level()).max().unwrap_or(Level::Read);
    if may_wait && level > Level::Read {
        // Every process changes it, so what is cached is likely to be stale.
        books.store.foresee(Head::KIND, "");
        group.iter().for_each(|job| job.foresee(books));
    }
    let mut attempt = || {
        if !books.begin(level, may_wait)? {
            return Ok(None);
        }
        group.iter_mut().try_for_each(|job| job.run(books))?;
        books.commit().map(Some)
    };
    attempt().inspect_err(|_| books.rollback())
}
