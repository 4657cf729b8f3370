//! Measures Viewgate against nginx, Squid and mitmproxy, and prints Markdown. `benches/run` starts it.
//!
//! A proxy has one core; the origin and the load share another. Identical runs can differ by a factor of
//! two on a shared machine, so the proxies take turns in short rounds and each ratio is taken within a round.

mod backend;
mod call;
mod chart;
mod client;
mod content;
mod events;
mod git;
mod home;
mod http2;
mod ledger;
mod load;
mod machine;
mod measure;
mod payload;
mod postgres;
mod process;
mod proxy;
mod report;
mod rig;
mod row;
mod wide;

use std::{fs, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::{machine::Machine, measure::ROUND, proxy::Kind, rig::Rig, row::Row};

/// The options that only the comparison takes.
const COMPARISON: [&str; 4] = ["rows", "peers", "chart", "only_peers"];

/// Measures Viewgate against other proxies, on loopback.
#[derive(Parser)]
#[command(bin_name = "benches/run")]
struct Options {
    /// The rows to measure [default: all]
    #[arg(long, value_delimiter = ',')]
    rows: Vec<Row>,

    /// The proxies to compare with. With no value, none
    #[arg(long, value_delimiter = ',', num_args = 0.., default_value = "nginx,squid,mitmproxy")]
    peers: Vec<Kind>,

    /// Also draw the comparison, as ratios to nginx, in this SVG file
    #[arg(long, value_name = "PATH", conflicts_with = "hold")]
    chart: Option<PathBuf>,

    /// Measure other kinds of traffic instead. With no value, all
    #[arg(long, value_name = "CASES", value_delimiter = ',', num_args = 0.., value_parser = wide::names())]
    #[arg(conflicts_with_all = COMPARISON)]
    wide: Option<Vec<String>>,

    /// Measure a ledger of this many records instead [default: 10000000]. Each takes 1.4 KB in TMPDIR
    #[arg(long, value_name = "RECORDS", num_args = 0..=1, default_missing_value = "10000000")]
    #[arg(value_parser = clap::value_parser!(u64).range(1000..=1_000_000_000))]
    #[arg(conflicts_with_all = COMPARISON, conflicts_with_all = ["wide", "hold"])]
    ledger: Option<u64>,

    /// How many turns each proxy gets in a row [default: 7, or 5 with --wide or --ledger]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=100))]
    rounds: Option<u16>,

    /// Keep the load of one row (default: small) or case on Viewgate and print its pid, for a profiler
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=600))]
    hold: Option<u64>,

    /// The build of Viewgate to measure
    #[arg(long, value_name = "PATH", default_value = env!("CARGO_BIN_EXE_viewgate"), hide_default_value = true)]
    viewgate: PathBuf,

    /// Measure the peers alone
    #[arg(long, conflicts_with = "hold")]
    only_peers: bool,

    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    // `cargo test --all-targets` runs this program too, but only `cargo bench` passes the flag.
    if std::env::args().any(|argument| argument == "--bench")
        && let Err(error) = run_until_signalled(&Options::parse())
    {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

#[tokio::main(flavor = "current_thread")]
async fn run_until_signalled(options: &Options) -> Result<()> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    // Dropping the run ends its processes and removes its folder.
    tokio::select! {
        outcome = run(options) => outcome,
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
}

async fn run(options: &Options) -> Result<()> {
    let machine = Machine::claim()?;
    let rig = Rig::start(&machine, &options.viewgate).await?;

    let cases = options.wide.as_deref().map(wide::cases);
    if let Some(seconds) = options.hold {
        let (run, figures) = match (cases.as_deref(), &options.rows[..]) {
            (Some([case]), _) => (case.ours, case.figures),
            (None, []) => (Row::Small.into(), Row::Small.figures()),
            (None, &[row]) => (row.into(), row.figures()),
            _ => bail!("--hold takes one row or case"),
        };
        return measure::hold(&rig, run, figures, Duration::from_secs(seconds)).await;
    }

    let rounds = options.rounds.unwrap_or(5);
    if let Some(cases) = cases {
        wide::measure(&rig, &cases, rounds).await?;
        report::conditions(&machine, &rig, &[Kind::Viewgate, Kind::Nginx], rounds, wide::TURN);
        println!(
            "git is checked by the commit that arrives instead. Memory is that of a process under load."
        );
    } else if let Some(records) = options.ledger {
        ledger::measure(&rig, records, rounds).await?;
        report::conditions(&machine, &rig, &[Kind::Viewgate], rounds, ledger::TURN);
    } else {
        compare(options, &machine, &rig).await?;
    }
    Ok(())
}

async fn compare(options: &Options, machine: &Machine, rig: &Rig) -> Result<()> {
    let rounds = options.rounds.unwrap_or(7);
    let kinds: Vec<Kind> = [Kind::Viewgate, Kind::Nginx, Kind::Squid, Kind::Mitmproxy]
        .into_iter()
        .filter(
            |&kind| if kind == Kind::Viewgate { !options.only_peers } else { options.peers.contains(&kind) },
        )
        .collect();
    let chosen = |row: &Row| options.rows.is_empty() || options.rows.contains(row);

    let mut compared = Vec::new();
    for row in Row::COMPARED.into_iter().filter(chosen) {
        compared.push((row, measure::compare(rig, row, &kinds, rounds).await?));
    }
    report::comparison(&kinds, &compared);

    let features: Vec<Row> = Row::FEATURES.into_iter().filter(chosen).collect();
    if !features.is_empty() && !options.only_peers {
        report::features(&features, &measure::features(rig, &features, rounds).await?);
    }
    report::conditions(machine, rig, &kinds, rounds, ROUND);
    println!("Memory is measured once, in a fresh process.");
    if let Some(path) = &options.chart {
        fs::write(path, chart::draw(&compared)?)
            .with_context(|| format!("can't write {}", path.display()))?;
    }
    Ok(())
}
