//! Keeping callers from using verifications to flood a third party.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hashlink::LruCache;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use windrose_core::{Digest, PrincipalName};

const AT_ONCE: usize = 1024;
/// How many a host may leave unconfirmed in a row, and how soon it may be sent one more.
const BURST: u32 = 100;
const PACE: Duration = Duration::from_secs(6);
const COUNTED: usize = 16 * 1024;

pub(super) struct Budget {
    /// For strangers, and for principals.
    turns: [Arc<Semaphore>; 2],
    /// When each account's unconfirmed requests would have ended at that pace.
    paced_until: Mutex<LruCache<Digest, Instant>>,
}

impl Budget {
    pub(super) fn new() -> Self {
        Self { turns: [AT_ONCE; 2].map(Semaphore::new).map(Arc::new), paced_until: Mutex::new(LruCache::new(COUNTED)) }
    }

    pub(super) fn spend(
        &self,
        account: Digest,
        asker: Option<&PrincipalName>,
        now: Instant,
    ) -> Option<OwnedSemaphorePermit> {
        let mut paces = self.paced_until.lock();
        let until = paces.get(&account).map_or(now, |until| now.max(*until)) + PACE;
        let turn = Arc::clone(&self.turns[usize::from(asker.is_some())])
            .try_acquire_owned()
            .ok()
            .filter(|_| until <= now + PACE * BURST)?;
        paces.insert(account, until);
        Some(turn)
    }

    /// A request that its callback confirmed was wanted.
    pub(super) fn refund(&self, account: Digest) {
        if let Some(until) = self.paced_until.lock().get_mut(&account) {
            *until = until.checked_sub(PACE).unwrap_or(*until);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unconfirmed_requests_use_up_an_account() {
        let (budget, start, account) = (Budget::new(), Instant::now(), Digest::of(&[]));
        assert_eq!(
            (0..500).filter_map(|_| budget.spend(account, None, start)).map(|_| budget.refund(account)).count(),
            500
        );
        let allowed =
            |second| (0..500).filter_map(|_| budget.spend(account, None, start + Duration::from_secs(second))).count();
        assert_eq!([allowed(0), allowed(5), allowed(60)], [100, 0, 10]);
    }
}
