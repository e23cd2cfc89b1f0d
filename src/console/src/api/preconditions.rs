//! `ETag` and `If-Match` (RFC 9110), so that one owner does not undo another's change unawares.

use std::convert::Infallible;

use axum::extract::FromRequestParts;
use axum::http::HeaderValue;
use axum::http::header::{ETAG, IF_MATCH};
use axum::http::request::Parts;
use axum::response::Response;
use windrose_core::model::{Precondition, Version};
use windrose_http::Operation;

pub(super) struct IfMatch(pub(super) Precondition);

impl<S: Sync> FromRequestParts<S> for IfMatch {
    type Rejection = Infallible;

    /// A tag that is weak, or that we never gave, matches nothing.
    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let headers = parts
            .headers
            .get_all(IF_MATCH)
            .iter()
            .map(|value| value.to_str().unwrap_or_default());
        let tags: Vec<&str> = headers
            .flat_map(|list| list.split(','))
            .map(str::trim)
            .collect();
        if tags.is_empty() || tags == ["*"] {
            return Ok(Self(Precondition::None));
        }
        let versions = tags
            .iter()
            .filter_map(|tag| tag.trim_matches('"').parse().ok());
        Ok(Self(Precondition::Versions(versions.collect())))
    }
}

pub(super) fn conditional(operation: Operation) -> Operation {
    operation.header(
        "If-Match",
        "The ETag that reading gave. If that has changed, the answer is 412.",
    )
}

pub(super) fn with_etag(mut response: Response, version: Option<Version>) -> Response {
    if let Some(version) = version
        && let Ok(tag) = HeaderValue::try_from(format!("\"{version}\""))
    {
        response.headers_mut().insert(ETAG, tag);
    }
    response
}
