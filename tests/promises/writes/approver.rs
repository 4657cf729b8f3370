//! What the person who decides is told and shown, and for how long it is kept.

use std::{fs, path::PathBuf};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpListener,
};

use super::{CREATED, NO_WAIT, Scene, grant, zone};
use crate::rig::{SECRET, eventually};

const DEPLOY: &str = "POST /deploys/web";

async fn scene(settings: &str) -> Scene {
    let zone = zone("at = { path = 'billing/**' }; raise_to = 'external'");
    Scene::with(
        &format!("{NO_WAIT}{settings}\n"),
        &[zone, grant("read = ['*']; write = ['*']; ask = 'external'")],
    )
    .await
}

async fn printed(scene: &Scene, args: &[&str]) -> String {
    String::from_utf8(scene.rig.run(args).await.stdout).unwrap()
}

pub fn files_with(scene: &Scene, text: &str) -> Vec<PathBuf> {
    let (mut paths, mut found) = (vec![scene.rig.path("")], Vec::new());
    while let Some(path) = paths.pop() {
        paths.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()));
        if fs::read(&path).is_ok_and(|bytes| memchr::memmem::find(&bytes, text.as_bytes()).is_some()) {
            found.push(path);
        }
    }
    let is_in_store = |_: &&String| memchr::memmem::find(&scene.rig.stored(), text.as_bytes()).is_some();
    found.extend(scene.rig.store.as_ref().filter(is_in_store).map(PathBuf::from));
    found
}

#[tokio::test]
async fn the_approver_sees_what_would_happen_and_what_came_before() {
    let scene = scene("").await;
    scene.api.set("/files/billing/rates", json!({"content": STANDARD.encode("vat: 20\nfee: 1\n")}));
    scene.read("/news").await;
    scene.read("/files/billing/rates").await;
    let body = json!({"branch": "main", "content": STANDARD.encode("vat: 20\nfee: 9\n")});
    let hold = scene.hold("PUT /files/billing/rates", &body.to_string()).await;
    scene.read("/payroll").await;

    let text = printed(&scene, &["approvals"]).await;
    for expected in [
        &hold,
        "files.put",
        &format!("PUT {}", scene.rig.origin.url("/files/billing/rates")),
        "main",
        "raises it to external",
        "Revert the commit",
        "| -fee: 1\n  | +fee: 9",
        "@1 news.get",
        "@2 files.get",
    ] {
        assert!(text.contains(expected), "no {expected} in {text}");
    }
    assert!(!text.contains("payroll"));

    let hold = scene.hold("POST /refunds", r#"{"amount":9007199254740993,"to":"sam"}"#).await;
    let shown = scene.rig.json(&["approvals", &hold]).await.remove(0);
    assert_eq!([&shown["params"]["amount"], &shown["reach"]], ["9007199254740993", "external"]);
    assert!(shown["content"].as_str().unwrap().contains(r#""to":"sam""#));
}

#[tokio::test]
async fn the_agent_cannot_draw_on_the_approvers_terminal() {
    let scene = scene("").await;
    let line = "POST /jobs/%E2%80%AEweb?region=%1B%5B2Jeu%0Areach%20isolated";
    let held = scene.agent.send(line, &[("x-queue", "slow")], r#"{"spec":{"size":1}}"#).await;
    assert_eq!(held.verdict(), super::HELD);
    scene.hold(DEPLOY, "\x1b]0;title\x07\u{9b}2J\u{202e}\rok\nreach isolated\n").await;
    for args in [&["approvals"][..], &["log"]] {
        let text = printed(&scene, args).await;
        assert!(text.contains("deploys.run"));
        assert!(!text.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'), "{text:?}");
        assert!(!text.lines().any(|line| line.trim().starts_with("reach isolated")), "{text}");
    }
}

#[tokio::test]
async fn what_the_record_leaves_out_of_a_url_is_shown_to_the_approver() {
    let scene = scene("").await;
    let hold = scene.hold("POST /deploys/web?key=sam-earns-100", "").await;
    assert!(printed(&scene, &["approvals"]).await.contains("sam-earns-100"));

    match scene.rig.store {
        Some(_) => scene.rig.tamper("DELETE FROM viewgate_held"),
        None => fs::remove_file(files_with(&scene, "sam-earns-100").remove(0)).unwrap(),
    }
    assert!(files_with(&scene, "sam-earns-100").is_empty());
    assert!(printed(&scene, &["approvals", &hold]).await.contains("no longer kept"));
}

#[tokio::test]
async fn long_content_is_said_to_be_cut_and_can_be_seen_whole() {
    let scene = scene("").await;
    let hold = scene.hold(DEPLOY, &format!("{}the catch", "filler\n".repeat(100))).await;
    assert!(printed(&scene, &["approvals"]).await.contains("There is more"));
    assert!(printed(&scene, &["approvals", &hold]).await.contains("the catch"));
}

#[tokio::test]
async fn held_content_is_in_no_file_once_it_is_decided() {
    let scene = scene("").await;
    for (text, command) in [("approved-text", "approve"), ("denied-text", "deny"), ("withdrawn-text", "")] {
        let hold = scene.hold(DEPLOY, text).await;
        assert_eq!(files_with(&scene, text).len(), 1);
        let close = ["view", "close", &scene.agent.view];
        let decide = [command, &hold];
        scene.rig.json(if command.is_empty() { &close } else { &decide }).await;
        if command == "approve" {
            assert_eq!(scene.send(DEPLOY, text).await.verdict(), CREATED);
        }
        assert_eq!(files_with(&scene, text), [] as [PathBuf; 0]);
    }
}

#[tokio::test]
async fn a_hold_that_nobody_decides_expires_with_its_content() {
    let scene = scene("hold_expiry = '1ms'").await;
    let hold = scene.hold(DEPLOY, "forgotten-text").await;
    let ended = eventually("expiry", async || scene.records("approval").await.pop()).await;
    assert_eq!([&ended["approval"], &ended["decision"]], [&hold, "expired"]);
    assert!(!scene.rig.run(&["approve", &hold]).await.status.success());
    assert!(files_with(&scene, "forgotten-text").is_empty());
}

#[tokio::test]
async fn a_command_is_told_of_a_hold_and_has_no_secret() {
    let scene = scene(r#"notify = { command = 'cd "$VIEWGATE_HOME"; env > env; cat >> notices' }"#).await;
    let hold = scene.hold(DEPLOY, "{}").await;
    let notice = eventually("the notice", async || {
        serde_json::from_slice::<Value>(&fs::read(scene.rig.path("notices")).ok()?).ok()
    });
    let notice = notice.await;
    assert_eq!([&notice["approval"], &notice["operation"]], [&hold, "deploys.run"]);
    let env = fs::read_to_string(scene.rig.path("env")).unwrap();
    assert!(env.contains(&hold) && !env.contains(SECRET));
}

#[tokio::test]
async fn a_webhook_is_told_of_a_hold() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let scene =
        scene(&format!("notify = {{ webhook = 'http://{}/hook' }}", listener.local_addr().unwrap())).await;
    let hold = scene.hold(DEPLOY, "{}").await;
    let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "POST /hook HTTP/1.1");
    while !lines.next_line().await.unwrap().unwrap().is_empty() {}
    let notice: Value = serde_json::from_str(&lines.next_line().await.unwrap().unwrap()).unwrap();
    assert_eq!(notice["approval"], hold);
    assert!(notice["text"].as_str().unwrap().contains("deploys.run"));
}

#[tokio::test]
async fn a_notice_that_fails_leaves_the_request_held() {
    let scene = scene("notify = { command = 'exit 3' }").await;
    let hold = scene.hold(DEPLOY, "{}").await;
    scene.rig.logged("`notify` failed", 1).await;
    assert_eq!(scene.next_hold().await, hold);
}
