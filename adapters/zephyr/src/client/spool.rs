//! Fragments that are acknowledged before their notice is whole. The server forgets them, so they
//! go to disk first.
//!
//! They outlast a crash, a failed write and their set's abandonment, for as long as the rest may
//! come.

use std::collections::HashMap;
use std::mem::take;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use hashlink::LinkedHashMap;
use serde::{Deserialize, Serialize};
use windrose_core::adapter::Port;
use windrose_core::log::store::StoreError;
use windrose_core::log::stored::{Format, Table};
use windrose_core::model::Digest;

use crate::wire::{MAX_HELD, Notice, PendingAck, RESEND_PERIOD, Reassembly, ReceivedNotice, Uid};

const FRAGMENTS: Table<(Digest, Uid), StoredFragment> =
    Table::new("fragment/", Format::V1, |(set, uid)| {
        format!("{set}/{}", hex::encode(uid.0))
    });
/// Beyond this many fragments, the sets that have waited longest are dropped.
const MAX_STORED: usize = MAX_HELD;
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// This lists records that are to be written or removed, each with the acknowledgement that waits
/// for it.
type Changes = HashMap<(Digest, Uid), Option<PendingAck>>;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredFragment {
    #[serde(with = "hex")]
    datagram: Vec<u8>,
    verified: bool,
}

impl StoredFragment {
    fn arrival(&self) -> Option<ReceivedNotice> {
        let (notice, _) = Notice::parse(&self.datagram).ok()?;
        Some(ReceivedNotice {
            notice,
            verified: self.verified,
            acks: Vec::new(),
        })
    }
}

struct Set {
    fragments: HashMap<Uid, StoredFragment>,
    expires: Instant,
}

/// The sets are in the order in which they expire.
#[derive(Default)]
struct Sets {
    by_key: LinkedHashMap<Digest, Set>,
    stored: usize,
}

impl Sets {
    fn insert(&mut self, now: Instant, key: Digest, uid: Uid, stored: StoredFragment) {
        let mut fragments = self
            .by_key
            .remove(&key)
            .map(|set| set.fragments)
            .unwrap_or_default();
        if fragments.insert(uid, stored).is_none() {
            self.stored += 1;
        }
        let expires = now + RESEND_PERIOD;
        self.by_key.insert(key, Set { fragments, expires });
    }

    fn get(&self, key: Digest, uid: Uid) -> Option<&StoredFragment> {
        self.by_key.get(&key)?.fragments.get(&uid)
    }

    fn remove(&mut self, key: Digest) -> impl Iterator<Item = Uid> + use<> {
        let fragments = self
            .by_key
            .remove(&key)
            .map(|set| set.fragments)
            .unwrap_or_default();
        self.stored -= fragments.len();
        fragments.into_keys()
    }

    fn overdue(&self, now: Instant) -> Option<Digest> {
        let (key, oldest) = self.by_key.front()?;
        let is_overdue = oldest.expires <= now || self.stored > MAX_STORED;
        is_overdue.then_some(*key)
    }
}

/// The spool gives out a fragment's acknowledgement only once the fragment is on disk.
///
/// `sets` is what the store should hold, and `due` lists the records in which the store may differ
/// from it.
pub(super) struct Spool {
    port: Port,
    sets: Sets,
    due: Changes,
    /// Batches are written one at a time, so that no record is written after its removal.
    writing: Option<(Changes, BoxFuture<'static, Result<(), StoreError>>)>,
    pause: Option<Duration>,
}

impl Spool {
    pub(super) async fn recall(port: Port) -> Result<Self, StoreError> {
        let mut sets = Sets::default();
        let now = Instant::now();
        for stored in port.records().list(&FRAGMENTS.all()).await? {
            if let Some(ReceivedNotice { notice, .. }) = stored.arrival() {
                sets.insert(now, Reassembly::key(&notice), notice.uid, stored);
            }
        }
        Ok(Self {
            port,
            sets,
            due: Changes::new(),
            writing: None,
            pause: None,
        })
    }

    /// Changes pile up only while the store fails.
    pub(super) fn has_room(&self) -> bool {
        self.due.len() < 2 * MAX_STORED
    }

    pub(super) fn holds(&self, key: Digest, fragment: Uid) -> bool {
        self.sets.get(key, fragment).is_some()
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = Digest> {
        self.sets.by_key.keys().copied()
    }

    pub(super) fn fragments_of(&self, key: Digest) -> impl Iterator<Item = ReceivedNotice> {
        self.sets
            .by_key
            .get(&key)
            .into_iter()
            .flat_map(|set| set.fragments.values())
            .filter_map(StoredFragment::arrival)
    }

    /// Its acknowledgement comes back from [`Self::next_written`]. Of a repeat, the first copy is
    /// kept.
    pub(super) fn store(&mut self, now: Instant, key: Digest, mut fragment: ReceivedNotice) {
        let uid = fragment.notice.uid;
        if !self.holds(key, uid) {
            let stored = StoredFragment {
                datagram: fragment.notice.encode(),
                verified: fragment.verified,
            };
            self.sets.insert(now, key, uid, stored);
        }
        self.due.insert((key, uid), fragment.acks.pop());
    }

    /// Removes a whole notice's fragments, and returns the acknowledgements that may go at once.
    ///
    /// If it had any here, they wait for the removal. After a crash the server then completes the
    /// notice again, so its words do not stay on disk, where deleting it would not reach them.
    pub(super) fn settle(&mut self, key: Digest, acks: Vec<PendingAck>) -> Vec<PendingAck> {
        if !self.sets.by_key.contains_key(&key) {
            return acks;
        }
        self.discard(key);
        for ack in acks {
            self.due.insert((key, ack.uid()), Some(ack));
        }
        Vec::new()
    }

    fn discard(&mut self, key: Digest) {
        for uid in self.sets.remove(key) {
            self.due.entry((key, uid)).or_default();
        }
    }

    pub(super) fn expire(&mut self, now: Instant) {
        while let Some(key) = self.sets.overdue(now) {
            self.discard(key);
        }
    }

    /// Returns `None` if nothing is due. What fails is tried again by the next call. It may be
    /// cancelled and called again.
    pub(super) async fn next_written(&mut self) -> Option<Result<Vec<PendingAck>, StoreError>> {
        if self.writing.is_none() && !self.due.is_empty() {
            self.writing = Some(self.begin_writing());
        }
        let (_, write) = self.writing.as_mut()?;
        let written = write.await;
        let (mut changes, _) = self.writing.take()?;
        if let Err(error) = written {
            changes.extend(take(&mut self.due));
            self.due = changes;
            self.pause = Some(RETRY_AFTER);
            return Some(Err(error));
        }
        Some(Ok(changes.into_values().flatten().collect()))
    }

    fn begin_writing(&mut self) -> (Changes, BoxFuture<'static, Result<(), StoreError>>) {
        let changes = take(&mut self.due);
        let pause = self.pause.take();
        let records = self.port.records();
        let mut writes = Vec::new();
        for &(set, uid) in changes.keys() {
            let key = FRAGMENTS.key(&(set, uid));
            writes.push(match self.sets.get(set, uid) {
                Some(stored) => records.put(&key, stored),
                None => records.delete(&key),
            });
        }
        let write = async move {
            if let Some(pause) = pause {
                tokio::time::sleep(pause).await;
            }
            try_join_all(writes).await?;
            Ok(())
        };
        (changes, write.boxed())
    }
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::assert_golden;

    use super::*;

    fn store(sets: &mut Sets, now: Instant, set: u8, serial: usize) -> Digest {
        let key = Digest::of(&[&[set]]);
        let mut uid = Uid::default();
        uid.0[..8].copy_from_slice(&(serial as u64).to_be_bytes());
        sets.insert(
            now,
            key,
            uid,
            StoredFragment {
                datagram: Vec::new(),
                verified: true,
            },
        );
        key
    }

    #[test]
    fn a_set_is_kept_for_as_long_as_a_server_resends_after_its_last_fragment() {
        let mut sets = Sets::default();
        let start = Instant::now();
        let second = Duration::from_secs(1);
        let [growing, idle] = [0, 1].map(|set| store(&mut sets, start, set, 0));
        store(&mut sets, start + second, 0, 1);
        assert_eq!(sets.overdue(start + RESEND_PERIOD - second), None);
        assert_eq!(
            (
                sets.overdue(start + RESEND_PERIOD),
                sets.remove(idle).count()
            ),
            (Some(idle), 1)
        );
        assert_eq!(sets.overdue(start + RESEND_PERIOD), None);
        assert_eq!(sets.overdue(start + RESEND_PERIOD + second), Some(growing));
    }

    #[test]
    fn past_the_limit_the_oldest_set_goes() {
        let mut sets = Sets::default();
        let now = Instant::now();
        let oldest = store(&mut sets, now, 0, 0);
        for serial in 0..MAX_STORED {
            assert_eq!(sets.overdue(now), None);
            store(&mut sets, now, 1, serial);
        }
        assert_eq!(
            (
                sets.overdue(now),
                sets.remove(oldest).count(),
                sets.overdue(now)
            ),
            (Some(oldest), 1, None)
        );
    }

    #[test]
    fn records_keep_their_stored_form() {
        assert_eq!(FRAGMENTS.all().as_str(), "fragment/");
        assert_golden("fragments", &FRAGMENTS);
    }
}
