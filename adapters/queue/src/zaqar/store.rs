//! What `/v2` knows of each queue beyond its events, in memory and in records.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::future::try_join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::sync::OwnedMutexGuard;
use windrose_core::adapter::{Mirror, Port};
use windrose_core::cluster::Exclusive;
use windrose_core::control::{self, ControlError, Session};
use windrose_core::log::store::StoreError;
use windrose_core::log::stored::{Format, Prefix, Table};
use windrose_core::model::{Channel, Cursor, Digest, Entry, EventId, Party, SubscriptionId};

use super::states::{MessageStates, StateRecord};

const PROFILES: Table<Channel, (Channel, Arc<Profile>)> = Table::new("queue/", Format::V2, name_of);
/// Each is under the name of its queue, a slash and its own key.
const STATES: Table<str, StateRecord> = Table::new("holding/", Format::V1, str::to_owned);
const MAX_QUEUES: usize = 100_000;
const SCAN_PAGE_SIZE: usize = 256;

/// The serde form is the stored format.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Profile {
    pub(super) is_created: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) creator: Option<Party>,
    /// Events up to here were there when the queue was last deleted.
    pub(super) deleted_through: Cursor,
    pub(super) metadata: Map<String, Value>,
    pub(super) subscribers: BTreeMap<String, Subscriber>,
}

/// What Zaqar shows of a subscription that the core does not keep. The serde form is the stored
/// format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Subscriber {
    #[serde(rename = "held")]
    pub(super) subscription: SubscriptionId,
    pub(super) url: String,
    pub(super) since: Timestamp,
    pub(super) ttl: u32,
    pub(super) options: Map<String, Value>,
}

/// A queue's message states are absent after a write has failed, until they have been read back.
type StateCache = Arc<tokio::sync::Mutex<Option<MessageStates>>>;

pub(crate) struct Queues {
    port: Port,
    profiles: Mirror<Channel, (Channel, Arc<Profile>)>,
    caches: Mutex<HashMap<Channel, StateCache>>,
}

/// A queue that one request has locked, against this gateway's other requests and against other
/// gateways.
///
/// The message states are taken out of the cache, and only [`Self::save`] puts them back. So after
/// a request that fails or is cancelled, the next one reads them from the store and sees no change
/// that was not stored.
pub(super) struct LockedQueue {
    port: Port,
    channel: Channel,
    pub(super) states: MessageStates,
    cache: OwnedMutexGuard<Option<MessageStates>>,
    _cluster_lock: Exclusive,
}

impl Queues {
    pub(crate) fn new(port: Port) -> Self {
        Self {
            profiles: Mirror::new(&port, &PROFILES, |(channel, _)| channel),
            port,
            caches: Mutex::default(),
        }
    }

    pub(crate) async fn restore(&self) -> Result<(), StoreError> {
        self.profiles.load().await
    }

    pub(super) fn profile(&self, channel: &Channel) -> Arc<Profile> {
        match self.profiles.get(channel).as_deref() {
            Some((_, profile)) => Arc::clone(profile),
            None => Arc::default(),
        }
    }

    pub(super) fn created_in(&self, project: &Channel) -> Vec<Channel> {
        self.profiles
            .keys_where(|(channel, profile)| profile.is_created && project.contains(channel))
    }

    pub(super) async fn lock_queue(&self, channel: &Channel) -> Result<LockedQueue, ControlError> {
        if self.profiles.count() >= MAX_QUEUES && self.profiles.get(channel).is_none() {
            return Err(ControlError::invalid(format!(
                "a gateway knows {MAX_QUEUES} queues at most; use one that exists"
            )));
        }
        let mut cache = self.cache_of(channel).lock_owned().await;
        let cluster_lock = self.port.exclude_others(&states_of(channel)).await?;
        let is_clustered = self.port.control().is_clustered();
        let states = match cache.take() {
            Some(states) if !is_clustered => states,
            _ => {
                let records = self.port.records();
                // Writes are in order, so after this one all of an earlier request's are there.
                if !is_clustered {
                    records.delete(&STATES.key("")).await?;
                }
                MessageStates::of(records.list(&states_of(channel)).await?)
            }
        };
        Ok(LockedQueue {
            port: self.port.clone(),
            channel: channel.clone(),
            states,
            cache,
            _cluster_lock: cluster_lock,
        })
    }

    pub(super) async fn set_profile(
        &self,
        queue: &LockedQueue,
        profile: Profile,
    ) -> Result<(), StoreError> {
        self.profiles
            .put((queue.channel.clone(), Arc::new(profile)))
            .await
    }

    fn cache_of(&self, channel: &Channel) -> StateCache {
        let mut caches = self.caches.lock();
        if caches.len() >= MAX_QUEUES && !caches.contains_key(channel) {
            // The message states of a queue that nobody uses just now can be read back.
            caches.retain(|_, cache| Arc::strong_count(cache) > 1);
        }
        Arc::clone(caches.entry(channel.clone()).or_default())
    }
}

impl LockedQueue {
    /// Shows `visit` each message that is present after a cursor, until it says that it has enough.
    pub(super) async fn walk(
        &mut self,
        session: &Session,
        after: Cursor,
        mut visit: impl FnMut(&MessageStates, Entry) -> bool + Send,
    ) -> Result<(), ControlError> {
        let now = Timestamp::now();
        let head = self.port.control().head();
        let mut at = after;
        let mut page_size = 32;
        while self.states.skip(at) < head {
            // Joining what is gone keeps it from being read again, and its records few.
            let mut last_present = self.states.skip(at);
            let (page, is_whole) =
                control::scan::read(session, &self.channel, last_present, page_size).await?;
            for entry in page.entries {
                if !self.states.is_present(&entry, now) {
                    let after = if is_whole {
                        last_present
                    } else {
                        entry.cursor.just_before()
                    };
                    self.states.remove_range(after, entry.cursor);
                    continue;
                }
                last_present = entry.cursor;
                if visit(&self.states, entry) {
                    return Ok(());
                }
            }
            at = page.next;
            page_size = SCAN_PAGE_SIZE;
        }
        Ok(())
    }

    /// Returns the messages with these ids that have neither expired nor been deleted.
    pub(super) async fn find(
        &self,
        session: &Session,
        ids: Vec<EventId>,
    ) -> Result<Vec<Entry>, ControlError> {
        let mut found = Vec::new();
        for id in ids {
            if let Some(entry) = control::scan::look_up(session, &self.channel, id).await?
                && self.states.is_present(&entry, Timestamp::now())
            {
                found.push(entry);
            }
        }
        Ok(found)
    }

    /// Returns the oldest messages that nobody has claimed.
    pub(super) async fn unclaimed(
        &mut self,
        session: &Session,
        count: usize,
    ) -> Result<Vec<Entry>, ControlError> {
        let mut unclaimed = Vec::new();
        let now = Timestamp::now();
        let take = |states: &MessageStates, entry: Entry| {
            if states.holder_of(entry.cursor, now).is_none() {
                unclaimed.push(entry);
            }
            unclaimed.len() == count
        };
        self.walk(session, Cursor::START, take).await?;
        Ok(unclaimed)
    }

    /// Nothing is answered before this has ended.
    pub(super) async fn save(mut self) -> Result<(), StoreError> {
        let changes = std::mem::take(&mut self.states.changes);
        let records = self.port.records();
        let queue = name_of(&self.channel);
        let key_of = |name: &str| STATES.key(&format!("{queue}/{name}"));
        let mut writes = Vec::new();
        for (name, record) in &changes.kept {
            writes.push(records.put(&key_of(name), record));
        }
        try_join_all(writes).await?;
        let mut deletions = Vec::new();
        for name in &changes.dropped {
            deletions.push(records.delete(&key_of(name)));
        }
        try_join_all(deletions).await?;
        *self.cache = Some(self.states);
        Ok(())
    }
}

fn name_of(channel: &Channel) -> String {
    Digest::of(&[channel.key().as_bytes()]).to_string()
}

fn states_of(channel: &Channel) -> Prefix<StateRecord> {
    STATES.starting_with(&format!("{}/", name_of(channel)))
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::assert_golden;

    use super::*;

    #[test]
    fn records_keep_their_stored_form() {
        assert_eq!(
            PROFILES.key(&"work/deleted".parse().unwrap()).as_str(),
            "queue/633eedd5aa6d31cd42f15b3a79559811"
        );
        assert_eq!(
            states_of(&"work/deleted".parse().unwrap()).as_str(),
            "holding/633eedd5aa6d31cd42f15b3a79559811/"
        );
        assert_golden("profiles", &PROFILES);
        assert_golden("states", &STATES);
    }
}
