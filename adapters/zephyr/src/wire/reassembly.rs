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
        let Some(Part { offset, total }) = fragment
            .notice
            .part
            .filter(|_| fragment.notice.is_fragment())
        else {
            return Progress::Whole(fragment);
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
            let (&key, set) = self
                .partials
                .front()
                .filter(|(_, set)| set.deadline <= now)?;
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
        for ((offset, _), next) in self
            .fragments
            .get_key_value(&fragment_key)
            .into_iter()
            .chain(beyond_hole)
        {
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
        for (
            (offset, _),
            ReceivedNotice {
                mut notice,
                verified,
                acks,
            },
        ) in self.fragments
        {
            let part = take(&mut notice.body);
            let mut body = take(&mut whole.notice.body);
            if body.is_empty() {
                whole.notice = Notice {
                    part: None,
                    ..notice
                };
            }
            body.extend(
                body.len()
                    .checked_sub(offset)
                    .and_then(|overlap| part.get(overlap..))
                    .unwrap_or_default(),
            );
            whole.notice.body = body;
            whole.verified &= verified;
            whole.acks.extend(acks);
        }
        whole
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::wire::Fragments;

    const SECOND: Duration = Duration::from_secs(1);

    fn body() -> Vec<u8> {
        (0..3000_u32).map(|index| (index % 251) as u8).collect()
    }

    fn fragments() -> Vec<Notice> {
        Fragments::new(
            Notice {
                body: body(),
                ..Notice::default()
            },
            480,
        )
        .unwrap()
        .collect()
    }

    fn arrival(notice: &Notice) -> ReceivedNotice {
        let acks = vec![PendingAck::for_datagram(
            notice,
            ([127, 0, 0, 1], 2103).into(),
        )];
        ReceivedNotice {
            notice: notice.clone(),
            verified: true,
            acks,
        }
    }

    fn first_whole(arrivals: impl IntoIterator<Item = ReceivedNotice>) -> Option<ReceivedNotice> {
        let mut reassembly = Reassembly::new();
        let now = Instant::now();
        arrivals
            .into_iter()
            .find_map(|arrival| match reassembly.handle_fragment(now, arrival) {
                Progress::Whole(whole) => Some(whole),
                _ => None,
            })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn fragments_join_in_any_order_and_with_repeats(order in Just([fragments(), fragments()].concat()).prop_shuffle()) {
            let whole = first_whole(order.iter().map(arrival)).unwrap();
            prop_assert_eq!(whole.notice.body, body());
            prop_assert_eq!((whole.verified, whole.acks.len()), (true, fragments().len()));
        }
    }

    #[test]
    fn fragments_that_overlap_or_are_empty_give_each_byte_once() {
        let cuts = [(4, 9), (0, 0), (2, 3), (0, 2), (8, 12), (0, 1), (1, 6)];
        let cut = |((offset, end), serial): ((usize, usize), u8)| {
            let part = Some(Part { offset, total: 12 });
            let body = body()[offset..end].to_vec();
            arrival(&Notice {
                uid: Uid([serial; 12]),
                part,
                body,
                ..Notice::default()
            })
        };
        let whole = first_whole(cuts.into_iter().zip(0..).map(cut)).unwrap();
        assert_eq!(
            (&whole.notice.body[..], whole.acks.len()),
            (&body()[..12], cuts.len())
        );
    }

    #[test]
    fn a_set_resumes_from_what_was_released_and_the_rest_completes_it() {
        let mut reassembly = Reassembly::of_deliveries();
        let start = Instant::now();
        let fragments = fragments();
        let key = Reassembly::key(&fragments[0]);
        for fragment in fragments[..3].iter() {
            assert_eq!(deliver(&mut reassembly, start, fragment), 0);
        }
        let released = [2, 4]
            .into_iter()
            .flat_map(|second| reassembly.release(start + SECOND * second, key, true));
        let released = Vec::from_iter(released);
        let mut restarted = Reassembly::of_deliveries();
        restarted.resume(start, key, released.into_iter());
        let progress = fragments[3..]
            .iter()
            .map(|fragment| restarted.handle_fragment(start, arrival(fragment)));
        assert!(
            matches!(&Vec::from_iter(progress)[..], [.., Progress::Whole(whole)] if whole.notice.body == body())
        );
    }

    #[test]
    fn one_unverified_fragment_makes_the_whole_unverified() {
        let mut arrivals: Vec<_> = fragments().iter().map(arrival).collect();
        arrivals[2].verified = false;
        assert!(!first_whole(arrivals).unwrap().verified);
    }

    #[test]
    fn another_sender_cannot_fill_a_hole() {
        let mut fragments = fragments();
        fragments[2].sender = b"mallory".into();
        assert!(first_whole(fragments.iter().map(arrival)).is_none());
    }

    #[test]
    fn a_set_is_abandoned_ten_seconds_after_its_last_progress() {
        let mut reassembly = Reassembly::new();
        let start = Instant::now();
        let fragments = fragments();
        for (at, index) in [(0, 0), (5, 1), (9, 1)] {
            reassembly.handle_fragment(start + SECOND * at, arrival(&fragments[index]));
        }
        assert!(reassembly.poll_abandoned(start + SECOND * 14).is_none());
        assert_eq!(
            reassembly
                .poll_abandoned(start + SECOND * 15)
                .unwrap()
                .acks
                .len(),
            2
        );
        assert_eq!((reassembly.deadline(), reassembly.held), (None, 0));
    }

    /// Takes a fragment as the client does, and counts the acknowledgements that it releases.
    fn deliver(reassembly: &mut Reassembly, now: Instant, fragment: &Notice) -> usize {
        let key = Reassembly::key(fragment);
        let is_repeat = reassembly.holds(key, fragment.uid);
        reassembly.handle_fragment(now, arrival(fragment));
        reassembly.release(now, key, is_repeat).len()
    }

    /// The first fragment comes at each of these seconds. Gives the seconds of its acknowledgement
    /// and of the set's end.
    fn fate_of_a_delivery(copies: &[u32]) -> (u32, u32) {
        let mut reassembly = Reassembly::of_deliveries();
        let start = Instant::now();
        let fragment = &fragments()[0];
        let mut acknowledged = None;
        for (second, now) in (0..).map(|second| (second, start + SECOND * second)) {
            for _ in copies.iter().filter(|at| **at == second) {
                if deliver(&mut reassembly, now, fragment) > 0 {
                    acknowledged.get_or_insert(second);
                }
            }
            if reassembly.poll_abandoned(now).is_some() {
                return (acknowledged.unwrap_or(second), second);
            }
        }
        unreachable!()
    }

    #[test]
    fn part_of_a_delivery_is_acknowledged_only_after_two_rounds_of_resends_however_late() {
        assert_eq!(fate_of_a_delivery(&[0, 0, 0, 2, 2, 4]), (4, 14));
        assert_eq!(fate_of_a_delivery(&[0, 64, 192]), (192, 202));
        assert_eq!(fate_of_a_delivery(&[0, 0]), (1100, 1100));
    }

    #[test]
    fn a_trickle_of_new_fragments_does_not_keep_a_waiting_server_unanswered() {
        let mut reassembly = Reassembly::of_deliveries();
        let start = Instant::now();
        let fragments = fragments();
        let released = [(0, 0), (2, 1), (2, 0), (4, 2), (4, 0)].map(|(second, index)| {
            deliver(&mut reassembly, start + SECOND * second, &fragments[index])
        });
        assert_eq!(released, [0, 0, 0, 0, 3]);
    }

    #[test]
    fn a_late_fragment_of_a_settled_notice_starts_no_new_set() {
        let mut reassembly = Reassembly::new();
        let fragments = fragments();
        reassembly.settle(Reassembly::key(&fragments[0]));
        assert!(matches!(
            reassembly.handle_fragment(Instant::now(), arrival(&fragments[3])),
            Progress::Repeat(_)
        ));
    }

    #[test]
    fn fragments_outside_the_limits_are_not_held() {
        for (offset, total) in [(0, MAX_BODY + 1), (usize::MAX, 500), (499, 500)] {
            let notice = Notice {
                part: Some(Part { offset, total }),
                body: vec![0; 2],
                ..Notice::default()
            };
            let progress = Reassembly::new().handle_fragment(Instant::now(), arrival(&notice));
            assert!(matches!(progress, Progress::Impossible(_)));
        }
    }
}
