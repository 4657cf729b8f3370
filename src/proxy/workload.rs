//! Checks a workload's JWT against its issuer's keys (RFC 7519).

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Validation, errors::ErrorKind, jwk::Jwk};
use serde::Deserialize;
use serde_json::Value;

use super::{errand::Errand, live::Live};
use crate::{
    config::{self, Issuer, Keys},
    model::{Code, Refusal, Target, Text},
    policy::Claims,
    upstream::BoxError,
};

/// For clocks that differ.
const LEEWAY: Duration = Duration::from_secs(30);
/// How long fetched keys are used without asking again, and how long while asking fails.
const FRESH: Duration = Duration::from_secs(5 * 60);
const STALE: Duration = Duration::from_secs(60 * 60);
/// Anybody can name an unknown key, so the issuer is asked for new ones no more often than this.
const PAUSE: Duration = Duration::from_secs(2);

type KeySet = Arc<[(Option<String>, DecodingKey)]>;

pub(super) struct Checker {
    issuer: Issuer,
    errand: Errand,
    keys: parking_lot::Mutex<Option<(Instant, KeySet)>>,
    /// When the keys were last asked for. It is held while they are.
    asked: tokio::sync::Mutex<Option<Instant>>,
}

pub(super) fn refused(clause: &str) -> Refusal {
    Refusal::new(Code::Unidentified, format!("the workload's token {clause}."))
        .then("Connect again with a current token for this proxy.")
}

/// Returns its claims, and when it stops counting.
pub(super) async fn check(live: &Live, token: &[u8]) -> Result<(Claims, Timestamp), Refusal> {
    #[derive(Deserialize)]
    struct Issued {
        iss: String,
    }
    let unchecked =
        jsonwebtoken::dangerous::insecure_decode::<Issued>(token).map_err(|_| refused("is no signed JWT"))?;
    let mut refusal = refused("is from no issuer that the proxy knows");
    // Two entries may differ only in their audience.
    for checker in live.issuers.iter().filter(|checker| checker.issuer.url == unchecked.claims.iss) {
        match checker.check(token, unchecked.header.kid.as_deref()).await {
            Err(why) => refusal = why,
            checked => return checked,
        }
    }
    Err(refusal)
}

impl Checker {
    pub fn new(issuer: Issuer, errand: Errand) -> Self {
        Self { issuer, errand, keys: Default::default(), asked: Default::default() }
    }

    /// Takes over the keys from before a reload, since the issuer may be away.
    pub fn inherit(&self, earlier: &[Self]) {
        let same = earlier.iter().find(|other| other.issuer.keys.place() == self.issuer.keys.place());
        *self.keys.lock() = same.and_then(|same| same.keys.lock().clone());
    }

    async fn check(&self, token: &[u8], id: Option<&str>) -> Result<(Claims, Timestamp), Refusal> {
        let keys = self.keys(id).await.ok_or_else(|| {
            Refusal::new(Code::Unverified, "the keys of the token's issuer can't be had.")
                .then("Retry later.")
        })?;
        let mut why = "is not signed by its issuer";
        for (_, key) in keys.iter().filter(|(known, _)| fits(known.as_deref(), id)) {
            let mut rules = Validation::new_for_family(key.family());
            rules.set_required_spec_claims(&["exp", "aud", "iss", "sub"]);
            rules.set_audience(&[&self.issuer.audience]);
            rules.set_issuer(&[&self.issuer.url]);
            (rules.validate_nbf, rules.leeway) = (true, LEEWAY.as_secs());
            match jsonwebtoken::decode::<Value>(token, key, &rules)
                .map_err(jsonwebtoken::errors::Error::into_kind)
            {
                Ok(checked) => return Ok(self.claims(&checked.claims)),
                Err(ErrorKind::ExpiredSignature) => why = "has expired",
                Err(ErrorKind::ImmatureSignature) => why = "is not valid yet",
                Err(ErrorKind::InvalidAudience) => why = "is for another audience",
                Err(ErrorKind::MissingRequiredClaim(_)) => why = "lacks `sub`, `aud` or `exp`",
                Err(_) => {}
            }
        }
        Err(refused(why))
    }

    fn claims(&self, checked: &Value) -> (Claims, Timestamp) {
        fn flatten(name: &str, value: &Value, into: &mut BTreeMap<Text, Vec<Text>>) {
            match value {
                Value::Null => {}
                Value::Array(list) => list.iter().for_each(|one| flatten(name, one, into)),
                Value::Object(members) => {
                    let slash = if name.is_empty() { "" } else { "/" };
                    members.iter().for_each(|(key, one)| flatten(&format!("{name}{slash}{key}"), one, into));
                }
                Value::String(text) => into.entry(name.into()).or_default().push(text.into()),
                other => into.entry(name.into()).or_default().push(other.to_string().into()),
            }
        }
        let mut claims = Claims { issuer: self.issuer.name.clone(), values: BTreeMap::new() };
        flatten("", checked, &mut claims.values);
        let seconds = checked["exp"].as_f64().unwrap_or_default() + LEEWAY.as_secs_f64();
        (claims, Timestamp::from_second(seconds as i64).unwrap_or(Timestamp::MAX))
    }

    /// Asks for them again if they are old, or lack the one with that id.
    async fn keys(&self, id: Option<&str>) -> Option<KeySet> {
        let newer_than =
            |age| self.keys.lock().clone().filter(|(at, _)| at.elapsed() < age).map(|(_, keys)| keys);
        let fresh = if matches!(self.issuer.keys, Keys::File(_)) { PAUSE } else { FRESH };
        let has_it = |keys: &KeySet| keys.iter().any(|(known, _)| fits(known.as_deref(), id));
        if let Some(keys) = newer_than(fresh).filter(has_it) {
            return Some(keys);
        }
        // While one request asks, the others go on with what there is.
        let mut asked = match (self.asked.try_lock(), newer_than(STALE).filter(has_it)) {
            (Ok(asked), _) => asked,
            (Err(_), Some(keys)) => return Some(keys),
            (Err(_), None) => self.asked.lock().await,
        };
        if asked.is_none_or(|at| at.elapsed() >= PAUSE) {
            *asked = Some(Instant::now());
            match self.fetch().await {
                Ok(keys) => *self.keys.lock() = Some((Instant::now(), keys)),
                Err(error) => {
                    tracing::warn!("can't get the keys of the issuer `{}`: {error}", self.issuer.name)
                }
            }
            *asked = Some(Instant::now());
        }
        newer_than(STALE)
    }

    async fn fetch(&self) -> Result<KeySet, BoxError> {
        #[derive(Deserialize)]
        struct Discovery {
            jwks_uri: String,
        }
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<Value>,
        }
        let document = match &self.issuer.keys {
            Keys::File(path) => {
                tokio::fs::read(path).await.map_err(|error| format!("{}: {error}", path.display()))?.into()
            }
            Keys::At(target) => self.errand.get(target).await?,
            Keys::Discovered(target) => {
                let Discovery { jwks_uri } = serde_json::from_slice(&self.errand.get(target).await?)?;
                let named = jwks_uri.parse::<Target>().ok().filter(config::is_private);
                // The bearer token is the issuer's alone.
                let named = named
                    .filter(|named| self.issuer.remote.headers.is_empty() || named.origin == target.origin);
                self.errand.get(&named.ok_or("its `jwks_uri` can't be followed: name it in `keys`")?).await?
            }
        };
        let Set { keys } =
            serde_json::from_slice(document.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&document))?;
        let keys = keys.into_iter().filter(|key| key["use"] != "enc").filter_map(|key| {
            let key: Jwk = serde_json::from_value(key).ok()?;
            // A shared secret that is published would let anybody sign.
            let public =
                DecodingKey::from_jwk(&key).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
            Some((key.common.key_id, public))
        });
        Ok(keys.collect())
    }
}

fn fits(known: Option<&str>, named: Option<&str>) -> bool {
    known.zip(named).is_none_or(|(known, named)| known == named)
}
