//! Errors as RFC 9457 problems.

use std::fmt;

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use windrose_core::control::ControlError;
use windrose_core::ingest::Refusal;
use windrose_core::log::ReadError;
use windrose_core::model::ChannelError;

pub const PROBLEM_TYPE: &str = "application/problem+json";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    pub status: StatusCode,
    pub detail: String,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Written")]
pub(crate) struct ProblemBody {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    /// The cause, and what to do.
    detail: String,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl fmt::Display) -> Self {
        Self {
            status,
            detail: detail.to_string(),
        }
    }

    pub fn bad_request(detail: impl fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    /// Makes the response for a protocol whose errors are plain text.
    pub fn into_plain_text(self) -> Response {
        let mut response = (self.status, self.detail).into_response();
        add_advice(&mut response);
        response
    }
}

/// Adds the headers that tell a client what to do about the response's status.
fn add_advice(response: &mut Response) {
    let (name, value) = match response.status() {
        StatusCode::UNAUTHORIZED => (WWW_AUTHENTICATE, "Bearer"),
        StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => (RETRY_AFTER, "1"),
        _ => return,
    };
    response
        .headers_mut()
        .insert(name, HeaderValue::from_static(value));
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self { status, detail } = self.clone();
        let body = json!(ProblemBody {
            r#type: "about:blank",
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            detail
        });
        let mut response =
            (status, [(CONTENT_TYPE, PROBLEM_TYPE)], format!("{body}\n")).into_response();
        add_advice(&mut response);
        // A layer can then show the problem in another form.
        response.extensions_mut().insert(self);
        response
    }
}

impl From<ChannelError> for Problem {
    fn from(error: ChannelError) -> Self {
        Self::bad_request(error)
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        let status = match refusal {
            Refusal::Denied(_) => StatusCode::FORBIDDEN,
            Refusal::KeyReused => StatusCode::UNPROCESSABLE_ENTITY,
            Refusal::UnknownMessage => StatusCode::NOT_FOUND,
            Refusal::TooLarge | Refusal::FileLimit(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Refusal::Invalid(_) | Refusal::Unreachable | Refusal::Echo | Refusal::Loop => {
                StatusCode::BAD_REQUEST
            }
            Refusal::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, refusal)
    }
}

impl From<ControlError> for Problem {
    fn from(error: ControlError) -> Self {
        let status = match error {
            ControlError::Denied(_) => StatusCode::FORBIDDEN,
            ControlError::NotFound(_) => StatusCode::NOT_FOUND,
            ControlError::Invalid(_) => StatusCode::BAD_REQUEST,
            ControlError::Conflict(_) => StatusCode::CONFLICT,
            ControlError::Outdated(_) => StatusCode::PRECONDITION_FAILED,
            ControlError::TooMany(_) => StatusCode::TOO_MANY_REQUESTS,
            ControlError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

impl From<ReadError> for Problem {
    fn from(error: ReadError) -> Self {
        let status = match error {
            ReadError::Denied(_) => StatusCode::FORBIDDEN,
            ReadError::UnknownCursor => StatusCode::BAD_REQUEST,
            ReadError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_in_plain_text_still_says_what_to_do() {
        let headers = |status| {
            Problem::new(status, "no")
                .into_plain_text()
                .headers()
                .clone()
        };
        assert_eq!(
            headers(StatusCode::UNAUTHORIZED)[WWW_AUTHENTICATE],
            "Bearer"
        );
        assert_eq!(headers(StatusCode::TOO_MANY_REQUESTS)[RETRY_AFTER], "1");
    }
}
