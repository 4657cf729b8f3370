//! Proxies that share a store act as one.

use std::fs;

use serde_json::json;
use viewgate::model::Digest;

use super::ALL;
use crate::{
    rig::eventually,
    writes::{CREATED, HELD, LONG_WAIT, OK, Scene, count, fifty, grant, verify::assert_names},
};

#[tokio::test]
async fn a_private_read_through_one_holds_a_public_write_through_another_straight_afterwards() {
    let scene = Scene::new(&[grant(ALL)]).await;
    let (_second, through_it) = scene.second_proxy().await;
    for round in 0..10 {
        let first = scene.rig.agent("coder").await;
        let (mut here, mut there) = (first.clone(), first);
        (here.proxy, there.proxy) = (scene.agent.proxy.clone(), through_it.proxy.clone());
        assert_eq!(there.get("/news").await.verdict(), OK);
        assert_eq!(here.get("/payroll").await.verdict(), OK);
        assert_eq!(there.send("POST /posts", &[], &json!({ "n": round }).to_string()).await.verdict(), HELD);
    }
}

#[tokio::test]
async fn a_request_that_waits_at_both_is_released_by_one_approval_once() {
    let scene = Scene::with(LONG_WAIT, &[grant("write = ['deploys']; ask = 'production'")]).await;
    let (_second, through_it) = scene.second_proxy().await;
    let there = tokio::spawn(async move { through_it.send("POST /deploys/web", &[], "").await });
    let (hold, here) = (scene.next_hold().await, scene.begin("POST /deploys/web", ""));
    eventually("both wait", async || (scene.rig.receipts().await.len() == 2).then_some(())).await;
    scene.approve(&hold).await;
    let replies = [here.await.unwrap(), there.await.unwrap()];
    assert_eq!((count(&replies, CREATED), scene.api.writes().len()), (1, 1));
}

#[tokio::test]
async fn no_name_that_an_agent_chooses_can_make_the_store_fail() {
    let scene = Scene::new(&[grant(ALL)]).await;
    let noise: String = (0..300_u32).map(|n| Digest::of(&n.to_be_bytes()).hex()[..20].to_owned()).collect();
    for name in [format!("{noise}a"), format!("{noise}b"), "%F0%9F%A6%80%27%22%5C".into()] {
        let path = format!("/notes/{name}");
        scene.api.set(&path, json!({}));
        scene.read(&path).await;
        assert_eq!(scene.send(&format!("PUT {path}"), "{}").await.verdict(), OK);
    }
    scene.rig.json(&["view", "close", &scene.agent.view]).await;
    assert!(!scene.rig.proxy_log().contains("ledger failed"));
}

#[tokio::test]
async fn a_command_never_acts_on_another_ledger_than_the_proxy_has() {
    let scene = Scene::new(&[grant(ALL)]).await;
    scene.rig.write("viewgate.toml", "");
    let stopped = scene.rig.run(&["agent", "stop", "coder"]).await;
    let said = String::from_utf8([stopped.stdout, stopped.stderr].concat()).unwrap();
    match scene.rig.store {
        Some(_) => assert!(!stopped.status.success() && said.contains("names no `store`"), "{said}"),
        None => assert_eq!(scene.agent.ask("/news").await.status, 407, "{said}"),
    }
}

#[tokio::test]
async fn the_ledgers_key_can_be_replaced_and_a_stranger_to_it_signs_nothing() {
    let mut scene = Scene::new(&[grant(ALL)]).await;
    scene.rig.text(&["export"]).await;
    let first = fs::read_to_string(scene.rig.path("certs/ledger.pub")).unwrap();
    scene.rig.write("certs/ledger.key", &"ab".repeat(32));
    assert_eq!(count(&fifty(&[&scene.agent], "GET /news", |_| String::new()).await, OK), 50);
    scene.rig.stop(nix::sys::signal::SIGTERM).await;
    let verified = scene.verifies().await;
    assert_eq!(verified["signed_through"], verified["records"]);
    assert!(!scene.rig.run(&["verify", "--key", first.trim()]).await.status.success());

    let both = fs::read_to_string(scene.rig.path("certs/ledger.pub")).unwrap();
    scene.rig.write("certs/ledger.key", &"cd".repeat(32));
    fs::remove_file(scene.rig.path("certs/ledger.pub")).unwrap();
    scene.rig.serve().await;
    scene.rig.logged("can't sign the ledger", 1).await;
    scene.rig.stop(nix::sys::signal::SIGTERM).await;
    scene.rig.write("certs/ledger.pub", &both);
    assert_eq!(scene.verifies().await["signed_through"], verified["signed_through"]);
}

#[tokio::test]
async fn records_that_the_store_loses_under_a_running_proxy_stay_missed() {
    for has_forked in [false, true] {
        let mut scene = Scene::new(&[grant(ALL)]).await;
        scene.read("/news").await;
        let is_signed =
            async || Some(scene.verifies().await).filter(|it| it["signed_through"] == it["records"]);
        let last = eventually("a checkpoint", is_signed).await["records"].as_u64().unwrap();
        let all = scene.rig.text(&["log", "--all", "--json"]).await;
        let before = all.lines().nth(last as usize - 2).unwrap();
        // As a standby that lacks the newest record, on which another replica may have written one of its own.
        let other =
            format!(r#"{{"seq":{last},"record":"policy","follows":"{}"}}"#, Digest::of(before.as_bytes()));
        let (seq, newest) = if has_forked { (last, &*other) } else { (last - 1, before) };
        let head = json!({ "seq": seq, "digest": Digest::of(newest.as_bytes()), "signed": 0 });
        scene.rig.tamper(&format!(
            "UPDATE records SET line = '{other}' WHERE seq = {last}; DELETE FROM records WHERE seq > {seq};
             UPDATE state SET value = '{head}' WHERE kind = 'head'"
        ));
        scene.rig.drop_connections();
        scene.read("/payroll").await;
        scene.rig.stop(nix::sys::signal::SIGTERM).await;
        assert_names(&scene.rig.run(&["verify", "--json"]).await, seq as usize + 1, "removed");
    }
}

#[tokio::test]
async fn a_store_that_is_named_under_a_running_proxy_is_not_taken_for_its_ledger() {
    let mut scene = Scene::new(&[grant(ALL)]).await;
    scene.rig.stop(nix::sys::signal::SIGTERM).await;
    scene.rig.store = None;
    scene.rig.configure("[agent.coder]");
    scene.rig.serve().await;
    scene.rig.configure("store = 'postgres://127.0.0.1:1/none'\n[agent.coder]");
    for command in [&["agent", "stop", "coder"][..], &["serve"]] {
        let said = String::from_utf8(scene.rig.run(command).await.stderr).unwrap();
        assert!(said.contains("the home still has a viewgate.db"), "{said}");
    }
    let checked = scene.rig.run(&["check", "--live"]).await;
    let said = String::from_utf8(checked.stdout).unwrap();
    assert!(!checked.status.success() && said.contains("FAILED: store: "), "{said}");
}
