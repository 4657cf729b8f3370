//! Every record reaches each export, at least once.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use serde_json::Value;

use super::ALL;
use crate::{
    rig::{Origin, eventually, json},
    writes::{Scene, grant},
};

fn export(name: &str, keys: &str) -> String {
    format!("[export.{name}]\n{}\n", keys.replace("; ", "\n"))
}

/// Waits until `delivered` has every line that the ledger has now.
async fn arrives(scene: &Scene, delivered: impl Fn() -> String) {
    let all = scene.rig.text(&["log", "--all", "--json"]).await;
    eventually("every record", async || {
        let delivered = delivered();
        let delivered: BTreeSet<&str> = delivered.lines().collect();
        all.lines().all(|line| delivered.contains(line)).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_collector_that_was_down_gets_all_that_it_missed_and_holds_up_no_other() {
    let (is_up, taken) = (Arc::new(AtomicBool::new(false)), Arc::new(parking_lot::Mutex::new(String::new())));
    let (state, kept) = (is_up.clone(), taken.clone());
    let collector = Origin::new(move |seen| {
        if !state.load(Relaxed) || seen.headers["authorization"] != "Bearer from-a-file" {
            return json(503, "{}");
        }
        kept.lock().push_str(str::from_utf8(&seen.body).unwrap());
        json(200, "{}")
    })
    .await;
    let siem = format!("url = '{}'; ca = '{{ca}}'; bearer = {{ file = 'siem.key' }}", collector.url("/in"));
    let mut scene =
        Scene::new(&[grant(ALL), export("siem", &siem), export("copy", "file = 'copy.jsonl'")]).await;
    scene.rig.write("siem.key", "\u{feff}from-a-file\r\n");
    scene.read("/news").await;
    let copy = scene.rig.path("copy.jsonl");
    arrives(&scene, || std::fs::read_to_string(&copy).unwrap_or_default()).await;
    assert_eq!(scene.rig.json(&["store", "prune", "--older-than", "0s"]).await[0]["pruned"], 0);

    scene.crash().await;
    scene.read("/payroll").await;
    is_up.store(true, Relaxed);
    arrives(&scene, || taken.lock().clone()).await;
    assert!(!scene.rig.proxy_log().contains("from-a-file"));
}

#[tokio::test]
async fn two_replicas_send_each_record_once_as_an_otlp_log() {
    let collector = Origin::new(|_| json(200, "{}")).await;
    let scene =
        Scene::new(&[grant(ALL), export("otel", &format!("otlp = '{}'; ca = '{{ca}}'", collector.url("")))])
            .await;
    let (_second, through_it) = scene.second_proxy().await;
    through_it.get("/nowhere").await;
    let logs = || -> Vec<Value> {
        let posts = collector.seen().into_iter().filter(|seen| seen.target == "/v1/logs");
        let posts = posts.map(|seen| serde_json::from_slice::<Value>(&seen.body).unwrap());
        posts
            .flat_map(|post| {
                post["resourceLogs"][0]["scopeLogs"][0]["logRecords"].as_array().unwrap().clone()
            })
            .collect()
    };
    arrives(&scene, || {
        logs().iter().map(|log| format!("{}\n", log["body"]["stringValue"].as_str().unwrap())).collect()
    })
    .await;
    let logs = logs();
    let numbers = logs
        .iter()
        .map(|log| log["attributes"][0]["value"]["intValue"].as_str().unwrap().parse::<usize>().unwrap());
    assert!(numbers.eq(1..=logs.len()));
    assert_eq!(logs.iter().filter(|log| log["severityText"] == "WARN").count(), 1);
}

#[tokio::test]
async fn a_reader_can_go_on_from_where_it_stopped() {
    let scene = Scene::new(&[grant(ALL)]).await;
    scene.read("/news").await;
    scene.read("/payroll").await;
    let all = scene.rig.receipts().await;
    assert_eq!(scene.rig.json(&["log", "--after", &all[0]["seq"].to_string()]).await, all[1..]);
}
