//! Fragments that are acknowledged before their notice is whole. The server forgets them, so they go to disk first.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;

use futures::future::try_join_all;
use futures::{FutureExt, TryFutureExt};
use serde::{Deserialize, Serialize};
use windrose_core::store::{Answer, StoreError};
use windrose_core::{Digest, Port};

use crate::wire::{Arrival, Notice, Owed, Reassembly, Uid};

const RECORDS: &str = "fragment/";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Kept {
    #[serde(with = "hex")]
    datagram: Vec<u8>,
    verified: bool,
    from: SocketAddr,
}

impl Kept {
    fn arrival(&self) -> Option<Arrival> {
        let (notice, _) = Notice::parse(&self.datagram).ok()?;
        Some(Arrival { acks: vec![Owed::for_datagram(&notice, self.from)], notice, verified: self.verified })
    }
}

pub(super) struct Spool {
    port: Port,
    sets: HashMap<Digest, HashMap<Uid, Kept>>,
    /// One at a time, so that no record is written after its removal. Each gives the acknowledgements that it makes safe.
    writes: VecDeque<(Digest, Answer<Vec<Owed>>)>,
}

impl Spool {
    pub(super) async fn recall(port: Port) -> Result<Self, StoreError> {
        let mut sets: HashMap<Digest, HashMap<Uid, Kept>> = HashMap::new();
        for kept in port.recall_all::<Kept>(RECORDS).await? {
            if let Some(Arrival { notice, .. }) = kept.arrival() {
                sets.entry(Reassembly::key(&notice)).or_default().insert(notice.uid, kept);
            }
        }
        Ok(Self { port, sets, writes: VecDeque::new() })
    }

    pub(super) fn keys(&self) -> Vec<Digest> {
        self.sets.keys().copied().collect()
    }

    pub(super) fn fragments_of(&self, key: Digest) -> impl Iterator<Item = Arrival> {
        self.sets.get(&key).into_iter().flat_map(HashMap::values).filter_map(Kept::arrival)
    }

    /// Their acknowledgements come back from [`Self::next_written`].
    pub(super) fn keep(&mut self, key: Digest, fragments: Vec<Arrival>) {
        let (mut writes, mut owed) = (Vec::new(), Vec::new());
        for Arrival { notice, verified, acks } in fragments {
            let Some(from) = acks.first().map(|ack| ack.to) else { continue };
            let kept = Kept { datagram: notice.encode(), verified, from };
            writes.push(self.port.remember(&record_of(key, notice.uid), &kept));
            self.sets.entry(key).or_default().insert(notice.uid, kept);
            owed.extend(acks);
        }
        self.enqueue(key, writes, owed);
    }

    /// For a notice that is stored, refused for good or abandoned.
    pub(super) fn discard(&mut self, key: Digest) {
        let uids = self.sets.remove(&key).into_iter().flat_map(HashMap::into_keys);
        self.enqueue(key, uids.map(|uid| self.port.forget(&record_of(key, uid))).collect(), Vec::new());
    }

    /// Gives up the writes of a set's fragments that are still waiting, and tells whether there were any.
    pub(super) fn call_off(&mut self, key: Digest) -> bool {
        let before = self.writes.len();
        if self.sets.contains_key(&key) {
            self.writes.retain(|(of, _)| *of != key);
        }
        self.writes.len() < before
    }

    /// `None` if no write is waiting. It may be cancelled and called again.
    pub(super) async fn next_written(&mut self) -> Option<(Digest, Result<Vec<Owed>, StoreError>)> {
        let written = (&mut self.writes.front_mut()?.1).await;
        self.writes.pop_front().map(|(key, _)| (key, written))
    }

    fn enqueue(&mut self, key: Digest, writes: Vec<Answer<()>>, acks: Vec<Owed>) {
        if !writes.is_empty() {
            self.writes.push_back((key, try_join_all(writes).map_ok(|_| acks).boxed()));
        }
    }
}

fn record_of(key: Digest, fragment: Uid) -> String {
    format!("{RECORDS}{key}/{}", hex::encode(fragment.0))
}
