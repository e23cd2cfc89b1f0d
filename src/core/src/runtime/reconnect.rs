//! Spacing the attempts to reach a peer.

use std::time::{Duration, Instant};

use super::backoff::Backoff;

/// Says how long to wait after each failure, so that a failing peer is not flooded.
///
/// The waits grow until a connection has lasted for `stable_after`. A peer that accepts each
/// connection and drops it at once is thus not tried any faster. It is handed the time.
#[derive(Debug, Clone)]
pub struct Reconnector {
    backoff: Backoff,
    stable_after: Duration,
    connected_since: Option<Instant>,
}

impl Reconnector {
    pub const fn new(backoff: Backoff, stable_after: Duration) -> Self {
        Self {
            backoff,
            stable_after,
            connected_since: None,
        }
    }

    /// It may be called for each sign of life. The first after a failure counts.
    pub fn handle_connected(&mut self, now: Instant) {
        self.connected_since.get_or_insert(now);
    }

    /// Takes a failed attempt or a lost connection, and gives the wait before the next attempt.
    pub fn handle_failure(&mut self, now: Instant) -> Duration {
        if let Some(since) = self.connected_since.take()
            && now.duration_since(since) >= self.stable_after
        {
            self.backoff.reset();
        }
        self.backoff.next_wait()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn only_a_connection_that_lasts_shortens_the_wait() {
        let mut reconnector = Reconnector::new(Backoff::new(SECOND, 60 * SECOND), 10 * SECOND);
        let start = Instant::now();
        assert!(reconnector.handle_failure(start) <= SECOND);
        reconnector.handle_connected(start);
        assert!(reconnector.handle_failure(start + 9 * SECOND) > SECOND);
        reconnector.handle_connected(start + 10 * SECOND);
        reconnector.handle_connected(start + 19 * SECOND);
        assert!(reconnector.handle_failure(start + 20 * SECOND) <= SECOND);
    }
}
