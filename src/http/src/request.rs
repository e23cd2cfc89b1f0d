//! The query and body of a request, with refusals that name the cause.

use std::time::Duration;

use axum::body::{Bytes, HttpBody, to_bytes};
use axum::extract::{FromRequest, FromRequestParts, Query, Request};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use encoding_rs::Encoding;
use mime::Mime;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use windrose_core::{Channel, ChannelError};

use crate::Problem;

/// Room for one event of the largest size, however it is escaped, or a batch of ordinary ones.
const MAX_BODY_BYTES: usize = 8 << 20;
const BODY_WITHIN: Duration = Duration::from_secs(60);

/// The parameters in the query.
pub struct Params<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let Query(params) = Query::try_from_uri(&parts.uri).map_err(|error| Problem::bad_request(error.body_text()))?;
        Ok(Self(params))
    }
}

/// The channel that a path names after `prefix`. It is read from the path as it was sent, since
/// `%2F` is part of a segment and `/` is not.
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
        let label = self.media_type.get_param(mime::CHARSET).unwrap_or(mime::UTF_8);
        let encoding = Encoding::for_label(label.as_str().as_bytes())
            .ok_or_else(|| Problem::bad_request(format!("the charset {label} is unknown; send UTF-8")))?;
        match encoding.decode(&self.bytes) {
            (text, _, false) => Ok(text.into_owned()),
            _ => Err(Problem::bad_request(format!("the body is not {label}; give its `charset` in Content-Type"))),
        }
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        serde_json::from_str(&self.text()?)
            .map_err(|error| Problem::bad_request(format!("the JSON body is not valid: {error}")))
    }
}

impl<S: Sync> FromRequest<S> for Body {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self, Problem> {
        let media_type = match request.headers().get(CONTENT_TYPE) {
            None => mime::TEXT_PLAIN,
            Some(header) => (header.to_str().ok().and_then(|written| written.parse().ok()))
                .ok_or_else(|| Problem::bad_request("Content-Type is not a media type; write it as type/subtype"))?,
        };
        let too_large = || {
            Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("a body may hold {MAX_BODY_BYTES} bytes; send less"))
        };
        if request.body().size_hint().lower() > MAX_BODY_BYTES as u64 {
            return Err(too_large());
        }
        match timeout(BODY_WITHIN, to_bytes(request.into_body(), MAX_BODY_BYTES)).await {
            Ok(Ok(bytes)) => Ok(Self { media_type, bytes }),
            // The other cause is a broken connection, which no answer reaches.
            Ok(Err(_)) => Err(too_large()),
            Err(_) => Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "the body took over a minute; send it again")),
        }
    }
}
