//! Limiting how often each of many callers may do something.

use std::hash::Hash;
use std::num::NonZeroU32;
use std::time::Duration;

use governor::clock::{Clock, MonotonicClock};
use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use hashlink::LruCache;
use parking_lot::Mutex;

/// Strangers choose the keys, so the least recent are forgotten.
const MAX_KEYS: usize = 65_536;

pub struct RateLimit<K, C: Clock = MonotonicClock> {
    quota: Quota,
    clock: C,
    accounts: Mutex<LruCache<K, Account<C>>>,
}

struct Account<C: Clock> {
    limiter: RateLimiter<NotKeyed, InMemoryState, C, NoOpMiddleware<C::Instant>>,
    refunds: u32,
}

impl<K: Hash + Eq, C: Clock + Clone + Default> RateLimit<K, C> {
    /// Each key may have `count` at once, and regains them evenly over `period`.
    pub fn new(count: u32, period: Duration) -> Self {
        let count = NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN);
        let quota = Quota::with_period(period / count.get())
            .unwrap_or(Quota::per_second(count))
            .allow_burst(count);
        Self {
            quota,
            clock: C::default(),
            accounts: Mutex::new(LruCache::new(MAX_KEYS)),
        }
    }

    /// Counts one, unless the key is over its limit.
    pub fn admits(&self, key: K) -> bool {
        let new = || Account {
            limiter: RateLimiter::direct_with_clock(self.quota, self.clock.clone()),
            refunds: 0,
        };
        let mut accounts = self.accounts.lock();
        let account = accounts.entry(key).or_insert_with(new);
        if account.refunds > 0 {
            account.refunds -= 1;
            return true;
        }
        account.limiter.check().is_ok()
    }

    /// Takes back one that was admitted.
    pub fn refund(&self, key: &K) {
        if let Some(account) = self.accounts.lock().get_mut(key) {
            account.refunds = self.quota.burst_size().get().min(account.refunds + 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use governor::clock::FakeRelativeClock;

    use super::*;

    #[test]
    fn each_key_gets_its_rate_and_its_refunds() {
        let limit: RateLimit<&str, FakeRelativeClock> = RateLimit::new(10, Duration::from_secs(1));
        let admitted = |key| (0..50).filter(|_| limit.admits(key)).count();
        assert_eq!([admitted("a"), admitted("a"), admitted("b")], [10, 0, 10]);
        limit.clock.advance(Duration::from_millis(300));
        limit.refund(&"a");
        assert_eq!([admitted("a"), admitted("b")], [4, 3]);
    }
}
