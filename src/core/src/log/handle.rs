//! The log as the rest of the core holds it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::channel_names::ChannelNames;
use super::fence::Fence;
use super::files::{FileUrls, Files};
use super::observers::RecordObservers;
use super::party_watchers::PartyWatchers;
use super::recent_changes::RecentChanges;
use super::records::Records;
use super::scan::{SCAN_PAGE, Scan, ScanBack};
use super::signing_key::SigningKey;
use super::size_limit::SizeLimit;
use super::store::{Batch, Page, Store, StoreError};
use super::stored::UnreadSpans;
use super::stored::tables::{FILE_URL_KEY, GATEWAY_ID, UNREAD};
use super::watchers::Watchers;
use crate::model::{
    Channel, Content, Cursor, Digest, Entry, Event, EventId, EventKind, GatewayId, MessageChange,
    Metadata, Origin, Party, Scope, Sender, Target, Trail,
};
use crate::runtime::{Backoff, DeletionClock};

/// The store, with what the core keeps beside it.
///
/// It has two ends. [`Self::head`] is the newest event that is stored, and [`Self::end`] is the
/// newest that has been announced to workers and readers.
pub(crate) struct Log {
    /// The id that all gateways on this store put in the trail of an event.
    pub(crate) gateway: GatewayId,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) records: Records,
    pub(crate) fence: Fence,
    pub(crate) files: Arc<Files>,
    pub(crate) file_urls: FileUrls,
    pub(crate) observers: Arc<RecordObservers>,
    pub(crate) clock: DeletionClock,
    pub(crate) size_limit: SizeLimit,
    pub(crate) watchers: Watchers,
    /// Marks each personal event to or from a party, and each change of what is unread at an address.
    pub(crate) party_watchers: PartyWatchers,
    pub(crate) recent_changes: Mutex<RecentChanges>,
    pub(crate) channel_names: ChannelNames,
    /// How far [`Self::follow`] has got.
    announced: Mutex<Cursor>,
    announced_count: AtomicU64,
}

impl Log {
    pub(crate) async fn open(store: Arc<dyn Store>) -> Result<Self, StoreError> {
        let records = Records::new(Arc::clone(&store));
        let gateway = records
            .get_or_put(&GATEWAY_ID.only(), GatewayId::generate())
            .await?;
        let file_urls = FileUrls::new(&SigningKey::open(&records, FILE_URL_KEY).await?)?;
        let head = *store.head().borrow();
        let clock = DeletionClock::new();
        Ok(Self {
            gateway,
            store,
            files: Arc::new(Files::new(records.clone())),
            file_urls,
            fence: Fence::default(),
            records,
            observers: Arc::default(),
            clock,
            size_limit: SizeLimit::new(),
            watchers: Watchers::default(),
            party_watchers: PartyWatchers::new(),
            recent_changes: Mutex::new(RecentChanges::after(head)),
            channel_names: ChannelNames::default(),
            announced: Mutex::new(head),
            announced_count: AtomicU64::new(0),
        })
    }

    pub(crate) fn head(&self) -> Cursor {
        *self.store.head().borrow()
    }

    /// Waits until all that has been appended so far is stored.
    pub(crate) async fn flush(&self) -> Result<(), StoreError> {
        self.store.append(Batch::default())?.await?;
        Ok(())
    }

    pub(crate) fn is_alone(&self) -> bool {
        self.store.shared().is_none()
    }

    /// Nothing may be decided by rules that others may have changed.
    pub(crate) fn require_current(&self) -> Result<(), StoreError> {
        match self.store.shared() {
            Some(shared) => shared.require_current(),
            None => Ok(()),
        }
    }

    pub(crate) async fn await_current(&self) {
        while self.require_current().is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// An event that the gateway writes itself, and so need not hold to senders' limits.
    pub(crate) fn own_event(
        &self,
        kind: EventKind,
        sender: &Sender,
        channel: Channel,
        content: Content,
    ) -> Event {
        let id = EventId::generate();
        let trail = Trail::starting_at(self.gateway, Digest::of(&[id.as_bytes()]));
        let origin = Origin::of(trail);
        Event {
            id,
            kind,
            time: self.clock.latest(),
            channel,
            sender: sender.clone(),
            recipient: None,
            expires: None,
            reply_to: None,
            content,
            origin,
            metadata: Metadata::default(),
        }
    }

    /// Reads for delivery, as [`Store::read`] does. It may miss what [`Self::follow`] has not yet
    /// announced.
    pub(crate) async fn read(
        &self,
        scopes: &Arc<[Scope]>,
        after: Cursor,
        limit: usize,
    ) -> Result<Page, StoreError> {
        match self.store.tail().read(scopes, after, self.end(), limit) {
            Some(page) => Ok(page),
            None => self.store.read(Arc::clone(scopes), after, limit).await,
        }
    }

    /// How far [`Self::follow`] has got.
    pub(crate) fn end(&self) -> Cursor {
        *self.announced.lock()
    }

    /// How many entries [`Self::follow`] has announced. Cursors do not tell, since they may have gaps.
    pub(crate) fn count_announced(&self) -> u64 {
        self.announced_count.load(Ordering::Relaxed)
    }

    /// Announces each new event, whichever gateway stored it. Never returns while the store is
    /// open.
    pub(crate) async fn follow(&self, mut announce: impl FnMut(&Entry)) {
        let everything: Arc<[Scope]> = [Scope::tree(Channel::root())].into();
        let mut head = self.store.head();
        let mut backoff = Backoff::reconnecting();
        loop {
            let end = self.end();
            if head.wait_for(|head| *head > end).await.is_err() {
                return;
            }
            let scopes = Arc::clone(&everything);
            match self.store.read(scopes, end, SCAN_PAGE).await {
                Ok(page) => {
                    self.recent_changes.lock().note(&page.entries);
                    self.channel_names.note(&page.entries);
                    self.announced_count
                        .fetch_add(page.entries.len() as u64, Ordering::Relaxed);
                    *self.announced.lock() = page.next;
                    for entry in &page.entries {
                        announce(entry);
                        self.wake_watchers_of(&entry.event);
                    }
                    backoff.reset();
                }
                Err(error) => {
                    tracing::error!(%error, "cannot read new events; deliveries wait");
                    tokio::time::sleep(backoff.next_wait()).await;
                }
            }
        }
    }

    fn wake_watchers_of(&self, event: &Event) {
        self.watchers.wake(&event.channel);
        let Some(recipient) = &event.recipient else {
            return;
        };
        self.party_watchers.wake(recipient);
        let author = match event.change() {
            Some(MessageChange::Deletion(deleted)) => &deleted.envelope.sender,
            _ => &event.sender,
        };
        if let Some(author) = author.party() {
            self.party_watchers.wake(&author);
        }
    }

    /// Changes what is unread at a destination.
    pub(crate) async fn update_unread(
        &self,
        target: &Target,
        change: impl Fn(&mut UnreadSpans),
    ) -> Result<(), StoreError> {
        self.records.update(&UNREAD.key(target), change).await?;
        if let Target::Endpoint(address) = target {
            self.party_watchers.wake(&Party::Outsider(address.clone()));
        }
        Ok(())
    }

    pub(crate) fn scan(
        &self,
        scopes: impl Into<Arc<[Scope]>>,
        after: Cursor,
        through: Cursor,
    ) -> Scan<'_> {
        Scan::new(&*self.store, scopes, after, through)
    }

    pub(crate) fn scan_back(&self, scope: Scope, through: Cursor) -> ScanBack<'_> {
        ScanBack::new(&*self.store, scope, through)
    }
}
