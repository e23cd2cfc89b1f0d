//! Errors as Zaqar writes them.

use std::fmt;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use windrose_core::control::ControlError;
use windrose_core::ingest::Refusal;
use windrose_core::log::store::StoreError;
use windrose_core::model::ChannelError;
use windrose_http::Problem;

#[derive(Debug)]
pub(super) struct ZaqarError(Problem);

impl ZaqarError {
    /// python-zaqarclient takes a status that it does not know for success.
    pub(super) fn new(status: StatusCode, description: impl fmt::Display) -> Self {
        let known = match status {
            StatusCode::PAYLOAD_TOO_LARGE => StatusCode::BAD_REQUEST,
            StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            other => other,
        };
        Self(Problem::new(known, description))
    }

    pub(super) fn invalid(description: impl fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, description)
    }

    pub(super) fn not_found(what: &'static str) -> Self {
        ControlError::NotFound(what).into()
    }
}

impl IntoResponse for ZaqarError {
    fn into_response(self) -> Response {
        let Problem { status, detail } = self.0;
        let body = json!({"title": status.canonical_reason(), "description": detail});
        (status, Json(body)).into_response()
    }
}

impl From<Problem> for ZaqarError {
    fn from(Problem { status, detail }: Problem) -> Self {
        Self::new(status, detail)
    }
}

impl From<ControlError> for ZaqarError {
    fn from(error: ControlError) -> Self {
        Problem::from(error).into()
    }
}

impl From<Refusal> for ZaqarError {
    fn from(refusal: Refusal) -> Self {
        Problem::from(refusal).into()
    }
}

impl From<StoreError> for ZaqarError {
    fn from(error: StoreError) -> Self {
        ControlError::from(error).into()
    }
}

impl From<ChannelError> for ZaqarError {
    fn from(error: ChannelError) -> Self {
        Self::invalid(error)
    }
}
