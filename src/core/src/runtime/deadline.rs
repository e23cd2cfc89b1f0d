//! Waiting for a state machine.

use std::time::Instant;

/// Waits for a state machine's next deadline: for ever, if it has none.
pub async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}
