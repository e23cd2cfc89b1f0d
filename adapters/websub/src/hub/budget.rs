//! Keeping callers from using verifications to flood a third party.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use windrose_core::model::{Digest, PrincipalName};
use windrose_core::runtime::RateLimit;

const AT_ONCE: usize = 1024;
/// How many a host may leave unconfirmed in a row, and how soon it may be sent one more.
const BURST: u32 = 100;
const PACE: Duration = Duration::from_secs(6);

pub(super) struct Budget {
    /// For strangers, and for principals.
    turns: [Arc<Semaphore>; 2],
    unconfirmed: RateLimit<Digest>,
}

impl Budget {
    pub(super) fn new() -> Self {
        Self { turns: [AT_ONCE; 2].map(Semaphore::new).map(Arc::new), unconfirmed: RateLimit::new(BURST, PACE * BURST) }
    }

    pub(super) fn spend(&self, account: Digest, asker: Option<&PrincipalName>) -> Option<OwnedSemaphorePermit> {
        let turn = Arc::clone(&self.turns[usize::from(asker.is_some())]).try_acquire_owned().ok()?;
        self.unconfirmed.admits(account).then_some(turn)
    }

    /// A request that its callback confirmed was wanted.
    pub(super) fn refund(&self, account: Digest) {
        self.unconfirmed.refund(&account);
    }
}
