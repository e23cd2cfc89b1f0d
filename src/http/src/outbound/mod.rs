//! The one client for requests that leave the gateway.

mod error;
mod guard;
mod transport;

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode};
use hashlink::LruCache;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use url::Url;
use windrose_core::delivery::Outcome;
use windrose_core::model::Network;

pub use self::error::RequestError;
use self::guard::{AddressFilter, PRIVATE};
use self::transport::{Answer, Transports};

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 3600);
const MAX_REDIRECTS: usize = 5;
pub(crate) const CONNECTIONS_PER_HOST: NonZeroU16 = NonZeroU16::MIN.saturating_add(127);
const CREDENTIALS: [&str; 2] = ["authorization", "x-auth-token"];
const MAX_CACHED_HOSTS: usize = 4096;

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

/// A client that reaches no private network but those that it was allowed.
///
/// The guard sees each redirect's target and each address that a name resolves to. Clones share
/// their connections, and the limit on requests that are under way to one origin.
#[derive(Clone)]
pub struct Outbound {
    guard: AddressFilter,
    redirects: Redirects,
    per_host: NonZeroU16,
    transports: Arc<Transports>,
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
            transports: Arc::default(),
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
            self.check(&url)?;
            let semaphore = self.semaphore_for(&url);
            let _permit = semaphore.acquire().await;
            // Those who wait for their host's turn need not hold all that an exchange takes.
            let exchange = self.exchange(method.clone(), url, &headers, body.clone(), max_bytes);
            let answer = Box::pin(exchange).await?;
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
        method: Method,
        url: Url,
        headers: &HeaderMap,
        body: Bytes,
        max_bytes: usize,
    ) -> Result<HttpResponse, RequestError> {
        let transport = self.transports.for_url(&url, &self.guard).await?;
        let request = transport::request(method, &url, headers, body)?;
        let Answer { head, body } = transport.exchange(request, max_bytes).await?;
        Ok(HttpResponse {
            url,
            status: head.status,
            headers: head.headers,
            body,
        })
    }

    fn semaphore_for(&self, url: &Url) -> Arc<Semaphore> {
        let origin = url.origin();
        let mut hosts = self.semaphores.lock();
        if let Some(known) = hosts.get(&origin) {
            return Arc::clone(known);
        }
        let semaphore = Arc::new(Semaphore::new(self.per_host.get().into()));
        hosts.insert(origin, Arc::clone(&semaphore));
        semaphore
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
