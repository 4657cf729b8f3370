//! `viewgate replay`, and the options that choose past requests.

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;

use super::{
    Output, load_config, open_ledger,
    output::{moment, word},
};
use crate::{
    config::Home,
    model::Text,
    operator::{
        self,
        offline::{History, Receipt, Selection},
        replay::{Replayed, replay},
    },
};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    past: Past,
    /// Print only the counts
    #[arg(long)]
    summary: bool,
    /// Exit with 1 if a verdict would change
    #[arg(long)]
    exit_code: bool,
}

#[derive(clap::Args)]
pub(super) struct Past {
    /// Only this agent's requests, with those of its views' children
    #[arg(long)]
    agent: Option<Text>,
    /// Only this view's requests
    #[arg(long, value_name = "ID")]
    view: Option<String>,
    /// Only from then on: `2h` or `7d` ago, or a date or time such as `2027-01-04T10:00`, in UTC unless it says
    #[arg(long, value_name = "TIME", value_parser = operator::moment)]
    since: Option<Timestamp>,
}

impl From<Past> for Selection {
    fn from(Past { agent, view, since }: Past) -> Self {
        Self { agent, view, since }
    }
}

/// By what happened, then by connection and operation: how many, and the first. The config bounds its size.
type Counts = BTreeMap<String, BTreeMap<String, (u64, Text)>>;

pub(super) async fn run(home: &Home, args: Args, out: &mut Output) -> Result<ExitCode> {
    let (config, ledger) = (load_config(home)?, open_ledger(home)?);
    let agent = args.past.agent.clone();
    let mut history = History::new(&ledger, args.past.into()).await?;
    let (mut unchanged, mut limited, mut changed, mut not_judged) = (0, 0, Counts::new(), Counts::new());
    while let Some((receipt, view)) = history.next().await? {
        let replayed = replay(&config.policy, &view.agents, &receipt);
        let (counts, heading) = match &replayed {
            Replayed::Unchanged { is_limited } => {
                (unchanged, limited) = (unchanged + 1, limited + u64::from(*is_limited));
                continue;
            }
            Replayed::Changed { was, now, .. } => (&mut changed, format!("{was} -> {now}")),
            Replayed::NotJudged { was, why } => (&mut not_judged, format!("was {was}; {why}")),
        };
        let what = receipt.connection.iter().chain(&receipt.operation).map(Text::as_str).collect::<Vec<_>>();
        let what = if what.is_empty() { "(no connection)".to_owned() } else { what.join(" ") };
        counts.entry(heading).or_default().entry(what).or_insert_with(|| (0, receipt.receipt.clone())).0 += 1;
        if !args.summary {
            print(&receipt, &replayed, out)?;
        }
    }

    let [changes, doubts] = [&changed, &not_judged].map(|counts| total(counts.values()));
    let requests = unchanged + changes + doubts;
    // An agent that the new config drops still has its past, but a mistyped name must not pass for no change.
    if let Some(name) = agent.filter(|_| requests == 0) {
        operator::agent(&config, &name)?;
    }
    let summary = json!({
        "requests": requests, "unchanged": unchanged, "changed": changes, "not_judged": doubts,
        "under_a_budget": limited, "policy": config.policy.digest,
    });
    out.either(&summary, || {
        let mut text = section("Would change", &changed) + &section("Can't be judged", &not_judged);
        text += &format!(
            "\nAgainst {}: of {requests} requests, {changes} would change, {unchanged} would not, and {doubts} can't be judged.",
            home.config.display()
        );
        if limited > 0 {
            text += &format!("\nOf the unchanged, {limited} are under a budget or a rate, which is not counted again.");
        }
        if args.summary || changes == 0 { text.trim_start().to_owned() } else { text }
    })?;
    Ok(if args.exit_code && changes > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// A person gets only the counts of what can't be judged.
fn print(receipt: &Receipt, replayed: &Replayed, out: &mut Output) -> Result<()> {
    let Receipt {
        receipt: id, at, state_view_id, agent, method, url, connection, operation, authority, ..
    } = receipt;
    if out.json {
        let mut line = json!({
            "receipt": id, "at": at, "state_view_id": state_view_id, "agent": agent, "method": method, "url": url,
            "connection": connection, "operation": operation, "policy": authority.policy,
        });
        if let (Some(line), serde_json::Value::Object(more)) = (line.as_object_mut(), json!(replayed)) {
            line.extend(more);
        }
        out.either(&line, String::new)?;
    } else if let Replayed::Changed { was, now, why } = replayed {
        let request = format!("{} {} {}", word(agent), word(method), word(url));
        out.text(&format!("{}  {id}  {request}\n  {was} -> {now}: {}", moment(*at), word(why)))?;
    }
    Ok(())
}

fn total<'c>(counts: impl IntoIterator<Item = &'c BTreeMap<String, (u64, Text)>>) -> u64 {
    counts.into_iter().flat_map(BTreeMap::values).map(|(count, _)| count).sum()
}

fn section(title: &str, counts: &Counts) -> String {
    let mut text = if counts.is_empty() { String::new() } else { format!("\n{title}:\n") };
    for (heading, operations) in counts {
        text += &format!("{:>8}  {}\n", total([operations]), word(heading));
        for (operation, (count, first)) in operations {
            text += &format!("{count:>12}  {}, such as {first}\n", word(operation));
        }
    }
    text
}
