//! A ledger of any format opens whole. `tests/ledgers/` keeps one of each, as the version of its day wrote it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use nix::sys::signal::SIGTERM;
use serde_json::Value;

use super::{CREATED, HELD, NO_WAIT, Scene, grant, grant_to};
use crate::rig::Agent;

const PLAIN_FILES: [&str; 2] = ["checkpoint.json", "certs/ledger.pub"];

async fn scene() -> Scene {
    let settings = format!("{NO_WAIT}view_expiry = '36500d'\nhold_expiry = '36500d'\n");
    let grants = [
        grant("read = ['*']; write = ['posts']; reach = 'public'"),
        grant(
            "write = ['refunds']; reach = 'external'; flow = 'record'; budget = { sum = { amount = 100 } }",
        ),
        grant_to("idle", "read = ['*']"),
    ];
    Scene::with(&settings, &grants).await
}

fn copy(from: &Path, to: &Path, names: &[&str]) {
    let held = fs::read_dir(from.join("held"))
        .unwrap()
        .map(|file| Path::new("held").join(file.unwrap().file_name()));
    for name in names.iter().map(PathBuf::from).chain(held) {
        fs::create_dir_all(to.join(&name).parent().unwrap()).unwrap();
        fs::copy(from.join(&name), to.join(&name)).unwrap();
    }
}

/// A view with both labels, a partly used budget and a waiting hold, and an agent that is stopped.
async fn write_ledger(to: &Path) {
    let mut scene = scene().await;
    assert_eq!(scene.send("POST /refunds", r#"{"amount":70}"#).await.verdict(), CREATED);
    scene.read("/news").await;
    scene.read("/payroll").await;
    scene.hold("POST /posts", r#"{"text":"kept for the approver"}"#).await;
    scene.rig.json(&["agent", "stop", "idle"]).await;
    scene.rig.stop(SIGTERM).await;

    copy(scene.rig.home.path(), to, &PLAIN_FILES);
    let database = rusqlite::Connection::open(scene.rig.path("viewgate.db")).unwrap();
    database.execute("VACUUM INTO ?", [to.join("viewgate.db").to_str().unwrap()]).unwrap();
    fs::write(to.join("records.jsonl"), scene.rig.text(&["log", "--all", "--json"]).await).unwrap();
    let Agent { view, authorization, .. } = &scene.agent;
    fs::write(to.join("view"), format!("{view} {authorization}")).unwrap();
}

async fn assert_opens_whole(kept: &Path) {
    let mut scene = scene().await;
    scene.rig.stop(SIGTERM).await;
    for name in ["viewgate.db-wal", "viewgate.db-shm"] {
        let _ = fs::remove_file(scene.rig.path(name));
    }
    // This home's private key stays, and takes over as one that the operator has replaced.
    copy(kept, scene.rig.home.path(), &[&PLAIN_FILES[..], &["viewgate.db"]].concat());
    let read = |name| fs::read_to_string(kept.join(name)).unwrap();
    assert_eq!(scene.rig.text(&["log", "--all", "--json"]).await, read("records.jsonl"));

    scene.rig.serve().await;
    scene.agent.proxy = scene.rig.served["listen"].as_str().unwrap().to_owned();
    (scene.agent.view, scene.agent.authorization) =
        read("view").split_once(' ').map(|(view, login)| (view.into(), login.into())).unwrap();
    let waiting: Vec<Value> = scene.rig.json(&["approvals"]).await;
    let shown = scene.rig.text(&["approvals", waiting[0]["approval"].as_str().unwrap()]).await;
    assert!(shown.contains("kept for the approver"), "{shown}");
    assert_eq!(scene.send("POST /posts", r#"{"text":"more"}"#).await.verdict(), HELD);
    assert_eq!(scene.send("POST /refunds", r#"{"amount":31}"#).await.verdict(), (403, "over_budget"));
    assert_eq!(scene.send("POST /refunds", r#"{"amount":30}"#).await.verdict(), CREATED);
    assert!(!scene.rig.run(&["view", "open", "--agent", "idle"]).await.status.success());
    scene.rig.stop(SIGTERM).await;
    assert_eq!(scene.rig.json(&["verify"]).await[0]["ok"], true);
}

#[tokio::test]
async fn an_sqlite_ledger_of_each_format_opens_whole() {
    let scratch = tempfile::tempdir().unwrap();
    let newest = std::env::var_os("VIEWGATE_TEST_KEEP_LEDGER").map_or(scratch.path().into(), PathBuf::from);
    write_ledger(&newest).await;
    assert_opens_whole(&newest).await;

    let database = rusqlite::Connection::open(newest.join("viewgate.db")).unwrap();
    let format: u32 = database.query_row("PRAGMA user_version", [], |row| row.get(0)).unwrap();
    for format in 1..=format {
        assert_opens_whole(&Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/ledgers/{format}")))
            .await;
    }
}
