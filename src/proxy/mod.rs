//! The proxy: listeners, interception, identity, the request path and feedback.
//!
//! Start reading at [`exchange`], which holds the order of the steps; each step has a file of its own.

mod batch;
mod bind;
mod body;
mod decide;
mod detour;
mod dialect;
mod exchange;
mod feedback;
mod framing;
mod git;
mod graphql;
mod head;
mod hold;
mod housekeeping;
mod http1;
mod inbound;
mod intercept;
mod link;
mod listen;
mod live;
mod lookup;
mod mcp;
mod notes;
mod notify;
mod outflow;
mod outgoing;
mod preview;
mod receipt;
mod record;
mod reply;
mod resume;
mod sameness;
mod send;
mod shaping;
mod sieve;
mod spool;
mod stream;
mod upload;

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use arc_swap::ArcSwap;
pub use graphql::Screen;
pub use listen::Entrance;
use live::Live;
pub use live::probe_all;
pub use notes::MAX_URL;
use tokio::sync::{Notify, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    config::{Config, Home, Report},
    credential::{Keyring, Sources},
    ledger::{Fault, Ledger, Level, StoreError, View},
    tls::{Authority, TlsError, Trust},
    upstream::Dialer,
};

/// How long requests under way may take to end once the proxy is told to stop.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("can't listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error("can't prepare the home: {0}")]
    Home(#[from] io::Error),
    #[error(transparent)]
    Config(#[from] Report),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("can't open the ledger: {0}")]
    Store(#[from] StoreError),
    #[error("can't write to the ledger: {0}")]
    Ledger(#[from] Fault),
}

/// What every connection and request of one proxy shares.
struct Shared {
    home: Home,
    live: ArcSwap<Live>,
    ledger: Ledger,
    keyring: Arc<Keyring>,
    sources: Sources,
    authority: Authority,
    dialer: Arc<Dialer>,
    /// Ticks when the config has changed or a view may have been closed.
    changes: watch::Sender<()>,
    turn_ended: Notify,
    mcp: mcp::Calls,
    transfers: git::Transfers,
    /// Whatever still has a record to write.
    under_way: TaskTracker,
    stopping: CancellationToken,
}

/// A running proxy. It stops accepting when it is dropped; [`Proxy::stop`] also waits for the records.
pub struct Proxy {
    shared: Arc<Shared>,
    address: SocketAddr,
}

impl Proxy {
    /// Serves the home's config, at its `listen`, on the current runtime.
    pub async fn start(home: Home) -> Result<Self, StartError> {
        let config = Config::load(&home)?;
        let listen = config.settings.listen;
        let mut proxy = Self::without_listener(home, config).await?;
        proxy.listen(listen)?;
        Ok(proxy)
    }

    /// Serves clients that present a view's token.
    pub fn listen(&mut self, address: SocketAddr) -> Result<(), StartError> {
        let listener = listen::bind(address).map_err(|error| StartError::Listen(address, error))?;
        self.address = listener.local_addr()?;
        self.shared.dialer.forbid(self.address);
        tokio::spawn(listen::accept(self.shared.clone(), listener, None));
        Ok(())
    }

    /// Serves a listener that only this view's agent can reach, so no token is needed on it.
    pub fn admit(
        &self,
        listener: std::net::TcpListener,
        view: Arc<View>,
        entrance: Entrance,
    ) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        socket2::SockRef::from(&listener).set_tcp_nodelay(true)?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        tokio::spawn(listen::accept(self.shared.clone(), listener, Some((view, entrance))));
        Ok(())
    }

    /// `config` is the home's.
    pub async fn without_listener(home: Home, config: Config) -> Result<Self, StartError> {
        let stamp = config.stamp.clone();
        home.create()?;
        let authority = Authority::open(&home.certs())?;
        let dialer = Arc::new(Dialer::new(Trust::new(Some(&authority))).avoiding_consoles(&home));
        let (keyring, sources) = (Arc::default(), Sources::default());
        let live = Live::new(config, &dialer, &keyring, &sources)?;
        let ledger = Ledger::open(&home.dir)?;
        ledger.tidy().await?;
        let policy = live.config.policy.digest;
        ledger.run(Level::Append, move |books| books.note_policy(policy)).await?;

        let shared = Arc::new(Shared {
            home,
            live: ArcSwap::from_pointee(live),
            ledger,
            keyring,
            sources,
            authority,
            dialer,
            changes: watch::Sender::new(()),
            turn_ended: Notify::new(),
            mcp: mcp::Calls::default(),
            transfers: git::Transfers::default(),
            under_way: TaskTracker::new(),
            stopping: CancellationToken::new(),
        });
        tokio::spawn(housekeeping::run(shared.clone(), stamp));
        Ok(Self { shared, address: (Ipv4Addr::UNSPECIFIED, 0).into() })
    }

    /// Where it takes tokens; port 0 until it [listens](Self::listen).
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The config as it now stands.
    pub fn config(&self) -> Arc<Config> {
        self.shared.live.load().config.clone()
    }

    pub fn ledger(&self) -> &Ledger {
        &self.shared.ledger
    }

    /// Takes up the config as it now stands. On an error the last good one stays.
    pub async fn reload(&self) -> Result<(), StartError> {
        self.shared.reload().await
    }

    /// Refuses new work, cuts streams, lets other requests end, and signs the ledger.
    pub async fn stop(self) -> Result<(), Fault> {
        let shared = &self.shared;
        shared.stopping.cancel();
        shared.under_way.close();
        if tokio::time::timeout(GRACE, shared.under_way.wait()).await.is_err() {
            tracing::warn!(
                "{} requests had not ended; writes among them will be `unknown`",
                shared.under_way.len()
            );
        }
        shared.sources.close().await;
        shared.ledger.checkpoint().await
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.stopping.cancel();
    }
}

impl Shared {
    async fn reload(&self) -> Result<(), StartError> {
        let home = self.home.clone();
        let config =
            tokio::task::spawn_blocking(move || Config::load(&home)).await.map_err(io::Error::other)??;
        if config.settings.listen != self.live.load().config.settings.listen {
            tracing::warn!("`listen` has changed, which takes a restart");
        }
        let live = Live::new(config, &self.dialer, &self.keyring, &self.sources)?;
        let policy = live.config.policy.digest;
        // Queued first, so that it precedes every decision under it; a revocation must not wait for it.
        let noted = self.ledger.run(Level::Append, move |books| books.note_policy(policy));
        self.live.store(Arc::new(live));
        self.changes.send_replace(());
        tracing::info!("now using the config {policy}");
        Ok(noted.await?)
    }
}
