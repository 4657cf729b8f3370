//! A ledger with millions of records beside a new one: what a request costs, and how the commands fare.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use indicatif::{HumanCount, ProgressBar};
use nix::sys::statvfs::statvfs;
use serde_json::{Map, Value};
use tokio::time::sleep;
use viewgate::config::Home;
use viewgate::ledger::{Books, Entry, Fault, Ledger, Level, Observation, Query, Settlement};

use crate::{
    home::{self, Setup},
    load::Target,
    machine::proc_kib,
    measure,
    proxy::{Kind, Proxy},
    report::{self, number},
    rig::Rig,
    row::{Figure, Row},
};

pub const TURN: Duration = Duration::from_millis(500);

/// With the records of its opening and closing.
const RECORDS_PER_VIEW: u64 = 1000;
/// A little more than a record takes, to refuse a disk that is too small before filling it.
const ROOM_PER_RECORD: u64 = 1500;
/// What the ledger puts before a record's own fields.
const ENVELOPE: [&str; 8] =
    ["seq", "record", "at", "follows", "state_view_id", "view_version", "previous", "state_view_ref"];

pub async fn measure(rig: &Rig, records: u64, rounds: u16) -> Result<()> {
    let (row, full) = (Row::Small, rig.folder()?);
    let disk = statvfs(full.path())?;
    let (free, needed) = (disk.blocks_available() * disk.fragment_size(), records * ROOM_PER_RECORD);
    ensure!(free > needed, "the ledger needs {} MB in TMPDIR, which has {}", needed >> 20, free >> 20);

    let new = Proxy::start(rig, Kind::Viewgate, Setup::Plain).await?;
    let on_new = Target::prepare(rig, &new, row.call(), row.load()).await?;
    fill(full.path(), newest_entry(new.dir()).await?, records).await?;
    let full = Proxy::start_in(rig, Kind::Viewgate, Setup::Plain, full).await?;
    let on_full = Target::prepare(rig, &full, row.call(), row.load()).await?;
    let series = measure::interleave(vec![on_new, on_full], rounds, TURN).await?;
    let (new, full) = (new.audit(rig)?, full.audit(rig)?);

    eprintln!("Measuring: the commands");
    let (new, full) = (commands(rig, new.path()).await?, commands(rig, full.path()).await?);
    let filled = format!("After {} records", HumanCount(records));
    report::header(&["Figure"], ["A new ledger".to_owned(), filled, "Ratio".to_owned()]);
    let cpu = Figure::CpuMicros;
    let values = series.iter().map(|series| report::value(cpu, series));
    report::line(&[cpu.unit()], values.chain([report::ratio(cpu, &series[1], &series[0])]));
    for ((title, new), (_, full)) in new.into_iter().zip(full) {
        report::line(&[title], [number(new), number(full), format!("{:.2}x", full / new)]);
    }
    println!();
    Ok(())
}

/// The record of a real request, so that the filling is of the real size.
async fn newest_entry(home: &Path) -> Result<Entry> {
    let query = Query { view: None, after: 0, limit: 10, newest: true };
    let rows = Ledger::open(&Home::at(home)?)?.run(Level::Read, move |books| books.rows(&query)).await?;
    let row = rows.iter().rfind(|row| row.version.is_some()).context("the request left no record")?;
    let mut fields: Map<String, Value> = serde_json::from_str(&row.line)?;
    fields.retain(|name, _| !ENVELOPE.contains(&name.as_str()));
    Ok(Entry::of(&fields).referring_to_itself())
}

async fn fill(home: &Path, entry: Entry, records: u64) -> Result<()> {
    let (ledger, progress) = (Ledger::open(&Home::at(home)?)?, ProgressBar::new(records));
    eprintln!("Filling a ledger with {} records", HumanCount(records));
    while progress.position() < records {
        let (entry, count) = (entry.clone(), RECORDS_PER_VIEW.min(records - progress.position()));
        ledger.run(Level::Append, move |books| fill_view(books, &entry, count)).await?;
        progress.inc(count);
    }
    ledger.checkpoint().await?;
    progress.finish_and_clear();
    eprintln!("That took {:.1?}", progress.elapsed());
    Ok(())
}

fn fill_view(books: &mut Books, entry: &Entry, records: u64) -> Result<(), Fault> {
    let (view, _) = books.open_view(home::new_view())?;
    for _ in 2..records {
        books.observe(Observation {
            view: view.clone(),
            receipt: Default::default(),
            entry: entry.clone(),
            settlement: Settlement::None,
            marks: Default::default(),
            limits: Vec::new(),
            usage: Default::default(),
            sightings: Vec::new(),
            moved_from: None,
            refs: None,
            tickets: Vec::new(),
            opens_stream: false,
        })?;
    }
    books.close_view(&view.id, "bench").map(drop)
}

async fn commands(rig: &Rig, home: &Path) -> Result<[(&'static str, f64); 11]> {
    let (records, view) = Ledger::open(&Home::at(home)?)?
        .run(Level::Read, |books| Ok((books.last_seq()? as f64, books.views()?.pop())))
        .await?;
    let view = view.context("the ledger has no view")?.view;
    let bytes = fs::metadata(home.join("viewgate.db"))?.len() as f64;
    let (millis, peak_kib) = whole(rig, home, "verify").await?;
    let (replay, learn) = (whole(rig, home, "replay").await?, whole(rig, home, "learn").await?);
    Ok([
        ("Records after those requests", records),
        ("Bytes on disk a record", bytes / records),
        ("ms to the first line of `log`", first_line(rig, home, &["log"])?),
        ("ms to the first line of `log --last 20`", first_line(rig, home, &["log", "--last", "20"])?),
        ("ms to the first line of `view show`", first_line(rig, home, &["view", "show", &view.id])?),
        ("ms for all of `verify`", millis),
        ("Peak MiB of `verify`", peak_kib as f64 / 1024.0),
        ("ms for all of `replay`", replay.0),
        ("Peak MiB of `replay`", replay.1 as f64 / 1024.0),
        ("ms for all of `learn`", learn.0),
        ("Peak MiB of `learn`", learn.1 as f64 / 1024.0),
    ])
}

/// The median of a few tries, in milliseconds.
fn first_line(rig: &Rig, home: &Path, arguments: &[&str]) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..5 {
        let start = Instant::now();
        let mut child = home::command(rig, home).args(arguments).stdout(Stdio::piped()).spawn()?;
        let line = child.stdout.as_mut().and_then(|lines| BufReader::new(lines).lines().next());
        times.push(start.elapsed().as_secs_f64() * 1e3);
        child.kill()?;
        child.wait()?;
        line.with_context(|| format!("`viewgate {}` printed nothing", arguments.join(" ")))??;
    }
    Ok(report::median(&report::sorted(times.into_iter())))
}

/// Its milliseconds, and its peak memory in KiB.
async fn whole(rig: &Rig, home: &Path, command: &str) -> Result<(f64, u64)> {
    let start = Instant::now();
    let mut child = home::command(rig, home).arg(command).stdout(Stdio::null()).spawn()?;
    let (status, mut peak) = (format!("/proc/{}/status", child.id()), 0);
    while child.try_wait()?.is_none() {
        peak = proc_kib(&status, "VmHWM").unwrap_or(peak);
        sleep(Duration::from_millis(2)).await;
    }
    ensure!(child.wait()?.success(), "`viewgate {command}` failed");
    Ok((start.elapsed().as_secs_f64() * 1e3, peak))
}
