//! Leases. One is a record that its holder keeps writing. No two clocks are compared.

use std::time::{Duration, Instant};

use crate::log::Log;
use crate::log::store::{Expect, Record, StoreError};
use crate::log::stored::tables::LEASES;
use crate::log::stored::{Holder, Key};

/// One claimant's handle on a lease.
///
/// - Every write names the revision that was read, so only one of two claimants succeeds.
/// - A holder's own term ends before any other may take the lease.
pub(crate) struct Lease {
    key: Key<Holder>,
    holder: Holder,
    term: Duration,
}

impl Lease {
    pub(crate) fn new(name: &str, term: Duration) -> Self {
        Self {
            key: LEASES.key(name),
            holder: Holder(rand::random()),
            term,
        }
    }

    /// Whether nobody else holds it.
    pub(crate) async fn is_open(&self, log: &Log) -> Result<bool, StoreError> {
        Ok(self.opening(log).await?.is_some())
    }

    /// Takes or renews it, and tells until when no other can. It gives `None` if another has it.
    pub(crate) async fn take(&self, log: &Log) -> Result<Option<Instant>, StoreError> {
        let began = Instant::now();
        let Some(expected) = self.opening(log).await? else {
            return Ok(None);
        };
        // Others count from later. The rest allows for clocks that run at different rates.
        let until = began + self.term.mul_f32(0.95);
        let is_taken = log
            .records
            .put_if(&self.key, expected, &self.holder)
            .await?;
        Ok(is_taken.then_some(until))
    }

    /// Gives the lease up. If that fails, the lease runs out.
    pub(crate) async fn give_up(&self, log: &Log) {
        if let Ok(Some(expected @ Expect::Revision(_))) = self.opening(log).await {
            let _ = log.records.delete_if(&self.key, expected).await;
        }
    }

    /// How its record must stand for us to write it. There is no answer while another holds it.
    async fn opening(&self, log: &Log) -> Result<Option<Expect>, StoreError> {
        let record = log.store.record(self.key.as_str().to_owned()).await?;
        let age = log
            .store
            .shared()
            .and_then(|shared| shared.age_of(self.key.as_str()));
        Ok(self.opening_in(record.as_ref(), age))
    }

    /// `age` is how long this gateway has seen the record unchanged.
    fn opening_in(&self, record: Option<&Record>, age: Option<Duration>) -> Option<Expect> {
        let Some(record) = record else {
            return Some(Expect::Absent);
        };
        let is_ours =
            serde_json::from_slice(&record.value).is_ok_and(|holder: Holder| holder == self.holder);
        let has_run_out = age > Some(self.term);
        (is_ours || has_run_out).then_some(Expect::Revision(record.revision))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::testing::MemoryStore;

    const TERM: Duration = Duration::from_secs(10);

    async fn two_leases() -> (Log, Lease, Lease) {
        let log = Log::open(Arc::new(MemoryStore::default())).await.unwrap();
        (log, Lease::new("work", TERM), Lease::new("work", TERM))
    }

    #[tokio::test]
    async fn only_its_holder_renews_it_or_gives_it_up() {
        let (log, first, second) = two_leases().await;
        assert!(first.take(&log).await.unwrap().is_some());
        second.give_up(&log).await;
        assert_eq!(second.take(&log).await, Ok(None));
        assert!(first.take(&log).await.unwrap().is_some());
        first.give_up(&log).await;
        assert!(second.take(&log).await.unwrap().is_some());
        assert_eq!(first.is_open(&log).await, Ok(false));
    }

    #[tokio::test]
    async fn its_holder_stops_before_another_may_take_it() {
        let (log, first, second) = two_leases().await;
        let until = first.take(&log).await.unwrap().unwrap();
        let held_for = until - Instant::now();
        let record = log
            .store
            .record(first.key.as_str().to_owned())
            .await
            .unwrap();
        assert!(held_for < TERM);
        assert_eq!(second.opening_in(record.as_ref(), Some(TERM)), None);
        assert!(
            second
                .opening_in(record.as_ref(), Some(TERM + Duration::from_millis(1)))
                .is_some()
        );
    }

    #[tokio::test]
    async fn a_late_renewal_beats_a_takeover_that_was_decided_before_it() {
        let (log, first, second) = two_leases().await;
        first.take(&log).await.unwrap();
        let record = log
            .store
            .record(first.key.as_str().to_owned())
            .await
            .unwrap();
        let expected = second.opening_in(record.as_ref(), Some(2 * TERM)).unwrap();
        first.take(&log).await.unwrap();
        assert_eq!(
            log.records
                .put_if(&second.key, expected, &second.holder)
                .await,
            Ok(false)
        );
    }
}
