//! How long to wait before trying again.

use std::time::Duration;

/// Waits that double up to a limit, with jitter so that those who failed together part.
#[derive(Debug, Clone)]
pub struct Backoff {
    first: Duration,
    limit: Duration,
    next: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, limit: Duration) -> Self {
        Self {
            first,
            limit,
            next: first,
        }
    }

    /// The waits for reaching a peer again: an attempt is cheap, and people are waiting.
    pub const fn reconnecting() -> Self {
        Self::new(Duration::from_millis(250), Duration::from_secs(5))
    }

    pub fn next_wait(&mut self) -> Duration {
        let wait = self.next;
        self.next = wait.saturating_mul(2).min(self.limit);
        wait.mul_f64(rand::random_range(0.75..=1.0))
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_limit_and_start_over() {
        let mut backoff = Backoff::new(Duration::from_secs(4), Duration::from_secs(20));
        for most in [4.0, 8.0, 16.0, 20.0, 20.0] {
            assert!((most * 0.75..=most).contains(&backoff.next_wait().as_secs_f64()));
        }
        backoff.reset();
        assert!(backoff.next_wait() <= Duration::from_secs(4));
    }
}
