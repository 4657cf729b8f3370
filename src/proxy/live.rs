//! One config, with all that is built from it. A request uses one from its start to its end.

use std::sync::Arc;

use foldhash::HashMap;
use rustls::ServerConfig;

use super::{
    StartError,
    errand::{Errand, way_out},
    link::Link,
    shaping::Shapes,
    workload::Checker,
};
use crate::{
    config::{Config, Home, Listener, Stamp},
    credential::{Keyring, Sources},
    model::Text,
    tls::{Authority, Identity, TlsError, Trust, listener_config},
    upstream::{Client, Dialer, Rules},
};

pub(super) struct Live {
    pub config: Arc<Config>,
    pub authority: Authority,
    /// By the index of their connection.
    pub links: Vec<Link>,
    pub shapes: Shapes,
    /// One for each listener that is open.
    pub gates: Vec<Arc<Gate>>,
    pub issuers: Vec<Checker>,
    /// One for each export.
    pub errands: Vec<Errand>,
    /// For each observed agent, its way to origins that have no connection.
    pub observers: HashMap<Text, Client>,
    /// Of the certificates and keys, before they were read.
    pub stamp: Stamp,
}

/// A listener's settings, which can change while its socket stays open.
pub(super) struct Gate {
    pub listener: Listener,
    pub tls: Option<Arc<ServerConfig>>,
}

impl Gate {
    fn new(listener: &Listener) -> Result<Arc<Self>, TlsError> {
        let tls = listener
            .tls
            .as_ref()
            .map(|tls| listener_config(Identity::read(&tls.cert, &tls.key)?, tls.client_ca.as_deref()));
        Ok(Arc::new(Self { listener: listener.clone(), tls: tls.transpose()? }))
    }
}

impl Live {
    /// `listeners` are those whose sockets are, or will be, open.
    pub fn new(
        (home, config): (&Home, Config),
        listeners: &[Listener],
        dialer: &Arc<Dialer>,
        keyring: &Arc<Keyring>,
        sources: &Sources,
    ) -> Result<Self, TlsError> {
        let own = listeners.iter().flat_map(|listener| &listener.tls);
        let own = own.flat_map(|tls| [&tls.cert, &tls.key].into_iter().chain(&tls.client_ca)).cloned();
        let stamp = Stamp::of(own.chain(Authority::files(&home.certs())));
        let authority = Authority::load(&home.certs())?;
        dialer.trust.exclude(&authority);

        let settings = &config.settings;
        let errand = |remote| Errand::new(dialer, settings, remote);
        let issuers =
            settings.issuers.iter().map(|issuer| Ok(Checker::new(issuer.clone(), errand(&issuer.remote)?)));
        let issuers = issuers.collect::<Result<_, TlsError>>()?;
        let errands =
            settings.exports.iter().map(|export| errand(&export.remote)).collect::<Result<_, _>>()?;
        let observers = config.policy.agents.iter().filter_map(|(name, agent)| {
            let rules = Rules { addresses: agent.observed.clone()?, ..way_out(settings) };
            Some((name.clone(), Client::new(dialer.clone(), rules)))
        });
        let (observers, gates) =
            (observers.collect(), listeners.iter().map(Gate::new).collect::<Result<_, _>>()?);
        let links = links(&config, dialer, keyring, sources)?;
        for link in &links {
            if let Some(Err(why)) = link.credential.as_ref().map(|credential| credential.survey()) {
                let name = &link.connection.name;
                tracing::warn!(
                    "requests will be refused: the credential of `{name}` is not available: {why}"
                );
            }
        }
        Ok(Self {
            config: Arc::new(config),
            authority,
            links,
            shapes: Shapes::default(),
            gates,
            issuers,
            errands,
            observers,
            stamp,
        })
    }
}

fn links(
    config: &Config,
    dialer: &Arc<Dialer>,
    keyring: &Arc<Keyring>,
    sources: &Sources,
) -> Result<Vec<Link>, TlsError> {
    let connections = config.policy.connections.iter().zip(&config.access);
    connections
        .map(|(connection, access)| {
            Link::new(connection.clone(), access, dialer.clone(), keyring.clone(), sources)
        })
        .collect()
}

/// What each connection's first use would find: its name, and a word on its success or the cause of its failure.
pub async fn probe_all(
    home: &Home,
    config: &Config,
) -> Result<Vec<(Text, Result<String, String>)>, StartError> {
    let has_ca = home.certs().join("ca.pem").exists();
    let authority = has_ca.then(|| Authority::open(&home.certs())).transpose()?;
    let dialer = Arc::new(Dialer::new(Trust::new(authority.as_ref())));
    let mut results = Vec::new();
    for link in links(config, &dialer, &Arc::default(), &Sources::default())? {
        let result = match (link.probe_origin(), &link.connection.pack.probe) {
            (Some(origin), Some((method, path))) => {
                link.verified(origin).await.map(|_| format!("{method} {origin}{path} answers"))
            }
            _ => link.secret().await.map(|_| "nothing to probe".to_owned()),
        };
        let result =
            result.map_err(|refusal| refusal.detail.clone().unwrap_or_else(|| refusal.reason.clone()));
        results.push((link.connection.name.clone(), result));
    }
    Ok(results)
}
