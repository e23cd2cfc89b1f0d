//! The store, with its newest events kept in memory.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;

use super::records::Records;
use super::store::{Batch, Page, Store, StoreError};
use crate::model::{
    Channel, Content, Cursor, Digest, Entry, Event, EventId, GatewayId, Metadata, Origin, Scope, Sender, Trail,
};
use crate::runtime::{Backoff, DeletionClock};

/// The record that holds the id of the site, which all of its gateways share.
pub const GATEWAY_ID: &str = "gateway";

/// Enough that destinations which keep up never go to disk.
const TAIL_EVENTS: usize = 1024;
/// Room for the largest relayed document, so that its subscribers share one copy.
const TAIL_BYTES: usize = 12 * 1024 * 1024;

pub(crate) struct Log {
    /// The id that all gateways on this store put in the trail of an event.
    pub(crate) gateway: GatewayId,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) records: Records,
    pub(crate) clock: DeletionClock,
    tail: RwLock<Tail>,
}

/// Every event after `start`, up to and including `end`.
struct Tail {
    start: Cursor,
    end: Cursor,
    entries: VecDeque<Entry>,
    bytes: usize,
}

impl Log {
    pub(crate) async fn open(store: Arc<dyn Store>) -> Result<Self, StoreError> {
        let records = Records(Arc::clone(&store));
        let gateway = records.get_or_put(GATEWAY_ID, GatewayId::generate()).await?;
        let head = *store.head().borrow();
        let tail = Tail { start: head, end: head, entries: VecDeque::new(), bytes: 0 };
        Ok(Self { gateway, store, records, clock: DeletionClock::new(), tail: RwLock::new(tail) })
    }

    pub(crate) fn head(&self) -> Cursor {
        *self.store.head().borrow()
    }

    /// Waits until all that has been appended so far is stored.
    pub(crate) async fn flush(&self) -> Result<(), StoreError> {
        self.store.append(Batch::default())?.await.map(drop)
    }

    pub(crate) fn is_alone(&self) -> bool {
        self.store.shared().is_none()
    }

    /// Nothing may be decided by rules that others may have changed.
    pub(crate) fn require_current(&self) -> Result<(), StoreError> {
        self.store.shared().map_or(Ok(()), |shared| shared.require_current())
    }

    pub(crate) async fn await_current(&self) {
        while self.require_current().is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// An event that the gateway writes itself, and so need not hold to senders' limits.
    pub(crate) fn own_event(&self, sender: &Sender, channel: Channel, content: Content, metadata: Metadata) -> Event {
        let id = EventId::generate();
        let trail = Trail::starting_at(self.gateway, Digest::of(&[id.as_bytes()]));
        let origin = Origin { time: None, link: None, program: None, trail };
        Event {
            id,
            time: self.clock.latest(),
            channel,
            sender: sender.clone(),
            recipient: None,
            expires: None,
            content,
            origin,
            metadata,
        }
    }

    /// Like [`Store::read`]. It may miss what [`Self::follow`] has not yet announced.
    pub(crate) async fn read(&self, scopes: &Arc<[Scope]>, after: Cursor, limit: usize) -> Result<Page, StoreError> {
        let in_memory = self.tail.read().read(scopes, after, limit);
        match in_memory {
            Some(page) => Ok(page),
            None => self.store.read(Arc::clone(scopes), after, limit).await,
        }
    }

    /// How far [`Self::follow`] has got.
    pub(crate) fn end(&self) -> Cursor {
        self.tail.read().end
    }

    /// Announces each new event, whichever gateway stored it. Never returns while the store is open.
    pub(crate) async fn follow(&self, announce: impl Fn(&Entry)) {
        let everything: Arc<[Scope]> = [Scope::tree(Channel::root())].into();
        let mut head = self.store.head();
        let mut backoff = Backoff::reconnecting();
        loop {
            let end = self.end();
            if head.wait_for(|head| *head > end).await.is_err() {
                return;
            }
            match self.store.read(Arc::clone(&everything), end, TAIL_EVENTS / 4).await {
                Ok(page) => {
                    self.tail.write().extend(&page);
                    page.entries.iter().for_each(&announce);
                    backoff.reset();
                }
                Err(error) => {
                    tracing::error!(%error, "cannot read new events; deliveries wait");
                    tokio::time::sleep(backoff.next_wait()).await;
                }
            }
        }
    }

    /// Stops answering from memory for events up to `cursor`, since some were trimmed.
    pub(crate) fn forget_through(&self, cursor: Cursor) {
        let mut tail = self.tail.write();
        while tail.entries.front().is_some_and(|entry| entry.cursor <= cursor) {
            tail.drop_oldest();
        }
    }
}

impl Tail {
    fn read(&self, scopes: &[Scope], after: Cursor, limit: usize) -> Option<Page> {
        if after < self.start {
            return None;
        }
        let first = self.entries.partition_point(|entry| entry.cursor <= after);
        let entries: Vec<Entry> = (self.entries.range(first..))
            .filter(|entry| scopes.iter().any(|scope| scope.covers(&entry.event.channel)))
            .take(limit)
            .cloned()
            .collect();
        let next = match entries.last() {
            Some(last) if entries.len() == limit => last.cursor,
            _ => self.end.max(after),
        };
        Some(Page { entries, next })
    }

    fn extend(&mut self, page: &Page) {
        self.bytes += page.entries.iter().map(|entry| entry.event.content.size()).sum::<usize>();
        self.entries.extend(page.entries.iter().cloned());
        self.end = page.next;
        while self.entries.len() > TAIL_EVENTS || self.bytes > TAIL_BYTES {
            self.drop_oldest();
        }
    }

    fn drop_oldest(&mut self) {
        if let Some(oldest) = self.entries.pop_front() {
            self.start = oldest.cursor;
            self.bytes -= oldest.event.content.size();
        }
    }
}
