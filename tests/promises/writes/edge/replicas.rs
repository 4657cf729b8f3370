//! Proxies that share a store act as one.

use std::fs;

use serde_json::json;

use super::ALL;
use crate::writes::{CREATED, HELD, LONG_WAIT, OK, Scene, count, fifty, grant};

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
    crate::rig::eventually("both wait", async || (scene.rig.receipts().await.len() == 2).then_some(())).await;
    scene.approve(&hold).await;
    let replies = [here.await.unwrap(), there.await.unwrap()];
    assert_eq!((count(&replies, CREATED), scene.api.writes().len()), (1, 1));
}

#[tokio::test]
async fn no_name_that_an_agent_chooses_can_make_the_store_fail() {
    let scene = Scene::new(&[grant(ALL)]).await;
    let noise: String =
        (0..300_u32).map(|n| viewgate::model::Digest::of(&n.to_be_bytes()).hex()[..20].to_owned()).collect();
    for name in [format!("{noise}a"), format!("{noise}b"), "%F0%9F%A6%80'%22%5C".into(), "%01%7F".into()] {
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
