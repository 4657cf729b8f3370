//! One agent can't take all of a proxy.

use serde_json::json;

use super::{ALL, agent};
use crate::{
    rig::{Protocol, eventually},
    writes::{OK, Scene, grant, grant_to},
};

const LIMITED: (u16, &str) = (429, "rate_limited");

async fn scene(limits: &str) -> Scene {
    Scene::new(&[agent("coder", &format!("limits = {{ {limits} }}")), grant(ALL), grant_to("other", ALL)])
        .await
}

/// `coder` is refused, in its other views too, and the other agent is served.
async fn assert_only_coder_is_limited(scene: &Scene, path: &str) {
    let refused = scene.rig.agent("coder").await.ask(path).await;
    assert_eq!((refused.verdict(), refused.header("retry-after")), (LIMITED, "1"));
    assert_eq!(scene.receipt(&refused).await["code"], "rate_limited");
    assert_eq!(scene.rig.agent("other").await.ask(path).await.verdict(), OK);
}

async fn recovers(scene: &Scene) {
    eventually("room", async || (scene.agent.ask("/news").await.verdict() == OK).then_some(())).await;
}

#[tokio::test]
async fn streams_and_connections_count_until_they_end() {
    for limits in ["concurrent = 2", "connections = 2"] {
        let scene = scene(limits).await;
        let open = (
            scene.agent.open(Protocol::Http1, "/events").await,
            scene.agent.open(Protocol::Http2, "/events").await,
        );
        assert_only_coder_is_limited(&scene, "/news").await;
        drop(open);
        recovers(&scene).await;
    }
}

#[tokio::test]
async fn requests_past_the_rate_are_refused() {
    let scene = scene("rate = { requests = 3, per = '1d' }").await;
    for _ in 0..3 {
        scene.read("/news").await;
    }
    assert_only_coder_is_limited(&scene, "/news").await;
    assert_eq!(scene.agent.ask("/a/../b").await.verdict(), LIMITED);
}

#[tokio::test]
async fn bodies_that_are_held_whole_count_together() {
    let scene = scene("memory = '100KB'").await;
    scene.api.set("/payroll", json!({ "sam": "x".repeat(60_000) }));
    scene.read("/payroll").await;
    scene.api.pause(true);
    let write = scene.begin("POST /posts", &json!({ "text": "y".repeat(60_000) }).to_string());
    scene.api.receives("yyyy").await;
    assert_only_coder_is_limited(&scene, "/payroll").await;
    scene.api.pause(false);
    write.await.unwrap();
    scene.read("/payroll").await;
}
