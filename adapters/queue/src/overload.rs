//! Telling a tool to try again.

use axum::http::StatusCode;
use windrose_http::Problem;

/// Alertmanager, like most tools, tries again only after a 5xx.
pub(crate) fn to_be_retried(problem: Problem) -> Problem {
    match problem.status {
        StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT => Problem {
            status: StatusCode::SERVICE_UNAVAILABLE,
            ..problem
        },
        _ => problem,
    }
}
