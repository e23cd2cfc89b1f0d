//! One request and its answer, on a pool of connections.

use std::time::Duration;

use axum::body::Bytes;
use axum::http::header::{ACCEPT, USER_AGENT};
use axum::http::response::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, Request, Uri};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout_at};
use tower::timeout::Timeout;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service};
use tower_http::decompression::Decompression;
use url::{Position, Url};
use windrose_core::runtime::authorities;

use super::error::RequestError;
use super::guard::AddressFilter;

/// An idle connection takes a file, and deliveries may go to thousands of hosts.
const KEPT_IDLE_FOR: Duration = Duration::from_secs(30);
const MAX_IDLE_PER_HOST: usize = 128;
const CONNECT_WITHIN: Duration = Duration::from_secs(10);
const PROBE_AFTER: Duration = Duration::from_secs(15);
/// This must outlast the long poll of a link to another gateway.
const ANSWER_WITHIN: Duration = Duration::from_secs(30);
const OUR_NAME: HeaderValue =
    HeaderValue::from_static(concat!("Windrose/", env!("CARGO_PKG_VERSION")));
/// The pool adds `Host`, `Accept-Encoding` and `Content-Length`, and this file two more.
const ADDED_HEADERS: usize = 5;

type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

/// It follows no redirect, and uses no proxy.
pub(super) struct Transport(Client<Connector, Full<Bytes>>);

/// Each is made on first use. So plain HTTP loads no certificate authority, and works on a machine without any.
#[derive(Default)]
pub(super) struct Transports {
    plain: OnceCell<Transport>,
    secure: OnceCell<Transport>,
}

impl Transports {
    pub(super) async fn for_url(
        &self,
        url: &Url,
        guard: &AddressFilter,
    ) -> Result<&Transport, RequestError> {
        if url.scheme() == "http" {
            let open = async || Transport::new(guard.clone(), RootCertStore::empty());
            return self.plain.get_or_try_init(open).await;
        }
        let open = async || match authorities(None).await {
            Ok(roots) => Transport::new(guard.clone(), roots),
            Err(error) => Err(RequestError::Unreachable(error.to_string())),
        };
        self.secure.get_or_try_init(open).await
    }
}

pub(super) struct Answer {
    pub(super) head: Parts,
    pub(super) body: Result<Vec<u8>, RequestError>,
}

impl Transport {
    fn new(guard: AddressFilter, roots: RootCertStore) -> Result<Self, RequestError> {
        let tls = tls_client(roots).map_err(|error| RequestError::caused_by(&error))?;
        let mut tcp = HttpConnector::new_with_resolver(guard);
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // This time is shared among a name's addresses, so that a dead one does not take all of it.
        tcp.set_connect_timeout(Some(CONNECT_WITHIN));
        tcp.set_keepalive(Some(PROBE_AFTER));
        // A request that is given up keeps its socket and its body until that is sent, which a peer can put off for ever.
        tcp.set_tcp_user_timeout(Some(ANSWER_WITHIN));
        let connector = Timeout::new(HttpsConnector::from((tcp, tls)), CONNECT_WITHIN);
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(KEPT_IDLE_FOR)
            .pool_max_idle_per_host(MAX_IDLE_PER_HOST)
            .build(Connector::new(connector));
        Ok(Self(client))
    }

    /// Reads at most `max_bytes` of the answer, after inflating it.
    pub(super) async fn exchange(
        &self,
        request: Request<Full<Bytes>>,
        max_bytes: usize,
    ) -> Result<Answer, RequestError> {
        let deadline = Instant::now() + ANSWER_WITHIN;
        let timed_out = |_| RequestError::Unreachable("operation timed out".into());
        // The pool is always ready for a request.
        let answer = timeout_at(deadline, Decompression::new(&self.0).call(request)).await;
        let answer = answer.map_err(timed_out)?;
        let (head, body) = answer
            .map_err(|error| RequestError::caused_by(&error))?
            .into_parts();
        let body = match timeout_at(deadline, Limited::new(body, max_bytes).collect()).await {
            Ok(Ok(whole)) => Ok(whole.to_bytes().into()),
            Ok(Err(error)) if error.is::<LengthLimitError>() => Err(RequestError::TooLong),
            Ok(Err(error)) => Err(RequestError::caused_by(&*error)),
            Err(elapsed) => Err(timed_out(elapsed)),
        };
        Ok(Answer { head, body })
    }
}

fn tls_client(roots: RootCertStore) -> Result<ClientConfig, rustls::Error> {
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let builder = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?;
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(config)
}

pub(super) fn request(
    method: Method,
    url: &Url,
    given: &HeaderMap,
    body: Bytes,
) -> Result<Request<Full<Bytes>>, RequestError> {
    let uri = Uri::try_from(&url[..Position::AfterQuery]);
    let mut headers = HeaderMap::with_capacity(given.len() + ADDED_HEADERS);
    for (name, value) in given {
        headers.append(name, value.clone());
    }
    headers.entry(USER_AGENT).or_insert(OUR_NAME);
    headers
        .entry(ACCEPT)
        .or_insert(HeaderValue::from_static("*/*"));
    let mut request = Request::new(Full::new(body));
    *request.method_mut() = method;
    *request.uri_mut() = uri.map_err(|error| RequestError::caused_by(&error))?;
    *request.headers_mut() = headers;
    Ok(request)
}
