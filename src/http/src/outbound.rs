//! The one client for requests that leave the gateway.

use std::error::Error;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroU16;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode};
use hashlink::LruCache;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use parking_lot::Mutex;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::redirect::Policy;
use reqwest::{Client, Request};
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::spawn_blocking;
use url::{Host, Url};
use windrose_core::delivery::Outcome;
use windrose_core::model::Network;

/// An idle connection takes a file, and deliveries may go to thousands of hosts.
const KEPT_IDLE_FOR: Duration = Duration::from_secs(30);
const MAX_IDLE_PER_HOST: usize = 128;
const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// This must outlast the long poll of a link to another gateway.
const ANSWER_WITHIN: Duration = Duration::from_secs(30);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);
const MAX_REDIRECTS: usize = 5;
pub(crate) const CONNECTIONS_PER_HOST: NonZeroU16 = NonZeroU16::MIN.saturating_add(127);
const CREDENTIALS: [&str; 2] = ["authorization", "x-auth-token"];
const MAX_CACHED_HOSTS: usize = 4096;

/// These networks are not the public internet. Of IPv6, only 2000::/3 is.
static PRIVATE: LazyLock<Vec<Network>> = LazyLock::new(|| {
    let networks = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
        192.0.2.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
        ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16";
    networks
        .split_whitespace()
        .filter_map(|network| network.parse().ok())
        .collect()
});

/// No variant's text holds the URL's path, which is often a key.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    #[error("that is a private address; the operator can list it in `http.allow_outbound`")]
    Private,
    #[error("it redirects to another origin; give the new address in its place")]
    Moved,
    #[error("its answer is too long")]
    TooLong,
    #[error("{0}")]
    Unreachable(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Redirects {
    None,
    /// Only redirects that keep the method, the body and the origin are followed, since another
    /// origin has not agreed to get the body.
    SameOrigin,
    /// Every redirect is followed, which suits only a GET.
    All,
}

pub struct HttpResponse {
    /// This is the URL that answered, after any redirects.
    pub url: Url,
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// This is an error if the body was longer than was asked for, or broke off.
    pub body: Result<Vec<u8>, RequestError>,
}

/// The private networks that may be reached.
#[derive(Clone)]
struct AddressFilter(Arc<[Network]>);

/// A client that reaches no private network but those that it was allowed.
///
/// The guard sees each redirect's target and each address that a name resolves to. Clones share
/// their connections, and the limit on requests that are under way to one origin.
#[derive(Clone)]
pub struct Outbound {
    guard: AddressFilter,
    redirects: Redirects,
    per_host: NonZeroU16,
    /// The client is made on first use, since it loads every certificate authority.
    client: Arc<OnceCell<Client>>,
    semaphores: Arc<Mutex<LruCache<url::Origin, Arc<Semaphore>>>>,
}

impl Redirects {
    fn next_after(self, answer: &HttpResponse) -> Option<Url> {
        let is_followed = matches!(
            (self, answer.status.as_u16()),
            (Self::SameOrigin | Self::All, 307 | 308) | (Self::All, 301..=303)
        );
        if !is_followed {
            return None;
        }
        let location = answer.header("location")?;
        answer.url.join(location).ok()
    }
}

impl HttpResponse {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Returns how long the server asks to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        let written = self.header("retry-after")?;
        let wait = match written.parse() {
            Ok(seconds) => Duration::from_secs(seconds),
            Err(_) => {
                let date = DateTimeParser::new().parse_timestamp(written).ok()?;
                date.duration_since(Timestamp::now()).try_into().ok()?
            }
        };
        Some(wait.min(LONGEST_RETRY_AFTER))
    }
}

impl Outbound {
    pub(crate) fn guarded(allowed: Vec<Network>, per_host: NonZeroU16) -> Self {
        let semaphores = Arc::new(Mutex::new(LruCache::new(MAX_CACHED_HOSTS)));
        Self {
            guard: AddressFilter(allowed.into()),
            redirects: Redirects::SameOrigin,
            per_host,
            client: Arc::default(),
            semaphores,
        }
    }

    /// This client is for addresses that the operator wrote in the settings. It follows no
    /// redirect, which could lead anywhere.
    pub fn unguarded() -> Self {
        Self::guarded(PRIVATE.clone(), CONNECTIONS_PER_HOST).following(Redirects::None)
    }

    /// Checks what can be known of a URL without looking its name up.
    pub fn check(&self, url: &Url) -> Result<(), RequestError> {
        self.guard.check(url)
    }

    #[must_use]
    pub fn following(&self, redirects: Redirects) -> Self {
        Self {
            redirects,
            ..self.clone()
        }
    }

    /// Reads at most `max_bytes` bytes of the answer.
    pub async fn send(
        &self,
        method: Method,
        mut url: Url,
        mut headers: HeaderMap,
        body: impl Into<Bytes>,
        max_bytes: usize,
    ) -> Result<HttpResponse, RequestError> {
        let body: Bytes = body.into();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = Request::new(method.clone(), url);
            *request.headers_mut() = headers.clone();
            if !body.is_empty() {
                *request.body_mut() = Some(body.clone().into());
            }
            let answer = self.exchange(request, max_bytes).await?;
            let Some(next) = self.redirects.next_after(&answer) else {
                return Ok(answer);
            };
            if next.origin() != answer.url.origin() {
                if self.redirects == Redirects::SameOrigin {
                    return Err(RequestError::Moved);
                }
                for name in CREDENTIALS {
                    headers.remove(name);
                }
            }
            url = next;
        }
        Err(RequestError::Unreachable(format!(
            "it redirects more than {MAX_REDIRECTS} times"
        )))
    }

    async fn exchange(
        &self,
        request: Request,
        max_bytes: usize,
    ) -> Result<HttpResponse, RequestError> {
        let url = request.url().clone();
        self.check(&url)?;
        let client = self
            .client
            .get_or_try_init(|| build(self.guard.clone()))
            .await?;
        let semaphore = self.semaphore_for(&url);
        let _permit = semaphore.acquire().await;
        let mut response = client.execute(request).await.map_err(failure)?;
        let status = response.status();
        let headers = std::mem::take(response.headers_mut());
        let read = async {
            let mut body = Vec::new();
            while let Some(chunk) = response.chunk().await.map_err(failure)? {
                if body.len() + chunk.len() > max_bytes {
                    return Err(RequestError::TooLong);
                }
                body.extend_from_slice(&chunk);
            }
            Ok(body)
        };
        Ok(HttpResponse {
            url,
            status,
            headers,
            body: read.await,
        })
    }

    fn semaphore_for(&self, url: &Url) -> Arc<Semaphore> {
        let mut hosts = self.semaphores.lock();
        let semaphore = hosts
            .get(&url.origin())
            .cloned()
            .unwrap_or_else(|| Arc::new(Semaphore::new(self.per_host.get().into())));
        hosts.insert(url.origin(), Arc::clone(&semaphore));
        semaphore
    }
}

impl AddressFilter {
    fn allows(&self, address: IpAddr) -> bool {
        let contains_it = |network: &Network| network.contains(address.to_canonical());
        !PRIVATE.iter().any(contains_it) || self.0.iter().any(contains_it)
    }

    /// An address that is written out never comes to the resolver.
    fn check(&self, url: &Url) -> Result<(), RequestError> {
        let address: IpAddr = match url.host() {
            Some(Host::Ipv4(address)) => address.into(),
            Some(Host::Ipv6(address)) => address.into(),
            Some(Host::Domain("localhost")) => Ipv4Addr::LOCALHOST.into(),
            _ => return Ok(()),
        };
        if !self.allows(address) {
            return Err(RequestError::Private);
        }
        Ok(())
    }
}

/// The connection is made to just the addresses that passed, so a name cannot change in between.
impl Resolve for AddressFilter {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let allowed: Vec<SocketAddr> =
                found.filter(|address| guard.allows(address.ip())).collect();
            if allowed.is_empty() {
                Err(RequestError::Private.into())
            } else {
                Ok(Box::new(allowed.into_iter()) as Addrs)
            }
        })
    }
}

/// Tells what an answer to a post says of the event, or of the place that it went to.
pub fn outcome_of(answer: Result<&HttpResponse, &RequestError>) -> Outcome {
    let answer = match answer {
        Ok(answer) => answer,
        Err(refusal @ (RequestError::Private | RequestError::Moved)) => {
            return Outcome::Broken(refusal.to_string());
        }
        Err(failure) => return Outcome::Retry(failure.to_string()),
    };
    let status = answer.status;
    let why = format!("it answered {status}");
    match status.as_u16() {
        200..300 => Outcome::Done,
        400 | 413 | 415 | 422 => Outcome::Undeliverable(why),
        408 | 409 | 425 | 429 | 500.. => match answer.retry_after() {
            Some(wait) => Outcome::RetryAfter(wait, format!("{why}, with `Retry-After`")),
            None => Outcome::Retry(why),
        },
        _ => Outcome::Broken(why),
    }
}

async fn build(guard: AddressFilter) -> Result<Client, RequestError> {
    let build = move || {
        Client::builder()
            .no_proxy()
            .referer(false)
            .dns_resolver(guard)
            .connect_timeout(CONNECT_WITHIN)
            .timeout(ANSWER_WITHIN)
            .pool_idle_timeout(KEPT_IDLE_FOR)
            .pool_max_idle_per_host(MAX_IDLE_PER_HOST)
            .user_agent(concat!("Windrose/", env!("CARGO_PKG_VERSION")))
            .redirect(Policy::none())
            .build()
    };
    let built = spawn_blocking(build)
        .await
        .map_err(|error| RequestError::Unreachable(error.to_string()))?;
    built.map_err(failure)
}

/// Returns the guard's own error if that caused the failure, and otherwise the innermost cause.
fn failure(error: reqwest::Error) -> RequestError {
    let error = error.without_url();
    let mut cause: &(dyn Error + 'static) = &error;
    loop {
        if let Some(ours) = cause.downcast_ref::<RequestError>() {
            return ours.clone();
        }
        match cause.source() {
            Some(source) => cause = source,
            None => return RequestError::Unreachable(cause.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_gets_a_private_address_past_the_guard() {
        let guard = AddressFilter(["10.1.0.0/16".parse().unwrap()].into());
        let passes = |host: &str| {
            guard
                .check(&format!("http://{host}/").parse().unwrap())
                .is_ok()
        };
        for host in [
            "127.1",
            "2130706433",
            "0x7f.1",
            "0",
            "10.2.0.1",
            "169.254.0.9",
            "LOCALHOST",
            "[::1]",
            "[::]",
            "[::ffff:127.0.0.1]",
            "[64:ff9b::7f00:1]",
            "[fd00::1]",
            "[fe80::1]",
            "[2002:7f00:1::]",
        ] {
            assert!(!passes(host), "{host}");
        }
        assert!(
            passes("10.1.0.1")
                && passes("11.0.0.1")
                && passes("[2600::1]")
                && passes("example.org")
        );
        assert_eq!(PRIVATE.len(), 19);
    }
}
