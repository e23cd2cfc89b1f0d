//! Why a request is refused.

use crate::ingest::Refusal;
use crate::log::store::StoreError;
use crate::model::Reason;
use crate::policy::{Decision, EndpointError};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ControlError {
    #[error("not allowed: {0}")]
    Denied(String),
    /// The thing does not exist, or the caller may not know of it.
    #[error("there is no such {0}")]
    NotFound(&'static str),
    #[error("{0}")]
    Invalid(Reason),
    #[error("{0}")]
    Conflict(String),
    /// The version that the caller named is not the current one.
    #[error("{0}")]
    Outdated(&'static str),
    #[error("{0}")]
    TooMany(String),
    #[error("{0}; try again")]
    Unavailable(#[from] StoreError),
}

impl ControlError {
    pub fn invalid(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Invalid(Reason::new(cause))
    }
}

impl From<Decision> for ControlError {
    fn from(refusal: Decision) -> Self {
        Refusal::from(refusal).into()
    }
}

impl From<Refusal> for ControlError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Unavailable(error) => Self::Unavailable(error),
            Refusal::Denied(why) => Self::Denied(why),
            Refusal::UnknownMessage => Self::NotFound(
                "message, or it has passed its `retain` time, or it is not yours to see",
            ),
            other => Self::invalid(other),
        }
    }
}

impl From<EndpointError> for ControlError {
    fn from(error: EndpointError) -> Self {
        Self::invalid(error)
    }
}

pub(crate) type ControlResult<T> = Result<T, ControlError>;
