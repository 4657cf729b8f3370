//! Draining, probes, metrics, logs, and a new CA.

use std::fs;

use http_body_util::BodyExt;
use nix::sys::signal::{SIGKILL, SIGTERM};
use serde_json::Value;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use super::ALL;
use crate::{
    rig::{Agent, Protocol, eventually, wire::soon},
    writes::{CREATED, NO_WAIT, OK, Scene, grant},
};

async fn scene(settings: &str) -> Scene {
    Scene::with(&format!("{NO_WAIT}monitor = '127.0.0.1:0'\n{settings}\n"), &[grant(ALL)]).await
}

#[tokio::test]
async fn a_drain_takes_no_new_connection_and_sees_those_that_are_busy_through() {
    let mut scene = scene("drain = '1h'").await;
    let mut idle = scene.agent.wire().await;
    assert_eq!(idle.ask(scene.agent.head("GET /news", &[])).await.verdict(), OK);
    // This one never reads, so it never answers a ping.
    let mut deaf = scene.agent.tls("/", Protocol::Http2).await;
    deaf.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await.unwrap();
    assert_eq!(scene.monitor("/readyz").await.status, 200);
    scene.api.pause(true);
    let write = scene.begin("POST /posts", r#"{"text":"hello"}"#);
    scene.api.receives("hello").await;

    scene.rig.signal(SIGTERM);
    eventually("the listener closes", async || TcpStream::connect(&scene.agent.proxy).await.err()).await;
    assert_eq!((scene.monitor("/readyz").await.status, scene.monitor("/healthz").await.status), (503, 200));
    assert!(!idle.next_head().await);
    scene.api.pause(false);
    assert_eq!(write.await.unwrap().verdict(), CREATED);
    assert!(soon(scene.rig.ended()).await.success());
    let verified = scene.verifies().await;
    assert_eq!(verified["signed_through"], verified["records"]);
}

#[tokio::test]
async fn a_stream_that_outlasts_the_drain_is_cut_and_recorded() {
    let mut scene = scene("drain = '100ms'").await;
    let stream = scene.agent.open(Protocol::Http2, "/events").await;
    scene.rig.stop(SIGTERM).await;
    assert!(stream.into_body().collect().await.is_err());
    assert_eq!(scene.rig.receipts().await[0]["outcome"], "cut");
}

#[tokio::test]
async fn metrics_count_verdicts_and_hold_nothing_that_an_agent_chose() {
    let scene = scene("").await;
    scene.read("/news").await;
    scene.agent.get("/chosen").await;
    scene.agent.get("https://chosen.localhost/").await;
    scene.client(9).ask("/chosen").await;
    scene.rig.write("viewgate.toml", &(scene.config() + "broken ="));
    scene.rig.logged("the last good one stays", 1).await;
    let metrics = String::from_utf8(scene.monitor("/metrics").await.body.into()).unwrap();
    for line in [
        r#"viewgate_requests_total{agent="coder",decision="allowed",code=""} 1"#,
        r#"viewgate_requests_total{agent="coder",decision="refused",code="not_granted"} 1"#,
        r#"viewgate_requests_total{agent="",decision="refused",code="unidentified"} 1"#,
        "viewgate_response_seconds_count 3",
        "viewgate_config_loaded 0",
        "viewgate_store_up 1",
    ] {
        assert!(metrics.lines().any(|one| one == line), "{line}: {metrics}");
    }
    assert!(!metrics.contains("chosen"));
}

#[tokio::test]
async fn the_log_can_be_json_lines() {
    let mut scene = scene("").await;
    scene.rig.stop(SIGKILL).await;
    fs::remove_file(scene.rig.path("serve.log")).unwrap();
    scene.rig.env.push(("VIEWGATE_LOG_FORMAT".into(), "json".into()));
    scene.rig.write("viewgate.toml", &(scene.config() + "[agent.other]\nmode = 'observe'\n"));
    scene.rig.serve().await;
    scene.edit("'observe'", "'enforce'").await;
    let events: Vec<Value> = scene.rig.proxy_log().lines().map(|line| line.parse().unwrap()).collect();
    assert!(
        events
            .iter()
            .any(|event| event["level"] == "WARN" && event["message"].to_string().contains("only observed"))
    );
}

#[tokio::test]
async fn while_the_ca_is_replaced_an_agent_with_a_current_bundle_always_trusts_the_proxy() {
    let scene = scene("").await;
    let trusting = |name: &str| {
        fs::copy(scene.rig.path("certs/ca.pem"), scene.rig.path(name)).unwrap();
        let mut agent = scene.agent.clone();
        agent.opened["ca"] = scene.rig.path(name).to_str().into();
        agent
    };
    let is_served = async |agent: &Agent| {
        let agent = agent.clone();
        tokio::spawn(async move { agent.get("/news").await }).await.is_ok()
    };
    let step = async |command: &str| {
        let loads = scene.rig.proxy_log().matches("now using").count();
        let roles =
            scene.rig.json(&["ca", command]).await.iter().map(|ca| ca["role"].clone()).collect::<Value>();
        scene.rig.logged("now using", loads + 1).await;
        roles.to_string()
    };
    let old = trusting("old.pem");
    assert!(!scene.rig.run(&["ca", "switch"]).await.status.success());
    assert_eq!(step("add").await, r#"["signs","next"]"#);
    let both = trusting("both.pem");
    assert!(is_served(&old).await && is_served(&both).await);
    assert_eq!(step("switch").await, r#"["former","signs"]"#);
    assert!(!is_served(&old).await && is_served(&both).await);
    assert_eq!(step("retire").await, r#"["signs"]"#);
    assert!(is_served(&trusting("new.pem")).await && is_served(&both).await);
}
