//! Viewgate's home for one measurement: its config, its pack and its views.

use std::{fs, path::Path, process::Command, time::Duration};

use anyhow::Result;
use viewgate::config::Home;
use viewgate::ledger::{Ledger, Level, NewView};

use crate::{
    call::{ISSUE_FIELDS, LIST_FIELDS, PROSE},
    process::pinned,
    rig::{NEW_HOSTS, Rig, TOKEN},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Setup {
    Plain,
    /// On both legs.
    Http2,
    /// A built-in pack in place of the benchmark's own.
    Pack(&'static str),
    NewHosts,
    /// Of which only the last ones apply.
    Grants(usize),
    Views(usize),
    TwoCores,
    /// With so many views.
    Postgres(usize),
}

/// Writes the home, and returns the command that serves it.
pub fn serve(rig: &Rig, setup: Setup, home: &Path, port: u16, store: Option<&str>) -> Result<Command> {
    let pack = include_str!("templates/pack.toml")
        .replace("@ISSUE_FIELDS@", &format!("{ISSUE_FIELDS:?}"))
        .replace("@LIST_FIELDS@", &format!("{LIST_FIELDS:?}"))
        .replace("@PROSE@", &format!("{PROSE:?}"));
    fs::create_dir(home.join("rules"))?;
    fs::write(home.join("rules/bench.toml"), pack)?;
    let store = store.map(|url| format!("store = \"{url}\"\n")).unwrap_or_default();
    fs::write(home.join("viewgate.toml"), store + &rig.render(&config(setup), home, port))?;

    let cores = [rig.proxy_core, rig.spare_core];
    let mut command = command_on(rig, home, if setup == Setup::TwoCores { &cores } else { &cores[..1] });
    command.arg("serve");
    Ok(command)
}

fn config(setup: Setup) -> String {
    let grant = |rest: &str| format!("[[agent.bench.grant]]\nconnection = \"bench\"\n{rest}\n");
    let own = include_str!("templates/grants.toml");
    let (pack, grants) = match setup {
        Setup::Pack("github") => {
            let place = "at = { owner = \"example\" }\nreach = \"production\"";
            ("github", grant(&format!("read = [\"*\"]\nwrite = [\"contents\"]\n{place}")))
        }
        Setup::Pack(pack) => (pack, grant("read = [\"inference\"]")),
        Setup::Grants(count) => {
            let other = |team| grant(&format!("read = [\"issues\"]\nat = {{ owner = \"team-{team}\" }}"));
            ("bench", (1..count).map(other).collect::<String>() + own)
        }
        // A host's name can carry data out, so a view that has read private data would be held.
        Setup::NewHosts => ("bench", grant("read = [\"issues\"]\nflow = \"record\"")),
        _ => ("bench", own.to_owned()),
    };
    let authority = match setup {
        Setup::Http2 => "localhost:@HTTP2@",
        Setup::NewHosts => &format!("*.{NEW_HOSTS}:@ORIGIN@"),
        _ => "localhost:@ORIGIN@",
    };
    include_str!("templates/viewgate.toml").replace("@PACK@", pack).replace("@AUTHORITY@", authority)
        + &grants
}

pub fn command(rig: &Rig, home: &Path) -> Command {
    command_on(rig, home, &[rig.proxy_core])
}

fn command_on(rig: &Rig, home: &Path, cores: &[usize]) -> Command {
    let mut command = pinned(&rig.viewgate, cores, None);
    command.env("VIEWGATE_HOME", home).env("BENCH_TOKEN", TOKEN);
    command
}

/// Returns the id and the token of each.
pub async fn open_views(home: &Path, setup: Setup) -> Result<Vec<(String, String)>> {
    let count = if let Setup::Views(count) | Setup::Postgres(count) = setup { count } else { 1 };
    let views = Ledger::open(&Home::at(home)?)?.run(Level::Append, move |books| {
        let opened = (0..count).map(|_| books.open_view(new_view()));
        opened.map(|opened| opened.map(|(view, token)| (view.id.to_string(), token))).collect()
    });
    Ok(views.await?)
}

pub fn new_view() -> NewView {
    NewView {
        agent: "bench".into(),
        parent: None,
        labels: Default::default(),
        lifetime: Duration::from_hours(24),
        opened_by: "bench".to_owned(),
        run: None,
    }
}
