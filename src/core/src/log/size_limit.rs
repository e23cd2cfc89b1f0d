//! Holding senders back while trimming catches up with `store.max_size`.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use hashlink::LruCache;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::store::{Batch, StoreError};

/// Beyond this, the sender who has been quiet the longest is forgotten.
const MAX_SENDERS: usize = 1024;
/// Senders give up on an answer after some tens of seconds.
const LONGEST_DELAY: Duration = Duration::from_secs(5);

/// What becomes of something that is sent to the store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Admission {
    Prompt,
    /// It is stored, and its sender is answered once there is room for more.
    Slowed,
}

/// Keeps an estimate of the store's size between two measurements.
pub(crate) struct SizeLimit {
    hasher: RandomState,
    /// It is absent while there is no limit. Only a measurement is announced.
    estimate: watch::Sender<Option<Estimate>>,
    /// Asks for a measurement.
    pub(super) exceeded: Notify,
}

struct Estimate {
    max_size: u64,
    /// Senders are held to this. It is the limit, unless the store cannot get below that yet.
    base: u64,
    /// The size that was last measured, and all that has been added since.
    bytes: u64,
    surplus_key_bytes: u64,
    /// What each sender has added lately, while the store was over its limit. The key is a hash of their address.
    added_by: LruCache<u64, u64>,
}

/// What a batch would add.
#[derive(Clone, Copy)]
struct Offer {
    bytes: u64,
    has_key: bool,
}

impl Estimate {
    fn new(max_size: u64, bytes: u64) -> Self {
        Self {
            max_size,
            base: max_size.max(bytes),
            bytes,
            surplus_key_bytes: 0,
            added_by: LruCache::new(MAX_SENDERS),
        }
    }

    /// Those who have sent much are held back first, so that the others still find room.
    fn admit(&mut self, sender: u64, offer: Offer) -> Result<Admission, StoreError> {
        let Offer { bytes, has_key } = offer;
        let added = self.added_by.get(&sender).copied().unwrap_or(0) + bytes;
        let has_sent_much = added > self.max_size / 64;
        // The gap between the two is wide, since a measurement may count a flood's last batches twice.
        let margin = self.max_size / if has_sent_much { 8 } else { 2 };
        // Trimming cannot remove young keys, so only those who would add to them are held back for them.
        let before = self.bytes + if has_key { self.surplus_key_bytes } else { 0 };
        if before > self.base && before + bytes > self.base + margin {
            return Err(StoreError::OverLimit);
        }
        self.bytes += bytes;
        if before + bytes <= self.base {
            return Ok(Admission::Prompt);
        }
        self.added_by.insert(sender, added);
        Ok(if has_sent_much {
            Admission::Slowed
        } else {
            Admission::Prompt
        })
    }
}

impl SizeLimit {
    pub(super) fn new() -> Self {
        Self {
            hasher: RandomState::new(),
            estimate: watch::Sender::default(),
            exceeded: Notify::new(),
        }
    }

    pub(crate) fn admit(&self, batch: &Batch) -> Result<Admission, StoreError> {
        let Some(first) = batch.events.first() else {
            return Ok(Admission::Prompt);
        };
        let admit = |estimate: &mut Estimate| {
            let sender = self.hasher.hash_one(&first.sender.address);
            let offer = Offer {
                bytes: batch.estimated_bytes(),
                has_key: batch.dedupe.is_some(),
            };
            estimate.admit(sender, offer)
        };
        self.add(admit).unwrap_or(Ok(Admission::Prompt))
    }

    /// Counts what the gateway writes itself, which is never refused.
    pub(crate) fn count(&self, bytes: u64) {
        self.add(|estimate| estimate.bytes += bytes);
    }

    fn add<T>(&self, change: impl FnOnce(&mut Estimate) -> T) -> Option<T> {
        self.update(|estimate| {
            let outcome = change(estimate);
            if estimate.bytes > estimate.max_size {
                self.exceeded.notify_one();
            }
            outcome
        })
    }

    fn update<T>(&self, change: impl FnOnce(&mut Estimate) -> T) -> Option<T> {
        let mut outcome = None;
        self.estimate.send_if_modified(|estimate| {
            outcome = estimate.as_mut().map(change);
            false
        });
        outcome
    }

    /// Completes once a measurement has found room, or after some seconds.
    pub(crate) fn room(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut estimate = self.estimate.subscribe();
        let has_room = |it: &Option<Estimate>| it.as_ref().is_none_or(|it| it.bytes <= it.base);
        async move {
            let _ = timeout(LONGEST_DELAY, estimate.wait_for(has_room)).await;
        }
    }

    pub(super) fn remove(&self) {
        self.estimate.send_replace(None);
    }

    /// Runs `measure`, which must count all that was admitted before its start.
    pub(super) async fn measure(
        &self,
        max_size: u64,
        measure: impl Future<Output = Result<Measurement, StoreError>>,
    ) -> Result<Measurement, StoreError> {
        let before = self.estimate.borrow().as_ref().map_or(0, |it| it.bytes);
        let measured = measure.await?;
        self.estimate.send_modify(|estimate| {
            estimate.take_if(|estimate| estimate.max_size != max_size);
            let added = estimate.as_ref().map_or(0, |it| it.bytes - before);
            let estimate = estimate.get_or_insert_with(|| Estimate::new(max_size, measured.bytes));
            estimate.bytes = measured.bytes + added;
            estimate.surplus_key_bytes = measured.surplus_key_bytes;
            estimate.base = estimate.base.min(measured.bytes).max(max_size);
        });
        Ok(measured)
    }

    /// The records alone may outgrow the limit. Senders must not then be refused for good.
    pub(super) fn note_irreducible(&self, bytes: u64) {
        self.update(|estimate| estimate.base = estimate.base.max(bytes));
    }

    /// Lets what senders have added count for half as much.
    pub(super) fn decay(&self) {
        self.update(|estimate| {
            for (_, added) in estimate.added_by.iter_mut() {
                *added /= 2;
            }
        });
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Measurement {
    /// All but the surplus of keys. No event gives way to that, or one sender's keys could push out everybody's events.
    pub(super) bytes: u64,
    /// What dedupe keys take beyond their share.
    pub(super) surplus_key_bytes: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(bytes: u64) -> Offer {
        Offer {
            bytes,
            has_key: false,
        }
    }

    #[test]
    fn a_surplus_of_keys_holds_back_only_those_who_bring_more() {
        let mut estimate = Estimate::new(64_000, 61_000);
        estimate.surplus_key_bytes = 40_000;
        let keyed = Offer {
            bytes: 100,
            has_key: true,
        };
        assert_eq!(estimate.admit(1, keyed), Err(StoreError::OverLimit));
        assert_eq!(estimate.admit(2, plain(2000)), Ok(Admission::Prompt));
    }

    #[test]
    fn one_who_floods_is_slowed_and_then_refused_while_another_is_not() {
        let mut estimate = Estimate::new(64_000, 60_000);
        let flood: Vec<_> = (0..4).map(|_| estimate.admit(1, plain(4000))).collect();
        assert_eq!(
            flood,
            [
                Ok(Admission::Prompt),
                Ok(Admission::Slowed),
                Ok(Admission::Slowed),
                Err(StoreError::OverLimit)
            ]
        );
        assert_eq!(estimate.admit(1, plain(100)), Err(StoreError::OverLimit));
        assert_eq!(estimate.admit(2, plain(100)), Ok(Admission::Prompt));

        let many = (3..100).filter(|sender| estimate.admit(*sender, plain(1000)).is_ok());
        assert_eq!(many.count(), 23);
    }

    #[test]
    fn a_store_that_starts_far_over_its_limit_still_takes_events() {
        let mut estimate = Estimate::new(64_000, 1_000_000);
        assert_eq!(estimate.admit(1, plain(100)), Ok(Admission::Prompt));
    }
}
