//! Why a request got no answer.

use std::error::Error;

/// No variant's text holds the URL's path, which is often a key.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum RequestError {
    #[error("that is a private address; the operator can list it in `http.allow_outbound`")]
    Private,
    #[error("it redirects to another origin; give the new address in its place")]
    Moved,
    #[error("its answer is too long")]
    TooLong,
    #[error("{0}")]
    Unreachable(String),
}

impl RequestError {
    /// Gives the guard's own error if that caused the failure, and otherwise the innermost cause.
    pub(super) fn caused_by(mut cause: &(dyn Error + 'static)) -> Self {
        loop {
            if let Some(ours) = cause.downcast_ref::<Self>() {
                return ours.clone();
            }
            match cause.source() {
                Some(source) => cause = source,
                None => return Self::Unreachable(cause.to_string()),
            }
        }
    }
}
