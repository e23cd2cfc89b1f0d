//! What `/v2` knows of each queue beyond its events, in memory and in records.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::future::try_join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio::sync::OwnedMutexGuard;
use windrose_core::adapter::Port;
use windrose_core::cluster::Exclusive;
use windrose_core::control::{self, ControlError, Session};
use windrose_core::log::store::StoreError;
use windrose_core::model::{Channel, Cursor, Digest, Entry, EventId, Party, SubscriptionId};

use super::states::MessageStates;

const PROFILES: &str = "queue/";
const STATE_RECORDS: &str = "holding/";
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

#[derive(Default)]
struct Queue {
    profile: Arc<Profile>,
    /// The states are absent after a write has failed, until they have been read back.
    states: Arc<tokio::sync::Mutex<Option<MessageStates>>>,
}

pub(crate) struct Queues {
    port: Port,
    known: Arc<Mutex<HashMap<Channel, Queue>>>,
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
    /// The cache gets the message states back once they are as they are stored. A request that is
    /// cut short leaves it empty.
    cache: OwnedMutexGuard<Option<MessageStates>>,
    _cluster_lock: Exclusive,
}

impl Queues {
    pub(crate) fn new(port: Port) -> Self {
        Self {
            port,
            known: Arc::default(),
        }
    }

    pub(crate) async fn restore(&self) -> Result<(), StoreError> {
        let known = Arc::clone(&self.known);
        self.port.observe(
            PROFILES,
            move |[_, new]: [Option<(Channel, Arc<Profile>)>; 2]| {
                if let Some((channel, profile)) = new {
                    known.lock().entry(channel).or_default().profile = profile;
                }
            },
        );
        let profiles = self
            .port
            .recall_all::<(Channel, Arc<Profile>)>(PROFILES)
            .await?;
        let mut known = self.known.lock();
        for (channel, profile) in profiles {
            known.insert(
                channel,
                Queue {
                    profile,
                    ..Queue::default()
                },
            );
        }
        Ok(())
    }

    pub(super) fn profile(&self, channel: &Channel) -> Arc<Profile> {
        self.known
            .lock()
            .get(channel)
            .map(|queue| Arc::clone(&queue.profile))
            .unwrap_or_default()
    }

    pub(super) fn created_in(&self, project: &Channel) -> Vec<Channel> {
        let known = self.known.lock();
        let created = known
            .iter()
            .filter(|(channel, queue)| queue.profile.is_created && project.contains(channel));
        created.map(|(channel, _)| channel.clone()).collect()
    }

    pub(super) async fn lock_queue(&self, channel: &Channel) -> Result<LockedQueue, ControlError> {
        let mut cache = self.cache_of(channel)?.lock_owned().await;
        let cluster_lock = self.port.exclude_others(&prefix_of(channel)).await?;
        let is_clustered = self.port.control().is_clustered();
        let states = match cache.take().filter(|_| !is_clustered) {
            Some(states) => states,
            None => {
                // Writes are in order, so after this one all of an earlier request's are there.
                if !is_clustered {
                    self.port.forget(STATE_RECORDS).await?;
                }
                MessageStates::of(self.port.recall_all(&prefix_of(channel)).await?)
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
        self.port
            .remember(
                &format!("{PROFILES}{}", name_of(&queue.channel)),
                &(&queue.channel, &profile),
            )
            .await?;
        self.known
            .lock()
            .entry(queue.channel.clone())
            .or_default()
            .profile = Arc::new(profile);
        Ok(())
    }

    fn cache_of(
        &self,
        channel: &Channel,
    ) -> Result<Arc<tokio::sync::Mutex<Option<MessageStates>>>, ControlError> {
        let mut known = self.known.lock();
        if known.len() >= MAX_QUEUES && !known.contains_key(channel) {
            // The message states of the others can be read back.
            let has_profile =
                |Profile {
                     is_created,
                     deleted_through,
                     ..
                 }: &Profile| *is_created || *deleted_through > Cursor::START;
            known.retain(|_, queue| {
                has_profile(&queue.profile) || Arc::strong_count(&queue.states) > 1
            });
            if known.len() >= MAX_QUEUES {
                return Err(ControlError::Invalid(format!(
                    "a gateway knows {MAX_QUEUES} queues at most; use one that exists"
                )));
            }
        }
        Ok(Arc::clone(
            &known.entry(channel.clone()).or_default().states,
        ))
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
        let prefix = prefix_of(&self.channel);
        let kept: Vec<_> = changes
            .kept
            .iter()
            .map(|(key, record)| self.port.remember(&format!("{prefix}{key}"), record))
            .collect();
        try_join_all(kept).await?;
        let dropped: Vec<_> = changes
            .dropped
            .iter()
            .map(|key| self.port.forget(&format!("{prefix}{key}")))
            .collect();
        try_join_all(dropped).await?;
        *self.cache = Some(self.states);
        Ok(())
    }
}

fn name_of(channel: &Channel) -> Digest {
    Digest::of(&[channel.key().as_bytes()])
}

fn prefix_of(channel: &Channel) -> String {
    format!("{STATE_RECORDS}{}/", name_of(channel))
}
