//! Observe mode changes nothing for the agent, and records what enforcing would have done.

use serde_json::json;

use super::agent;
use crate::{
    rig::{Origin, Rig, SECRET, TRACKER, wire::answer},
    writes::{CREATED, OK, PACK, Scene, TICKET, grant, grant_to},
};

const OBSERVED: &str = "mode = 'observe'";

#[tokio::test]
async fn a_request_goes_as_it_came_and_its_answer_comes_as_it_went() {
    let body = r#"{"id": 7, "title": "Crash", "internal": "x"}"#;
    let headers =
        [("content-type", "application/json"), ("set-cookie", "session=1"), ("content-encoding", "UTF-8")];
    let origin = Origin::new(move |_| answer(200, &headers, body)).await;
    let config =
        [TRACKER, &agent("coder", OBSERVED), &grant("read = ['tickets']; fields = ['title']")].concat();
    let rig = Rig::start(origin, PACK, &config).await;
    let client = rig.agent("coder").await;
    assert!(client.opened["env"]["TRACKER_SECRET"].is_null());

    let own = [
        ("authorization", "Bearer own"),
        ("accept-encoding", "gzip, compress"),
        ("x-http-method-override", "PUT"),
    ];
    let fenced = r#"{"title": "[[untrusted:abcdefgh]]x[[/untrusted:abcdefgh]]"}"#;
    for (line, headers, sent) in [
        (format!("GET {TICKET}?access_token=own"), &own[..2], ""),
        (format!("PATCH {TICKET}"), &own[..2], fenced),
        ("POST /posts".into(), &own[..], "{}"),
    ] {
        let reply = client.send(&line, headers, sent).await;
        assert_eq!(
            (reply.verdict(), &reply.body[..], reply.header("set-cookie")),
            (OK, body.as_bytes(), "session=1")
        );
        assert_eq!(reply.header("content-encoding"), "UTF-8");
        let seen = rig.origin.seen().pop().unwrap();
        assert_eq!((format!("{} {}", seen.method, seen.target), &seen.body[..]), (line, sent.as_bytes()));
        assert!(headers.iter().all(|(name, value)| seen.headers[*name] == value));
    }
    assert!(!format!("{:?}", rig.origin.seen()).contains(SECRET));
    let receipts = rig.receipts().await;
    let said = receipts.iter().map(|it| json!([it["mode"], it["decision"], it["code"], it["outcome"]]));
    let expected = json!([
        ["observe", "allowed", null, "succeeded"],
        ["observe", "refused", "not_granted", "succeeded"],
        ["observe", "refused", "ambiguous_request", "succeeded"],
    ]);
    assert_eq!(said.collect::<serde_json::Value>(), expected);
}

#[tokio::test]
async fn what_would_be_held_or_over_budget_goes_through_after_its_intent() {
    let grants =
        [grant("read = ['*']; budget = { requests = 2 }"), grant("write = ['posts']; reach = 'public'")];
    let scene = Scene::new(&[agent("coder", OBSERVED), grants.concat()]).await;
    let (_, _, third) = (scene.read("/news").await, scene.read("/payroll").await, scene.read("/news").await);
    assert_eq!(scene.receipt(&third).await["code"], "over_budget");
    let post = scene.send("POST /posts", "{}").await;
    assert_eq!((post.verdict(), &scene.receipt(&post).await["decision"]), (CREATED, &json!("held")));
    assert_eq!((scene.records("intent").await.len(), scene.rig.json(&["approvals"]).await.len()), (1, 0));
    assert_eq!(scene.verifies().await["ok"], true);
    assert!(scene.rig.text(&["log"]).await.contains("only observed: succeeded 201"));
    assert!(!scene.rig.text(&["view", "summary", &scene.agent.view]).await.contains("refused"));
}

#[tokio::test]
async fn a_real_secret_still_never_comes_back() {
    let scene = Scene::new(&[agent("coder", OBSERVED)]).await;
    scene.api.set("/news", json!({ "text": SECRET }));
    assert!(!scene.read("/news").await.json().to_string().contains(SECRET));
}

#[tokio::test]
async fn an_origin_with_no_connection_is_reached_only_at_a_public_or_a_listed_address() {
    let mut scene = Scene::new(&[agent("coder", OBSERVED)]).await;
    let url = format!("https://127.0.0.1:{}/news", scene.rig.origin.address.port());
    assert_eq!(scene.agent.get(&url).await.verdict(), (403, "forbidden_address"));

    scene.edit(OBSERVED, &format!("{OBSERVED}\naddresses = ['127.0.0.1']")).await;
    scene.rig.env.push(("SSL_CERT_FILE".into(), scene.rig.path("origin-ca.pem").display().to_string()));
    scene.crash().await;
    let receipt = scene.receipt(&scene.read(&url).await).await;
    assert_eq!(json!([receipt["code"], receipt["connection"]]), json!(["unknown_destination", null]));
    let hook = scene.agent.get(&format!("{url}/hooks/bot123:AAHdqTcvCH1vGWJxfSeofSAs0/send?to=2")).await;
    assert_eq!(scene.receipt(&hook).await["url"], format!("{url}/hooks/*/send?to=2"));
    let own = format!("http://{}/", scene.agent.proxy);
    assert_eq!(scene.agent.ask(&own).await.verdict(), (403, "forbidden_address"));
}

#[tokio::test]
async fn a_child_is_only_observed_if_its_ancestors_are() {
    let tables = [grant("read = ['news']"), agent("helper", OBSERVED), grant_to("helper", "read = ['*']")];
    let scene = Scene::new(&tables).await;
    assert_eq!(scene.child("helper").await.get("/payroll").await.verdict(), (403, "not_granted"));
}

#[tokio::test]
async fn what_was_observed_passes_under_the_grants_that_are_learnt_from_it() {
    let scene = Scene::new(&[agent("coder", OBSERVED)]).await;
    scene.read(TICKET).await;
    assert_eq!(scene.send("POST /projects/atlas/tickets", r#"{"n":1}"#).await.verdict(), CREATED);
    let learnt = scene.rig.text(&["learn"]).await;
    scene.edit(OBSERVED, &learnt).await;
    let replayed = scene.rig.run(&["replay", "--json"]).await;
    assert_eq!(String::from_utf8(replayed.stdout).unwrap().matches(r#""receipt""#).count(), 2);

    scene.read(TICKET).await;
    assert_eq!(scene.send("POST /projects/atlas/tickets", r#"{"n":2}"#).await.verdict(), CREATED);
    assert_eq!(scene.agent.get("/projects/other/tickets/7").await.verdict(), (403, "not_granted"));
}
