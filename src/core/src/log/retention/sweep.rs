//! Finding the events of one subtree that are past their time. It is handed the time.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::log::policy_store::PolicyStore;
use crate::log::scan::Scan;
use crate::log::store::{Span, Store, StoreError};
use crate::model::{Channel, Cursor, Entry, Event, Scope};
use crate::policy::Rules;
use crate::runtime::DRIFT;

/// Zaqar's longest `ttl`. Where nobody has set `retain`, a queue's message is kept for its `ttl`,
/// up to this.
const LONGEST_TTL: Duration = Duration::from_secs(14 * 24 * 3600);
/// A claim and its grace can keep a message this long past its `ttl`.
const LONGEST_CLAIM: SignedDuration = SignedDuration::from_hours(24);

/// A pass through one subtree, which stays `retain` behind the log's head. It moves on only by
/// [`Self::pass`], so events that could not be removed are found again.
pub(crate) struct Sweep {
    pub(crate) top: Channel,
    pub(crate) retain: Duration,
    /// It follows the first sweep of the root, and takes the queues' messages that that one has
    /// spared.
    takes_spared: bool,
    swept: Cursor,
    /// Channels on which something before `swept` was spared.
    spared_on: HashSet<Channel>,
    /// Events up to this cursor were stored by this time, whatever their own says.
    stored_by: Option<(Cursor, Timestamp)>,
    /// No event after `swept` is older. Until that time is past, the sweep asks nothing of the store.
    oldest_ahead: Option<Timestamp>,
}

/// Some events that are past their time.
pub(crate) struct Outdated {
    pub(crate) entries: Vec<Entry>,
    pub(crate) spans: Vec<Span>,
    /// How far the sweep has looked.
    last: Cursor,
}

impl Sweep {
    fn new(top: Channel, retain: Duration, takes_spared: bool) -> Self {
        Self {
            top,
            retain,
            takes_spared,
            swept: Cursor::START,
            spared_on: HashSet::new(),
            stored_by: None,
            oldest_ahead: None,
        }
    }

    pub(crate) fn all_under(rules: &Rules, top: &Channel) -> Vec<Self> {
        let mut sweeps = Vec::new();
        for (channel, retain) in rules.retain_times_under(top) {
            sweeps.push(Self::new(channel, retain, false));
        }
        if top.is_root() && rules.chosen_retain(top).is_none() {
            sweeps.push(Self::new(Channel::root(), LONGEST_TTL, true));
        }
        sweeps
    }

    pub(crate) fn restart(&mut self) {
        *self = Self::new(self.top.clone(), self.retain, self.takes_spared);
    }

    /// Finds the next old events, or `None` if the next event is still young. `now` is the time to
    /// delete by, and `shown` the one that events are stamped with.
    pub(crate) async fn next(
        &mut self,
        policy: &PolicyStore,
        store: &dyn Store,
        now: Timestamp,
        shown: Timestamp,
    ) -> Result<Option<Outdated>, StoreError> {
        let Ok(cutoff) = now.checked_sub(self.retain) else {
            return Ok(None);
        };
        let is_young = |time: Timestamp| time > cutoff && !is_misdated(time, shown);
        if self.oldest_ahead.is_some_and(is_young) {
            return Ok(None);
        }
        let mut entries = self.scan(store).next_page().await?.unwrap_or_default();
        if let Some(first) = entries.first()
            && is_misdated(self.time_of(first), shown)
        {
            self.stored_by = Some(self.next_sound_time(store, shown).await?);
        }
        // Another gateway's clock may be somewhat behind, and its event still on its way.
        let of_next_to_come = now.checked_sub(DRIFT).ok();
        self.oldest_ahead = entries
            .first()
            .map(|first| self.time_of(first))
            .or(of_next_to_come);
        let old_count = entries
            .iter()
            .take_while(|entry| self.time_of(entry) <= cutoff)
            .count();
        entries.truncate(old_count);
        let Some(last) = entries.last().map(|entry| entry.cursor) else {
            return Ok(None);
        };
        Ok(Some(self.sort(entries, last, &policy.read().rules, now)))
    }

    /// Moves the sweep past some old events. Call this once they are gone.
    pub(crate) fn pass(&mut self, old: &Outdated) {
        self.swept = old.last;
    }

    fn sort(
        &mut self,
        entries: Vec<Entry>,
        last: Cursor,
        rules: &Rules,
        now: Timestamp,
    ) -> Outdated {
        let mut old = Outdated {
            entries: Vec::new(),
            spans: Vec::new(),
            last,
        };
        let mut open: HashMap<Channel, Span> = HashMap::new();
        for entry in entries {
            let channel = &entry.event.channel;
            let is_by_default = rules.chosen_retain(channel).is_none();
            let is_ours = if self.takes_spared {
                is_by_default
            } else {
                rules.retain(channel) == self.retain
            };
            if !is_ours {
                continue;
            }
            if is_by_default && !self.takes_spared && is_still_queued(&entry.event, now) {
                old.spans.extend(open.remove(channel));
                self.spared_on.insert(channel.clone());
                continue;
            }
            let after = if self.spared_on.contains(channel) {
                entry.cursor.just_before()
            } else {
                Cursor::START
            };
            let new = || Span {
                channel: channel.clone(),
                after,
                through: entry.cursor,
            };
            open.entry(channel.clone()).or_insert_with(new).through = entry.cursor;
            old.entries.push(entry);
        }
        old.spans.extend(open.into_values());
        old
    }

    fn time_of(&self, entry: &Entry) -> Timestamp {
        match self.stored_by {
            Some((through, time)) if entry.cursor <= through => time.min(entry.event.time),
            _ => entry.event.time,
        }
    }

    /// Events that a wrong clock has stamped are at least as old as the next that a right one has.
    async fn next_sound_time(
        &self,
        store: &dyn Store,
        shown: Timestamp,
    ) -> Result<(Cursor, Timestamp), StoreError> {
        let mut scan = self.scan(store);
        while let Some(entries) = scan.next_page().await? {
            let is_sound = |entry: &&Entry| !is_misdated(entry.event.time, shown);
            if let Some(sound) = entries.iter().find(is_sound) {
                return Ok((sound.cursor, sound.event.time));
            }
        }
        Ok((scan.position(), shown))
    }

    fn scan<'a>(&self, store: &'a dyn Store) -> Scan<'a> {
        let scopes = [Scope::tree(self.top.clone())];
        Scan::new(store, scopes, self.swept, Cursor::END)
    }
}

fn is_misdated(time: Timestamp, shown: Timestamp) -> bool {
    time.duration_since(shown) > DRIFT
}

fn is_still_queued(event: &Event, now: Timestamp) -> bool {
    event.origin.program.is_some()
        && event
            .expires
            .is_some_and(|end| now.duration_since(end) < LONGEST_CLAIM)
}
