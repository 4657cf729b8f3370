//! `credential = { oauth = … }`

use std::{fs, os::unix::fs::PermissionsExt, path::Path, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use http_body_util::BodyExt;
use nix::sys::signal::Signal;
use parking_lot::Mutex;
use serde_json::json as value;
use tokio::sync::Semaphore;

use super::{config, form, load_until_tokens, refusal, rig, serve, token_sent};
use crate::rig::{Origin, Protocol, Rig, SECRET, eventually, json};

fn oauth(issuer: &Origin, more: &str) -> String {
    format!("{{ oauth = {{ token_url = '{}', client_id = 'app 1', {more} }} }}", issuer.url("/token"))
}

const WITH_SECRET: &str = "client_secret = { env = 'TRACKER_SECRET' }";

/// A server whose refresh tokens are good for one use. Each answer waits for a permit from `gate`.
struct Strict {
    origin: Origin,
    /// The refresh tokens that it was shown, in order.
    shown: Arc<Mutex<Vec<String>>>,
    gate: Arc<Semaphore>,
}

impl Strict {
    async fn new(expires_in: u64, permits: usize) -> Self {
        let (shown, gate) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Semaphore::new(permits)));
        let shared = (shown.clone(), gate.clone());
        let origin = Origin::streaming(Protocol::Http2, move |request| {
            let (shown, gate) = shared.clone();
            async move {
                let mut form = form(&request.into_body().collect().await.unwrap().to_bytes());
                shown.lock().push(form.remove("refresh_token").unwrap());
                let n = shown.lock().len();
                if form["grant_type"] != "refresh_token" || shown.lock()[n - 1] != Self::token(n - 1) {
                    return json(400, r#"{"error": "invalid_grant"}"#);
                }
                gate.acquire().await.unwrap().forget();
                // Leaves room for a second process to get in the way.
                tokio::time::sleep(Duration::from_millis(100)).await;
                let access = format!("made-up-access-{n}");
                json(
                    200,
                    value!({ "access_token": access, "refresh_token": Self::token(n), "expires_in": expires_in }),
                )
            }
        });
        Self { origin: origin.await, shown, gate }
    }

    fn token(n: usize) -> String {
        format!("made-up-refresh-{n}")
    }

    fn credential(&self, file: &Path) -> String {
        oauth(&self.origin, &format!("refresh_token = {{ file = '{}' }}", file.display()))
    }

    async fn rig(&self) -> Rig {
        let rig = rig(&self.credential(Path::new("refresh"))).await;
        rig.write("refresh", &Self::token(0));
        rig
    }

    async fn asked(&self, times: usize) {
        eventually("a refresh", async || (self.shown.lock().len() >= times).then_some(())).await;
    }
}

fn saved(rig: &Rig) -> String {
    fs::read_to_string(rig.path("refresh")).unwrap().trim().to_owned()
}

#[tokio::test]
async fn client_credentials_go_in_the_header_or_the_body() {
    let issuer = Origin::new(|_| json(200, r#"{"access_token": "made-up-access"}"#)).await;
    let in_body = "client_secret = { command = 'echo $TRACKER_SECRET' }, auth = 'body'";
    for more in [&format!("{WITH_SECRET}, scope = ['a', 'b'], audience = 'api'"), in_body] {
        let mut rig = rig(&oauth(&issuer, more)).await;
        let agent = serve(&mut rig).await;
        assert_eq!(token_sent(&rig, &agent).await, "made-up-access");
    }

    let [basic, body] = &issuer.seen()[..] else { panic!("{:?}", issuer.requests()) };
    let encoded = SECRET.replace('/', "%2F").replace('+', "%2B");
    assert_eq!(
        basic.headers["authorization"],
        format!("Basic {}", STANDARD.encode(format!("app+1:{encoded}")))
    );
    assert_eq!(basic.body, "grant_type=client_credentials&scope=a+b&audience=api");
    assert!(!body.headers.contains_key("authorization"));
    assert_eq!(body.body, format!("grant_type=client_credentials&client_id=app+1&client_secret={encoded}"));
}

#[tokio::test]
async fn long_lived_secrets_are_scrubbed_and_go_nowhere_else() {
    let issuer = Strict::new(3600, 1).await;
    let mut rig = issuer.rig().await;
    rig.configure(&config(&oauth(
        &issuer.origin,
        &format!("{WITH_SECRET}, refresh_token = {{ file = 'refresh' }}"),
    )));
    let agent = serve(&mut rig).await;
    assert_ne!(agent.opened["env"]["TRACKER_SECRET"].as_str().unwrap(), SECRET);
    token_sent(&rig, &agent).await;

    for secret in [SECRET, &Strict::token(0), &Strict::token(1)] {
        assert_eq!(agent.get(&format!("/page?q={secret}")).await.verdict(), (403, "leak"));
        // The origin takes the tilde out.
        let (most, end) = secret.split_at(secret.len() - 4);
        let echoed = agent.get(&format!("/page?q={most}~{end}")).await;
        assert!(echoed.json()["target"].as_str().unwrap().contains("VGREDACTED"), "{echoed:?}");
    }
}

#[tokio::test]
async fn two_proxies_share_a_refresh_token_under_load_and_none_is_spent_twice() {
    let issuer = Strict::new(1, Semaphore::MAX_PERMITS).await;
    let mut first = issuer.rig().await;
    let mut second = rig(&issuer.credential(Path::new("link"))).await;
    std::os::unix::fs::symlink(first.path("refresh"), second.path("link")).unwrap();
    let agents = (serve(&mut first).await, serve(&mut second).await);

    tokio::join!(load_until_tokens(&first, &agents.0, 5), load_until_tokens(&second, &agents.1, 5));
    tokio::join!(first.stop(Signal::SIGTERM), second.stop(Signal::SIGTERM));

    let shown = issuer.shown.lock().clone();
    assert_eq!(shown, (0..shown.len()).map(Strict::token).collect::<Vec<_>>());
    assert_eq!(saved(&first), Strict::token(shown.len()));
    assert_eq!(fs::metadata(first.path("refresh")).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(second.path("link").is_symlink());
}

#[tokio::test]
async fn requests_go_on_with_the_old_token_while_the_next_is_fetched() {
    let issuer = Strict::new(24, 1).await;
    let mut rig = issuer.rig().await;
    let agent = serve(&mut rig).await;
    eventually("a second refresh", async || {
        assert_eq!(token_sent(&rig, &agent).await, "made-up-access-1");
        (issuer.shown.lock().len() == 2).then_some(())
    })
    .await;
    assert_eq!(token_sent(&rig, &agent).await, "made-up-access-1");

    issuer.gate.add_permits(1);
    load_until_tokens(&rig, &agent, 2).await;
    assert_eq!(saved(&rig), Strict::token(2));
}

#[tokio::test]
async fn a_refresh_outlasts_its_client_a_reload_and_a_stop() {
    let issuer = Strict::new(3600, 0).await;
    let mut rig = issuer.rig().await;
    let agent = serve(&mut rig).await;
    tokio::select! {
        reply = agent.get("/page") => panic!("{reply:?}"),
        () = issuer.asked(1) => {}
    }
    rig.configure("");
    rig.logged("now using the config", 1).await;

    let address = rig.path("address");
    tokio::join!(rig.stop(Signal::SIGTERM), async {
        eventually("the stop", async || (!address.exists()).then_some(())).await;
        issuer.gate.add_permits(1);
    });
    assert_eq!(saved(&rig), Strict::token(1));
}

#[tokio::test]
async fn a_token_is_not_spent_or_lost_while_its_file_cannot_be_replaced() {
    let issuer = Strict::new(3600, 0).await;
    let mut rig = issuer.rig().await;
    let obstacle = rig.path("refresh.draft");
    fs::create_dir(&obstacle).unwrap();
    let agent = serve(&mut rig).await;
    assert!(refusal(&rig, &agent).await.contains("can't write the refresh token"));
    assert!(issuer.shown.lock().is_empty());

    fs::remove_dir(&obstacle).unwrap();
    let refreshing = eventually("a refresh", async || {
        refusal(&rig, &agent).await;
        (!issuer.shown.lock().is_empty()).then_some(())
    });
    tokio::join!(refreshing, async {
        issuer.asked(1).await;
        fs::create_dir(&obstacle).unwrap();
        issuer.gate.add_permits(2);
    });

    fs::remove_dir(&obstacle).unwrap();
    eventually("recovery", async || (agent.get("/page").await.status == 200).then_some(())).await;
    assert_eq!(saved(&rig), Strict::token(2));
}

#[tokio::test]
async fn a_refusal_names_the_status_and_the_code_and_no_secret() {
    for (status, body, cause) in [
        (
            401,
            value!({ "error": "invalid_client", "error_description": SECRET }),
            "401 Unauthorized with `invalid_client`",
        ),
        (200, value!({ "error": "bad_refresh_token" }), "`bad_refresh_token`"),
        (400, value!({ "error": SECRET }), "400 Bad Request"),
        (307, value!(SECRET), "307 Temporary Redirect"),
        (200, value!(SECRET), "no `access_token`"),
        (200, value!({ "access_token": "a".repeat(2 << 20) }), "length limit"),
    ] {
        let issuer = Origin::new(move |_| json(status, &body)).await;
        let mut rig = rig(&oauth(&issuer, WITH_SECRET)).await;
        let agent = serve(&mut rig).await;
        let told = refusal(&rig, &agent).await;
        assert!(told.contains(cause) && !told.contains(SECRET), "{told}");
    }
}

#[tokio::test]
async fn a_token_request_keeps_to_the_rules_of_its_connection() {
    let issuer = Origin::new(|_| json(200, r#"{"access_token": "made-up-access"}"#)).await;
    for (rule, cause) in [("addresses =", "list it in `addresses`"), ("ca =", "unknown issuer")] {
        let mut rig = rig("{}").await;
        rig.configure(&config(&oauth(&issuer, WITH_SECRET)).replace(rule, "#"));
        let agent = serve(&mut rig).await;
        let told = refusal(&rig, &agent).await;
        assert!(told.contains(cause), "{told}");
    }
    assert!(issuer.requests().is_empty());
}
