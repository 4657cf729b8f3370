//! `[connection.NAME]`: a pack bound to an origin and a credential.

use std::{path::PathBuf, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderValue, Method};
use ipnet::IpNet;
use percent_encoding::percent_decode_str;

use super::{
    Place, Problem, conditions,
    discreet::{Node, Written},
    file::ConnectionEntry,
    secret::{self, SecretSource},
    values::{Name, Spanned, all_parsed, networks},
};
use crate::{
    model::{Origin, OriginPattern, Scheme, Visibility},
    pack::{Login, Pack},
    policy::Connection,
};

/// What it takes to reach a connection, none of which bears on a decision.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub credential: Option<SecretSource>,
    /// The non-public addresses that it may resolve to.
    pub addresses: Vec<IpNet>,
    pub ca: Option<PathBuf>,
    /// The files of a client certificate and of its key.
    pub certificate: Option<(PathBuf, PathBuf)>,
    pub region: Option<String>,
    pub parent: Option<ParentProxy>,
    pub timeouts: Timeouts,
}

/// Its address, and its `Proxy-Authorization`.
pub type ParentProxy = (Origin, Option<HeaderValue>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timeouts {
    pub connect: Option<Duration>,
    pub first_byte: Option<Duration>,
    pub idle: Option<Duration>,
}

/// The pack, with what only the connection can tell it.
fn placed(mut pack: Arc<Pack>, entry: &ConnectionEntry) -> Result<Arc<Pack>, Problem> {
    if let Some(path) = entry.root.iter().chain(&entry.endpoint).find(|path| !path.get_ref().starts_with('/'))
    {
        return Err(Problem::at(path, "this path must start with a slash"));
    }
    if let Some(root) = &entry.root {
        Arc::make_mut(&mut pack).root = Some(root.get_ref().into());
    }
    if pack.operations.iter().any(|operation| operation.is_at_endpoint()) {
        let path = entry.endpoint.as_ref().map_or("/mcp", |path| path.get_ref());
        let segments = path.split('/').filter(|segment| !segment.is_empty());
        Arc::make_mut(&mut pack).endpoint = Some(segments.map(Into::into).collect());
    } else if let Some(path) = &entry.endpoint {
        return Err(Problem::at(path, format!("pack `{}` has no MCP endpoint to place", pack.name)));
    }
    Ok(pack)
}

pub(super) fn compile(
    index: usize,
    name: &Name,
    entry: &ConnectionEntry,
    pack: Arc<Pack>,
    place: Place<'_>,
    remarks: &mut Vec<Problem>,
) -> Result<(Connection, Access), Problem> {
    let pack = placed(pack, entry)?;
    let origins: Vec<OriginPattern> =
        if entry.origin.is_some() { all_parsed(&entry.origin)? } else { pack.origins.clone() };
    if origins.is_empty() {
        return Err(Problem::at(
            name,
            format!("connection `{name}` has no origin, and pack `{}` brings none", pack.name),
        )
        .help("add `origin = \"https://…\"`"));
    }
    let keeps_own = |written: &&Node| matches!(written.get_ref(), Written::Text(word) if word.trim().eq_ignore_ascii_case("client"));
    let (own, injected) = (
        entry.credential.as_ref().filter(keeps_own),
        entry.credential.as_ref().filter(|written| !keeps_own(written)),
    );
    let credential = injected.map(|entry| secret::compile(entry, place.config)).transpose()?;
    remarks.extend(own.map(|written| {
        Problem::at(written, "the agent holds this credential: it can use it around the proxy, leak it, or swap it for a stranger's and upload to that account").warning()
    }));
    let is_tunnel = pack.operations.iter().any(|operation| operation.method == Method::CONNECT);
    if origins.iter().any(|origin| (origin.scheme() == Scheme::Tcp) != is_tunnel) {
        return Err(Problem::at(
            name,
            "a `tcp://HOST:PORT` origin goes with `pack = \"tunnel\"`, and that pack with no other",
        ));
    }
    let secrets =
        injected.map(Spanned::span).into_iter().chain(entry.client_certificate.as_ref().map(Spanned::span));
    for written in secrets.map(|span| Spanned::new(span, ())).collect::<Vec<_>>().iter() {
        if is_tunnel {
            return Err(Problem::at(
                written,
                "a tunnel never has a credential, because nothing in it can be checked",
            ));
        }
        if origins.iter().any(|origin| matches!(origin, OriginPattern::Anywhere(..))) {
            return Err(Problem::at(written, "with the origin `*`, this credential would go to any host")
                .help("name the origins that it belongs to"));
        }
        if let Some(plain) = origins.iter().find(|origin| origin.scheme() == Scheme::Http) {
            remarks.push(
                Problem::at(
                    written,
                    format!("a credential is never sent in the clear, so {plain} gets none"),
                )
                .warning(),
            );
        }
    }
    let zones = entry.zone.iter().enumerate();
    let zones =
        zones.map(|(at, zone)| conditions::zone(format!("connection.{name}.zone[{at}]"), zone, &pack));
    let connection = Connection {
        index,
        name: name.get_ref().into(),
        zones: zones.collect::<Result<_, _>>()?,
        accepts: entry.accepts.map_or(Visibility::Private, |word| word.0),
        login: match own {
            Some(_) => Login::Client,
            None if credential.is_some() || entry.client_certificate.is_some() => Login::Injected,
            None => Login::Anonymous,
        },
        origins,
        pack,
    };
    let certificate = entry.client_certificate.as_ref().map(Spanned::get_ref);
    let certificate = certificate.map(|pair| place.pair(&pair.cert, pair.key.as_ref()));
    let access = Access {
        credential,
        addresses: networks(&entry.addresses)?,
        ca: place.roots(entry.ca.as_ref())?,
        certificate: certificate.transpose()?,
        region: entry.region.clone(),
        parent: None,
        timeouts: Timeouts {
            connect: entry.timeout.connect.map(|period| period.0),
            first_byte: entry.timeout.first_byte.map(|period| period.0),
            idle: entry.timeout.idle.map(|period| period.0),
        },
    };
    Ok((connection, access))
}

pub(super) fn parent(written: Option<&Spanned<toml::Value>>) -> Result<Option<ParentProxy>, Problem> {
    let Some(written) = written.filter(|written| written.get_ref().as_bool() != Some(false)) else {
        return Ok(None);
    };
    // The error repeats nothing of the URL, which may hold a password.
    let wrong = || {
        Problem::at(written, "`parent_proxy` is `false`, or a URL such as `http://USER:PASSWORD@HOST:PORT`")
    };
    let url = written.get_ref().as_str().ok_or_else(wrong)?.trim().trim_end_matches('/');
    let (_, rest) =
        url.split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case("http")).ok_or_else(wrong)?;
    let (user, authority) =
        rest.rsplit_once('@').map_or((None, rest), |(user, authority)| (Some(user), authority));
    let basic =
        user.map(|user| format!("Basic {}", STANDARD.encode(percent_decode_str(user).collect::<Vec<_>>())));
    let mut authorization = basic.map(HeaderValue::try_from).transpose().map_err(|_| wrong())?;
    authorization.iter_mut().for_each(|value| value.set_sensitive(true));
    Ok(Some((Origin::from_authority(Scheme::Http, authority).map_err(|_| wrong())?, authorization)))
}
