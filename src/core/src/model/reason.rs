//! Why input is refused, with its cause.

use std::error::Error;
use std::sync::Arc;

/// An error of any type, or mere words, in a form that can be cloned and compared.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct Reason(Arc<dyn Error + Send + Sync>);

impl Reason {
    pub fn new(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self(cause.into().into())
    }

    /// Gives the cause, if it is of this type.
    pub fn cause_as<E: Error + 'static>(&self) -> Option<&E> {
        self.0.downcast_ref()
    }
}

/// Two reasons are equal if they read the same.
impl PartialEq for Reason {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl Eq for Reason {}
