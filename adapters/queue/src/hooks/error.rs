//! Why a request is not in its hook's format.

use std::fmt::Display;

use serde_json::error::Category;
use windrose_core::text::template::TemplateError;

/// Its `Display` holds nothing of the request, and so may stand in the status.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct FormatError {
    cause: String,
    /// It may repeat a value.
    in_full: Option<String>,
}

impl FormatError {
    pub(super) fn new(cause: impl Display) -> Self {
        Self {
            cause: cause.to_string(),
            in_full: None,
        }
    }

    /// `expected` names what the body should have been.
    pub(super) fn of_json(expected: &str, error: &serde_json::Error) -> Self {
        let in_full = format!("the body is not {expected}: {error}");
        if error.classify() != Category::Data || error.to_string().starts_with("missing field") {
            return Self::new(in_full);
        }
        Self {
            cause: format!(
                "the body is not {expected}: a wrong value at line {} column {}",
                error.line(),
                error.column()
            ),
            in_full: Some(in_full),
        }
    }

    /// Says all that is known, for the one who has sent the request.
    pub fn in_full(&self) -> &str {
        self.in_full.as_ref().unwrap_or(&self.cause)
    }
}

impl From<TemplateError> for FormatError {
    fn from(error: TemplateError) -> Self {
        Self {
            cause: error.to_string(),
            in_full: Some(error.in_full()),
        }
    }
}
