//! Listeners: taking a connection, and learning what can be known of its client before it asks for anything.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::either::Either;

use super::{
    Shared, balancer, entrance,
    identify::{Caller, Peer},
    inbound::{Tunnel, Way},
};
use crate::{
    ledger::View,
    model::{Host, Origin, Scheme},
    policy::Evidence,
    tls,
};

/// For a balancer's header and a listener's own TLS handshake.
const GREETING: Duration = Duration::from_secs(10);

/// A client's connection, inside the listener's own TLS if that has any.
pub(super) type Wire = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// How the clients of one view's own listener come to it.
#[derive(Clone)]
pub enum Entrance {
    /// They know that it is a proxy.
    Explicit,
    /// They dialled the origin itself. This gives the host that the dialled address stands for; a name in
    /// the TLS handshake or in `Host` wins over it.
    Transparent(Arc<dyn Fn(SocketAddr) -> Host + Send + Sync>),
}

#[derive(Clone)]
pub(super) enum Door {
    /// Only this view's agent can reach it.
    Of(Arc<View>, Entrance),
    /// The config's listener at this position, with `listen` first.
    Configured(usize),
}

pub(super) fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    // Accepted sockets inherit both, which saves two calls for each.
    socket.set_nodelay(true)?;
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}

pub(super) async fn accept(shared: Arc<Shared>, listener: TcpListener, door: Door) {
    let Ok(own) = listener.local_addr() else { return };
    while let Some((stream, client)) = shared.draining.run_until_cancelled(next_client(&listener)).await {
        let (shared, door, open) = (shared.clone(), door.clone(), shared.connections.token());
        let evidence = Evidence { address: Some(client.ip().to_canonical()), ..Evidence::default() };
        let peer =
            Peer { evidence, is_private: own.ip().is_loopback(), place: Mutex::default(), _open: open };
        tokio::spawn(async move {
            let greeted = match door {
                Door::Of(view, entrance) => admit(stream, peer, view, &entrance),
                Door::Configured(position) => greet(&shared, stream, peer, position).await,
            };
            match greeted {
                Ok((wire, way)) => entrance::serve(shared, way, wire).await,
                Err(error) => tracing::debug!("a connection from {client} did not open: {error}"),
            }
        });
    }
}

pub async fn next_client(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                // Most likely the descriptors are used up, and only connections that end can help.
                tracing::warn!("can't accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

fn admit(stream: TcpStream, peer: Peer, view: Arc<View>, entrance: &Entrance) -> io::Result<(Wire, Way)> {
    let tunnel = match entrance {
        Entrance::Transparent(host) => {
            stream.local_addr().map(|dialled| Some(toward(host(dialled), dialled.port())))?
        }
        Entrance::Explicit => None,
    };
    Ok((Wire::Left(stream), Way { peer: Arc::new(peer), caller: Some(Caller::View(view)), tunnel }))
}

async fn greet(
    shared: &Shared,
    mut stream: TcpStream,
    mut peer: Peer,
    position: usize,
) -> io::Result<(Wire, Way)> {
    let gate = shared.live.load().gates.get(position).cloned().ok_or(io::ErrorKind::NotFound)?;
    let mut dialled = None;
    if peer.evidence.address.is_some_and(|from| gate.listener.balancers.iter().any(|net| net.contains(&from)))
    {
        let ends = Box::pin(timeout(GREETING, balancer::read_header(&mut stream))).await??;
        (peer.evidence.address, dialled) = ends.map(|(from, to)| (from.to_canonical(), to)).unzip();
        peer.is_private &= peer.evidence.address.is_none_or(|address| address.is_loopback());
    }
    if let Some(address) = peer.evidence.address.filter(|_| !peer.is_private) {
        let place = shared.shares.stranger(address);
        peer.place =
            Mutex::new(Some(place.ok_or_else(|| io::Error::other("it has too many that are no agent's"))?));
    }
    if gate.listener.is_transparent {
        let local = stream.local_addr()?;
        let redirected = original_destination(&stream, local).filter(|original| !is_same(*original, local));
        let address = dialled.or(redirected).unwrap_or(local);
        let tunnel = toward(Host::Ip(address.ip().to_canonical()), address.port());
        let tunnel = Tunnel { knows_port: dialled.is_none() && redirected.is_some(), ..tunnel };
        let caller = Caller::automatic(peer.evidence.clone(), None);
        return Ok((
            Wire::Left(stream),
            Way { peer: Arc::new(peer), caller: Some(caller), tunnel: Some(tunnel) },
        ));
    }
    let wire = match &gate.tls {
        Some(config) => {
            let tls = Box::pin(timeout(GREETING, TlsAcceptor::from(config.clone()).accept(stream))).await??;
            let shown = tls.get_ref().1.peer_certificates().and_then(<[_]>::first);
            (peer.evidence.names, peer.is_private) = (shown.map(tls::names).unwrap_or_default(), true);
            Wire::Right(Box::new(tls))
        }
        None => Wire::Left(stream),
    };
    Ok((wire, Way { peer: Arc::new(peer), caller: None, tunnel: None }))
}

fn toward(host: Host, port: u16) -> Tunnel {
    Tunnel { is_named: false, ..Tunnel::to(Origin { scheme: Scheme::Https, host, port }) }
}

fn is_same(one: SocketAddr, other: SocketAddr) -> bool {
    (one.ip().to_canonical(), one.port()) == (other.ip().to_canonical(), other.port())
}

/// What the client dialled, where netfilter has rewritten that.
#[cfg(target_os = "linux")]
fn original_destination(stream: &TcpStream, local: SocketAddr) -> Option<SocketAddr> {
    let socket = socket2::SockRef::from(stream);
    let original = match local.ip().to_canonical() {
        IpAddr::V4(_) => socket.original_dst_v4(),
        IpAddr::V6(_) => socket.original_dst_v6(),
    };
    original.ok()?.as_socket()
}

#[cfg(not(target_os = "linux"))]
fn original_destination(_: &TcpStream, _: SocketAddr) -> Option<SocketAddr> {
    None
}
