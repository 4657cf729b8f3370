//! Hands every record to each `[export]`, in order and at least once. The ledger keeps how far each has come.

use std::{path::Path, sync::Arc, time::Duration};

use foldhash::HashMap;
use tokio::io::AsyncWriteExt;
use tokio_util::task::AbortOnDropHandle;

use super::{Shared, errand::Errand, otlp};
use crate::{
    config::Sink,
    ledger::{Level, Row},
    model::Text,
    upstream::BoxError,
};

const POLL: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// Of the records in one delivery. Collectors take a few MB.
const MAX_BYTES: usize = 1 << 20;

/// Keeps one task for each export that the config has, so that one that is down holds up no other.
pub(super) async fn run(shared: Arc<Shared>) {
    let work = async {
        let mut tasks: HashMap<Text, AbortOnDropHandle<()>> = HashMap::default();
        loop {
            tasks.retain(|_, task| !task.is_finished());
            for name in shared.live.load().config.settings.exports.iter().map(|export| export.name.clone()) {
                let start =
                    |name: &Text| AbortOnDropHandle::new(tokio::spawn(follow(shared.clone(), name.clone())));
                tasks.entry(name).or_insert_with_key(start);
            }
            tokio::time::sleep(POLL).await;
        }
    };
    shared.stopping.run_until_cancelled(work).await;
}

/// Ends when the config no longer has it.
async fn follow(shared: Arc<Shared>, name: Text) {
    let mut pause = POLL;
    loop {
        let live = shared.live.load_full();
        let mut exports = live.config.settings.exports.iter().zip(&live.errands);
        let Some((export, errand)) = exports.find(|(export, _)| export.name == name) else { return };
        pause = match deliver_next(&shared, &name, &export.sink, errand).await {
            Ok(true) => Duration::ZERO,
            Ok(false) => POLL,
            Err(error) => {
                tracing::warn!(export = %name, "can't deliver records, and will try again: {error}");
                (pause * 2).clamp(POLL, MAX_PAUSE)
            }
        };
        drop(live);
        tokio::time::sleep(pause).await;
    }
}

/// Says whether more are waiting.
async fn deliver_next(shared: &Shared, name: &Text, sink: &Sink, errand: &Errand) -> Result<bool, BoxError> {
    let (ledger, [first, second, third]) = (&shared.ledger, [(); 3].map(|()| name.clone()));
    let (after, head) =
        ledger.run(Level::Read, move |books| Ok((books.cursor(&first)?, books.last_seq()?))).await?;
    if after >= head {
        return Ok(false);
    }
    let mut rows = ledger.run(Level::Append, move |books| books.claim(&second)).await?;
    let mut bytes = 0;
    rows.retain(|row| {
        bytes += row.line.len();
        bytes - row.line.len() < MAX_BYTES
    });
    let Some(last) = rows.last().map(|row| row.seq) else { return Ok(false) };
    let sent = match sink {
        Sink::File(path) => {
            append(path, &lines(&rows)).await.map_err(|error| format!("{}: {error}", path.display()).into())
        }
        Sink::Lines(target) => errand.post(target, "application/x-ndjson", lines(&rows)).await,
        Sink::Otlp(target) => errand.post(target, "application/json", otlp::logs(&rows)).await,
    };
    let delivered = if sent.is_ok() { last } else { 0 };
    ledger.run(Level::Append, move |books| books.advance(&third, delivered)).await?;
    sent.map(|()| last < head)
}

fn lines(rows: &[Row]) -> Vec<u8> {
    rows.iter().flat_map(|row| [&row.line, "\n"]).collect::<String>().into()
}

/// It is opened each time, so it can be rotated by renaming.
async fn append(path: &Path, lines: &[u8]) -> std::io::Result<()> {
    let mut file = tokio::fs::File::options().create(true).append(true).mode(0o600).open(path).await?;
    let before = file.metadata().await?;
    let written = async { file.write_all(lines).await.and(file.flush().await) }.await;
    match (written, before.is_file()) {
        (Ok(()), true) => file.sync_data().await,
        // Half a line would spoil the first of the next try.
        (Err(error), true) => file.set_len(before.len()).await.and(Err(error)),
        (written, false) => written,
    }
}
