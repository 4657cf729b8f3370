//! What happens inside a tunnel: TLS is terminated, and HTTP of either version is served.

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use hyper::{server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::server::Acceptor;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    time::timeout,
};
use tokio_rustls::LazyConfigAcceptor;

use super::{
    Shared, exchange,
    framing::Socket,
    http1::{self, IDLE, MAX_HEAD},
    identify::Caller,
    inbound::Way,
    listen::Wire,
};
use crate::model::{Host, Scheme};

/// For the first bytes in a tunnel and its TLS handshake.
const HANDSHAKE: Duration = Duration::from_secs(60);
const MAX_STREAMS: u32 = 1024;
const TLS_HANDSHAKE_RECORD: u8 = 0x16;

/// `way` has a tunnel, and `first` is what has been read of `stream` already.
pub(super) async fn intercept(shared: Arc<Shared>, way: Way, stream: Wire, first: BytesMut) {
    let opening = timeout(HANDSHAKE, open(&shared, way, stream, first));
    if let Some(Ok(Err(error))) = http1::unless_drained(&shared.draining, opening).await {
        tracing::debug!("a tunnel did not open: {error}");
    }
}

/// Serves in a task of its own, so that an idle tunnel doesn't keep the memory of its handshake.
async fn open(shared: &Arc<Shared>, mut way: Way, mut stream: Wire, mut first: BytesMut) -> io::Result<()> {
    let Some(tunnel) = &mut way.tunnel else { return Ok(()) };
    while first.len() < 4 {
        first.reserve(2048);
        if stream.read_buf(&mut first).await? == 0 {
            return Ok(());
        }
    }
    let (is_tls, is_http2) = (first[0] == TLS_HANDSHAKE_RECORD, first.starts_with(b"PRI "));
    let socket = Socket::new(stream, first.freeze());
    if !is_tls {
        tunnel.origin.scheme = Scheme::Http;
        tokio::spawn(serve_tunnel(shared.clone(), way, socket, is_http2));
        return Ok(());
    }

    let hello = LazyConfigAcceptor::new(Acceptor::default(), socket).await?;
    tunnel.server_name = hello.client_hello().server_name().map(str::to_owned);
    if !std::mem::replace(&mut tunnel.is_named, true)
        && let Some(Ok(host)) = tunnel.server_name.as_deref().map(Host::parse)
    {
        tunnel.origin.host = host;
    }
    let host = &tunnel.origin.host;
    let config = shared.live.load().authority.server_config(host).map_err(|error| {
        tracing::error!("can't issue a certificate for {host}: {error}");
        io::Error::other(error)
    })?;
    let tls = hello.into_stream(config).await.inspect_err(|error| {
        if let Some(rustls::Error::AlertReceived(alert)) =
            error.get_ref().and_then(|inner| inner.downcast_ref())
        {
            let client = match (&way.caller, way.peer.evidence.address) {
                (Some(Caller::View(view)), _) => format!("of {}", view.id),
                (_, address) => {
                    format!("at {}", address.map_or("an unknown address".into(), |ip| ip.to_string()))
                }
            };
            tracing::warn!(
                "a client {client} refused our certificate for {host} ({alert:?}): does it trust the CA?"
            );
        }
    })?;
    let is_http2 = tls.get_ref().1.alpn_protocol() == Some(b"h2");
    tokio::spawn(serve_tunnel(shared.clone(), way, Box::new(tls), is_http2));
    Ok(())
}

async fn serve_tunnel<T>(shared: Arc<Shared>, way: Way, stream: T, is_http2: bool)
where
    T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let way = Arc::new(way);
    let respond = |request| exchange::begin(shared.clone(), way.clone(), request);
    if !is_http2 {
        return http1::serve(Socket::new(stream, Bytes::new()), &shared.draining, respond).await;
    }
    let service = service_fn(move |request| {
        let response = respond(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.timer(TokioTimer::new()).keep_alive_interval(IDLE).auto_date_header(false);
    builder.max_concurrent_streams(MAX_STREAMS).max_header_list_size(MAX_HEAD as u32);
    // Room beyond one stream's window, so that a request whose body waits doesn't block the others.
    builder.initial_stream_window_size(1 << 20).initial_connection_window_size(16 << 20);
    let mut connection = Box::pin(builder.serve_connection(TokioIo::new(stream), service));
    let ended = match shared.draining.run_until_cancelled(connection.as_mut()).await {
        Some(ended) => ended,
        None => {
            connection.as_mut().graceful_shutdown();
            // hyper waits for the answer to a ping, which a client that isn't reading never gives.
            let idle = async {
                let mut was_busy = true;
                while std::mem::replace(
                    &mut was_busy,
                    Arc::strong_count(&way) + Arc::strong_count(&way.peer) > 2,
                ) || was_busy
                {
                    tokio::time::sleep(http1::LINGER).await;
                }
            };
            tokio::select! {
                ended = connection => ended,
                () = idle => Ok(()),
            }
        }
    };
    if let Err(error) = ended {
        tracing::debug!("a tunnel ended: {error}");
    }
}
