//! Why a linked queue cannot be used.

use axum::http::StatusCode;
use serde_json::Value;
use windrose_core::ingest::Refusal;
use windrose_core::log::store::StoreError;
use windrose_core::runtime::StartError;
use windrose_http::{HttpResponse, RequestError};

#[derive(Debug, thiserror::Error)]
pub(super) enum LinkError {
    #[error("cannot ask it: {0}")]
    Request(#[source] RequestError),
    /// `doctor` adds advice, since the link may never have worked.
    #[error("cannot ask it: {0}; check `remote`")]
    Unreachable(#[source] RequestError),
    #[error(transparent)]
    Body(RequestError),
    #[error("it answered {status}: {detail:.200}")]
    Status { status: StatusCode, detail: String },
    #[error("its answer is not a queue's; check `remote`")]
    NotAQueue(#[source] serde_json::Error),
    #[error("its answer is not a gateway's; check `remote`")]
    NotAGateway,
    #[error("its messages wait there: {0}")]
    Denied(#[source] Refusal),
    #[error(transparent)]
    Credentials(#[from] StartError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl LinkError {
    /// Zaqar explains a refusal in `description`, and a gateway in `detail`.
    pub(super) fn from_status(answer: &HttpResponse) -> Self {
        let bytes = answer.body.as_deref().unwrap_or_default();
        let body: Value = serde_json::from_slice(bytes).unwrap_or_default();
        let detail = body["description"].as_str().or(body["detail"].as_str());
        let detail = detail.unwrap_or("check `remote`, `project` and `token`");
        Self::Status {
            status: answer.status,
            detail: detail.into(),
        }
    }
}
