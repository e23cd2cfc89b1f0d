//! The records: a key-value bucket, of which each gateway keeps a copy in memory.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Bound, RangeInclusive};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use async_nats::HeaderMap;
use bytes::Bytes;
use futures::future::try_join_all;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::sleep;
use windrose_core::log::store::{Change, Expect, Observer, Record, Revision, StoreError};
use windrose_core::model::Digest;

use super::feed::{Feed, LONGEST_GAP, Reader};
use super::jetstream::{Ack, JetStreamError, Message, PATIENCE, PAUSE, Stream};
use super::liveness::{Liveness, STALE_AFTER};
use super::own_writes::OwnWrites;
use super::undecodable::Undecodable;

/// The prefix of the keys that are the store's own. It sorts after every other key.
pub(super) const OWN: &str = "\u{10ffff}nats/";
/// How many ranges of the bucket are fetched at once when it is loaded.
const LANES: u64 = 32;

/// The first line of each message. The value follows it.
#[derive(Serialize, Deserialize)]
struct Heading {
    key: String,
    by: u64,
    /// The writer's own number for a write whose caller waits for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    number: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    deleted: bool,
}

#[derive(Clone)]
struct Version {
    seq: u64,
    by: u64,
    number: Option<u64>,
    /// The value, or `None` once the record is deleted.
    value: Option<Bytes>,
    seen: Instant,
}

/// One version of a record, on its way to the bucket.
#[derive(Clone, Copy)]
struct Write<'a> {
    key: &'a str,
    /// It is stored only if this is the number of the record's last message.
    last_seq: Option<u64>,
    value: Option<&'a [u8]>,
    /// It is set for a swap.
    number: Option<u64>,
}

/// Whether JetStream has refused a write, while the reserve is not yet given up.
#[derive(Default)]
pub(super) struct Refusal {
    pub(super) is_pending: AtomicBool,
    pub(super) wake: Notify,
}

impl Refusal {
    fn note(&self) {
        self.is_pending.store(true, Ordering::Relaxed);
        self.wake.notify_one();
    }
}

/// The bucket, and this gateway's copy of it.
///
/// - Reads are answered from the copy, and only the feed brings new versions into it.
/// - A swap returns once the copy holds its outcome, so a gateway reads its own writes.
/// - Observers hear of each change that no caller here is told of, and never of the store's own records.
pub(super) struct Bucket {
    pub(super) stream: Stream,
    pub(super) feed: Arc<Feed>,
    /// A random id that tells this gateway's writes from others'.
    writer: u64,
    own_writes: OwnWrites,
    copy: RwLock<BTreeMap<String, Version>>,
    /// It is locked from a change of the copy until they have been told, so that they hear of changes in their order.
    observers: Mutex<Vec<Observer>>,
    pub(super) liveness: Liveness,
    pub(super) refusal: Refusal,
    pub(super) undecodable: Undecodable,
}

impl Bucket {
    pub(super) fn new(stream: Stream, liveness: Liveness) -> Arc<Self> {
        Arc::new(Self {
            stream,
            feed: Arc::new(Feed::new()),
            writer: rand::random(),
            own_writes: OwnWrites::default(),
            copy: RwLock::default(),
            observers: Mutex::default(),
            liveness,
            refusal: Refusal::default(),
            undecodable: Undecodable::default(),
        })
    }

    pub(super) fn require_current(&self) -> Result<(), StoreError> {
        self.undecodable.require_none()?;
        self.liveness.require_recent()
    }

    pub(super) fn written_by_others(&self, prefix: &str) -> Vec<Record> {
        let copy = self.copy.read();
        let onward = copy.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        let named = onward.take_while(|(key, _)| key.starts_with(prefix));
        named
            .filter(|(_, version)| version.by != self.writer)
            .filter_map(record_of)
            .collect()
    }

    /// Unlike [`Self::list`], it also gives the store's own records.
    pub(super) fn range(&self, keys: RangeInclusive<String>) -> Vec<Record> {
        self.copy.read().range(keys).filter_map(record_of).collect()
    }

    pub(super) fn watch(&self, observer: Observer) {
        self.observers.lock().push(observer);
    }

    pub(super) fn age_of(&self, key: &str) -> Option<Duration> {
        self.copy
            .read()
            .get(key)
            .map(|version| version.seen.elapsed())
    }

    pub(super) fn get(&self, key: &str) -> Option<Record> {
        self.copy.read().get_key_value(key).and_then(record_of)
    }

    pub(super) fn list(&self, prefix: &str, after: &str, limit: usize) -> Vec<Record> {
        let copy = self.copy.read();
        let first = prefix.max(after);
        let onward =
            copy.range::<str, _>((Bound::Included(first), Bound::Excluded(OWN.max(first))));
        let wanted = onward
            .take_while(|(key, _)| key.starts_with(prefix))
            .filter(|(key, _)| *key != after);
        wanted.filter_map(record_of).take(limit).collect()
    }

    /// Writes if the record is as expected. Either way, the copy then holds the version that
    /// decided the answer.
    pub(super) async fn swap(
        &self,
        key: &str,
        expected: Expect,
        value: Option<&[u8]>,
    ) -> Result<bool, StoreError> {
        let own = self.own_writes.begin();
        let outcome = self.swap_numbered(key, expected, value, own.number).await;
        if own.give_up() { Ok(true) } else { outcome }
    }

    async fn swap_numbered(
        &self,
        key: &str,
        expected: Expect,
        value: Option<&[u8]>,
        number: u64,
    ) -> Result<bool, StoreError> {
        let known = self.copy.read().get(key).cloned();
        let last_seqs = match expected {
            Expect::Anything => vec![None],
            Expect::Revision(Revision(seq)) => vec![Some(seq)],
            Expect::Absent => match known {
                // The deletion marker may have been purged by now, so 0 is tried as well.
                Some(marker) if marker.value.is_none() => vec![Some(marker.seq), Some(0)],
                _ => vec![Some(0)],
            },
        };
        for last_seq in last_seqs {
            let write = Write {
                key,
                last_seq,
                value,
                number: Some(number),
            };
            match self.publish_patiently(write).await {
                Ok(Ack {
                    duplicate: true, ..
                }) => {}
                Err(error) if error.is_conflict() => {}
                Err(error) => return Err(error.into()),
                Ok(ack) => {
                    self.feed.reach(ack.seq).await?;
                    return Ok(true);
                }
            }
        }
        self.feed.catch_up(STALE_AFTER).await?;
        Ok(false)
    }

    pub(super) async fn publish(
        &self,
        key: &str,
        last_seq: Option<u64>,
        value: Option<&[u8]>,
    ) -> Result<Ack, JetStreamError> {
        self.publish_patiently(Write {
            key,
            last_seq,
            value,
            number: None,
        })
        .await
    }

    async fn publish_patiently(&self, write: Write<'_>) -> Result<Ack, JetStreamError> {
        let began = Instant::now();
        loop {
            // Silence is not retried, since the write may have been stored, and a later one too.
            let answer = self.publish_once(write).await;
            if !matches!(answer, Err(JetStreamError::NoLeader | JetStreamError::Full)) {
                return answer;
            }
            sleep(PAUSE).await;
            // A swap may rest on a lock, which runs out soon after this gateway has lost touch.
            let is_outdated = write.number.is_some() && self.liveness.is_cut_off();
            if is_outdated || began.elapsed() >= PATIENCE {
                return answer;
            }
        }
    }

    /// Writes without waiting for room, which suits the task that makes room.
    pub(super) async fn put_once(
        &self,
        key: &str,
        last_seq: Option<u64>,
        value: Option<&[u8]>,
    ) -> Result<(), StoreError> {
        let write = Write {
            key,
            last_seq,
            value,
            number: None,
        };
        let ack = self.publish_once(write).await?;
        self.feed.reach(ack.seq).await
    }

    async fn publish_once(&self, write: Write<'_>) -> Result<Ack, JetStreamError> {
        let Write {
            key,
            last_seq,
            value,
            number,
        } = write;
        let mut headers = HeaderMap::new();
        if let Some(seq) = last_seq {
            headers.insert("Nats-Expected-Last-Subject-Sequence", seq.to_string());
        }
        // A cluster of 2.9 compares before it replicates, and so lets two writers replace one version. It does drop the
        // second message of one id.
        if let (Some(seq @ 1..), Some(_)) = (last_seq, number) {
            headers.insert("Nats-Msg-Id", format!("{} {seq}", self.subject_of(key)));
        }
        if value.is_none() {
            headers.insert("KV-Operation", "DEL");
        }
        let heading = serde_json::json!(Heading {
            key: key.into(),
            by: self.writer,
            number,
            deleted: value.is_none()
        });
        let first_line = format!("{heading}\n");
        let body = Bytes::from([first_line.as_bytes(), value.unwrap_or_default()].concat());
        self.stream
            .request(self.subject_of(key), headers, body)
            .await
            .inspect_err(|error| self.note_error(error))
    }

    pub(super) fn note_error(&self, error: &JetStreamError) {
        if matches!(error, JetStreamError::Full) {
            self.refusal.note();
        }
    }

    /// Purges the deletion markers that no reader can still be waiting for.
    pub(super) async fn purge_old_deletions(&self) {
        for (key, seq) in self.old_deletions() {
            let subject = self.subject_of(&key);
            if self.stream.purge(&subject, seq + 1).await.is_ok() {
                let mut copy = self.copy.write();
                if copy.get(&key).is_some_and(|version| version.seq == seq) {
                    copy.remove(&key);
                }
            }
        }
    }

    fn old_deletions(&self) -> Vec<(String, u64)> {
        let copy = self.copy.read();
        let newest = copy
            .values()
            .map(|version| version.seq)
            .max()
            .unwrap_or_default();
        let horizon = newest.saturating_sub(4 * LONGEST_GAP);
        let old = copy
            .iter()
            .filter(|(_, version)| version.value.is_none() && version.seq < horizon);
        old.map(|(key, version)| (key.clone(), version.seq))
            .collect()
    }

    pub(super) fn subject_of(&self, key: &str) -> String {
        format!("{}.{}", self.stream.prefix, Digest::of(&[key.as_bytes()]))
    }

    fn apply(&self, key: String, version: Version) {
        let observers = self.observers.lock();
        let old = self.copy.write().insert(key.clone(), version.clone());
        let is_known = version.by == self.writer
            && version
                .number
                .is_none_or(|number| self.own_writes.note_stored(number));
        if is_known || key.starts_with(OWN) {
            return;
        }
        let old = old.and_then(|old| old.value);
        self.tell(&observers, &key, old, version.value);
    }

    pub(super) fn report_if_replaced(&self, key: &str, value: Option<&[u8]>) {
        let observers = self.observers.lock();
        let stored = self.copy.read().get(key).and_then(|it| it.value.clone());
        if stored.as_deref() != value {
            self.tell(&observers, key, value.map(Bytes::copy_from_slice), stored);
        }
    }

    fn tell(&self, observers: &[Observer], key: &str, old: Option<Bytes>, new: Option<Bytes>) {
        let old = self.undecodable.value_in_effect(key, old);
        let change = Change {
            key,
            old: old.as_deref(),
            new: new.as_deref(),
        };
        match observers.iter().try_for_each(|observe| observe(change)) {
            Ok(()) => self.undecodable.remove_record(key),
            Err(cause) => self.undecodable.add_record(key, cause, old),
        }
    }

    async fn fetch(&self, first: u64, last: u64) -> Result<Vec<Message>, JetStreamError> {
        let mut all = Vec::new();
        let mut from = first;
        while from <= last {
            let (messages, through) = self
                .stream
                .scan(&self.stream.everything(), from, last, usize::MAX)
                .await?;
            all.extend(messages);
            from = through.saturating_add(1);
        }
        Ok(all)
    }
}

impl Reader for Bucket {
    const IS_SMALL: bool = true;

    async fn take(&self, messages: Vec<Message>, _: u64) -> Result<(), StoreError> {
        for (key, version) in messages.into_iter().filter_map(version_in) {
            self.apply(key, version);
        }
        Ok(())
    }

    async fn start_afresh(&self) -> Result<u64, StoreError> {
        let last = self.stream.info().await?.state.last_seq;
        let width = last / LANES + 1;
        let fetches = (0..LANES).map(|lane| self.fetch(lane * width + 1, (lane + 1) * width));
        let mut messages = try_join_all(fetches).await?.concat();
        messages.retain(|message| message.seq <= last);
        // What was rewritten meanwhile has moved to the end.
        messages.extend(self.fetch(last + 1, u64::MAX - 1).await?);
        let position = messages
            .last()
            .map_or(last, |message| message.seq.max(last));

        let found: HashMap<String, Version> = messages.into_iter().filter_map(version_in).collect();
        let copy = self.copy.read().clone();
        let mut changes = Vec::new();
        for (key, known) in &copy {
            if known.value.is_some() && !found.contains_key(key) {
                // The deleter is unknown. Any id but this gateway's makes the observers hear of it.
                let deletion = Version {
                    by: !self.writer,
                    value: None,
                    ..known.clone()
                };
                changes.push((key.clone(), deletion));
            }
        }
        for (key, version) in found {
            if copy.get(&key).is_none_or(|known| known.seq != version.seq) {
                changes.push((key, version));
            }
        }
        changes.sort_by_key(|(_, version)| version.seq);
        for (key, version) in changes {
            self.apply(key, version);
        }
        Ok(position)
    }
}

fn version_in(Message { seq, body }: Message) -> Option<(String, Version)> {
    let Some((
        Heading {
            key,
            by,
            number,
            deleted,
        },
        value,
    )) = split_heading(&body)
    else {
        tracing::error!(
            seq,
            "skipping a record that no gateway wrote; let nothing else write to the bucket"
        );
        return None;
    };
    // The value is copied, or it would keep alive the whole buffer that it arrived in.
    let value = (!deleted).then(|| Bytes::copy_from_slice(value));
    let version = Version {
        seq,
        by,
        number,
        value,
        seen: Instant::now(),
    };
    Some((key, version))
}

fn split_heading(body: &[u8]) -> Option<(Heading, &[u8])> {
    let newline = body.iter().position(|byte| *byte == b'\n')?;
    let (first_line, value) = body.split_at(newline + 1);
    let heading = serde_json::from_slice(first_line).ok()?;
    Some((heading, value))
}

fn record_of((key, Version { seq, value, .. }): (&String, &Version)) -> Option<Record> {
    Some(Record {
        key: key.clone(),
        value: value.as_ref()?.to_vec(),
        revision: Revision(*seq),
    })
}
