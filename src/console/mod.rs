//! The console: pages for a person, and the JSON API under them. `docs/console.md` describes both.

mod access;
mod agents;
mod answer;
mod approvals;
mod flow;
mod pages;
mod receipts;
mod views;

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use axum::{Router, extract::DefaultBodyLimit, middleware::from_fn_with_state, routing::get};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use parking_lot::Mutex;
use tokio::{
    net::TcpListener,
    sync::{Semaphore, oneshot},
};
use tokio_util::sync::{CancellationToken, DropGuard};
use utoipa::{
    OpenApi,
    openapi::security::{Http, HttpAuthScheme, SecurityScheme},
};
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    config::{Announcement, Config, ConsoleSettings, Home, Served, Stamp},
    ledger::{Ledger, StoreError},
    model::Origin,
    operator::draft::Drafter,
    proxy::next_client,
};

/// Further clients wait, so that they can't use up the proxy's descriptors.
const MAX_CONNECTIONS: usize = 256;
/// For a request's head, its body, and the next request.
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_BODY: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("the console can't listen on {0}: {1}. Give `console` another address, or false")]
    Listen(SocketAddr, io::Error),
    #[error("the console can't write to {0}: {1}")]
    Home(std::path::PathBuf, io::Error),
    #[error("can't start the console: {0}")]
    Io(#[from] io::Error),
    #[error("the console can't open the ledger: {0}")]
    Store(#[from] StoreError),
}

/// A running console. It stops when it is dropped.
pub struct Console {
    url: Origin,
    _running: Option<(DropGuard, Announcement)>,
}

/// What every request shares.
struct Shared {
    home: Home,
    ledger: Ledger,
    url: Origin,
    /// The last good one, and the files as they last were.
    config: Mutex<(Arc<Config>, Stamp)>,
    drafter: tokio::sync::Mutex<Option<Drafter>>,
}

type State = axum::extract::State<Arc<Shared>>;

impl Shared {
    fn config(&self) -> Arc<Config> {
        let (stamp, mut known) = (self.home.stamp(), self.config.lock());
        if known.1 != stamp {
            *known = (Config::load(&self.home).map_or_else(|_| known.0.clone(), Arc::new), stamp);
        }
        known.0.clone()
    }
}

impl Console {
    /// `None` if the config turns it off.
    ///
    /// It has a thread and a connection to the store of its own, so that no search holds up an agent's request.
    pub async fn start(home: &Home, config: Arc<Config>) -> Result<Option<Self>, StartError> {
        let Some(settings) = config.settings.console.clone() else { return Ok(None) };
        let is_served = |running: &Served| running.address == settings.listen && !settings.is_default;
        if let Some(running) = home.consoles().into_iter().find(is_served) {
            tracing::info!("another process of this home serves the console on {}", running.address);
            return Ok(Some(Self { url: running.url, _running: None }));
        }
        let listener = bind(&settings)?;
        let address = listener.local_addr()?;
        let url = settings.url.unwrap_or_else(|| Origin::of_listener(address));
        let announcement = home.announce(&Served { address, url: url.clone() });
        let announcement = announcement.map_err(|error| StartError::Home(home.dir.clone(), error))?;

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (stopping, (report, started)) = (CancellationToken::new(), oneshot::channel());
        let (home, public) = (home.clone(), url.clone());
        let prepare = move || {
            let (ledger, config) = (Ledger::open(&home)?, Mutex::new((config.clone(), config.stamp.clone())));
            let shared = Shared { home, ledger, url: public, config, drafter: Default::default() };
            Ok::<_, StartError>((TcpListener::from_std(listener)?, Arc::new(shared)))
        };
        let work = stopping.clone().run_until_cancelled_owned(async move {
            match prepare() {
                Ok((listener, shared)) => {
                    let _ = report.send(Ok(()));
                    accept(listener, shared).await;
                }
                Err(error) => drop(report.send(Err(error))),
            }
        });
        std::thread::Builder::new().name("console".into()).spawn(move || runtime.block_on(work))?;
        started.await.map_err(io::Error::other)??;
        Ok(Some(Self { url, _running: Some((stopping.drop_guard(), announcement)) }))
    }

    /// Where a browser finds it.
    pub fn url(&self) -> &Origin {
        &self.url
    }
}

fn bind(settings: &ConsoleSettings) -> Result<std::net::TcpListener, StartError> {
    let listener = match std::net::TcpListener::bind(settings.listen) {
        // A reverse proxy would not find it anywhere else.
        Err(error) if settings.is_default && settings.url.is_none() => {
            let listener = std::net::TcpListener::bind((settings.listen.ip(), 0))?;
            tracing::info!(
                "the console is on {}, since {} can't be had: {error}",
                listener.local_addr()?,
                settings.listen
            );
            listener
        }
        bound => bound.map_err(|error| StartError::Listen(settings.listen, error))?,
    };
    listener.set_nonblocking(true)?;
    Ok(listener)
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let (room, mut router) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), None);
    while let Ok(place) = room.clone().acquire_owned().await {
        let (stream, _) = next_client(&listener).await;
        let _ = stream.set_nodelay(true);
        // Most proxies never have a visitor.
        let service = TowerToHyperService::new(router.get_or_insert_with(|| routes(shared.clone())).clone());
        tokio::spawn(async move {
            let mut server = http1::Builder::new();
            server.timer(TokioTimer::new()).header_read_timeout(PATIENCE);
            let _ = server.serve_connection(TokioIo::new(stream), service).await;
            drop(place);
        });
    }
}

#[derive(OpenApi)]
#[openapi(
    info(title = "Viewgate", description = "Open views, decide holds, stop agents and search the ledger."),
    security(("operator" = [])),
    components(schemas(answer::Problem))
)]
struct Description;

fn routes(shared: Arc<Shared>) -> Router {
    let for_operators = OpenApiRouter::new()
        .routes(routes!(access::status))
        .routes(routes!(access::sign_out))
        .routes(routes!(views::list, views::open))
        .routes(routes!(views::show))
        .routes(routes!(views::close))
        .routes(routes!(views::version))
        .routes(routes!(views::ca))
        .routes(routes!(receipts::timeline))
        .routes(routes!(flow::flow))
        .routes(routes!(approvals::list))
        .routes(routes!(approvals::show))
        .routes(routes!(approvals::approve))
        .routes(routes!(approvals::deny))
        .routes(routes!(receipts::search))
        .routes(routes!(receipts::show))
        .routes(routes!(receipts::grant))
        .routes(routes!(agents::list))
        .routes(routes!(agents::stop))
        .routes(routes!(agents::resume))
        .route_layer(from_fn_with_state(shared.clone(), access::identify));
    let api = OpenApiRouter::with_openapi(Description::openapi()).routes(routes!(access::sign_in));
    let (router, mut description) = api.merge(for_operators).split_for_parts();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description.components.get_or_insert_default().add_security_scheme("operator", bearer);
    router
        .route("/api/openapi.json", get(async move || axum::Json(description)))
        .fallback(pages::serve)
        .layer(DefaultBodyLimit::max(MAX_BODY))
        .layer(from_fn_with_state(shared.clone(), access::guard))
        .with_state(shared)
}
