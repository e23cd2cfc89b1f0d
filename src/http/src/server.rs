//! Accepting connections, within limits, until the gateway stops.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::{Method, StatusCode};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::Problem;

/// Further callers wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 4096;
/// Also ends a connection that sits idle between requests.
const HEADERS_WITHIN: Duration = Duration::from_secs(30);
const MAX_HEADER_BYTES: usize = 64 * 1024;
const DRAIN_WITHIN: Duration = Duration::from_secs(3);

/// Serves `routes` until `stop`, and then lets the requests under way finish.
pub async fn serve(listener: TcpListener, routes: Router, stop: CancellationToken) {
    let routes = TowerToHyperService::new(routes.fallback(no_route).method_not_allowed_fallback(wrong_method));
    let (slots, open) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), GracefulShutdown::new());
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADERS_WITHIN).max_buf_size(MAX_HEADER_BYTES);

    while let Some(Some((stream, peer, slot))) = stop.run_until_cancelled(accept(&listener, &slots)).await {
        let routes = routes.clone();
        let service = service_fn(move |mut request: hyper::Request<_>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            routes.call(request)
        });
        let connection = open.watch(http.serve_connection(TokioIo::new(stream), service));
        tokio::spawn(async move {
            if let Err(error) = connection.await {
                tracing::debug!(%peer, %error, "HTTP connection failed");
            }
            drop(slot);
        });
    }
    drop(listener);
    drop(timeout(DRAIN_WITHIN, open.shutdown()).await);
}

async fn accept(
    listener: &TcpListener,
    slots: &Arc<Semaphore>,
) -> Option<(TcpStream, SocketAddr, OwnedSemaphorePermit)> {
    let slot = Arc::clone(slots).acquire_owned().await.ok()?;
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                drop(stream.set_nodelay(true));
                return Some((stream, peer, slot));
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection; check the limit on open files");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn no_route() -> Problem {
    Problem::new(
        StatusCode::NOT_FOUND,
        "nothing is served at this path; check it against the manual, and that the settings name an adapter for it",
    )
}

async fn wrong_method(method: Method) -> Problem {
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("this path does not take {method}; see the Allow header"))
}
