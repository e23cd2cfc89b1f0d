//! Writing the records that decisions rest on, so that they hold on every gateway and no outdated one is written.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::store::{Expect, Store, StoreError};
use crate::runtime::HeldLease;

/// Writers of one record take turns, so a second attempt is rare.
const MAX_ATTEMPTS: usize = 16;

/// Knows the cluster's locks that this gateway's tasks believe that they hold.
///
/// A gateway that is frozen or cut off in the middle of a change loses its lock, and another may then change what the
/// first has read. So nothing is written from then until the task has let go of that lock.
#[derive(Default)]
pub(crate) struct Fence {
    locks: Mutex<Vec<Weak<HeldLease>>>,
}

impl Fence {
    /// The lock counts until the last of its owners has dropped it.
    pub(crate) fn add(&self, lock: &Arc<HeldLease>) {
        let mut locks = self.locks.lock();
        locks.retain(|lock| lock.strong_count() > 0);
        locks.push(Arc::downgrade(lock));
    }

    fn require_no_lost_lock(&self) -> Result<(), StoreError> {
        let locks = self.locks.lock();
        if locks
            .iter()
            .filter_map(Weak::upgrade)
            .any(|lock| lock.has_ended())
        {
            return Err(StoreError::CutOff(
                "its lock ran out in the middle of a change".into(),
            ));
        }
        Ok(())
    }

    /// Sets a record, or deletes it for `None`.
    pub(crate) async fn write(
        &self,
        store: &dyn Store,
        key: String,
        value: Option<Vec<u8>>,
    ) -> Result<Written, StoreError> {
        if store.shared().is_none() {
            store.swap(key, Expect::Anything, value).await?;
            return Ok(Written(None));
        }
        for _ in 0..MAX_ATTEMPTS {
            // A write may leave a frozen process late. It then fails if the lock's next holder has written the record.
            let known = store.record(key.clone()).await?;
            let expected = known.map_or(Expect::Absent, |record| Expect::Revision(record.revision));
            self.require_no_lost_lock()?;
            if store.swap(key.clone(), expected, value.clone()).await? {
                return Ok(Written(Some((key, value))));
            }
        }
        Err(StoreError::Busy)
    }
}

/// A record's new value, if other gateways share the store. Put it into effect, and then call [`await_everywhere`].
#[must_use]
pub(crate) struct Written(Option<(String, Option<Vec<u8>>)>);

/// Waits until what this gateway has written holds on each other one that still serves.
///
/// A gateway that was frozen may have put its write into effect after a later one of another's. That is made good first.
pub(crate) async fn await_everywhere(
    store: &dyn Store,
    written: impl IntoIterator<Item = Written>,
) {
    let Some(shared) = store.shared() else {
        return;
    };
    for (key, value) in written.into_iter().filter_map(|Written(record)| record) {
        shared.report_if_replaced(&key, value.as_deref());
    }
    shared.await_others().await;
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;

    #[test]
    fn a_lost_lock_stops_writes_until_it_is_let_go() {
        let fence = Fence::default();
        let lock = HeldLease::new(Instant::now() + Duration::from_secs(3600));
        fence.add(&lock);
        assert_eq!(fence.require_no_lost_lock(), Ok(()));
        lock.end();
        assert!(fence.require_no_lost_lock().is_err());
        drop(lock);
        assert_eq!(fence.require_no_lost_lock(), Ok(()));
    }
}
