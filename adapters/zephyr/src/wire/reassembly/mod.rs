//! Joining fragments, which may come late, twice, out of order or never.
//!
//! Their acknowledgements are held until the whole notice is safe. Until then the sender still has
//! every fragment, and a crash here loses nothing.

use std::collections::{BTreeMap, HashSet};
use std::mem::take;
use std::time::{Duration, Instant};

use hashlink::{LinkedHashMap, LruCache};
use windrose_core::model::Digest;

use super::{MAX_BODY, Notice, Part, PendingAck, Uid};

/// A sender that has just begun sends a lost fragment again three times in this while.
const FRAGMENT_TIMEOUT: Duration = Duration::from_secs(10);
/// After an outage, zephyrd's resends are minutes apart.
pub(crate) const RESEND_PERIOD: Duration = Duration::from_secs(1100);
/// A copy that follows sooner is the network's, or belongs to the same round of resends.
const BETWEEN_ROUNDS: Duration = Duration::from_secs(1);
/// If so many rounds leave a set unfinished, the rest was not merely lost.
const ROUNDS: u8 = 2;
/// This many fragments take about 30 MB. Further fragments go unacknowledged, and so come again. A
/// quarter is kept for verified ones.
pub(crate) const MAX_HELD: usize = 16 * 1024;
const CACHE_SIZE: usize = 1024;

/// This is a fragment or a whole notice, with the acknowledgements that are owed for it.
#[derive(Debug)]
pub(crate) struct ReceivedNotice {
    pub(crate) notice: Notice,
    /// This is true only if we checked the checksum of every datagram in it.
    pub(crate) verified: bool,
    pub(crate) acks: Vec<PendingAck>,
}

#[derive(Debug)]
pub(crate) enum Progress {
    Whole(ReceivedNotice),
    Waiting,
    /// This is a late copy of a fragment of a notice that is settled.
    Repeat(ReceivedNotice),
    /// No notice within the limits could have this fragment.
    Impossible(ReceivedNotice),
}

/// The offset comes first, so that fragments sort by it.
type FragmentKey = (usize, Uid);

struct Partial {
    fragments: BTreeMap<FragmentKey, ReceivedNotice>,
    unreleased: Vec<FragmentKey>,
    /// This is the length of the body up to the first hole.
    joined: usize,
    total: usize,
    uids: HashSet<Uid>,
    /// This counts the rounds of resends. New fragments do not reset it: a server that awaits our
    /// answers may still trickle some.
    rounds: u8,
    last_round: Instant,
    deadline: Instant,
}

/// A set's acknowledgements leave only with the whole notice, with its abandonment, or through
/// [`Self::release`].
///
/// `held` is the number of fragments in all of `partials`, and never exceeds `MAX_HELD`.
pub(crate) struct Reassembly {
    /// The sets are in the order of their deadlines.
    partials: LinkedHashMap<Digest, Partial>,
    held: usize,
    settled: LruCache<Digest, ()>,
    /// A set that has not had its rounds is kept for this long.
    resend_period: Duration,
}

impl Reassembly {
    pub(crate) fn new() -> Self {
        Self {
            partials: LinkedHashMap::new(),
            held: 0,
            settled: LruCache::new(CACHE_SIZE),
            resend_period: Duration::ZERO,
        }
    }

    /// Use this for what a server sends. It cannot be told of a refusal, so a set is given up only
    /// once it has had its chances.
    pub(crate) fn of_deliveries() -> Self {
        Self {
            resend_period: RESEND_PERIOD,
            ..Self::new()
        }
    }

    /// The key is what all fragments of a notice share. Nobody can add to a notice under another
    /// name.
    pub(crate) fn key(notice: &Notice) -> Digest {
        Digest::of(&[
            &notice.multiuid.0,
            &notice.sender,
            &notice.class,
            &notice.instance,
            &notice.recipient,
        ])
    }

    pub(crate) fn handle_fragment(&mut self, now: Instant, fragment: ReceivedNotice) -> Progress {
        let length = fragment.notice.body.len();
        let Part { offset, total } = match fragment.notice.part {
            Some(part) if fragment.notice.is_fragment() => part,
            _ => return Progress::Whole(fragment),
        };
        let key = Self::key(&fragment.notice);
        let known = self.partials.get(&key);
        if total > MAX_BODY
            || offset.saturating_add(length) > total
            || known.is_some_and(|set| set.total != total)
        {
            return Progress::Impossible(fragment);
        }
        if self.settled.contains_key(&key) {
            return Progress::Repeat(fragment);
        }
        let most = if fragment.verified {
            MAX_HELD
        } else {
            MAX_HELD / 4 * 3
        };
        if self.held >= most || self.holds(key, fragment.notice.uid) {
            return Progress::Waiting;
        }
        let mut partial = self
            .remove(&key)
            .unwrap_or_else(|| Partial::new(total, now));
        partial.add(fragment, offset, now);
        if partial.joined == total {
            return Progress::Whole(partial.join());
        }
        self.held += partial.uids.len();
        self.partials.insert(key, partial);
        Progress::Waiting
    }

    pub(crate) fn holds(&self, key: Digest, fragment: Uid) -> bool {
        self.partials
            .get(&key)
            .is_some_and(|set| set.uids.contains(&fragment))
    }

    /// A server that keeps repeating a set's fragments may be waiting to send the rest. From then
    /// on, this gives a copy of each, with its acknowledgement.
    pub(crate) fn release(
        &mut self,
        now: Instant,
        key: Digest,
        is_repeat: bool,
    ) -> Vec<ReceivedNotice> {
        let Some(set) = self.partials.get_mut(&key) else {
            return Vec::new();
        };
        let is_new_round = is_repeat && !set.is_awaited() && now >= set.last_round + BETWEEN_ROUNDS;
        if is_new_round {
            set.rounds += 1;
            set.last_round = now;
        }
        let released = if set.is_awaited() {
            set.release()
        } else {
            Vec::new()
        };
        if is_new_round {
            self.postpone(now, &key);
        }
        released
    }

    /// Takes up a set that is no longer held, from the fragments that were released.
    pub(crate) fn resume(
        &mut self,
        now: Instant,
        key: Digest,
        released: impl Iterator<Item = ReceivedNotice>,
    ) {
        if !self.partials.contains_key(&key) && self.held < MAX_HELD {
            for fragment in released {
                self.handle_fragment(now, fragment);
            }
        }
    }

    /// Notes that a notice has been dealt with, so that its late fragments start no new set.
    pub(crate) fn settle(&mut self, key: Digest) {
        self.remove(&key);
        self.settled.insert(key, ());
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.partials.front().map(|(_, partial)| partial.deadline)
    }

    /// Returns a set that has stopped growing. Its fragments are to be acknowledged, or zephyrd
    /// would in the end drop all our subscriptions.
    pub(crate) fn poll_abandoned(&mut self, now: Instant) -> Option<ReceivedNotice> {
        loop {
            let (&key, set) = self.partials.front()?;
            if now < set.deadline {
                return None;
            }
            if set.is_awaited() || now >= set.last_round + self.resend_period {
                return self.remove(&key).map(Partial::join);
            }
            self.postpone(now, &key);
        }
    }

    fn postpone(&mut self, now: Instant, key: &Digest) {
        if let Some(set) = self.partials.to_back(key) {
            set.deadline = now + FRAGMENT_TIMEOUT;
        }
    }

    fn remove(&mut self, key: &Digest) -> Option<Partial> {
        let partial = self.partials.remove(key)?;
        self.held -= partial.uids.len();
        Some(partial)
    }
}

impl Partial {
    fn new(total: usize, now: Instant) -> Self {
        Self {
            fragments: BTreeMap::new(),
            unreleased: Vec::new(),
            joined: 0,
            total,
            uids: HashSet::new(),
            rounds: 0,
            last_round: now,
            deadline: now,
        }
    }

    fn is_awaited(&self) -> bool {
        self.rounds >= ROUNDS
    }

    fn add(&mut self, fragment: ReceivedNotice, offset: usize, now: Instant) {
        self.deadline = now + FRAGMENT_TIMEOUT;
        let fragment_key = (offset, fragment.notice.uid);
        let before = self.joined;
        self.uids.insert(fragment.notice.uid);
        if !fragment.acks.is_empty() {
            self.unreleased.push(fragment_key);
        }
        self.fragments.insert(fragment_key, fragment);
        if offset > before {
            return;
        }
        let beyond_hole = self.fragments.range((before + 1, Uid::default())..);
        let added = self.fragments.get_key_value(&fragment_key);
        for ((offset, _), next) in added.into_iter().chain(beyond_hole) {
            if *offset > self.joined {
                break;
            }
            self.joined = self.joined.max(offset + next.notice.body.len());
        }
    }

    fn release(&mut self) -> Vec<ReceivedNotice> {
        let copy = |fragment_key: FragmentKey| {
            let ReceivedNotice {
                notice,
                verified,
                acks,
            } = self.fragments.get_mut(&fragment_key)?;
            Some(ReceivedNotice {
                notice: notice.clone(),
                verified: *verified,
                acks: take(acks),
            })
        };
        self.unreleased.drain(..).filter_map(copy).collect()
    }

    /// The body ends at the first hole.
    fn join(self) -> ReceivedNotice {
        let mut whole = ReceivedNotice {
            notice: Notice::default(),
            verified: true,
            acks: Vec::new(),
        };
        for ((offset, _), fragment) in self.fragments {
            let mut notice = fragment.notice;
            let part = take(&mut notice.body);
            let mut body = take(&mut whole.notice.body);
            if body.is_empty() {
                whole.notice = Notice {
                    part: None,
                    ..notice
                };
            }
            if let Some(overlap) = body.len().checked_sub(offset) {
                body.extend(part.get(overlap..).unwrap_or_default());
            }
            whole.notice.body = body;
            whole.verified &= fragment.verified;
            whole.acks.extend(fragment.acks);
        }
        whole
    }
}

#[cfg(test)]
mod tests;
