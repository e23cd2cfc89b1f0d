//! Failing to start.

use std::fmt;

/// Something that the operator must mend before the gateway can run.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StartError(String);

impl StartError {
    pub fn new(message: impl fmt::Display) -> Self {
        Self(message.to_string())
    }
}
