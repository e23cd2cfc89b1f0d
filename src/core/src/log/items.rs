//! Which events are a channel's items. They are worked out from the log, and kept in memory for the
//! channels that were used last.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use hashlink::{LinkedHashMap, LruCache};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::handle::Log;
use super::policy_store::PolicyStore;
use super::scan::SCAN_PAGE;
use super::store::StoreError;
use crate::model::{
    Amendment, Channel, Cursor, Digest, Entry, Event, EventId, EventKind, MAX_ITEMS, MessageChange,
    Scope,
};
use crate::policy::Withdrawal;

/// A full item list takes under 2 MB.
const CACHED_CHANNELS: usize = 64;

/// Enough of an item to tell who may see it, and to fetch it.
#[derive(Debug, Clone)]
pub(crate) struct ItemRef {
    pub(crate) message: EventId,
    pub(crate) cursor: Cursor,
    pub(crate) time: Timestamp,
    pub(crate) expires: Option<Timestamp>,
    pub(crate) secure_depths: Vec<usize>,
}

impl ItemRef {
    fn of(Entry { cursor, event }: &Entry) -> Self {
        let secure_depths = event.metadata.secure_depths.clone();
        Self {
            message: event.message_id(),
            cursor: *cursor,
            time: event.time,
            expires: event.expires,
            secure_depths,
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct ItemList {
    /// The items by the digests of their ids, oldest first.
    pub(crate) items: LinkedHashMap<Digest, ItemRef>,
    limit: usize,
    /// It takes in all events up to here.
    through: Cursor,
}

impl ItemList {
    /// The events up to here have been pushed off.
    pub(crate) fn floor(&self) -> Cursor {
        match self.items.front() {
            _ if self.items.len() < self.limit => Cursor::START,
            Some((_, oldest)) => oldest.cursor.just_before(),
            None => self.through,
        }
    }

    fn take(&mut self, entry: &Entry) {
        let id = Withdrawal::of_item(&entry.event);
        match ItemEffect::of(&entry.event) {
            ItemEffect::Put => {
                self.items.insert(id, ItemRef::of(entry));
            }
            ItemEffect::Remove => {
                self.items.remove(&id);
            }
            ItemEffect::Clear => self.items.clear(),
            ItemEffect::None => {}
        }
        if self.items.len() > self.limit {
            self.items.pop_front();
        }
    }
}

/// What an entry does to the item that it names.
enum ItemEffect {
    Put,
    Remove,
    Clear,
    None,
}

impl ItemEffect {
    fn of(event: &Event) -> Self {
        match &event.kind {
            _ if !event.is_broadcast() => Self::None,
            EventKind::Message | EventKind::Change(MessageChange::Correction { .. }) => Self::Put,
            EventKind::Change(MessageChange::Deletion(_))
            | EventKind::Amendment(Amendment::Retraction { .. }) => Self::Remove,
            EventKind::Amendment(Amendment::Purge) => Self::Clear,
            _ => Self::None,
        }
    }
}

type CacheCell = Arc<tokio::sync::Mutex<Option<Arc<ItemList>>>>;

/// The items of the channels that were last asked for.
pub(crate) struct ItemIndex {
    log: Arc<Log>,
    policy: Arc<PolicyStore>,
    cached: Mutex<LruCache<Channel, CacheCell>>,
}

impl ItemIndex {
    pub(crate) fn new(log: Arc<Log>, policy: Arc<PolicyStore>) -> Self {
        Self {
            log,
            policy,
            cached: Mutex::new(LruCache::new(CACHED_CHANNELS)),
        }
    }

    /// A channel's items as of now, whoever may see them.
    pub(crate) async fn item_list(&self, channel: &Channel) -> Result<Arc<ItemList>, StoreError> {
        let cell = self.cell_of(channel);
        let mut kept = cell.lock().await;
        let (limit, hidden, retain) = {
            let state = self.policy.read();
            let deleted = state.rules.hidden_through(channel);
            let hidden = deleted.max(state.withdrawals.floor(channel));
            let limit = state.rules.item_limit(channel).unwrap_or(MAX_ITEMS);
            (limit, hidden, state.rules.retain(channel))
        };
        let mut item_list = match kept.take().filter(|item_list| item_list.limit == limit) {
            Some(item_list) => {
                self.catch_up(channel, Arc::unwrap_or_clone(item_list))
                    .await?
            }
            None => self.look_back(channel, limit, hidden).await?,
        };
        let cutoff = Timestamp::now()
            .checked_sub(retain)
            .unwrap_or(Timestamp::MIN);
        while let Some((_, oldest)) = item_list.items.front()
            && (oldest.cursor <= hidden || oldest.time <= cutoff)
        {
            item_list.items.pop_front();
        }
        Ok(Arc::clone(kept.insert(Arc::new(item_list))))
    }

    /// Removes the events up to `until` that their channels' item limits have pushed off.
    pub(crate) async fn drop_pushed_off(
        &self,
        entries: &mut Vec<Entry>,
        until: Cursor,
    ) -> Result<(), StoreError> {
        let is_limited =
            |channel: &&Channel| self.policy.read().rules.item_limit(channel).is_some();
        let channels: HashSet<&Channel> =
            entries.iter().map(|entry| &entry.event.channel).collect();
        let limited: Vec<Channel> = channels.into_iter().filter(is_limited).cloned().collect();
        let mut floors = HashMap::new();
        for channel in limited {
            let floor = self.item_list(&channel).await?.floor();
            floors.insert(channel, floor.min(until));
        }
        entries.retain(|Entry { cursor, event }| {
            !event.is_broadcast()
                || floors
                    .get(&event.channel)
                    .is_none_or(|floor| cursor > floor)
        });
        Ok(())
    }

    async fn catch_up(
        &self,
        channel: &Channel,
        mut item_list: ItemList,
    ) -> Result<ItemList, StoreError> {
        let scopes = [Scope::exact(channel.clone())];
        let mut scan = self.log.scan(scopes, item_list.through, self.log.head());
        while let Some(page) = scan.next_page().await? {
            for entry in &page {
                item_list.take(entry);
            }
        }
        item_list.through = scan.position();
        Ok(item_list)
    }

    async fn look_back(
        &self,
        channel: &Channel,
        limit: usize,
        hidden: Cursor,
    ) -> Result<ItemList, StoreError> {
        let through = self.log.head();
        let mut scan = self
            .log
            .scan_back(Scope::exact(channel.clone()), through)
            .starting_with(limit.min(SCAN_PAGE));
        let mut newest_first = Vec::new();
        let mut seen = HashSet::new();
        'scan: while newest_first.len() < limit
            && let Some(page) = scan.next_page().await?
        {
            for entry in page.iter().filter(|entry| entry.event.is_broadcast()) {
                let id = Withdrawal::of_item(&entry.event);
                match ItemEffect::of(&entry.event) {
                    _ if entry.cursor <= hidden || newest_first.len() == limit => break 'scan,
                    ItemEffect::Clear => break 'scan,
                    ItemEffect::None => {}
                    ItemEffect::Remove => {
                        seen.insert(id);
                    }
                    ItemEffect::Put => {
                        if seen.insert(id) {
                            newest_first.push((id, ItemRef::of(entry)));
                        }
                    }
                }
            }
        }
        Ok(ItemList {
            items: newest_first.into_iter().rev().collect(),
            limit,
            through,
        })
    }

    fn cell_of(&self, channel: &Channel) -> CacheCell {
        let mut cells = self.cached.lock();
        let cell = cells.get(channel).cloned().unwrap_or_default();
        cells.insert(channel.clone(), Arc::clone(&cell));
        cell
    }
}
