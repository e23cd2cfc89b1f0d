//! Which of a queue's messages are gone, and which are claimed. It is handed the time.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use windrose_core::model::{Cursor, Entry, EventId};

const PRUNE_EVERY: SignedDuration = SignedDuration::from_millis(100);
const MAX_FINISHED_CLAIMS: usize = 1000;

/// The serde form is the stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Claim {
    pub(super) id: EventId,
    pub(super) renewed: Timestamp,
    pub(super) ttl: u32,
    pub(super) grace: u32,
    /// Its holder has let it go. It is kept while it keeps its messages alive.
    pub(super) is_released: bool,
    pub(super) messages: Vec<(Cursor, EventId)>,
}

/// One record. Those of a queue can be read back in any order.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum StateRecord {
    /// All messages after the first cursor, through the second, are deleted.
    #[serde(rename = "gone")]
    Deleted(Cursor, Cursor),
    Claim(Claim),
}

/// What must be stored: all that is to be kept, and only then what is to be dropped.
#[derive(Debug, Default)]
pub(super) struct Changes {
    pub(super) kept: BTreeMap<String, StateRecord>,
    pub(super) dropped: Vec<String>,
}

/// The deletions and claims of one queue.
///
/// The ranges in `deleted` neither overlap nor touch, so one look-up skips all deleted messages in
/// a row. Each method that changes a range or a claim also notes that in `changes`, which must be
/// stored before a request is answered.
#[derive(Default)]
pub(super) struct MessageStates {
    /// This maps the end of each deleted range to its start.
    deleted: BTreeMap<Cursor, Cursor>,
    claims: HashMap<EventId, Claim>,
    /// This maps each message that has had a claim to its newest one.
    claim_of: BTreeMap<Cursor, EventId>,
    last_pruned: Timestamp,
    pub(super) changes: Changes,
}

impl Claim {
    pub(super) fn is_live(&self, now: Timestamp) -> bool {
        !self.is_released && now < self.renewed + SignedDuration::from_secs(self.ttl.into())
    }

    fn keeps_until(&self) -> Timestamp {
        self.renewed + SignedDuration::from_secs(i64::from(self.ttl) + i64::from(self.grace))
    }
}

impl StateRecord {
    fn key(&self) -> String {
        match self {
            Self::Deleted(after, through) => format!("gone/{after}-{through}"),
            Self::Claim(claim) => format!("claim/{}", claim.id),
        }
    }
}

impl Changes {
    fn keep(&mut self, record: StateRecord) {
        let key = record.key();
        self.dropped.retain(|dropped| *dropped != key);
        self.kept.insert(key, record);
    }

    fn remove(&mut self, record: &StateRecord) {
        self.kept.remove(&record.key());
        self.dropped.push(record.key());
    }
}

impl MessageStates {
    /// The only changes that the result notes are those that join stored ranges.
    pub(super) fn of(stored: Vec<StateRecord>) -> Self {
        let mut states = Self::default();
        let keys: Vec<String> = stored.iter().map(StateRecord::key).collect();
        for record in stored {
            match record {
                StateRecord::Deleted(after, through) => states.remove_range(after, through),
                StateRecord::Claim(claim) => states.set_claim(claim),
            }
        }
        for key in &keys {
            states.changes.kept.remove(key);
        }
        states
    }

    /// Returns where to read on from, past the deleted messages.
    pub(super) fn skip(&self, cursor: Cursor) -> Cursor {
        match self.deleted.range(cursor..).next() {
            Some((&through, &after)) if after <= cursor => through,
            _ => cursor,
        }
    }

    /// Returns when a message ends, if it has not been deleted. A claim puts that off.
    pub(super) fn end_of(&self, Entry { cursor, event }: &Entry) -> Option<Timestamp> {
        let kept = self
            .claim_of
            .get(cursor)
            .and_then(|id| self.claims.get(id))
            .map(Claim::keeps_until);
        let end = event
            .expires
            .map_or(Timestamp::MAX, |end| end.max(kept.unwrap_or(end)));
        (self.skip(cursor.just_before()) < *cursor).then_some(end)
    }

    pub(super) fn is_present(&self, entry: &Entry, now: Timestamp) -> bool {
        self.end_of(entry).is_some_and(|end| now < end)
    }

    pub(super) fn claim(&self, id: EventId, now: Timestamp) -> Option<&Claim> {
        self.claims.get(&id).filter(|claim| claim.is_live(now))
    }

    pub(super) fn holder_of(&self, message: Cursor, now: Timestamp) -> Option<EventId> {
        self.claim(*self.claim_of.get(&message)?, now)
            .map(|claim| claim.id)
    }

    pub(super) fn set_claim(&mut self, claim: Claim) {
        for (message, _) in &claim.messages {
            let holder = self.claim_of.entry(*message).or_insert(claim.id);
            if self
                .claims
                .get(holder)
                .is_none_or(|other| other.renewed <= claim.renewed)
            {
                *holder = claim.id;
            }
        }
        self.changes.keep(StateRecord::Claim(claim.clone()));
        self.claims.insert(claim.id, claim);
    }

    pub(super) fn remove(&mut self, message: Cursor) {
        self.remove_range(message.just_before(), message);
    }

    pub(super) fn remove_range(&mut self, mut after: Cursor, mut through: Cursor) {
        if self.skip(after) >= through {
            return;
        }
        while let Some((&end, &start)) = self.deleted.range(after..).next()
            && start <= through
        {
            self.deleted.remove(&end);
            self.changes.remove(&StateRecord::Deleted(start, end));
            after = after.min(start);
            through = through.max(end);
        }
        self.deleted.insert(through, after);
        self.changes.keep(StateRecord::Deleted(after, through));
    }

    /// Claimed messages stay.
    pub(super) fn purge(&mut self, head: Cursor, now: Timestamp) {
        let claimed: Vec<Cursor> = self
            .claim_of
            .keys()
            .copied()
            .filter(|it| self.holder_of(*it, now).is_some())
            .collect();
        let starts = [Cursor::START].into_iter().chain(claimed.iter().copied());
        let ends = claimed
            .iter()
            .map(|message| message.just_before())
            .chain([head]);
        for (after, through) in starts.zip(ends) {
            self.remove_range(after, through);
        }
    }

    /// Forgets the claims that no longer keep anything alive at a time.
    pub(super) fn prune(&mut self, now: Timestamp) {
        if now.duration_since(self.last_pruned).abs() < PRUNE_EVERY {
            return;
        }
        self.last_pruned = now;
        // A worker may still ask after a claim whose messages it has deleted, so those stay while
        // there is room.
        let is_finished = |claim: &Claim| {
            claim
                .messages
                .iter()
                .all(|(message, _)| self.skip(message.just_before()) >= *message)
        };
        let is_over = |claim: &&Claim| {
            claim.keeps_until() <= now
                || (self.claims.len() > MAX_FINISHED_CLAIMS && is_finished(claim))
        };
        let over: Vec<Claim> = self.claims.values().filter(is_over).cloned().collect();
        for claim in over {
            let id = claim.id;
            self.claims.remove(&id);
            for (message, _) in &claim.messages {
                if self.claim_of.get(message) == Some(&id) {
                    self.claim_of.remove(message);
                }
            }
            self.changes.remove(&StateRecord::Claim(claim));
        }
    }

    pub(super) fn count_claims(&self) -> usize {
        self.claims.len()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use windrose_core::testing::event;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn message(position: u64) -> Entry {
        let mut event = event("p/q", "");
        event.expires = Some(at(100));
        Entry {
            cursor: Cursor::from_position(position),
            event: Arc::new(event),
        }
    }

    fn claim(positions: &[u64], renewed: i64) -> Claim {
        let messages = positions
            .iter()
            .map(|it| (Cursor::from_position(*it), EventId::generate()))
            .collect();
        Claim {
            id: EventId::generate(),
            renewed: at(renewed),
            ttl: 60,
            grace: 60,
            is_released: false,
            messages,
        }
    }

    fn present(states: &MessageStates, now: i64) -> Vec<u64> {
        (1..=9)
            .filter(|position| states.is_present(&message(*position), at(now)))
            .collect()
    }

    #[test]
    fn a_claim_holds_for_its_ttl_and_keeps_its_messages_through_its_grace() {
        let mut states = MessageStates::default();
        let first = claim(&[2, 3], 50);
        states.set_claim(first.clone());
        let holder = |now| states.holder_of(Cursor::from_position(2), at(now));
        assert_eq!([holder(109), holder(110)], [Some(first.id), None]);
        assert_eq!(
            [present(&states, 169), present(&states, 170)],
            [vec![2, 3], vec![]]
        );
        states.set_claim(claim(&[3], 120));
        states.prune(at(170));
        assert_eq!((present(&states, 170), states.count_claims()), (vec![3], 1));
    }

    #[test]
    fn finished_claims_do_not_pile_up() {
        let mut states = MessageStates::default();
        for position in 1..=1500 {
            states.set_claim(claim(&[position], 0));
        }
        states.remove_range(Cursor::START, Cursor::from_position(1498));
        states.prune(at(1));
        assert_eq!(states.count_claims(), 2);
    }

    #[test]
    fn what_is_stored_comes_to_the_same_and_stays_small() {
        let mut states = MessageStates::default();
        states.set_claim(claim(&[4], 0));
        for position in [2, 9, 1, 6] {
            states.remove(Cursor::from_position(position));
        }
        assert_eq!(present(&states, 0), [3, 4, 5, 7, 8]);
        states.purge(Cursor::from_position(7), at(0));
        let restored = MessageStates::of(states.changes.kept.values().rev().cloned().collect());
        assert!(restored.changes.kept.is_empty() && restored.changes.dropped.is_empty());
        assert_eq!(
            (present(&restored, 0), states.changes.kept.len()),
            (vec![4, 8], 4)
        );
    }
}
