//! How long each page of the console takes to load from a large ledger: its files, and all that it asks the API.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use jiff::Timestamp;
use serde_json::{Value, json};
use viewgate::{
    config::{Config, Home},
    console::Console,
    ledger::{
        Books, Entry, Fault, Hold, HoldState, Ledger, Level, Marks, NewView, Observation, Settlement,
        Summary, Usage, View,
    },
    model::{Digest, Labels, Reach},
};

const ROUNDS: usize = 7;
const TARGET: Duration = Duration::from_millis(200);
const AGENTS: u64 = 20;
const CODES: [&str; 4] = ["not_granted", "beyond_reach", "stale_view", "over_budget"];
/// Of the receipts, and of the transactions that fill the ledger.
const ONE_REFUSED_IN: u64 = 23;
const GROUP: u64 = 1000;

#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(GROUP..))]
    receipts: u64,
    /// Make the homes in this folder, and leave them there
    #[arg(long)]
    keep: Option<PathBuf>,
    /// cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn config() -> String {
    let grant = |agent| {
        format!(
            "[[agent.a{agent}.grant]]\nconnection = 'github'\nread = ['issues']\nbudget = {{ requests = 500 }}\n"
        )
    };
    "console = '127.0.0.1:0'\n[connection.github]\n".to_owned() + &(0..AGENTS).map(grant).collect::<String>()
}

/// Each file is read about twice, at a version of its own. A repository goes with one folder, so that some words are
/// in every block and never in one record.
fn file(number: u64) -> (String, String, String) {
    let file = number.wrapping_mul(0x9e37_79b9) % 500_009;
    let path = format!("src/part{}/file{file}.rs", file % 50);
    (format!("app{}", file % 50), path, Digest::of(&file.to_le_bytes()).hex()[..40].to_owned())
}

fn record(books: &mut Books, view: &Arc<View>, number: u64) -> Result<(), Fault> {
    let ((repo, path, version), receipt) = (file(number), format!("rc_{}", ulid::Ulid::generate()));
    let code = number
        .is_multiple_of(ONE_REFUSED_IN)
        .then(|| CODES[(number / ONE_REFUSED_IN) as usize % CODES.len()]);
    let mut entry = json!({
        "receipt": receipt, "agent": view.agent(), "decision": code.map_or("allowed", |_| "refused"), "code": code,
        "operation": "contents.get", "kind": "read", "reach": null, "outcome": code.map_or("succeeded", |_| "no_impact"),
        "method": "GET", "url": format!("https://api.github.com/repos/example/{repo}/contents/{path}"), "connection": "github",
        "source": {"system": "github", "operation": "contents.get", "owner": "example", "repo": repo, "path": path},
    });
    let authority =
        json!({"scope": "contents", "granted_by": "agent.a0.grant[0]", "policy": Digest::default()});
    if code.is_some() {
        (entry["state_view_ref"], entry["authority"]) =
            (json!(view.at(books.view(&view.id)?.version)), authority);
        return books.conclude(view, &receipt, &Entry::of(&entry), Settlement::None);
    }
    entry["observation"] = json!({
        "source_version": version, "fields": ["name", "path", "sha", "size", "content", "encoding"], "bytes": 812,
        "digest": Digest::of(version.as_bytes()), "observed_at": books.now(), "dropped": 9,
    });
    (entry["authority"], entry["authors"], entry["visibility"]) =
        (authority, json!("anyone"), json!("private"));
    (entry["content_trust"], entry["issued_by"]) = (json!("untrusted"), json!("viewgate"));
    let observation = Observation {
        view: view.clone(),
        receipt: receipt.into(),
        entry: Entry::of(&entry).referring_to_itself(),
        settlement: Settlement::None,
        marks: Marks { labels: Labels::WORST, ..Marks::default() },
        limits: Vec::new(),
        usage: Usage::default(),
        sightings: Vec::new(),
        moved_from: None,
        refs: None,
        tickets: Vec::new(),
        opens_stream: false,
    };
    books.observe(observation).map(drop)
}

fn hold(books: &mut Books, view: &View) -> Result<(), Fault> {
    let summary = Summary {
        agent: view.agent().into(),
        connection: "github".into(),
        operation: "contents.put".into(),
        method: "PUT".into(),
        url: "https://api.github.com/repos/example/app0/contents/README.md".into(),
        params: json!({"path": "README.md"}),
        reach: Some(Reach::Production),
        why: vec!["its reach is production".into()],
        undo: "yes".into(),
        labels: Labels::WORST,
        view_version: books.view(&view.id)?.version,
    };
    let (id, lasts) = (Hold::new_id(), Duration::from_hours(24));
    let entry = Entry::of(&json!({"approval": id, "decision": "held", "operation": "contents.put"}));
    let hold = Hold {
        id,
        view: view.id.clone(),
        summary,
        request: Digest::default(),
        target: Digest::default(),
        state: HoldState::Waiting,
        held_at: books.now(),
        expires_at: books.after(lasts),
        approval_lasts: lasts,
    };
    books.hold(view, hold, Some(b"-old\n+new\n"), None, entry).map(drop)
}

/// Returns the first view, and the time when half was written. Every view stays open, which is the dearer case.
async fn fill(ledger: &Ledger, receipts: u64, per_view: u64) -> Result<(Arc<View>, Timestamp)> {
    let (mut first, mut current, mut halfway) = (None, None::<Arc<View>>, Timestamp::now());
    for start in (0..receipts).step_by(GROUP as usize) {
        let group = ledger.run(Level::Append, move |books| {
            for number in start..receipts.min(start + GROUP) {
                if number.is_multiple_of(per_view) {
                    let agent = format!("a{}", number / per_view % AGENTS).into();
                    let (labels, lifetime) = (Labels::default(), Duration::from_hours(24));
                    let new = NewView {
                        agent,
                        parent: None,
                        labels,
                        lifetime,
                        opened_by: "bench".into(),
                        run: None,
                    };
                    current = Some(books.open_view(new)?.0);
                    first = first.or(current.clone());
                }
                current.iter().try_for_each(|view| record(books, view, number))?;
            }
            Ok((first, current))
        });
        (first, current) = group.await?;
        halfway = if start <= receipts / 2 { Timestamp::now() } else { halfway };
    }
    let view = first.context("no view was opened")?;
    ledger
        .run(Level::Append, move |books| hold(books, &view).map(|()| (view, halfway)))
        .await
        .map_err(Into::into)
}

struct Client {
    address: String,
    token: String,
}

impl Client {
    fn text(&self, path: &str) -> Result<String> {
        let (Self { address, token }, mut answer) = (self, String::new());
        let mut stream = TcpStream::connect(address)?;
        let head =
            format!("GET /{path} HTTP/1.0\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n\r\n");
        stream.write_all(head.as_bytes())?;
        stream.read_to_string(&mut answer)?;
        let (head, body) = answer.split_once("\r\n\r\n").context("the answer has no body")?;
        ensure!(head.contains(" 200 "), "{path}: {answer}");
        Ok(body.to_owned())
    }

    /// Follows a cursor until there is something to show, as the pages do.
    fn ask(&self, path: &str) -> Result<Value> {
        let mut answer: Value = serde_json::from_str(&self.text(&format!("api/{path}"))?)?;
        while let Some(next) = answer["next"].as_str().filter(|_| answer["items"] == json!([])) {
            answer = serde_json::from_str(&self.text(&format!("api/{path}&cursor={next}"))?)?;
        }
        Ok(answer)
    }

    /// One request after another, each on a new connection. `finds` is whether the last must have any items.
    fn load(&self, paths: &[String], finds: bool) -> Result<Duration> {
        let began = Instant::now();
        self.text("")?;
        for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/console/assets"))? {
            self.text(&file?.file_name().to_string_lossy())?;
        }
        let mut last = self.ask("status")?;
        for path in paths {
            last = self.ask(path)?;
        }
        ensure!((last["items"] != json!([])) == finds, "{paths:?}: {last}");
        Ok(began.elapsed())
    }
}

/// Each page's title, its requests, and whether it finds anything.
fn pages(client: &Client, view: &str, halfway: Timestamp) -> Result<Vec<(&'static str, Vec<String>, bool)>> {
    let middle = client.ask(&format!("views/{view}"))?["view_version"].as_u64().context("no version")? / 2;
    let stood = format!("views/{view}/versions/{middle}");
    let before = client.ask(&stood)?["seq"].as_u64().context("no number")? + 1;
    let first = |path: &str, field: &str| {
        anyhow::Ok(client.ask(path)?["items"][0][field].as_str().context("nothing was found")?.to_owned())
    };
    let receipt = first(&format!("receipts?code=not_granted&until={halfway}"), "receipt")?;
    let hold = first("approvals", "approval")?;
    let timeline = |flow: String, records: String| {
        vec![
            format!("views/{view}"),
            format!("views/{view}/flow?{flow}"),
            format!("views/{view}/records?{records}"),
        ]
    };
    let search = |query: &str| vec!["agents".to_owned(), format!("receipts?{query}")];
    let (repo, path, version) = file(1);
    Ok(vec![
        ("Views", vec!["views?".into()], true),
        ("Views that are open", vec!["views?open=true".into()], true),
        ("Open views of an agent that has none", vec!["views?open=true&agent=nobody".into()], false),
        ("The oldest view", timeline(String::new(), String::new()), true),
        (
            "It, as it stood halfway",
            [vec![stood], timeline(format!("before={before}"), format!("cursor={before}"))].concat(),
            true,
        ),
        ("Its writes, of which it has none", timeline(String::new(), "kind=write".into()), false),
        ("Approvals, with one shown", vec!["approvals".into(), format!("approvals/{hold}")], true),
        (
            "A refusal, with its grant",
            vec![format!("receipts/{receipt}"), format!("receipts/{receipt}/grant")],
            true,
        ),
        ("Agents", vec!["agents".into()], true),
        ("Search: everything", search(""), true),
        (
            "Search: one file at one version",
            search(&format!("resource=example/{repo}/{path}&source_version={version}")),
            true,
        ),
        ("Search: an absent file", search("resource=example/app1/absent.rs"), false),
        ("Search: an agent and a code", search("agent=a0&code=stale_view"), true),
        ("Search: common words, never together", search("resource=example/app1/src/part2"), false),
        ("Search: a code, until halfway", search(&format!("code=over_budget&until={halfway}")), true),
    ])
}

/// Each page's times, sorted.
async fn measure(dir: &Path, receipts: u64, per_view: u64) -> Result<Vec<(&'static str, Vec<Duration>)>> {
    let home = Home::at(dir)?;
    home.create()?;
    fs::write(&home.config, config())?;
    let (ledger, began) = (Ledger::open(&Home::at(dir)?)?, Instant::now());
    let (view, halfway) = fill(&ledger, receipts, per_view).await?;
    eprintln!("Wrote {receipts} receipts, {per_view} to a view, in {:.1?}", began.elapsed());
    let token = ledger.run(Level::Synced, |books| books.add_operator("bench", "bench")).await?;
    let console =
        Console::start(&home, Arc::new(Config::load(&home)?)).await?.context("the console is off")?;
    let client = Client { address: console.url().authority().to_string(), token };
    let mut rows = Vec::new();
    for (title, paths, finds) in pages(&client, &view.id, halfway)? {
        let mut times = (0..ROUNDS).map(|_| client.load(&paths, finds)).collect::<Result<Vec<_>>>()?;
        times.sort_unstable();
        rows.push((title, times));
    }
    Ok(rows)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Args { receipts, keep, .. } = Args::parse();
    let mut columns = Vec::new();
    for (name, per_view) in [("many", 10), ("one", receipts)] {
        let scratch = tempfile::tempdir()?;
        columns
            .push(measure(&keep.as_deref().unwrap_or(scratch.path()).join(name), receipts, per_view).await?);
    }
    let ms = |time: Duration| format!("{:.0}", time.as_secs_f64() * 1000.0);
    let cell = |times: &[Duration]| format!("{} ({})", ms(times[ROUNDS / 2]), ms(times[ROUNDS - 1]));
    println!("| Median ms (slowest of {ROUNDS}) | {} views | One view |\n|---|--:|--:|", receipts / 10);
    for ((title, many), (_, one)) in columns[0].iter().zip(&columns[1]) {
        println!("| {title} | {} | {} |", cell(many), cell(one));
    }
    ensure!(
        columns.iter().flatten().all(|(_, times)| times[ROUNDS / 2] < TARGET),
        "a page took over {TARGET:?}"
    );
    Ok(())
}
