//! Every write that left is in the ledger, and nothing leaves or is shown that isn't.

use http::Request;
use nix::sys::signal::SIGTERM;
use serde_json::json;
use tokio::io::AsyncReadExt;

use super::{CREATED, DUPLICATE, OK, Scene, TICKET, UNREAD, feedback, grant};
use crate::rig::{Origin, Protocol, Rig, TRACKER, eventually, full};

const ALL: &str = "read = ['*']; write = ['*']; reach = 'production'; flow = 'record'";
const HELLO: &str = r#"{"text":"hello"}"#;
const FAILED: (u16, &str) = (503, "record_failed");

async fn scene() -> Scene {
    Scene::new(&[grant(ALL)]).await
}

#[tokio::test]
async fn an_intent_is_committed_before_the_write_leaves_and_its_outcome_is_appended() {
    let scene = scene().await;
    scene.api.pause(true);
    let write = scene.begin("POST /posts", HELLO);
    scene.api.receives("hello").await;
    let intent = scene.records("intent").await.remove(0);
    assert_eq!([&intent["outcome"], &intent["operation"]], ["pending", "posts.create"]);

    scene.api.pause(false);
    let receipt = scene.receipt(&write.await.unwrap()).await;
    assert_eq!((&receipt["receipt"], &receipt["outcome"]), (&intent["receipt"], &json!("succeeded")));
    assert_eq!(scene.records("intent").await, [intent]);
    assert!(super::approver::files_with(&scene, "hello").is_empty());
}

#[tokio::test]
async fn only_reads_with_side_effects_commit_an_intent() {
    let scene = scene().await;
    scene.api.set("/inbox", json!({}));
    scene.read("/news").await;
    scene.read("/inbox").await;
    let intents = scene.records("intent").await;
    assert_eq!(intents.iter().map(|intent| &intent["operation"]).collect::<Vec<_>>(), ["inbox.next"]);
}

#[tokio::test]
async fn a_write_whose_client_leaves_is_seen_through() {
    let scene = scene().await;
    scene.api.pause(true);
    let write = scene.begin("POST /posts", HELLO);
    scene.api.receives("hello").await;
    write.abort();
    assert_eq!(scene.send("POST /posts", HELLO).await.verdict(), DUPLICATE);
    scene.api.pause(false);
    let outcome = eventually("its outcome", async || scene.records("observation").await.pop()).await;
    assert_eq!(outcome["outcome"], "succeeded");
}

#[tokio::test]
async fn a_write_that_is_never_answered_is_unknown_and_not_repeated() {
    let (arrived, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
    let origin = Origin::raw(Protocol::Http1, move |mut stream| {
        let arrived = arrived.clone();
        async move { arrived.send(stream.read_u8().await.unwrap()).unwrap() }
    });
    let rig = Rig::start(origin.await, super::PACK, &format!("{TRACKER}{}", grant(ALL))).await;
    let agent = rig.agent("coder").await;
    let reply = agent.send("POST /posts", &[], HELLO).await;
    assert_eq!(reply.verdict(), (502, "upstream_failed"));
    assert_eq!(feedback(&reply, "outcome"), "unknown");
    assert_eq!(agent.send("POST /posts", &[], HELLO).await.verdict(), DUPLICATE);
    assert!(arrivals.try_recv().is_ok() && arrivals.try_recv().is_err());
}

#[tokio::test]
async fn after_a_crash_open_intents_are_unknown_and_open_streams_cut() {
    let mut scene = scene().await;
    let _stream = scene.agent.begin(Protocol::Http1, Request::get("/events").body(full("")).unwrap()).await;
    scene.api.pause(true);
    let writes = [scene.begin("POST /posts", HELLO), scene.begin("PUT /notes/1", HELLO)];
    eventually("both arrive", async || (scene.api.writes().len() == 2).then_some(())).await;
    // A proxy that starts must not take a live one's work for abandoned.
    drop(scene.second_proxy().await);
    assert!(scene.records("receipt").await.is_empty());

    writes.iter().for_each(|write| write.abort());
    scene.crash().await;
    let is_over = |receipt: &serde_json::Value| {
        !["pending", "streaming"].contains(&receipt["outcome"].as_str().unwrap())
    };
    let ended = async || Some(scene.rig.receipts().await).filter(|all| all.iter().all(is_over));
    let ended = eventually("the dead proxy's work is ended", ended).await;
    let mut ended: Vec<_> = ended.iter().map(|end| json!([end["operation"], end["outcome"]])).collect();
    ended.sort_by_key(ToString::to_string);
    let expected =
        json!([["events.follow", "cut"], ["notes.replace", "unknown"], ["posts.create", "unknown"]]);
    assert_eq!(json!(ended), expected);

    scene.api.set("/notes/1", json!({}));
    assert_eq!(scene.send("POST /posts", HELLO).await.verdict(), DUPLICATE);
    // Only a write that has its turn is checked against the view.
    assert_eq!(scene.send("PUT /notes/1", HELLO).await.verdict(), UNREAD);
    assert_eq!(scene.rig.json(&["verify"]).await[0]["ok"], true);
}

#[tokio::test]
async fn a_locked_ledger_lets_nothing_leave_or_be_shown_until_it_is_free() {
    let scene = scene().await;
    let locked = scene.rig.lock();
    let (write, read) = tokio::join!(scene.send("POST /posts", HELLO), scene.agent.get("/payroll"));
    assert_eq!((write.verdict(), read.verdict()), (FAILED, FAILED));
    assert_eq!(feedback(&write, "outcome"), "no_impact");
    assert!(!read.json().to_string().contains("sam"));
    assert!(scene.api.writes().is_empty());

    drop(locked);
    assert_eq!(scene.send("POST /posts", HELLO).await.verdict(), CREATED);
    assert_eq!(scene.rig.observations(&scene.agent).await[0]["view_version"], 1);
    assert_eq!(scene.rig.json(&["verify"]).await[0]["ok"], true);
}

#[tokio::test]
async fn a_ledger_that_fails_during_a_write_says_so_and_catches_up() {
    let scene = scene().await;
    let edit = format!("PATCH {TICKET}");
    scene.read(TICKET).await;
    scene.api.pause(true);
    let write = scene.begin(&edit, HELLO);
    scene.api.receives("hello").await;
    let locked = scene.rig.lock();
    scene.api.pause(false);
    let withheld = write.await.unwrap();
    assert_eq!(withheld.verdict(), FAILED);
    assert_eq!(feedback(&withheld, "outcome"), "succeeded");
    assert!(feedback(&withheld, "next").starts_with("Do not send this again"));

    drop(locked);
    scene.read(TICKET).await;
    assert_eq!(scene.send(&edit, r#"{"title":"Mine"}"#).await.verdict(), OK);
    let receipts = eventually("no write is left pending", async || {
        Some(scene.rig.receipts().await).filter(|all| all.iter().all(|one| one["outcome"] != "pending"))
    });
    assert!(receipts.await.iter().all(|receipt| receipt["outcome"] == "succeeded"));
}

#[tokio::test]
async fn an_sqlite_ledger_that_cannot_grow_has_every_write_that_left() {
    let mut scene = scene().await;
    scene.rig.stop(SIGTERM).await;
    let (mut proxy, agent) = scene.limited_proxy("-f 1024").await;
    let mut refused = 0;
    for n in 0..1000 {
        let reply = agent.send("POST /posts", &[], &json!({"n": n}).to_string()).await;
        assert!([CREATED, FAILED].contains(&reply.verdict()), "{reply:?}");
        refused += usize::from(reply.verdict() == FAILED);
        if refused == 3 {
            break;
        }
    }
    assert_eq!(refused, 3);
    proxy.kill().await.unwrap();

    assert_eq!(scene.records("intent").await.len(), scene.api.writes().len());
    let (_proxy, agent) = scene.second_proxy().await;
    assert_eq!(agent.send("POST /posts", &[], HELLO).await.verdict(), CREATED);
    assert_eq!(scene.rig.json(&["verify"]).await[0]["ok"], true);
}

#[tokio::test]
async fn a_ledger_of_a_newer_format_is_refused_clearly() {
    let mut scene = scene().await;
    scene.rig.stop(SIGTERM).await;
    scene.rig.set_format(99);
    for command in ["serve", "log", "verify", "approvals"] {
        let output = scene.rig.run(&[command]).await;
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && error.contains("format is 99"), "{command}: {error}");
    }
}
