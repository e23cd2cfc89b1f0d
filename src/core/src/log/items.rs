//! Which events are a channel's items. Worked out from the log, and kept in memory for the busiest.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use hashlink::{LinkedHashMap, LruCache};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::policy_store::PolicyStore;
use super::store::StoreError;
use super::tail::Log;
use crate::model::{Amendment, Channel, Cursor, Digest, Entry, MAX_ITEMS, Scope};
use crate::policy::Withdrawal;

/// A full shelf takes under 2 MB.
const KEPT: usize = 64;
const SCAN: usize = 256;

/// Enough of an item to tell who may see it, and to fetch it.
#[derive(Debug, Clone)]
pub(crate) struct Slot {
    pub(crate) cursor: Cursor,
    pub(crate) time: Timestamp,
    pub(crate) expires: Option<Timestamp>,
    pub(crate) sealed_at: Vec<usize>,
}

impl Slot {
    fn of(Entry { cursor, event }: &Entry) -> Self {
        let sealed_at = event.handling.sealed_at.clone();
        Self { cursor: *cursor, time: event.time, expires: event.expires, sealed_at }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Shelf {
    /// By the digests of their ids, oldest first.
    pub(crate) slots: LinkedHashMap<Digest, Slot>,
    limit: usize,
    /// It takes in all events up to here.
    through: Cursor,
}

impl Shelf {
    /// The events up to here have been pushed off.
    pub(crate) fn floor(&self) -> Cursor {
        match self.slots.front() {
            _ if self.slots.len() < self.limit => Cursor::START,
            Some((_, oldest)) => oldest.cursor.just_before(),
            None => self.through,
        }
    }

    fn take(&mut self, entry: &Entry) {
        let id = Withdrawal::of_item(&entry.event);
        match entry.event.amendment() {
            None if entry.event.is_broadcast() => drop(self.slots.insert(id, Slot::of(entry))),
            Some(Amendment::Retraction { .. }) => drop(self.slots.remove(&id)),
            Some(Amendment::Purge) => self.slots.clear(),
            None | Some(Amendment::Policy) => {}
        }
        if self.slots.len() > self.limit {
            self.slots.pop_front();
        }
    }
}

type CacheCell = Arc<tokio::sync::Mutex<Option<Arc<Shelf>>>>;

/// The items of the channels that were last asked for.
pub(crate) struct Shelves {
    log: Arc<Log>,
    policy: Arc<PolicyStore>,
    cached: Mutex<LruCache<Channel, CacheCell>>,
}

impl Shelves {
    pub(crate) fn new(log: Arc<Log>, policy: Arc<PolicyStore>) -> Self {
        Self { log, policy, cached: Mutex::new(LruCache::new(KEPT)) }
    }

    /// A channel's items as of now, whoever may see them.
    pub(crate) async fn shelf(&self, channel: &Channel) -> Result<Arc<Shelf>, StoreError> {
        let cell = self.cell_of(channel);
        let mut kept = cell.lock().await;
        let (limit, hidden, retain) = {
            let state = self.policy.read();
            let hidden = state.rules.hidden_through(channel).max(state.withdrawals.floor(channel));
            (state.rules.item_limit(channel).unwrap_or(MAX_ITEMS), hidden, state.rules.retain(channel))
        };
        let mut shelf = match kept.take().filter(|shelf| shelf.limit == limit) {
            Some(shelf) => self.catch_up(channel, Arc::unwrap_or_clone(shelf)).await?,
            None => self.look_back(channel, limit, hidden).await?,
        };
        let cutoff = Timestamp::now().checked_sub(retain).unwrap_or(Timestamp::MIN);
        while shelf.slots.front().is_some_and(|(_, oldest)| oldest.cursor <= hidden || oldest.time <= cutoff) {
            shelf.slots.pop_front();
        }
        Ok(Arc::clone(kept.insert(Arc::new(shelf))))
    }

    /// Removes the events up to `until` that their channels' item limits have pushed off.
    pub(crate) async fn drop_pushed_off(&self, entries: &mut Vec<Entry>, until: Cursor) -> Result<(), StoreError> {
        let is_limited = |channel: &&Channel| self.policy.read().rules.item_limit(channel).is_some();
        let channels: HashSet<&Channel> = entries.iter().map(|entry| &entry.event.channel).collect();
        let limited: Vec<Channel> = channels.into_iter().filter(is_limited).cloned().collect();
        let mut floors = HashMap::new();
        for channel in limited {
            let floor = self.shelf(&channel).await?.floor();
            floors.insert(channel, floor.min(until));
        }
        entries.retain(|Entry { cursor, event }| {
            !event.is_broadcast() || floors.get(&event.channel).is_none_or(|floor| cursor > floor)
        });
        Ok(())
    }

    async fn catch_up(&self, channel: &Channel, mut shelf: Shelf) -> Result<Shelf, StoreError> {
        let (scopes, head): (Arc<[Scope]>, _) = ([Scope::exact(channel.clone())].into(), self.log.head());
        while shelf.through < head {
            let page = self.log.store.read(Arc::clone(&scopes), shelf.through, SCAN).await?;
            page.entries.iter().for_each(|entry| shelf.take(entry));
            shelf.through = page.next;
        }
        Ok(shelf)
    }

    async fn look_back(&self, channel: &Channel, limit: usize, hidden: Cursor) -> Result<Shelf, StoreError> {
        let through = self.log.head();
        let (mut newest_first, mut seen, mut end) = (Vec::new(), HashSet::new(), through);
        'scan: while newest_first.len() < limit {
            let wanted = if end == through { limit.min(SCAN) } else { SCAN };
            let page = self.log.store.newest(Scope::exact(channel.clone()), end, wanted).await?;
            let Some(oldest) = page.first() else { break };
            end = oldest.cursor.just_before();
            for entry in page.iter().rev().filter(|entry| entry.event.is_broadcast()) {
                let id = Withdrawal::of_item(&entry.event);
                match entry.event.amendment() {
                    _ if entry.cursor <= hidden || newest_first.len() == limit => break 'scan,
                    Some(Amendment::Purge) => break 'scan,
                    Some(Amendment::Policy) => {}
                    Some(Amendment::Retraction { .. }) => drop(seen.insert(id)),
                    None => newest_first.extend(seen.insert(id).then(|| (id, Slot::of(entry)))),
                }
            }
        }
        Ok(Shelf { slots: newest_first.into_iter().rev().collect(), limit, through })
    }

    fn cell_of(&self, channel: &Channel) -> CacheCell {
        let mut cells = self.cached.lock();
        let cell = cells.get(channel).cloned().unwrap_or_default();
        cells.insert(channel.clone(), Arc::clone(&cell));
        cell
    }
}
