//! Keeping the policy in memory and in the store alike.
//!
//! A record is synced before it takes effect, so nobody is told of a grant that a crash could undo.

use std::sync::Arc;

use futures::future::{BoxFuture, join_all};
use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::{Notify, watch};

use super::handle::Log;
use super::store::{DecodeError, Record, StoreError, StoreFuture, decode};
use super::stored::StoredPolicy;
use super::stored::tables::POLICY;
use crate::policy::{Directory, Effect, PolicyRecord, PolicyState, SiteSettings, Subscription};

const AT_ONCE: usize = 256;
const LOADED_AT_ONCE: usize = 4096;

/// A write that an effect calls for. Only the gateway that made the change does it.
pub(crate) type FollowUp = BoxFuture<'static, ()>;

/// A later layer that acts on changes of the policy.
pub(crate) trait EffectHandler: Send + Sync {
    /// It is called with the policy locked for writing, so it must be quick and must not lock that
    /// again.
    fn handle(&self, state: &PolicyState, effect: Effect) -> Option<FollowUp>;
}

/// The policy in memory, and its records in the store.
///
/// - A record is added in memory only if its write has succeeded.
/// - The effects of a change are handled before any reader sees the new state.
pub(crate) struct PolicyStore {
    log: Arc<Log>,
    state: RwLock<PolicyState>,
    handler: Arc<dyn EffectHandler>,
    /// Marks each change.
    pub(crate) changes: watch::Sender<()>,
    /// Marks each change of who may read what, before any event is handed over under the new rules.
    pub(crate) readers_changed: watch::Sender<()>,
    pub(crate) retain_changed: Notify,
}

impl PolicyStore {
    pub(crate) fn new(log: Arc<Log>, handler: Arc<dyn EffectHandler>) -> Self {
        Self {
            log,
            state: RwLock::default(),
            handler,
            changes: watch::Sender::default(),
            readers_changed: watch::Sender::default(),
            retain_changed: Notify::new(),
        }
    }

    /// Never hold two of these at once: a waiting writer would come between.
    pub(crate) fn read(&self) -> RwLockReadGuard<'_, PolicyState> {
        self.state.read()
    }

    /// Returns once the rules can be asked about everybody.
    pub(crate) async fn await_directory(&self) {
        if self.read().directory.awaits_copy() {
            let mut changes = self.changes.subscribe();
            let _ = changes
                .wait_for(|()| !self.read().directory.awaits_copy())
                .await;
        }
    }

    pub(crate) fn setup(&self) -> Arc<SiteSettings> {
        Arc::clone(&self.read().setup)
    }

    /// Changes the policy in memory alone, for settings or for what is stored already.
    pub(crate) fn apply(
        &self,
        change: impl FnOnce(&mut PolicyState) -> Vec<Effect>,
    ) -> Vec<FollowUp> {
        let mut state = self.state.write();
        let mut follow_ups = Vec::new();
        for effect in change(&mut state) {
            match effect {
                Effect::ReadersChanged => self.readers_changed.send_replace(()),
                Effect::RetentionChanged => self.retain_changed.notify_one(),
                effect => follow_ups.extend(self.handler.handle(&state, effect)),
            }
        }
        drop(state);
        self.changes.send_replace(());
        follow_ups
    }

    /// Adds the stored records, a page at a time, so that a large site's records are not all in
    /// memory twice.
    pub(crate) async fn load(&self) -> Result<(), StoreError> {
        let mut after = String::new();
        loop {
            let store = &self.log.store;
            let prefix = POLICY.prefix().into();
            let records = store.records_after(prefix, after, LOADED_AT_ONCE).await?;
            let Some(last) = records.last() else {
                return Ok(());
            };
            after = last.key.clone();
            for record in &records {
                let policy_record = decode_policy_record(record, &self.read().directory)?;
                self.apply(|state| state.add(policy_record));
            }
        }
    }

    /// Records that are given together share a sync, but a crash may keep only some of them.
    pub(crate) async fn record(&self, policy_records: Vec<PolicyRecord>) -> Result<(), StoreError> {
        for group in policy_records.chunks(AT_ONCE) {
            let corrected = self.write_and_add(group).await?;
            self.write_and_add(&corrected).await?;
        }
        Ok(())
    }

    /// Returns the records that had to be corrected on the way, and so need writing again.
    async fn write_and_add(
        &self,
        policy_records: &[PolicyRecord],
    ) -> Result<Vec<PolicyRecord>, StoreError> {
        let writes = policy_records
            .iter()
            .map(|policy_record| self.put(policy_record));
        let (written, outcome) = split_by_outcome(policy_records, join_all(writes).await);
        let mut corrected = Vec::new();
        let follow_ups = self.apply(|state| {
            let mut effects = Vec::new();
            for policy_record in written {
                let correction = state.starting_now(policy_record, self.log.head());
                let added = correction.as_ref().unwrap_or(policy_record);
                effects.extend(state.add(added.clone()));
                corrected.extend(correction);
            }
            effects
        });
        join_all(follow_ups).await;
        outcome.map(|()| corrected)
    }

    /// Replaces a subscription, so that no event falls between the two. A crash may leave both, and
    /// an endpoint gets an event once anyway.
    pub(crate) async fn replace_subscription(
        &self,
        old: Arc<Subscription>,
        new: Arc<Subscription>,
    ) -> Result<(), StoreError> {
        let policy_record = PolicyRecord::Subscription(Arc::clone(&new));
        self.put(&policy_record).await?;
        let follow_ups = self.apply(|state| state.replace(old.id, &new));
        join_all(follow_ups).await;
        if old.id == new.id {
            Ok(())
        } else {
            self.erase(vec![PolicyRecord::Subscription(old)]).await
        }
    }

    pub(crate) async fn erase(&self, policy_records: Vec<PolicyRecord>) -> Result<(), StoreError> {
        for group in policy_records.chunks(AT_ONCE) {
            let deletions = group
                .iter()
                .map(|policy_record| self.log.records.delete(&POLICY.key(policy_record)));
            let (erased, outcome) = split_by_outcome(group, join_all(deletions).await);
            let follow_ups = self.apply(|state| {
                erased
                    .into_iter()
                    .flat_map(|policy_record| state.remove(policy_record))
                    .collect()
            });
            join_all(follow_ups).await;
            outcome?;
        }
        Ok(())
    }

    fn put(&self, record: &PolicyRecord) -> StoreFuture<()> {
        let stored = StoredPolicy(record.clone());
        self.log.records.put(&POLICY.key(record), &stored)
    }
}

/// Gives the records whose writes succeeded, and the first failure.
fn split_by_outcome(
    policy_records: &[PolicyRecord],
    outcomes: Vec<Result<(), StoreError>>,
) -> (Vec<&PolicyRecord>, Result<(), StoreError>) {
    let mut succeeded = Vec::new();
    let mut first_failure = Ok(());
    for (policy_record, outcome) in policy_records.iter().zip(outcomes) {
        match outcome {
            Ok(()) => succeeded.push(policy_record),
            Err(error) => first_failure = first_failure.and(Err(error)),
        }
    }
    (succeeded, first_failure)
}

pub(crate) fn decode_policy_record(
    record: &Record,
    directory: &Directory,
) -> Result<PolicyRecord, StoreError> {
    let undecodable = |cause| StoreError::undecodable_record(&record.key, cause);
    let StoredPolicy(policy_record) = decode(&record.value).map_err(undecodable)?;
    if policy_record.is_understood(directory) {
        Ok(policy_record)
    } else {
        Err(undecodable(DecodeError::Newer))
    }
}
