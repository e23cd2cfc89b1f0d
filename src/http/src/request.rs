//! The query and body of a request, with refusals that name the cause.

use std::borrow::Cow;
use std::time::Duration;

use axum::body::{BodyDataStream, Bytes, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Query, Request};
use axum::http::header::{CONTENT_TYPE, EXPECT};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, Uri};
use encoding_rs::Encoding;
use futures::{StreamExt, TryStreamExt};
use mime::Mime;

use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;
use windrose_core::model::{Channel, ChannelError};

use crate::Problem;
use crate::admission::RequestContext;

const DISCARD_WITHIN: Duration = Duration::from_secs(10);
const BODY_WITHIN: Duration = Duration::from_secs(60);
/// Bodies up to this size are bounded by the number of connections, and are never kept out by large
/// ones.
const SMALL_BODY_BYTES: usize = 64 * 1024;

/// This bounds the bytes of all large bodies that are held at once.
static LARGE_BODY_BUDGET: Semaphore = Semaphore::const_new(256 << 20);

/// The parameters in the query.
pub struct Params<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let Query(params) = Query::try_from_uri(&parts.uri)
            .map_err(|error| Problem::bad_request(error.body_text()))?;
        Ok(Self(params))
    }
}

/// Returns the channel that a path names after `prefix`. It is read from the path as it was sent,
/// since `%2F` is part of a segment and `/` is not.
pub fn channel_in(uri: &Uri, prefix: &str) -> Result<Channel, ChannelError> {
    uri.path().strip_prefix(prefix).unwrap_or_default().parse()
}

/// A whole body. One that names no type is plain text.
pub struct Body {
    pub media_type: Mime,
    pub bytes: Bytes,
}

impl Body {
    pub fn text(&self) -> Result<String, Problem> {
        self.decoded().map(Cow::into_owned)
    }

    /// It borrows a body that is UTF-8.
    pub fn decoded(&self) -> Result<Cow<'_, str>, Problem> {
        let label = self
            .media_type
            .get_param(mime::CHARSET)
            .unwrap_or(mime::UTF_8);
        let encoding = Encoding::for_label(label.as_str().as_bytes()).ok_or_else(|| {
            Problem::bad_request(format!("the charset {label} is unknown; send UTF-8"))
        })?;
        let (text, _, had_errors) = encoding.decode(&self.bytes);
        if had_errors {
            return Err(Problem::bad_request(format!(
                "the body is not {label}; give its `charset` in Content-Type or, for a file, its true type"
            )));
        }
        Ok(text)
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        serde_json::from_str(&self.decoded()?)
            .map_err(|error| Problem::bad_request(format!("the JSON body is not valid: {error}")))
    }
}

impl<S: Sync> FromRequest<S> for Body {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let media_type = media_type_of(request.headers())?;
        let max_bytes = request
            .extensions()
            .get::<RequestContext>()
            .map_or(0, |context| context.admission.settings.max_body_bytes);
        let is_unsent = request.headers().contains_key(EXPECT);
        let announced = request.body().size_hint().lower();
        let mut rest = request.into_body().into_data_stream();
        let too_slow = |_| {
            Problem::new(
                StatusCode::REQUEST_TIMEOUT,
                "the body took over a minute; send it again",
            )
        };
        if announced <= max_bytes as u64 {
            let collected = timeout(BODY_WITHIN, collect(&mut rest, max_bytes))
                .await
                .map_err(too_slow)?;
            if let Some(bytes) = collected? {
                return Ok(Self { media_type, bytes });
            }
        }
        if !(is_unsent && announced > 0) {
            discard(rest);
        }
        Err(Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("a body may hold {max_bytes} bytes; send less"),
        ))
    }
}

/// A body that names no type is plain text.
pub fn media_type_of(headers: &HeaderMap) -> Result<Mime, Problem> {
    let Some(header) = headers.get(CONTENT_TYPE) else {
        return Ok(mime::TEXT_PLAIN);
    };
    let parsed = header
        .to_str()
        .ok()
        .and_then(|written| written.parse().ok());
    parsed.ok_or_else(|| {
        Problem::bad_request("Content-Type is not a media type; write it as type/subtype")
    })
}

/// Most clients send all before they read, and would see a broken connection in place of a refusal.
pub(crate) fn discard(mut rest: BodyDataStream) {
    tokio::spawn(timeout(DISCARD_WITHIN, async move {
        while let Some(Ok(_)) = rest.next().await {
            // A compressed body can be ready for a long time.
            tokio::task::yield_now().await;
        }
    }));
}

pub(crate) fn broken_body() -> Problem {
    Problem::bad_request("the body broke off, or is not the gzip that it says; send it again")
}

/// Returns `None` if there is more than `max_bytes`.
async fn collect(chunks: &mut BodyDataStream, max_bytes: usize) -> Result<Option<Bytes>, Problem> {
    let mut body = BufferedBody::default();
    while let Some(chunk) = chunks.try_next().await.map_err(|_| broken_body())? {
        if body.len() + chunk.len() > max_bytes {
            return Ok(None);
        }
        body.push(&chunk)?;
    }
    Ok(Some(Bytes::from_owner(body)))
}

/// A body's bytes. Their share of the budget for large bodies is returned only when the last reader
/// drops them.
#[derive(Default)]
pub(crate) struct BufferedBody {
    bytes: Vec<u8>,
    share: Option<SemaphorePermit<'static>>,
}

impl BufferedBody {
    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn push(&mut self, chunk: &[u8]) -> Result<(), Problem> {
        if self.len() + chunk.len() > SMALL_BODY_BYTES {
            let busy = || {
                Problem::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "too many large bodies are arriving; try again",
                )
            };
            let share = u32::try_from(chunk.len())
                .ok()
                .and_then(|bytes| LARGE_BODY_BUDGET.try_acquire_many(bytes).ok());
            let share = share.ok_or_else(busy)?;
            match &mut self.share {
                Some(earlier) => earlier.merge(share),
                None => self.share = Some(share),
            }
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }
}

impl AsRef<[u8]> for BufferedBody {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
