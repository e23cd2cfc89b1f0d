//! Keeping callers from using verifications to flood a third party.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use windrose_core::model::{Digest, PrincipalName};
use windrose_core::runtime::RateLimit;

const MAX_IN_FLIGHT: usize = 1024;
/// A host may leave this many requests unconfirmed in a row, and is then sent one more in each
/// interval.
const BURST: u32 = 100;
const REFILL_INTERVAL: Duration = Duration::from_secs(6);

pub(super) struct Budget {
    /// The first is for anonymous callers and the second for principals, so that neither can shut
    /// the other out.
    permits: [Arc<Semaphore>; 2],
    unconfirmed: RateLimit<Digest>,
}

impl Budget {
    pub(super) fn new() -> Self {
        Self {
            permits: [MAX_IN_FLIGHT; 2].map(Semaphore::new).map(Arc::new),
            unconfirmed: RateLimit::new(BURST, REFILL_INTERVAL * BURST),
        }
    }

    pub(super) fn spend(
        &self,
        account: Digest,
        asker: Option<&PrincipalName>,
    ) -> Option<OwnedSemaphorePermit> {
        let permit = Arc::clone(&self.permits[usize::from(asker.is_some())])
            .try_acquire_owned()
            .ok()?;
        self.unconfirmed.admits(account).then_some(permit)
    }

    /// A request that its callback confirmed was wanted.
    pub(super) fn refund(&self, account: Digest) {
        self.unconfirmed.refund(&account);
    }
}
