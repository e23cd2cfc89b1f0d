//! Why a link cannot follow its feed.

use std::time::Duration;

use axum::http::StatusCode;
use windrose_core::ingest::Refusal;
use windrose_core::log::store::StoreError;
use windrose_core::runtime::StartError;
use windrose_http::RequestError;

use crate::document::DocumentError;

#[derive(Debug, thiserror::Error)]
pub(super) enum FollowError {
    #[error("cannot fetch it: {0}")]
    Fetch(#[source] RequestError),
    #[error("it answered {status}")]
    Status {
        status: StatusCode,
        retry_after: Option<Duration>,
    },
    #[error("it serves no feed, and names none; check `remote`")]
    NoFeed,
    #[error("its entries are held: {0}")]
    Denied(#[source] Refusal),
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error(transparent)]
    StoredUrl(#[from] url::ParseError),
    #[error(transparent)]
    Document(#[from] DocumentError),
    #[error(transparent)]
    Token(#[from] StartError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl FollowError {
    /// Returns how long the server has asked to be left alone, if it has.
    pub(super) fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Status { retry_after, .. } => *retry_after,
            _ => None,
        }
    }
}
