//! Other kinds of traffic, each beside nginx where nginx can do the job, and otherwise beside its plain form.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;

use crate::{
    call::Call,
    git::{LARGE, SMALL, Transfer},
    home::Setup,
    load::Load,
    measure::{self, Run},
    proxy::Kind,
    report,
    rig::Rig,
    row::{Figure, Row},
};

pub const TURN: Duration = Duration::from_millis(200);

pub struct Case {
    name: &'static str,
    title: &'static str,
    pub ours: Run,
    pub figures: &'static [Figure],
    references: Vec<(&'static str, Run)>,
}

impl Case {
    fn new(name: &'static str, title: &'static str, setup: Setup, call: Call, load: Load) -> Self {
        let ours = Run { kind: Kind::Viewgate, setup, call, load };
        Self { name, title, ours, figures: &[Figure::CpuMicros], references: Vec::new() }
    }

    fn showing(self, figures: &'static [Figure]) -> Self {
        Self { figures, ..self }
    }

    /// The same load on something other than Viewgate.
    fn beside(self, kind: Kind) -> Self {
        let run = Run { kind, ..self.ours };
        self.beside_own(kind.name(), run)
    }

    fn beside_own(mut self, title: &'static str, run: Run) -> Self {
        self.references.push((title, run));
        self
    }

    async fn measure(&self, rig: &Rig, rounds: u16) -> Result<()> {
        let runs: Vec<Run> =
            [self.ours].into_iter().chain(self.references.iter().map(|(_, run)| *run)).collect();
        let series = measure::side_by_side(rig, &runs, rounds, TURN).await?;
        let (ours, others) = series.split_first().context("no runs")?;
        for &figure in self.figures {
            for ((reference, run), theirs) in self.references.iter().zip(others) {
                if run.kind != Kind::Direct || figure.is_time() {
                    let values = [ours, theirs].map(|series| report::value(figure, series));
                    let cells = values.into_iter().chain([report::ratio(figure, ours, theirs)]);
                    report::line(&[self.title, figure.unit(), reference], cells);
                }
            }
        }
        Ok(())
    }
}

fn all() -> Vec<Case> {
    let (github, anthropic) = (Setup::Pack("github"), Setup::Pack("anthropic"));
    let (many, few, thousand) = (Load::KeepAlive(32), Load::KeepAlive(4), Load::KeepAlive(1000));
    let fleet = Load::KeepAlive(10_000);
    let small = Run::from(Row::Small);
    let proxied =
        |name, title, setup, call, load| Case::new(name, title, setup, call, load).beside(Kind::Nginx);
    let file = |name, title, file, load| proxied(name, title, Setup::Plain, Call::File(file), load);
    let brotli = |name, title, file, plain| {
        Case::new(name, title, Setup::Plain, Call::File(file), many)
            .beside_own("Not compressed", Run { call: Call::File(plain), ..small })
    };
    let git = |name, title, transfer| {
        Case::new(name, title, github, Call::Issue, Load::Git(transfer))
            .showing(&[Figure::Millis])
            .beside(Kind::Direct)
    };
    let issue = Call::Graphql("issue-query.json", "issue-answer.json");
    let pulls = Call::Graphql("pulls-query.json", "pulls-answer.json");
    vec![
        proxied("http2-small", "HTTP/2 on both legs, 1 KB", Setup::Http2, Call::Issue, many),
        proxied("http2-large", "HTTP/2 on both legs, 100 KB", Setup::Http2, Call::List, many),
        file("gzip-small", "gzip, 1 KB", "issue.json.gz", many),
        file("gzip-large", "gzip, 100 KB", "issues.json.gz", many),
        brotli("brotli-small", "brotli, 1 KB", "issue.json.br", "issue.json"),
        brotli("brotli-large", "brotli, 100 KB", "issues.json.br", "issues.json"),
        file("strings-small", "Mostly strings, 1 KB", "string.json", many),
        file("strings-large", "Mostly strings, 1 MB", "strings.json", few),
        file("nested-small", "Nested 100 deep, 1 KB", "nest.json", many),
        file("nested-large", "Nested 100 deep, 1 MB", "nests.json", few),
        proxied("events", "1,000 event streams, `anthropic`", anthropic, Call::Events, Load::Streams(1000))
            .beside(Kind::Direct)
            .showing(&[Figure::Latency, Figure::CpuPerEvent, Figure::Memory]),
        proxied(
            "model-small",
            "A 10 KB model request, `anthropic`",
            anthropic,
            Call::Model("prompt.json"),
            many,
        ),
        proxied(
            "model-large",
            "A 2 MB model request, `anthropic`",
            anthropic,
            Call::Model("long-prompt.json"),
            few,
        ),
        proxied("rest-small", "An issue by REST, 1 KB, `github`", github, Call::Issue, many),
        proxied("rest-large", "A list of issues, 100 KB, `github`", github, Call::List, many),
        proxied("graphql-small", "An issue by GraphQL, 3 KB, `github`", github, issue, many),
        proxied("graphql-large", "100 pull requests by GraphQL, 100 KB", github, pulls, many),
        git("clone-small", "git clone, 20 commits, 0.1 MB", Transfer::Clone(SMALL)),
        git("clone-large", "git clone, 500 commits, 16 MB", Transfer::Clone(LARGE)),
        git("push-small", "git push, 20 commits, 0.1 MB", Transfer::Push(SMALL)),
        git("push-large", "git push, 500 commits, 16 MB", Transfer::Push(LARGE)),
        git("push-one", "git push, one commit on those 500", Transfer::PushOne(LARGE)),
        Case::new("contact", "First contact with a host", Setup::NewHosts, Call::Issue, Load::NewHosts(1))
            .beside_own("A known host", Run { load: Load::Reconnect(1), ..small })
            .showing(&[Figure::CpuMicros, Figure::Latency]),
        Case::new("grants", "1,000 grants, the last one matching", Setup::Grants(1000), Call::Issue, many)
            .beside_own("The first matching", small),
        Case::new("views", "1,000 views, 32 requests in flight", Setup::Views(1000), Call::Issue, thousand)
            .beside_own("One view, 1,000 connections", Run { load: thousand, ..small }),
        Case::new("cores", "Two cores", Setup::TwoCores, Call::Issue, many)
            .beside_own("One core", small)
            .showing(&[Figure::CpuMicros, Figure::Rate]),
        Case::new("postgres", "On PostgreSQL, 1 KB, 32 connections", Setup::Postgres(1), Call::Issue, many)
            .beside(Kind::Squid)
            .showing(&[Figure::Rate, Figure::CpuMicros]),
        Case::new(
            "postgres-one",
            "On PostgreSQL, one connection",
            Setup::Postgres(1),
            Call::Issue,
            Load::KeepAlive(1),
        )
        .beside_own("On SQLite", Run { load: Load::KeepAlive(1), ..small })
        .showing(&[Figure::Latency]),
        Case::new(
            "postgres-views",
            "On PostgreSQL, 10,000 views and connections",
            Setup::Postgres(10_000),
            Call::Issue,
            fleet,
        )
        .beside_own("On SQLite", Run { setup: Setup::Views(10_000), load: fleet, ..small })
        .showing(&[Figure::Rate, Figure::CpuMicros, Figure::Memory]),
    ]
}

pub fn names() -> PossibleValuesParser {
    PossibleValuesParser::new(all().iter().map(|case| case.name))
}

/// With no names, all.
pub fn cases(names: &[String]) -> Vec<Case> {
    all().into_iter().filter(|case| names.is_empty() || names.iter().any(|name| name == case.name)).collect()
}

/// Prints each case's lines as soon as it has them. One that fails doesn't cost the others their figures.
pub async fn measure(rig: &Rig, cases: &[Case], rounds: u16) -> Result<()> {
    report::header(&["Load", "Figure", "Reference"], ["Viewgate", "Reference", "Ratio"].map(str::to_owned));
    let mut failed = Vec::new();
    for case in cases {
        if let Err(error) = case.measure(rig, rounds).await {
            eprintln!("error: {}: {error:#}", case.name);
            failed.push(case.name);
        }
    }
    println!();
    ensure!(failed.is_empty(), "these cases failed: {}", failed.join(", "));
    Ok(())
}
