//! How a store answers, and how it fails.

use std::fmt;

use futures::future::BoxFuture;

use super::decode::DecodeError;
use crate::runtime::StartError;

/// The answer to something that a store was asked.
pub type StoreFuture<T> = BoxFuture<'static, Result<T, StoreError>>;

/// Our own trouble: the sender did nothing wrong and should try again.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    #[error("the store has more to write than it can keep up with")]
    Busy,
    #[error("the gateway has no copy of the directory yet")]
    AwaitsDirectory,
    #[error("the store's disk is nearly full")]
    Full,
    #[error("events come faster than the store can make room for them under `store.max_size`")]
    OverLimit,
    #[error("the gateway is cut off from its store: {0}")]
    CutOff(String),
    #[error("{what} {cause}")]
    Undecodable { what: String, cause: DecodeError },
    /// Unlike the others, this one is not worth another try.
    #[error("the store takes {0} bytes at once; send less")]
    TooLarge(usize),
    #[error("the store failed: {0}")]
    Failed(String),
}

impl StoreError {
    pub fn failed(cause: impl fmt::Display) -> Self {
        Self::Failed(cause.to_string())
    }

    pub fn undecodable_record(key: &str, cause: DecodeError) -> Self {
        Self::Undecodable {
            what: format!("the record {key:?}"),
            cause,
        }
    }
}

impl From<StoreError> for StartError {
    fn from(error: StoreError) -> Self {
        Self::new(error)
    }
}
