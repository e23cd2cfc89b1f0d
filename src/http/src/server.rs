//! Accepting connections, within limits, until the gateway stops.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::header::CONTENT_ENCODING;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::IntoResponse;
use futures::future::{AbortHandle, Abortable, Either, FutureExt, TryFutureExt, ready};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use parking_lot::{Mutex, RwLock};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tower_http::decompression::RequestDecompressionLayer;
use windrose_core::runtime::StartError;

use crate::admission::{Admission, RequestContext, client_network};
use crate::budget::Budget;
use crate::capacity::{Capacity, Warnings};
use crate::{Problem, Settings, tls_acceptor};

const MAX_HEADER_BYTES: usize = 64 * 1024;
/// A client that stops reading for this long loses its connection.
const READ_WITHIN: Duration = Duration::from_secs(120);
const DRAIN_WITHIN: Duration = Duration::from_secs(3);

/// What a server answers with. A reload replaces it, also for the connections that are open.
pub struct ServerState {
    admission: Arc<Admission>,
    tls: Option<TlsAcceptor>,
    routes: TowerToHyperService<Router>,
}

impl ServerState {
    /// Reads the certificate and key, if the settings name them.
    pub async fn new(settings: Settings, routes: Router) -> Result<Self, StartError> {
        let tls = match (&settings.tls_certificate, &settings.tls_key) {
            (Some(certificate), Some(key)) => Some(tls_acceptor(certificate, key).await?),
            _ => None,
        };
        // A body's limit is applied where it is read, and so after it has been inflated.
        let routes = routes
            .method_not_allowed_fallback(wrong_method)
            .layer(RequestDecompressionLayer::new());
        let routes = TowerToHyperService::new(routes);
        Ok(Self {
            admission: Arc::new(Admission::new(settings)),
            tls,
            routes,
        })
    }
}

/// What one connection is served with.
struct Connection {
    peer: IpAddr,
    watcher: Watcher,
    capacity: Arc<Capacity>,
    budget: Arc<Budget>,
}

pub struct Server {
    state: RwLock<Arc<ServerState>>,
    open_from: Mutex<HashMap<IpAddr, usize>>,
}

impl Server {
    pub fn new(state: ServerState) -> Arc<Self> {
        Arc::new(Self {
            state: RwLock::new(state.into()),
            open_from: Mutex::default(),
        })
    }

    pub fn replace(&self, state: ServerState) {
        *self.state.write() = state.into();
    }

    fn state(&self) -> Arc<ServerState> {
        Arc::clone(&self.state.read())
    }

    /// Serves until `stop`, and then lets the requests under way finish.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, stop: CancellationToken) {
        let max_connections = self.state().admission.settings.max_connections;
        let warnings = Warnings::new();
        let capacity = Arc::new(Capacity::new(max_connections, Arc::clone(&warnings)));
        let budget = Budget::new(warnings);
        let open = GracefulShutdown::new();
        while let Some(Some((stream, peer, slot))) =
            stop.run_until_cancelled(accept(&listener, &capacity)).await
        {
            let server = Arc::clone(&self);
            let peer = peer.ip().to_canonical();
            let connection = Connection {
                peer,
                watcher: open.watcher(),
                capacity: Arc::clone(&capacity),
                budget: Arc::clone(&budget),
            };
            tokio::spawn(async move {
                if server.add_connection(peer)
                    && let Err(error) = server.secure_and_answer(stream, connection).await
                {
                    tracing::debug!(%peer, %error, "HTTP connection failed");
                }
                server.remove_connection(peer);
                drop(slot);
            });
        }
        drop(listener);
        // Requests that take longer, such as streams, are cut off.
        let _ = timeout(DRAIN_WITHIN, open.shutdown()).await;
    }

    /// Counts a connection, and tells whether its address is within its share. The connection is
    /// counted either way, so the caller must always remove it.
    fn add_connection(&self, peer: IpAddr) -> bool {
        let mut open = self.open_from.lock();
        let count = open.entry(client_network(peer)).or_default();
        *count += 1;
        let admission = &self.state().admission;
        let share = admission.settings.max_connections_per_address;
        admission.is_proxy(peer) || share.is_none_or(|most| *count <= most.get())
    }

    fn remove_connection(&self, peer: IpAddr) {
        let mut open = self.open_from.lock();
        let holder = client_network(peer);
        if let Some(count) = open.remove(&holder)
            && count > 1
        {
            open.insert(holder, count - 1);
        }
    }

    async fn secure_and_answer(&self, stream: TcpStream, connection: Connection) -> io::Result<()> {
        let tls = self.state().tls.clone();
        let handshake_timeout = self.state().admission.settings.header_timeout;
        let Some(tls) = tls else {
            return self.answer(stream, connection).await;
        };
        let stream = timeout(handshake_timeout, tls.accept(stream)).await??;
        self.answer(stream, connection).await
    }

    async fn answer<S>(&self, stream: S, connection: Connection) -> io::Result<()>
    where
        S: AsyncRead + AsyncWrite + Unpin + 'static,
    {
        let Connection {
            peer,
            watcher,
            capacity,
            budget,
        } = connection;
        let (abort, aborted) = AbortHandle::new_pair();
        let account = budget.open_account(abort);
        let service = service_fn(move |mut request: hyper::Request<_>| {
            let ServerState {
                admission, routes, ..
            } = &*self.state();
            let headers = request.headers();
            let client = admission
                .check_origin(request.method(), headers)
                .and_then(|()| check_encoding(headers))
                .and_then(|()| admission.client_behind(peer, headers));
            match client {
                Ok(from) => {
                    request.extensions_mut().insert(RequestContext {
                        admission: Arc::clone(admission),
                        capacity: Arc::clone(&capacity),
                        from,
                        is_proxied: admission.is_proxy(peer),
                    });
                    let method = request.method().clone();
                    let account = Arc::clone(&account);
                    let charge = |response| account.charge(method, response).map(Ok);
                    Either::Left(routes.call(request).and_then(charge))
                }
                Err(problem) => Either::Right(ready(Ok(problem.into_response()))),
            }
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(self.state().admission.settings.header_timeout)
            .max_buf_size(MAX_HEADER_BYTES);
        let serving = watcher.watch(http.serve_connection(TokioIo::new(stream), service));
        match Abortable::new(serving, aborted).await {
            Ok(outcome) => outcome.map_err(io::Error::other),
            Err(_) => Err(io::Error::other("it has not read its answer")),
        }
    }
}

/// Callers beyond the slots wait in the kernel's queue.
async fn accept(
    listener: &TcpListener,
    capacity: &Capacity,
) -> Option<(TcpStream, SocketAddr, OwnedSemaphorePermit)> {
    let slot = capacity.take_connection().await?;
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                // A connection still works without these options.
                let _ = stream.set_nodelay(true);
                let _ = SockRef::from(&stream).set_tcp_user_timeout(Some(READ_WITHIN));
                return Some((stream, peer, slot));
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection; check the limit on open files");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

/// The layer that inflates bodies would refuse another encoding without saying why.
fn check_encoding(headers: &HeaderMap) -> Result<(), Problem> {
    match headers.get(CONTENT_ENCODING) {
        Some(encoding) if encoding != "gzip" && encoding != "identity" => Err(Problem::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "this Content-Encoding is not supported; use gzip, or none",
        )),
        _ => Ok(()),
    }
}

async fn wrong_method(method: Method) -> Problem {
    Problem::new(
        StatusCode::METHOD_NOT_ALLOWED,
        format!("this path does not take {method}; see the Allow header"),
    )
}
