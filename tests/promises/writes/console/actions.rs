//! What an operator does through the API is what the commands do, under the operator's name.

use super::*;

#[tokio::test]
async fn an_orchestrator_opens_a_view_watches_it_and_closes_it() {
    let (scene, client) = scene().await;
    let opened = client.json("POST /api/views", r#"{"agent": "coder", "for": "1h"}"#).await;
    let keys = |value: &Value| value.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    assert_eq!(
        (keys(&opened), keys(&opened["env"])),
        (keys(&scene.agent.opened), keys(&scene.agent.opened["env"]))
    );
    let pem = std::fs::read(opened["ca"].as_str().unwrap()).unwrap();
    assert_eq!(client.send("GET /api/ca.pem", &[], "").await.body, pem);

    let agent = Agent::new(opened, &scene.rig.origin);
    for path in ["/news", "/news", "/payroll"] {
        assert_eq!(agent.get(path).await.verdict(), OK);
    }
    let view = client.get(&format!("views/{}", agent.view)).await;
    assert_eq!((&view["opening"]["by"], &view["budgets"][0]["used"]), (&json!("oncall"), &json!(3.0)));
    let rises = view["rises"].as_array().unwrap().iter();
    let rises: Vec<_> = rises
        .map(|rise| json!([rise["record"]["view_version"], rise["authors"], rise["visibility"]]))
        .collect();
    assert_eq!(rises, [json!([1, "anyone", "public"]), json!([3, "anyone", "private"])]);

    assert_eq!(
        client.json(&format!("POST /api/views/{}/close", agent.view), "").await["closed"],
        json!([agent.view])
    );
    assert_eq!(client.all("views?limit=1", "state").await, ["closed", "open"]);
    assert_eq!(client.all("views?limit=1&open=true", "view").await, [scene.agent.view.as_str()]);
    assert_eq!(scene.records("view_closed").await[0]["by"], "oncall");
}

#[tokio::test]
async fn bad_input_is_refused_with_its_cause() {
    let (scene, client) = scene().await;
    let version = format!("GET /api/views/{}/versions/1", scene.agent.view);
    for (line, body, status, said) in [
        ("POST /api/views", "", 400, "missing field `agent`"),
        ("POST /api/views", r#"{"agent": "nobody"}"#, 404, "it has coder, helper"),
        ("POST /api/views", r#"{"agent": "coder", "ca_dir": "certs"}"#, 400, "unknown field `ca_dir`"),
        ("POST /api/approvals/ap_0/approve", "", 404, "no request ap_0 is waiting"),
        ("POST /api/agents/coder/resume", "", 409, "is not stopped"),
        ("POST /api/agents/codr/stop", "", 404, "no agent `codr`"),
        ("GET /api/views/sv_0/records", "", 404, "no view sv_0"),
        (&version, "", 404, "whose newest is 0"),
        ("GET /api/receipts?agnet=coder", "", 400, "no parameter `agnet`"),
        ("GET /api/receipts?code=nope", "", 400, "`not_granted`"),
        ("GET /api/receipts?since=soon", "", 400, "`soon` is no time"),
        ("GET /api/receipts?limit=0", "", 400, "from 1 to 1000"),
    ] {
        let reply = client.send(line, &[], body).await;
        assert!(
            reply.status == status && reply.json()["message"].as_str().unwrap().contains(said),
            "{line}: {reply:?}"
        );
    }
}

#[tokio::test]
async fn a_hold_shows_the_untrusted_sources_before_it_and_is_decided_under_the_operators_name() {
    let (scene, client) = scene().await;
    let child = scene.child("helper").await;
    assert_eq!(child.get("/news").await.verdict(), OK);
    scene.read("/payroll").await;
    scene.read(TICKET).await;
    let (yes, no) = (scene.hold("POST /deploys/web", "{}").await, scene.hold("POST /deploys/db", "{}").await);
    scene.read("/news").await;
    assert_eq!(client.all("approvals?limit=1", "approval").await, [yes.as_str(), no.as_str()]);
    let review = client.get(&format!("approvals/{yes}")).await;
    let untrusted: Vec<_> =
        review["untrusted"].as_array().unwrap().iter().map(|one| &one["state_view_ref"]).collect();
    assert_eq!(untrusted, [&format!("{}@2", scene.agent.view), &format!("{}@1", child.view)]);

    client.json(&format!("POST /api/approvals/{yes}/approve"), "").await;
    client.json(&format!("POST /api/approvals/{no}/deny"), r#"{"reason": "not today"}"#).await;
    assert_eq!(client.status(&format!("POST /api/approvals/{no}/approve"), "").await, 409);
    assert_eq!(scene.receipt(&scene.send("POST /deploys/web", "{}").await).await["approved_by"], "oncall");
    assert!(
        scene.send("POST /deploys/db", "{}").await.json()["message"].as_str().unwrap().contains("not today")
    );
    assert_eq!(scene.api.writes().len(), 1);

    let flow = client.get(&format!("views/{}/flow", scene.agent.view)).await;
    let ways =
        flow["strands"].as_array().unwrap().iter().map(|strand| json!([strand["way"], strand["requests"]]));
    let ways: Vec<_> = ways.filter(|way| way[0] != "read").collect();
    assert_eq!(ways, [json!(["written", 1]), json!(["refused", 1])]);
}

#[tokio::test]
async fn a_refusal_comes_with_the_grant_that_allow_prints() {
    let (scene, client) = scene().await;
    let refused = scene.rig.agent("helper").await.get(TICKET).await;
    let receipt = feedback(&refused, "receipt");
    assert_eq!(client.get(&format!("receipts/{receipt}")).await, scene.receipt(&refused).await);
    let drafted = client.get(&format!("receipts/{receipt}/grant")).await;
    assert_eq!(drafted["toml"], scene.rig.json(&["allow", &receipt]).await[0]["toml"]);
}

#[tokio::test]
async fn a_stopped_agent_loses_its_views_and_their_children_and_gets_no_more_until_resumed() {
    let (scene, client) = scene().await;
    let (child, bystander) = (scene.child("helper").await, scene.rig.agent("helper").await);
    scene.hold("POST /deploys/web", "{}").await;

    let stopped = client.json("POST /api/agents/coder/stop", r#"{"reason": "it loops"}"#).await;
    assert_eq!(stopped["closed"], json!([scene.agent.view, child.view]));
    assert_eq!(client.all("views?open=true", "view").await, [bystander.view.as_str()]);
    assert_eq!(client.get("status").await["waiting"], 0);
    assert_eq!(client.status("POST /api/views", r#"{"agent": "coder"}"#).await, 409);
    assert!(
        complaint(&scene.rig, &["view", "open", "--agent", "coder"]).await.contains("oncall has stopped")
    );
    assert_eq!(scene.rig.json(&["agent", "list"]).await[0]["stopped"]["reason"], "it loops");
    assert_eq!(scene.records("agent_stopped").await[0]["by"], "oncall");

    scene.rig.json(&["agent", "resume", "coder"]).await;
    assert_eq!(scene.rig.agent("coder").await.get("/news").await.verdict(), OK);
    scene.rig.configure("broken");
    assert_eq!(scene.rig.json(&["agent", "stop", "helper"]).await[0]["closed"], json!([bystander.view]));
    scene.rig.json(&["verify"]).await;
}
