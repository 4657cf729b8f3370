//! `viewgate verify` and `viewgate export`

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::ProgressBar;
use serde_json::json;

use super::{Output, log::Pages, open_ledger};
use crate::{
    config::Home,
    ledger::{Books, Flaw, Ledger, Level, Pruned, PublicKeys, Query, Verified, Verifier},
};

#[derive(clap::Args)]
pub(super) struct Args {
    /// What `viewgate export` printed [default: the home's ledger]
    export: Option<PathBuf>,
    /// The public key, or a file that holds it [default: certs/ledger.pub in the home]
    #[arg(long)]
    key: Option<String>,
}

pub(super) async fn run(home: &Home, args: &Args, out: &mut Output) -> Result<ExitCode> {
    let given = args.key.as_deref().map(keys).transpose()?;
    let result = match (&args.export, given) {
        (Some(path), Some(keys)) => check_export(path, keys)?,
        (Some(path), None) => {
            let own = PublicKeys::path(&home.dir);
            ensure!(own.exists(), "an export is checked against a public key: give --key");
            check_export(path, keys(&own.to_string_lossy())?)?
        }
        (None, given) => check_ledger(&open_ledger(home)?, given).await?,
    };
    match result {
        Ok(verified) => {
            let Verified { records, pruned_through, views, checkpoints, signed_through } = verified;
            let mut value = json!(verified);
            value["ok"] = true.into();
            let pruned =
                (pruned_through > 0).then(|| format!(" Retention has taken those up to {pruned_through}."));
            out.either(&value, || format!("Intact. Records: {records}, views: {views}, checkpoints: {checkpoints}; signed through record {signed_through}.{}", pruned.unwrap_or_default()))?;
            Ok(ExitCode::SUCCESS)
        }
        Err(flaw) => {
            out.either(&json!({ "ok": false, "seq": flaw.seq, "message": flaw.to_string() }), || {
                format!("NOT INTACT: {flaw}")
            })?;
            Ok(ExitCode::FAILURE)
        }
    }
}

/// `given` is a key, or a file of them.
fn keys(given: &str) -> Result<PublicKeys> {
    if given.to_lowercase().starts_with("ed25519:") {
        return given.parse().map_err(|why| anyhow!("--key: {why}"));
    }
    let text = fs::read_to_string(given).with_context(|| format!("can't read {given}"))?;
    text.parse().map_err(|why| anyhow!("{given}: {why}"))
}

pub(super) async fn check_ledger(
    ledger: &Ledger,
    given: Option<PublicKeys>,
) -> Result<Result<Verified, Flaw>> {
    loop {
        let pruned = ledger.run(Level::Read, Books::pruned).await?;
        let result = check_from(ledger, given.clone(), &pruned).await?;
        // Retention may have taken records from under it.
        if result.is_ok() || ledger.run(Level::Read, Books::pruned).await? == pruned {
            return Ok(result);
        }
    }
}

async fn check_from(
    ledger: &Ledger,
    given: Option<PublicKeys>,
    pruned: &Pruned,
) -> Result<Result<Verified, Flaw>> {
    // In this order, so that whatever a running proxy has appended by then is known too.
    let newest = Query { view: None, after: 0, limit: 1, newest: true };
    let newest =
        ledger.run(Level::Read, move |books| books.rows(&newest)).await?.pop().map_or(0, |row| row.seq);
    let known = ledger.run(Level::Read, Books::known_records).await?;
    let keys = ledger.run(Level::Read, |books| given.map_or_else(|| books.public_keys(), Ok)).await?;
    let mut verifier = match Verifier::new(keys, known, pruned) {
        Ok(verifier) => verifier,
        Err(flaw) => return Ok(Err(flaw)),
    };
    let (mut pages, last) = (Pages::new(ledger, None).after(pruned.through()), verifier.expected());
    let progress = ProgressBar::new(last.saturating_sub(pruned.through()))
        .with_finish(indicatif::ProgressFinish::AndClear);
    // A running proxy may append faster than this reads, so it stops at what was there when it began.
    while let Some((rows, _)) = pages.next().await? {
        if let Err(flaw) =
            rows.iter().filter(|row| last == 0 || row.seq <= last).try_for_each(|row| verifier.check_row(row))
        {
            return Ok(Err(flaw));
        }
        progress.inc(rows.len() as u64);
        if rows.last().is_some_and(|row| last > 0 && row.seq >= last) {
            break;
        }
    }
    let added = Flaw { seq: last + 1, problem: "was added, and not by Viewgate".into() };
    Ok(verifier.finish().and_then(|verified| if newest > last { Err(added) } else { Ok(verified) }))
}

fn check_export(path: &Path, keys: PublicKeys) -> Result<Result<Verified, Flaw>> {
    let unreadable = || format!("can't read {}", path.display());
    let mut lines = BufReader::new(File::open(path).with_context(unreadable)?).lines();
    let header = lines.next().transpose().with_context(unreadable)?.unwrap_or_default();
    let mut verifier = Verifier::for_export(keys, header.trim_start_matches('\u{feff}'))
        .map_err(|why| anyhow!("{}: {why}", path.display()))?;
    let mut left = verifier.expected().saturating_sub(verifier.position());
    let progress = ProgressBar::new(left).with_finish(indicatif::ProgressFinish::AndClear);
    for line in lines {
        let line = line.with_context(unreadable)?;
        if line.trim().is_empty() {
            continue;
        }
        if let Err(flaw) = verifier.check(&line) {
            return Ok(Err(flaw));
        }
        let Some(fewer) = left.checked_sub(1) else {
            return Ok(Err(Flaw {
                seq: verifier.expected() + 1,
                problem: "was added after the export was signed".into(),
            }));
        };
        left = fewer;
        progress.inc(1);
    }
    Ok(verifier.finish())
}

pub(super) async fn export(home: &Home, out: &mut Output) -> Result<()> {
    let ledger = open_ledger(home)?;
    let (header, mut numbers) = ledger.run(Level::Synced, Books::seal_export).await?;
    out.raw(&header)?;
    let first = *numbers.start();
    let mut pages = Pages::new(&ledger, None).after(first - 1);
    while !numbers.is_empty()
        && let Some((rows, _)) = pages.next().await?
    {
        rows.iter().take_while(|row| row.seq <= *numbers.end()).try_for_each(|row| out.raw(&row.line))?;
        numbers = rows.last().map_or(0, |row| row.seq + 1)..=*numbers.end();
    }
    let is_whole = ledger.run(Level::Read, Books::pruned).await?.through() < first;
    ensure!(is_whole, "retention took records while they were being exported: export again");
    Ok(())
}
