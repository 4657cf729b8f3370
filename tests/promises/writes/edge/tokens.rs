//! Clients that are known by a certificate, or by their workload's JWT.

use std::sync::Arc;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair as _};
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair, SanType};
use rustls::{ClientConfig, RootCertStore, pki_types::PrivateKeyDer};
use serde_json::{Value, json};
use tokio_rustls::TlsConnector;

use super::{ALL, NOBODY, agent, view_of};
use crate::{
    rig::{self, Agent, Origin, Reply, Rig, TRACKER, eventually, wire::Wire},
    writes::{OK, PACK, grant_to},
};

struct Signer(Ed25519KeyPair, &'static str);

impl Signer {
    fn new(id: &'static str) -> Self {
        Self(Ed25519KeyPair::generate().unwrap(), id)
    }

    fn public(&self) -> Value {
        json!({ "kty": "OKP", "crv": "Ed25519", "kid": self.1, "x": BASE64.encode(self.0.public_key()) })
    }

    fn sign(&self, claims: &Value) -> String {
        let parts =
            [&json!({ "alg": "EdDSA", "kid": self.1 }), claims].map(|part| BASE64.encode(part.to_string()));
        format!("{}.{}", parts.join("."), BASE64.encode(self.0.sign(parts.join(".").as_bytes())))
    }
}

/// A proxy that trusts its origin as an issuer, and that issuer's keys.
async fn issuer(first: &Signer) -> (Rig, Arc<Mutex<Vec<Value>>>) {
    let shared = json!({ "kty": "oct", "kid": "shared", "k": BASE64.encode("published") });
    let keys = Arc::new(Mutex::new(vec![first.public(), shared]));
    let served = keys.clone();
    let origin = Origin::new(move |seen| match seen.target.as_str() {
        "/.well-known/openid-configuration" => rig::json(
            200,
            json!({ "jwks_uri": format!("https://{}/keys", seen.headers["host"].to_str().unwrap()) }),
        ),
        "/keys" => rig::json(200, json!({ "keys": *served.lock() })),
        _ => rig::json(200, "{}"),
    });
    let workload = "jwt = { issuer = 'ci', subject = 'repo:example/*', claims = { 'job/stage' = 'build' }, per = 'run' }";
    let issuer = "[issuer.ci]\nurl = '{origin}'\naudience = 'viewgate'\nca = '{ca}'\n";
    let config = [TRACKER, issuer, &agent("builder", workload), &grant_to("builder", ALL)].concat();
    (Rig::start(origin.await, PACK, &config).await, keys)
}

fn claims(rig: &Rig, changes: &Value) -> Value {
    let mut claims = json!({
        "iss": rig.origin.url(""), "aud": ["viewgate"], "sub": "repo:example/app", "job": { "stage": "build" },
        "run": 1, "exp": jiff::Timestamp::now().as_second() + 3600,
    });
    claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
    claims
}

async fn ask(rig: &Rig, token: &str) -> Reply {
    let mut client = Agent::at(1, rig);
    client.authorization = format!("Bearer {token}");
    client.ask("/news").await
}

#[tokio::test]
async fn a_workload_is_its_agent_only_with_a_current_token_of_its_issuer_for_this_proxy() {
    let signer = Signer::new("one");
    let (rig, _) = issuer(&signer).await;
    let good = |changes| signer.sign(&claims(&rig, &changes));
    let (first, again) = (ask(&rig, &good(json!({}))).await, ask(&rig, &good(json!({ "jti": 2 }))).await);
    let other = ask(&rig, &good(json!({ "run": 2 }))).await;
    assert_eq!([first.verdict(), again.verdict(), other.verdict()], [OK; 3]);
    assert!(view_of(&first) == view_of(&again) && view_of(&first) != view_of(&other));

    let unsigned =
        |header: Value| [header, claims(&rig, &json!({}))].map(|it| BASE64.encode(it.to_string())).join(".");
    let shared = unsigned(json!({ "alg": "HS256", "kid": "shared" }));
    let key = aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, b"published");
    let bad = [
        json!({ "exp": 1 }),
        json!({ "exp": null }),
        json!({ "nbf": 9_999_999_999_u64 }),
        json!({ "aud": "other" }),
        json!({ "aud": null }),
        json!({ "iss": "https://other.example" }),
        json!({ "sub": "repo:stranger/app" }),
        json!({ "job": { "stage": "deploy" } }),
        json!({ "job": null }),
        json!({ "run": null }),
    ];
    for token in bad.map(good).into_iter().chain([
        Signer::new("one").sign(&claims(&rig, &json!({}))),
        unsigned(json!({ "alg": "none" })) + ".",
        format!("{shared}.{}", BASE64.encode(aws_lc_rs::hmac::sign(&key, shared.as_bytes()))),
        "no.to.ken".into(),
    ]) {
        assert_eq!(ask(&rig, &token).await.verdict(), NOBODY, "{token}");
    }
    let signature = good(json!({}));
    let signature = signature.rsplit('.').next().unwrap();
    assert!(!(rig.text(&["log", "--all", "--json"]).await + &rig.proxy_log()).contains(signature));
}

#[tokio::test]
async fn an_issuers_new_key_is_taken_up() {
    let (old, new) = (Signer::new("old"), Signer::new("new"));
    let (rig, keys) = issuer(&old).await;
    let token = new.sign(&claims(&rig, &json!({})));
    assert_eq!(ask(&rig, &token).await.verdict(), NOBODY);
    *keys.lock() = vec![new.public()];
    eventually("the new key", async || (ask(&rig, &token).await.verdict() == OK).then_some(())).await;
    assert_eq!(ask(&rig, &old.sign(&claims(&rig, &json!({})))).await.verdict(), NOBODY);
}

fn root() -> (rcgen::Certificate, Issuer<'static, KeyPair>) {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    (params.self_signed(&key).unwrap(), Issuer::new(params, key))
}

fn leaf(name: SanType, issuer: &Issuer<'_, KeyPair>) -> (rcgen::Certificate, KeyPair) {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.subject_alt_names = vec![name];
    (params.signed_by(&key, issuer).unwrap(), key)
}

#[tokio::test]
async fn a_tls_listener_takes_tokens_and_knows_a_client_by_its_certificate() {
    let ((root, issuer), (_, stranger)) = (root(), self::root());
    let listener =
        "listener = [{ listen = '0.0.0.0:0', tls = { cert = 'proxy.pem', client_ca = 'root.pem' } }]\n";
    let fleet = agent("fleet", "certificate = 'spiffe://example/fleet/*'") + &grant_to("fleet", ALL);
    let mut rig =
        Rig::new(Origin::new(|_| rig::json(200, "{}")).await, PACK, &[listener, TRACKER, &fleet].concat());
    let (cert, key) = leaf(SanType::DnsName("localhost".try_into().unwrap()), &issuer);
    rig.write("proxy.pem", &(cert.pem() + &key.serialize_pem()));
    rig.write("root.pem", &root.pem());
    rig.serve().await;

    let (mut client, holder) = (Agent::at(1, &rig), rig.agent("fleet").await);
    client.proxy = rig.served["listeners"][0].as_str().unwrap().replace("0.0.0.0", "127.0.0.1");
    for (shown, token, status) in [
        (Some(("spiffe://example/fleet/a", &issuer)), "", Some("200")),
        (Some(("spiffe://example/other/a", &issuer)), "", Some("407")),
        (Some(("spiffe://example/fleet/a", &stranger)), "", None),
        (None, "", Some("407")),
        (None, &holder.authorization, Some("200")),
    ] {
        let mut roots = RootCertStore::empty();
        roots.add(root.der().clone()).unwrap();
        let config =
            ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let config = match shown.map(|(name, issuer)| leaf(SanType::URI(name.try_into().unwrap()), issuer)) {
            Some((cert, key)) => {
                let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
                config.with_client_auth_cert(vec![cert.into()], key).unwrap()
            }
            None => config.with_no_client_auth(),
        };
        let tls = TlsConnector::from(Arc::new(config))
            .connect("localhost".try_into().unwrap(), client.socket().await);
        let mut wire = Wire::new(tls.await.unwrap());
        client.authorization = token.to_owned();
        let _ =
            tokio::io::AsyncWriteExt::write_all(&mut wire.stream, client.asking("/news").as_bytes()).await;
        assert_eq!(wire.next_head().await.then(|| &wire.head[9..12]), status);
    }
    assert_eq!(rig.json(&["view", "list"]).await[1]["source"], "certificate spiffe://example/fleet/a");
}
