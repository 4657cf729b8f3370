//! Streams pass at once, are recorded at both ends, and look cut when they are.

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use viewgate::model::Digest;

use crate::rig::{
    Agent, Origin,
    Protocol::{self, Http1, Http2},
    Rig, SECRET, TRACKER,
    api::{EVERYTHING, config, encode, grant, reconfigure, start, start_with, text},
    eventually, full,
    wire::{Feed, Wire, answer, soon, take},
};

const EVENTS: (&str, &str) = ("content-type", "text/event-stream");
const GRPC: (&str, &str) = ("content-type", "application/grpc");

/// A stream that has delivered `first\n`.
async fn flowing(protocol: Protocol, keys: &str) -> (Rig, Agent, Feed, Incoming) {
    let (origin, mut feeds) = Origin::fed(protocol, &[]).await;
    let (rig, agent) = start(origin, keys).await;
    let mut body = agent.open(protocol, "/blobs/a").await.into_body();
    let feed = feeds.recv().await.unwrap();
    feed.data("first\n");
    assert_eq!(take(&mut body, 6).await, b"first\n");
    (rig, agent, feed, body)
}

async fn end(rig: &Rig, agent: &Agent) -> Value {
    eventually("the stream's end is recorded", async || rig.observations(agent).await.get(1).cloned()).await
}

async fn assert_cut(rig: &Rig, agent: &Agent, body: Incoming) {
    assert!(soon(body.collect()).await.is_err());
    let end = end(rig, agent).await;
    assert_eq!(end["outcome"], "cut");
    assert_eq!(end["observation"]["digest"], Digest::of(b"first\n").to_string());
}

#[tokio::test]
async fn each_event_arrives_before_the_next_is_sent() {
    for (protocol, headers) in [(Http1, &[EVENTS][..]), (Http1, &[]), (Http2, &[EVENTS])] {
        let (origin, mut feeds) = Origin::fed(protocol, headers).await;
        let (_rig, agent) = start(origin, EVERYTHING).await;
        for path in ["/blobs/a", "/settings"] {
            let mut body = agent.open(protocol, path).await.into_body();
            let feed = feeds.recv().await.unwrap();
            for word in ["one", "trk_", SECRET] {
                let event = format!("data: {{\"text\":\"{word}\"}}\n\n");
                feed.data(&event);
                let shown = String::from_utf8(take(&mut body, event.len()).await).unwrap();
                assert_eq!(shown == event, word != SECRET, "{shown}");
            }
        }
    }
}

#[tokio::test]
async fn a_compressed_event_arrives_before_the_next_is_sent() {
    use std::io::Write;
    let (origin, mut feeds) = Origin::fed(Http1, &[EVENTS, ("content-encoding", "gzip")]).await;
    let (_rig, agent) = start(origin, EVERYTHING).await;
    let mut body = agent.open(Http1, "/blobs/a").await.into_body();
    let feed = feeds.recv().await.unwrap();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    for event in ["data: 1\n\n", "data: 2\n\n"] {
        gzip.write_all(event.as_bytes()).and_then(|()| gzip.flush()).unwrap();
        feed.data(std::mem::take(gzip.get_mut()));
        assert_eq!(take(&mut body, event.len()).await, event.as_bytes());
    }
    drop(feed);
    assert!(soon(body.collect()).await.is_err(), "gzip with no end is not whole");
}

#[tokio::test]
async fn withheld_fields_are_taken_out_of_events() {
    let (origin, mut feeds) = Origin::fed(Http1, &[EVENTS]).await;
    let (_rig, agent) = start(origin, EVERYTHING).await;
    let body = agent.open(Http1, "/settings").await.into_body();
    feeds.recv().await.unwrap().data("data: {\"a\":1,\"api_key\":\"k-1\"}\n\n");
    assert_eq!(soon(body.collect()).await.unwrap().to_bytes(), "data: {\"a\":1}\n\n");
}

#[tokio::test]
async fn a_stream_gets_one_version_before_its_first_byte_and_one_at_its_end() {
    let (rig, agent, feed, body) = flowing(Http1, EVERYTHING).await;
    let begun = rig.observations(&agent).await;
    assert_eq!((begun.len(), &begun[0]["outcome"]), (1, &"streaming".into()));

    feed.data("last");
    drop(feed);
    assert_eq!(soon(body.collect()).await.unwrap().to_bytes(), "last");
    let both = rig.observations(&agent).await;
    assert_eq!(both[0], begun[0]);
    assert_eq!((&both[1]["view_version"], &both[1]["outcome"]), (&2.into(), &"succeeded".into()));
    assert_eq!(both[1]["observation"]["bytes"], 10);
    assert_eq!(both[1]["observation"]["digest"], Digest::of(b"first\nlast").to_string());
    assert_eq!(rig.receipts().await, both[1..]);
}

#[tokio::test]
async fn a_body_of_known_length_is_a_stream_only_above_256_kib() {
    let origin = Origin::new(|seen| answer(200, &[], vec![b'.'; seen.target[7..].parse().unwrap()]));
    let (rig, agent) = start(origin.await, EVERYTHING).await;
    for (length, versions) in [(256 << 10, 1), ((256 << 10) + 1, 3)] {
        let reply = agent.get(&format!("/blobs/{length}")).await;
        assert_eq!(reply.header("content-length"), length.to_string());
        let recorded = rig.observations(&agent).await;
        assert_eq!(recorded.len(), versions);
        assert_eq!(recorded[versions - 1]["observation"]["digest"], Digest::of(&reply.body).to_string());
    }
}

#[tokio::test]
async fn a_stream_whose_origin_dies_looks_cut() {
    for protocol in [Http1, Http2] {
        let (rig, agent, feed, body) = flowing(protocol, EVERYTHING).await;
        feed.die();
        assert_cut(&rig, &agent, body).await;
    }
}

#[tokio::test]
async fn closing_a_view_cuts_its_streams() {
    let (rig, agent, feed, body) = flowing(Http1, EVERYTHING).await;
    rig.json(&["view", "close", &agent.view]).await;
    assert_cut(&rig, &agent, body).await;
    feed.abandoned().await;
}

#[tokio::test]
async fn stopping_an_agent_cuts_its_streams() {
    let (rig, agent, feed, body) = flowing(Http2, EVERYTHING).await;
    rig.json(&["agent", "stop", agent.opened["agent"].as_str().unwrap()]).await;
    assert_cut(&rig, &agent, body).await;
    feed.abandoned().await;
}

#[tokio::test]
async fn revoking_its_grant_cuts_a_stream_and_another_change_does_not() {
    let (rig, agent, feed, body) = flowing(Http2, EVERYTHING).await;
    reconfigure(&rig, &config("read = [\"tickets\"]")).await;
    assert_cut(&rig, &agent, body).await;
    feed.abandoned().await;

    let (rig, _agent, feed, body) = flowing(Http1, EVERYTHING).await;
    reconfigure(&rig, &config("read = [\"blobs\"]")).await;
    feed.data("more");
    drop(feed);
    assert_eq!(soon(body.collect()).await.unwrap().to_bytes(), "more");
}

#[tokio::test]
async fn a_stream_is_cut_where_it_would_pass_its_byte_budget() {
    let (rig, agent, feed, body) = flowing(Http1, "read = [\"blobs\"]\nbudget = { bytes = 10 }").await;
    feed.data("too much\n");
    assert_cut(&rig, &agent, body).await;
}

#[tokio::test]
async fn a_client_that_leaves_ends_the_stream_at_the_origin() {
    for protocol in [Http1, Http2] {
        let (rig, agent, feed, body) = flowing(protocol, EVERYTHING).await;
        drop(body);
        feed.abandoned().await;
        assert_eq!(end(&rig, &agent).await["outcome"], "cut");
    }
}

#[tokio::test]
async fn stopping_the_proxy_cuts_and_records_its_streams() {
    let (mut rig, agent, _feed, body) = flowing(Http1, EVERYTHING).await;
    rig.stop(nix::sys::signal::Signal::SIGINT).await;
    assert_cut(&rig, &agent, body).await;
}

#[tokio::test]
async fn the_first_byte_and_silence_have_limits_of_their_own() {
    let limited = |limit: &str| format!("{TRACKER}timeout = {{ {limit} = \"200ms\" }}{}", grant(EVERYTHING));
    let silent = Origin::streaming(Http1, |_| std::future::pending()).await;
    let (_rig, agent) = start_with(silent, &limited("first_byte")).await;
    assert_eq!(soon(agent.get("/blobs/a")).await.verdict(), (502, "upstream_failed"));

    let (origin, _feeds) = Origin::fed(Http1, &[]).await;
    let (rig, agent) = start_with(origin, &limited("idle")).await;
    assert!(soon(agent.open(Http1, "/blobs/a").await.into_body().collect()).await.is_err());
    assert_eq!(end(&rig, &agent).await["outcome"], "cut");
}

#[tokio::test]
async fn a_close_delimited_body_is_whole_and_our_side_closes_tls_properly() {
    let origin = Origin::raw(Http1, async |stream| {
        let mut wire = Wire::new(stream);
        wire.next_head().await;
        wire.send(format!("HTTP/1.1 200 OK\r\n\r\n{}", "ab".repeat(50_000))).await;
        if wire.head.contains("polite") {
            wire.stream.shutdown().await.unwrap();
        }
    });
    let (_rig, agent) = start(origin.await, EVERYTHING).await;
    for path in ["/blobs/polite", "/blobs/abrupt"] {
        assert_eq!(text(&agent.get(path).await), "ab".repeat(50_000));
        let mut wire = agent.wire().await;
        wire.send(agent.head(&format!("GET {path}"), &[]).replace("HTTP/1.1", "HTTP/1.0")).await;
        assert_eq!(wire.bodiless().await.status, 200);
        assert_eq!(wire.rest().await.unwrap().len(), 100_000);
    }
}

#[tokio::test]
async fn grpc_messages_flow_both_ways_and_trailers_are_relayed() {
    let origin = Origin::streaming(Http2, async |request| {
        assert_eq!(request.headers()["te"], "trailers");
        if request.uri().path().ends_with("Missing") {
            return answer(200, &[GRPC, ("grpc-status", "12")], "");
        }
        let ((feed, body), mut messages) = (Feed::new(), request.into_body());
        tokio::spawn(async move {
            while let Some(Ok(frame)) = messages.frame().await {
                feed.data(frame.into_data().unwrap());
            }
            feed.trailers(&[("grpc-status", "0"), ("grpc-message", SECRET)]);
        });
        Response::builder().header(GRPC.0, GRPC.1).body(body).unwrap()
    });
    let (_rig, agent) = start(origin.await, EVERYTHING).await;
    let call = async |path: &str, body| {
        let request = Request::post(path).header(GRPC.0, GRPC.1).header("te", "trailers");
        soon(agent.begin(Http2, request.body(body).unwrap())).await.unwrap()
    };
    for messages in [1, 3] {
        let (feed, body) = Feed::new();
        let mut replies = call("/blobs/Echo", body).await.into_body();
        for _ in 0..messages {
            // It ends as the secret begins, and must not be held back for that.
            feed.data(b"\0\0\0\0\x04trk_");
            assert_eq!(take(&mut replies, 9).await, b"\0\0\0\0\x04trk_");
        }
        drop(feed);
        let trailers = soon(replies.collect()).await.unwrap().trailers().unwrap().clone();
        assert_eq!(trailers["grpc-status"], "0");
        assert!(trailers["grpc-message"].as_bytes().starts_with(b"VGREDACTED"));
    }
    let failed = call("/blobs/Missing", crate::rig::full(&b"\0\0\0\0\0"[..])).await;
    assert_eq!(failed.headers()["grpc-status"], "12");
    assert!(http_body::Body::is_end_stream(failed.body()));
}

#[tokio::test]
async fn three_hundred_open_streams_do_not_starve_a_short_request() {
    let (origin, mut feeds) = Origin::fed(Http2, &[]).await;
    let (_rig, agent) = start(origin, EVERYTHING).await;
    let stream = hyper_util::rt::TokioIo::new(agent.tls("/", Http2).await);
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(hyper_util::rt::TokioExecutor::new(), stream).await.unwrap();
    tokio::spawn(connection);
    let mut open = Vec::new();
    for _ in 0..301 {
        let request = Request::get(agent.uri("/blobs/a")).body(crate::rig::full("")).unwrap();
        open.push((soon(sender.send_request(request)).await.unwrap(), feeds.recv().await.unwrap()));
    }
    let (short, feed) = open.pop().unwrap();
    feed.data("ok");
    drop(feed);
    assert_eq!(soon(short.into_body().collect()).await.unwrap().to_bytes(), "ok");
}

#[tokio::test]
async fn a_websocket_loses_no_byte_is_scrubbed_and_ends_with_its_view() {
    let origin = Origin::raw(Http1, async |stream| {
        let mut wire = Wire::new(stream);
        wire.next_head().await;
        assert!(wire.head.contains(SECRET) && !wire.head.contains("deflate"));
        let head = b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
        wire.send([&head[..], b"\x81\x02hi"].concat()).await;
        assert_eq!(wire.take(8).await, b"\x81\x82\0\0\0\0yo");
        wire.send([&[0x81, SECRET.len() as u8], SECRET.as_bytes()].concat()).await;
        let _ = wire.rest().await;
    });
    let (rig, agent) = start(origin.await, EVERYTHING).await;
    let upgrade =
        ["Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Extensions: permessage-deflate"];
    let mut wire = agent.wire().await;
    assert_eq!(wire.ask(agent.head("GET /blobs/a", &upgrade)).await.verdict(), (403, "not_granted"));

    wire.send(agent.head("GET /socket", &upgrade)).await;
    assert_eq!(wire.bodiless().await.status, 101);
    assert_eq!(wire.take(4).await, b"\x81\x02hi");
    wire.send(b"\x81\x82\0\0\0\0yo").await;
    assert!(wire.take(2 + SECRET.len()).await[2..].starts_with(b"VGREDACTED"));

    rig.json(&["view", "close", &agent.view]).await;
    assert!(wire.rest().await.is_err());
    assert_eq!(end(&rig, &agent).await["outcome"], "cut");
}

/// Text that compresses little, so that its coded size is about `bytes`.
fn noise(bytes: usize) -> Vec<u8> {
    (0..bytes / 32).flat_map(|index| Digest::of(&index.to_be_bytes()).hex().into_bytes()).collect()
}

async fn stored(coding: &'static str, content: &[u8]) -> (Rig, Agent, bytes::Bytes) {
    let file = bytes::Bytes::from(encode(coding, content));
    let served = file.clone();
    let origin = Origin::new(move |_| {
        Response::builder().header("content-encoding", coding).body(full(served.clone())).unwrap()
    });
    let (rig, agent) = start(origin.await, EVERYTHING).await;
    (rig, agent, file)
}

#[tokio::test]
async fn a_file_that_is_stored_compressed_arrives_byte_for_byte() {
    for (coding, size) in [("gzip", 1 << 10), ("gzip", 600 << 10), ("zstd", 600 << 10)] {
        let (rig, agent, file) = stored(coding, &noise(size)).await;
        let reply = agent.send("GET /blobs/a", &[("accept-encoding", "identity")], "").await;
        assert!(reply.body == file, "{coding} {size}");
        assert_eq!(
            (reply.header("content-encoding"), reply.header("content-length")),
            (coding, &*file.len().to_string())
        );
        assert_eq!(
            rig.observations(&agent).await.pop().unwrap()["observation"]["digest"],
            Digest::of(&file).to_string()
        );
    }
}

#[tokio::test]
async fn a_stored_file_that_holds_a_secret_is_scrubbed_or_cut_before_it() {
    let (_rig, agent, _) = stored("gzip", format!("key={SECRET}").as_bytes()).await;
    assert!(agent.get("/blobs/a").await.body.starts_with(b"key=VGREDACTED"));

    let before = noise(600 << 10);
    let (_rig, agent, _) = stored("gzip", &[&before, SECRET.as_bytes(), &noise(600 << 10)].concat()).await;
    let (mut body, mut decoder) =
        (agent.open(Http1, "/blobs/a").await.into_body(), flate2::write::GzDecoder::new(Vec::new()));
    while let Ok(frame) = body.frame().await.expect("a cut stream has no clean end") {
        std::io::Write::write_all(&mut decoder, frame.data_ref().unwrap()).unwrap();
    }
    std::io::Write::flush(&mut decoder).unwrap();
    assert!(before.starts_with(decoder.get_ref()));
}
