//! Which of a description's security schemes the proxy uses, and which it must keep the agent from using.

use std::collections::BTreeSet;

use serde_json::Value;

use super::document::{Document, elements, entries, text};
use crate::{operator::snippet::string, pack::Slot};

const BEARER: &str = r#"{ header = "Authorization", value = "Bearer {secret}" }"#;

pub(super) struct Auth {
    /// As TOML.
    pub scheme: String,
    pub key_slots: BTreeSet<String>,
    pub notes: Vec<&'static str>,
}

/// In the order of preference.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Scheme<'d> {
    Bearer,
    /// `Authorization`, with a word before the key that only the description's prose gives.
    Authorization,
    Header(&'d str),
    Basic,
    Query(&'d str),
    Cookie(&'d str),
}

pub(super) fn of_openapi(document: &Document<'_>) -> Auth {
    let root = document.root;
    let described =
        entries(&root["securityDefinitions"]).chain(entries(&root["components"]["securitySchemes"]));
    let schemes: Vec<(&str, Scheme<'_>)> =
        described.filter_map(|(name, node)| Some((name, Scheme::of(document.resolve(node))?))).collect();
    let required: BTreeSet<&str> =
        elements(&root["security"]).flat_map(entries).map(|(name, _)| name).collect();
    let Some((name, chosen)) = schemes.iter().min_by_key(|(name, scheme)| (!required.contains(name), scheme))
    else {
        let notes =
            vec!["The description has no security scheme that the proxy can use, so `auth` is a guess."];
        return Auth { scheme: BEARER.to_owned(), key_slots: BTreeSet::new(), notes };
    };
    // A second key that goes with the first must still get through.
    let with_it = elements(&root["security"]).find(|all| all.get(name).is_some()).unwrap_or(&Value::Null);
    let others = schemes.iter().filter(|(other, _)| other != name && with_it.get(other).is_none());
    let needs_more = "The API wants a second key beside that of `auth`, and the agent must send it.";
    Auth {
        scheme: chosen.toml(),
        key_slots: others.filter_map(|(_, scheme)| scheme.slot()).collect(),
        notes: chosen.note().into_iter().chain(entries(with_it).nth(1).map(|_| needs_more)).collect(),
    }
}

pub(super) fn of_discovery(root: &Value) -> Auth {
    let keys = ["key", "access_token", "oauth_token"].into_iter();
    let key_slots =
        keys.filter(|key| root["parameters"].get(key).is_some()).map(|key| format!("query:{key}"));
    Auth { scheme: BEARER.to_owned(), key_slots: key_slots.collect(), notes: Vec::new() }
}

impl<'d> Scheme<'d> {
    fn of(node: &'d Value) -> Option<Self> {
        let lower = |key| text(node, key).to_lowercase();
        let name = text(node, "name");
        let scheme = match (lower("type").as_str(), lower("scheme").as_str(), lower("in").as_str()) {
            ("oauth2" | "openidconnect", ..) | ("http", "bearer", _) => Self::Bearer,
            ("basic", ..) | ("http", "basic", _) => Self::Basic,
            ("apikey", _, "header") if name.eq_ignore_ascii_case("authorization") => {
                if lower("description").contains("bearer") { Self::Bearer } else { Self::Authorization }
            }
            ("apikey", _, "header") => Self::Header(name),
            ("apikey", _, "query") => Self::Query(name),
            // A cookie's name is a token, as a header's is.
            ("apikey", _, "cookie") => Self::Header(name).slot().map(|_| Self::Cookie(name))?,
            _ => return None,
        };
        (!matches!(scheme, Self::Header(_) | Self::Query(_)) || scheme.slot().is_some()).then_some(scheme)
    }

    /// `None` for one that is always emptied, or whose name no request could have.
    fn slot(&self) -> Option<String> {
        let slot = match self {
            Self::Header(name) => format!("header:{name}"),
            Self::Query(name) => format!("query:{name}"),
            Self::Bearer | Self::Authorization | Self::Basic | Self::Cookie(_) => return None,
        };
        (!slot.contains(char::is_whitespace) && slot.parse::<Slot>().is_ok()).then_some(slot)
    }

    fn toml(&self) -> String {
        match self {
            Self::Bearer => BEARER.to_owned(),
            Self::Authorization => Self::Header("Authorization").toml(),
            Self::Header(name) => format!(r#"{{ header = {}, value = "{{secret}}" }}"#, string(name)),
            Self::Basic => r#"{ basic = "{secret}" }"#.to_owned(),
            Self::Query(name) => format!("{{ query = {} }}", string(name)),
            Self::Cookie(name) => format!(r#"{{ header = "Cookie", value = "{name}={{secret}}" }}"#),
        }
    }

    fn note(&self) -> Option<&'static str> {
        match self {
            Self::Authorization => {
                Some("If the API wants a word such as `Token` before the key, add it to `auth`.")
            }
            Self::Basic => Some("The secret is USER:PASSWORD, unless you write the user into `auth`."),
            Self::Bearer | Self::Header(_) | Self::Query(_) | Self::Cookie(_) => None,
        }
    }
}
