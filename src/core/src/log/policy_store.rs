//! Keeping the policy in memory and in the store alike.
//!
//! A record is synced before it takes effect, so nobody is told of a grant that a crash could undo.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::{BoxFuture, join, join_all};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::{Notify, watch};

use super::fence::{Written, await_everywhere};
use super::handle::Log;
use super::store::{DecodeError, Record, StoreError, decode};
use super::stored::StoredPolicy;
use super::stored::tables::POLICY;
use crate::model::Channel;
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
/// - In a cluster, a change returns only once it holds on every gateway that still serves.
/// - The effects of a change are handled before any reader sees the new state.
pub(crate) struct PolicyStore {
    log: Arc<Log>,
    state: RwLock<PolicyState>,
    handler: Arc<dyn EffectHandler>,
    /// Marks each change.
    pub(crate) changes: watch::Sender<()>,
    /// Marks each change of who may read what, before any event is handed over under the new rules.
    pub(crate) readers_changed: watch::Sender<()>,
    /// The subtrees in which a `retain` may have changed since they were last taken.
    changed_retains: Mutex<BTreeSet<Channel>>,
    retain_changed: Notify,
}

impl PolicyStore {
    pub(crate) fn new(log: Arc<Log>, handler: Arc<dyn EffectHandler>) -> Self {
        Self {
            log,
            state: RwLock::default(),
            handler,
            changes: watch::Sender::default(),
            readers_changed: watch::Sender::default(),
            changed_retains: Mutex::default(),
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
        state.generation.advance();
        let mut follow_ups = Vec::new();
        for effect in change(&mut state) {
            match effect {
                Effect::ReadersChanged => self.readers_changed.send_replace(()),
                Effect::RetentionChanged(top) => self.note_retain_change(top),
                effect => follow_ups.extend(self.handler.handle(&state, effect)),
            }
        }
        drop(state);
        self.changes.send_replace(());
        follow_ups
    }

    fn note_retain_change(&self, top: Channel) {
        let mut changed = self.changed_retains.lock();
        if !top.lineage().any(|key| changed.contains(key)) {
            changed.insert(top);
        }
        self.retain_changed.notify_one();
    }

    /// Waits for changes that may concern a `retain`, and gives their subtrees. It suits one caller.
    pub(crate) async fn retain_changes(&self) -> BTreeSet<Channel> {
        self.retain_changed.notified().await;
        std::mem::take(&mut self.changed_retains.lock())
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
            if !corrected.is_empty() {
                self.write_and_add(&corrected).await?;
            }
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
        let outcomes = Outcomes::of(policy_records, join_all(writes).await);
        let mut corrected = Vec::new();
        let follow_ups = self.apply(|state| {
            let mut effects = Vec::new();
            for policy_record in outcomes.succeeded {
                let correction = state.starting_now(policy_record, self.log.head());
                let added = correction.as_ref().unwrap_or(policy_record);
                effects.extend(state.add(added.clone()));
                corrected.extend(correction);
            }
            effects
        });
        self.finish(follow_ups, outcomes.written).await;
        outcomes.first_failure.map(|()| corrected)
    }

    /// Replaces a subscription, so that no event falls between the two. A crash may leave both, and
    /// an endpoint gets an event once anyway.
    pub(crate) async fn replace_subscription(
        &self,
        old: Arc<Subscription>,
        new: Arc<Subscription>,
    ) -> Result<(), StoreError> {
        let policy_record = PolicyRecord::Subscription(Arc::clone(&new));
        let written = self.put(&policy_record).await?;
        let follow_ups = self.apply(|state| state.replace(old.id, &new));
        self.finish(follow_ups, vec![written]).await;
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
                .map(|policy_record| self.write(policy_record, None));
            let outcomes = Outcomes::of(group, join_all(deletions).await);
            let follow_ups = self.apply(|state| {
                outcomes
                    .succeeded
                    .into_iter()
                    .flat_map(|policy_record| state.remove(policy_record))
                    .collect()
            });
            self.finish(follow_ups, outcomes.written).await;
            outcomes.first_failure?;
        }
        Ok(())
    }

    async fn put(&self, record: &PolicyRecord) -> Result<Written, StoreError> {
        let value =
            serde_json::to_vec(&StoredPolicy(record.clone())).map_err(StoreError::failed)?;
        self.write(record, Some(value)).await
    }

    async fn write(
        &self,
        record: &PolicyRecord,
        value: Option<Vec<u8>>,
    ) -> Result<Written, StoreError> {
        let key = POLICY.key(record).as_str().to_owned();
        self.log.fence.write(&*self.log.store, key, value).await
    }

    /// Call this before anybody is told that a change has been made.
    async fn finish(&self, follow_ups: Vec<FollowUp>, written: Vec<Written>) {
        join(
            await_everywhere(&*self.log.store, written),
            join_all(follow_ups),
        )
        .await;
    }
}

/// What has become of the writes of several records.
struct Outcomes<'a> {
    succeeded: Vec<&'a PolicyRecord>,
    written: Vec<Written>,
    first_failure: Result<(), StoreError>,
}

impl<'a> Outcomes<'a> {
    fn of(policy_records: &'a [PolicyRecord], each: Vec<Result<Written, StoreError>>) -> Self {
        let mut all = Self {
            succeeded: Vec::new(),
            written: Vec::new(),
            first_failure: Ok(()),
        };
        for (policy_record, outcome) in policy_records.iter().zip(each) {
            match outcome {
                Ok(written) => {
                    all.succeeded.push(policy_record);
                    all.written.push(written);
                }
                Err(error) => all.first_failure = all.first_failure.and(Err(error)),
            }
        }
        all
    }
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
