//! Old records go, and the rest still proves itself.

use serde_json::json;

use super::ALL;
use crate::{
    rig::{Protocol, eventually},
    writes::{HELD, NO_WAIT, Scene, grant, verify::assert_names},
};

async fn prune(scene: &Scene) -> u64 {
    scene.rig.json(&["store", "prune", "--older-than", "0s"]).await[0]["pruned"].as_u64().unwrap()
}

#[tokio::test]
async fn what_is_left_verifies_in_place_and_as_an_export_and_open_views_go_on() {
    let scene = Scene::new(&[grant(ALL)]).await;
    let closed = scene.rig.agent("coder").await;
    scene.rig.json(&["view", "close", &closed.view]).await;
    scene.read("/news").await;
    scene.read("/payroll").await;
    assert_eq!(scene.rig.json(&["store", "prune", "--older-than", "1h"]).await[0]["pruned"], 0);
    let pruned = prune(&scene).await;
    assert!(scene.rig.receipts().await.is_empty());
    assert_eq!(scene.rig.json(&["view", "list"]).await.len(), 1);

    assert_eq!(scene.send("POST /posts", "{}").await.verdict(), HELD);
    assert!(scene.read("/news").await.header("viewgate-view").ends_with("@3"));
    assert_eq!(scene.rig.observations(&scene.agent).await[0]["view_version"], 3);
    let shown = scene.rig.text(&["view", "show", &scene.agent.view]).await;
    assert!(shown.contains("Retention has taken versions 1 to 2"), "{shown}");
    assert_eq!(scene.verifies().await["pruned_through"], pruned);
    scene.rig.write("export.jsonl", &scene.rig.text(&["export"]).await);
    let export = scene.rig.path("export.jsonl");
    assert_eq!(scene.rig.json(&["verify", export.to_str().unwrap()]).await[0]["ok"], true);
}

#[tokio::test]
async fn deleting_more_than_retention_did_is_found_out() {
    let scene = Scene::new(&[grant(ALL)]).await;
    scene.read("/news").await;
    let pruned = prune(&scene).await as usize;
    scene.read("/payroll").await;
    scene.rig.tamper(&format!("DELETE FROM records WHERE seq = {pruned} + 1"));
    assert_names(&scene.rig.run(&["verify", "--json"]).await, pruned + 1, "removed");
    let (old, new) = (format!(r#""through":{pruned}"#), format!(r#""through":{}"#, pruned + 1));
    scene
        .rig
        .tamper(&format!("UPDATE state SET value = replace(value, '{old}', '{new}') WHERE kind = 'pruned'"));
    assert_names(&scene.rig.run(&["verify", "--json"]).await, 1, "not by retention");
}

#[tokio::test]
async fn a_proxy_prunes_by_itself_up_to_the_oldest_unfinished_request() {
    let scene = Scene::with(&format!("{NO_WAIT}retention = '1ms'\n"), &[grant(ALL)]).await;
    for _ in 0..3 {
        scene.read("/news").await;
    }
    let _stream = scene.agent.open(Protocol::Http1, "/events").await;
    scene.read("/payroll").await;
    eventually("pruning", async || {
        let left: Vec<_> =
            scene.rig.receipts().await.iter().map(|receipt| receipt["operation"].clone()).collect();
        (json!(left) == json!(["events.follow", "payroll.get"])).then_some(())
    })
    .await;
    assert_eq!(scene.verifies().await["ok"], true);
}
