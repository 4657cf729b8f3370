//! The API and `log` find the same receipts, and a long view can be entered anywhere.

use super::*;

#[tokio::test]
async fn receipts_are_found_by_agent_resource_version_code_and_time() {
    let (scene, client) = scene().await;
    let helper = scene.rig.agent("helper").await;
    scene.api.set("/files/docs/a%20b.md", json!({}));
    let replies = [
        scene.read(TICKET).await,
        scene.send(&format!("PATCH {TICKET}"), r#"{"title": "Hang"}"#).await,
        scene.read(TICKET).await,
        scene.read("/files/docs/a%20b.md").await,
        helper.get(TICKET).await,
        helper.get("/news").await,
    ];
    let (version, url) = (replies[0].header("etag").trim_matches('"'), scene.rig.origin.url(TICKET));
    for (criteria, expected) in [
        (&[("resource", "Atlas/tickets 7")][..], &[0, 1, 2, 4][..]),
        (&[("resource", url.as_str()), ("source_version", version)], &[0, 1]),
        (&[("resource", "docs/a b.md")], &[3]),
        (&[("resource", "atla")], &[]),
        (&[("agent", "helper"), ("decision", "allowed")], &[5]),
        (&[("code", "not_granted"), ("since", "1h")], &[4]),
        (&[("code", "not_granted"), ("agent", "coder")], &[]),
        (&[("kind", "write"), ("since", "2001-02-03")], &[1]),
        (&[("view", &helper.view), ("authors", "anyone")], &[5]),
        (&[("until", "2001-02-03T04:05:06+01:00")], &[]),
    ] {
        let mut expected: Vec<_> =
            expected.iter().map(|at: &usize| json!(replies[*at].header("viewgate-receipt"))).collect();
        let options: Vec<_> =
            criteria.iter().map(|(name, value)| format!("--{}={value}", name.replace('_', "-"))).collect();
        let args: Vec<_> = ["log"].into_iter().chain(options.iter().map(String::as_str)).collect();
        let printed: Vec<_> = scene.rig.json(&args).await.iter().map(|one| one["receipt"].clone()).collect();
        assert_eq!(printed, expected, "{criteria:?}");
        expected.reverse();
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(criteria).finish();
        assert_eq!(
            client.all(&format!("receipts?limit=2&{query}"), "receipt").await,
            expected,
            "{criteria:?}"
        );
    }
    let last = scene.rig.json(&["log", "--agent", "coder", "--last", "1"]).await;
    assert_eq!(last, [scene.receipt(&replies[3]).await]);
}

#[tokio::test]
async fn each_version_is_found_among_refusals_and_other_views_records() {
    let (scene, client) = scene().await;
    let helper = scene.rig.agent("helper").await;
    for refusals in [0, 20, 1, 0, 9] {
        assert_eq!(helper.get("/news").await.verdict(), OK);
        scene.read("/news").await;
        join_all((0..refusals).map(|_| helper.get("/payroll"))).await;
    }
    for (version, observation) in (1..).zip(scene.rig.observations(&helper).await) {
        assert_eq!(client.get(&format!("views/{}/versions/{version}", helper.view)).await, observation);
    }
    let kinds = client.all(&format!("views/{}/records?limit=7", helper.view), "record").await;
    assert_eq!((kinds.len(), kinds.last()), (36, Some(&json!("view_opened"))));
}
