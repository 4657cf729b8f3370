//! Clients that are known by their address.

use http_body_util::BodyExt;
use serde_json::json;

use super::{ALL, NOBODY, agent, view_of};
use crate::{
    rig::{Protocol, eventually, wire::soon},
    writes::{CREATED, HELD, NO_WAIT, OK, Scene, feedback, fifty, grant, grant_to},
};

async fn scene(settings: &str, keys: &str) -> Scene {
    Scene::with(
        &format!("{NO_WAIT}{settings}\n"),
        &[grant(ALL), agent("fleet", keys), grant_to("fleet", ALL)],
    )
    .await
}

const FLEET: &str = "from = ['127.0.0.8/29']";

#[tokio::test]
async fn each_address_has_one_view_however_many_requests_race_for_it() {
    let scene = scene("", FLEET).await;
    let replies = fifty(&[&scene.client(9), &scene.client(10)], "GET /news", |_| String::new()).await;
    assert!(replies.iter().all(|reply| reply.verdict() == OK));
    let views = scene.rig.json(&["view", "list"]).await;
    let mut views: Vec<_> =
        views[1..].iter().map(|it| json!([it["agent"], it["source"], it["view_version"]])).collect();
    views.sort_by_key(ToString::to_string);
    assert_eq!(
        json!(views),
        json!([["fleet", "address 127.0.0.10", 25], ["fleet", "address 127.0.0.9", 25]])
    );
    assert!(scene.api.requests().len() == 50 && scene.verifies().await["ok"] == true);
}

#[tokio::test]
async fn a_stranger_is_not_served_and_a_bad_token_is_not_made_up_for_by_an_address() {
    let scene = scene("", FLEET).await;
    assert_eq!(scene.client(16).ask("/news").await.verdict(), NOBODY);
    let mut closed = scene.agent.clone();
    closed.source = scene.client(9).source;
    scene.rig.json(&["view", "close", &closed.view]).await;
    for authorization in [&closed.authorization.clone(), "Basic !!!", "Token vgt_bad"] {
        closed.authorization = authorization.to_owned();
        assert_eq!(closed.ask("/news").await.verdict(), NOBODY, "{authorization}");
    }
    assert!(scene.api.requests().is_empty());
}

#[tokio::test]
async fn labels_carry_over_a_rotation_on_an_open_tunnel() {
    let scene = scene("", &format!("{FLEET}; rotate = '1s'")).await;
    let client = scene.client(9);
    let first = client.get("/payroll").await;
    let mut tunnel = client.wire().await;
    eventually("the next view", async || {
        let reply = tunnel.ask(client.head("GET /news", &[])).await;
        assert_eq!(reply.verdict(), OK);
        (view_of(&reply) != view_of(&first)).then_some(())
    })
    .await;
    assert_eq!(client.send("POST /posts", &[], "{}").await.verdict(), HELD);
    assert_eq!(scene.client(10).send("POST /posts", &[], "{}").await.verdict(), CREATED);
}

#[tokio::test]
async fn closing_a_view_sheds_no_labels_unless_the_operator_says_so() {
    let scene = scene("", FLEET).await;
    let client = scene.client(9);
    client.get("/news").await;
    let first = client.get("/payroll").await;
    scene.rig.json(&["view", "close", view_of(&first)]).await;
    let held = client.send("POST /posts", &[], "{}").await;
    assert!(held.verdict() == HELD && view_of(&held) != view_of(&first));
    scene.rig.json(&["view", "close", "--reset", view_of(&held)]).await;
    assert_eq!(client.send("POST /posts", &[], "{}").await.verdict(), CREATED);
}

#[tokio::test]
async fn stopping_an_agent_or_taking_its_address_away_reaches_an_open_tunnel() {
    let scene = scene("", FLEET).await;
    let client = scene.client(9);
    let (mut one, mut other, head) =
        (client.wire().await, client.wire().await, client.head("GET /news", &[]));
    scene.rig.json(&["agent", "stop", "fleet"]).await;
    assert_eq!(one.ask(&head).await.verdict(), NOBODY);
    scene.rig.json(&["agent", "resume", "fleet"]).await;
    assert_eq!(other.ask(&head).await.verdict(), OK);
    let stream = client.open(Protocol::Http1, "/events").await.into_body();
    scene.edit("127.0.0.8/29", "127.0.0.16/29").await;
    assert!(soon(stream.collect()).await.is_err());
    assert_eq!(other.ask(&head).await.verdict(), NOBODY);
}

#[tokio::test]
async fn beyond_loopback_a_token_is_taken_in_the_clear_only_when_the_config_says_so() {
    let scene = scene("listener = [{ listen = '0.0.0.0:0' }]", FLEET).await;
    let mut holder = scene.client_of_second(1);
    holder.authorization.clone_from(&scene.agent.authorization);
    assert_eq!(holder.ask("/news").await.verdict(), NOBODY);
    assert_eq!(scene.client_of_second(9).ask("/news").await.verdict(), OK);
    scene.edit("listener =", "cleartext_tokens = true\nlistener =").await;
    assert_eq!(holder.ask("/news").await.verdict(), OK);
}

#[tokio::test]
async fn only_a_listed_balancer_can_name_a_client_and_it_must() {
    let scene = scene("proxy_protocol = ['127.0.0.8']", FLEET).await;
    let text = |from: &str| format!("PROXY TCP4 {from} 127.0.0.1 4000 8642\r\n").into_bytes();
    let binary = |command: u8| {
        [&b"\r\n\r\n\0\r\nQUIT\n"[..], &[command, 0x11, 0, 12, 127, 0, 0, 9, 127, 0, 0, 1, 0, 9, 0, 9]]
            .concat()
    };
    for (host, header, status) in [
        (8, text("127.0.0.9"), Some(200)),
        (8, binary(0x21), Some(200)),
        (8, text("127.0.0.99"), Some(407)),
        // The balancer's own address is in `from` too, and must not count.
        (8, binary(0x20), Some(407)),
        (8, b"PROXY UNKNOWN\r\n".to_vec(), Some(407)),
        (8, Vec::new(), None),
        (8, [b"PROXY ".to_vec(), vec![b'x'; 200]].concat(), None),
        (99, text("127.0.0.9"), Some(400)),
    ] {
        let client = scene.client(host);
        let (mut wire, (start, rest)) = (client.dial().await, header.split_at(header.len().min(9)));
        wire.send(start).await;
        wire.send([rest, client.asking("/news").as_bytes()].concat()).await;
        let answered = wire.next_head().await.then(|| wire.head[9..12].parse::<u16>().unwrap());
        assert_eq!(answered, status, "{}", header.escape_ascii());
    }
    assert_eq!(scene.api.requests().len(), 2);
}

#[tokio::test]
async fn a_redirected_client_is_judged_as_an_explicit_one() {
    let scene = scene("listener = [{ listen = '127.0.0.1:0', transparent = true }]", FLEET).await;
    let [mut known, mut stranger] = [9, 99].map(|host| scene.client_of_second(host));
    (known.is_redirected, stranger.is_redirected) = (true, true);
    for client in [&scene.agent, &known] {
        let mut verdicts = Vec::new();
        for line in
            ["GET /news", "GET /payroll", "POST /posts", "GET /nowhere", "GET https://other.localhost/"]
        {
            verdicts.push(client.send(line, &[], "").await.header("viewgate-code").to_owned());
        }
        assert_eq!(verdicts, ["", "", "approval_pending", "not_granted", "unknown_destination"]);
    }
    assert_eq!(known.open(Protocol::Http2, "/news").await.status(), 200);
    let elsewhere = known.send("GET /news", &[("host", "other.localhost")], "").await;
    assert_eq!(elsewhere.verdict(), (400, "ambiguous_request"));
    assert_eq!(stranger.get("/news").await.verdict(), NOBODY);
}

#[tokio::test]
async fn a_profile_gives_each_agent_its_grants_its_denies_and_a_budget_of_its_own() {
    let profile = "[[profile.base.grant]]\nconnection = 'tracker'\nread = ['*']\nbudget = { requests = 1, per = '1h' }\n\
                   [[profile.base.deny]]\nconnection = 'tracker'\nread = ['payroll']\n";
    let tables = [profile.into(), agent("coder", "profiles = ['base']"), agent("other", "profiles = 'base'")];
    let scene = Scene::new(&tables).await;
    for client in [scene.agent.clone(), scene.rig.agent("other").await] {
        assert_eq!(client.get("/payroll").await.verdict(), (403, "not_granted"));
        let read = client.get("/news").await;
        assert_eq!(scene.receipt(&read).await["authority"]["granted_by"], "profile.base.grant[0]");
        assert_eq!(feedback(&client.get("/news").await, "code"), "over_budget");
    }
}

#[tokio::test]
async fn mistakes_in_naming_clients_are_explained() {
    let scene = scene("", FLEET).await;
    for (config, complaint) in [
        (
            "agent.a.from = '10.0.0.0/8'\nagent.b.from = '10.0.0.0/8'",
            "the agent `a` is known by 10.0.0.0/8 too",
        ),
        ("agent.a.from = '10.4.0.7/24'", "write `10.4.0.7` or `10.4.0.0/24`"),
        (
            "monitor = '127.0.0.1:1'\nlistener = [{ listen = 'localhost:1' }]",
            "listens on 127.0.0.1:1 already",
        ),
        ("agent.a.from = 'office'", "`office` is no address or network"),
        ("agent.a.rotate = '1h'", "only automatic views rotate"),
        ("agent.a.profiles = 'bsae'\nprofile.base = {}", "did you mean `base`"),
        ("agent.a.jwt = { issuer = 'ci', subject = '*' }", "no issuer `ci`"),
        ("issuer.ci = { url = 'http://ci.example', audience = 'a' }", "must be `https://`"),
        ("listener = [{ listen = '0.0.0.0:1' }]", "in the clear"),
        ("listener = [{ listen = '127.0.0.1:1', transparent = true }]", "only by address"),
        ("store = 'mysql://u:hunter2@db'", "postgres://"),
    ] {
        scene.rig.write("viewgate.toml", config);
        let said = String::from_utf8(scene.rig.run(&["check"]).await.stderr).unwrap();
        assert!(said.contains(complaint) && !said.contains("hunter2"), "{config}: {said}");
    }
}
