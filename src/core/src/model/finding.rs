//! What `windrose doctor` has found.

use std::fmt;

use serde::Serialize;

/// Whether a gateway runs with the same settings. It would then hold their ports and connections.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DoctorContext {
    Running,
    Stopped,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    Warning,
    Failure,
}

#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub grade: Severity,
    /// What was tried.
    pub subject: String,
    /// Unless all is well, it ends with the remedy.
    pub detail: String,
}

impl Finding {
    pub fn of(
        subject: impl fmt::Display,
        outcome: Result<impl fmt::Display, impl fmt::Display>,
    ) -> Self {
        let (grade, detail) = match outcome {
            Ok(detail) => (Severity::Ok, detail.to_string()),
            Err(detail) => (Severity::Failure, detail.to_string()),
        };
        Self {
            grade,
            subject: subject.to_string(),
            detail,
        }
    }

    pub fn failure(subject: impl fmt::Display, detail: impl fmt::Display) -> Self {
        Self::of(subject, Err::<&str, _>(detail))
    }

    pub fn warning(subject: impl fmt::Display, detail: impl fmt::Display) -> Self {
        Self {
            grade: Severity::Warning,
            ..Self::failure(subject, detail)
        }
    }

    pub fn ok(subject: impl fmt::Display, detail: impl fmt::Display) -> Self {
        Self::of(subject, Ok::<_, &str>(detail))
    }
}
