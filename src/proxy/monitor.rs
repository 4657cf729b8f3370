//! `/healthz`, `/readyz` and `/metrics`, on a listener of their own.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, sync::Semaphore, time::timeout};

use super::{Shared, listen, metrics::Ledgered};
use crate::ledger::{Books, Fault, Level};

/// It asks for no token, so whoever reaches it must not be able to use up the proxy's descriptors.
const MAX_CONNECTIONS: usize = 256;
const CONNECTION_LIFE: Duration = Duration::from_secs(10);
/// A ledger that takes longer counts as away.
const PATIENCE: Duration = Duration::from_secs(3);

const TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// It answers throughout a drain.
pub(super) async fn serve(shared: Arc<Shared>, listener: TcpListener) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await
        && let Some((stream, _)) = shared.stopping.run_until_cancelled(listen::next_client(&listener)).await
    {
        let shared = shared.clone();
        tokio::spawn(async move {
            let service = service_fn(|request| respond(&shared, request));
            let connection =
                http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
            let _ = timeout(CONNECTION_LIFE, connection).await;
            drop(place);
        });
    }
}

async fn respond(shared: &Shared, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
    let unready = |why: &str| (StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("{why}\n"));
    let (status, media, body) = match request.uri().path() {
        "/healthz" => (StatusCode::OK, TEXT, "alive\n".into()),
        "/readyz" if shared.draining.is_cancelled() => unready("draining"),
        "/readyz" => match ask(shared, Books::last_seq).await {
            Some(_) => (StatusCode::OK, TEXT, "ready\n".into()),
            None => unready("the ledger does not answer"),
        },
        "/metrics" => {
            let exports = shared.live.load().config.settings.export_names();
            let ledger = ask(shared, |books| {
                let cursors = exports.into_iter().map(|name| books.cursor(&name).map(|after| (name, after)));
                let cursors = cursors.collect::<Result<_, _>>()?;
                Ok(Ledgered {
                    records: books.last_seq()?,
                    unsigned: books.unsigned()?,
                    waiting: books.waiting("")?.len(),
                    cursors,
                })
            });
            (StatusCode::OK, OPEN_METRICS, shared.exposition(ledger.await))
        }
        _ => (StatusCode::NOT_FOUND, TEXT, "There are /healthz, /readyz and /metrics.\n".into()),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media));
    Ok(response)
}

async fn ask<T: Send + 'static>(
    shared: &Shared,
    job: impl FnOnce(&mut Books) -> Result<T, Fault> + Send + 'static,
) -> Option<T> {
    timeout(PATIENCE, shared.ledger.run(Level::Read, job)).await.ok()?.ok()
}
