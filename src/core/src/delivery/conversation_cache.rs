//! What the destinations of one entry all need to know of its conversation, loaded once.

use std::sync::Arc;

use hashlink::LruCache;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::log::store::StoreError;
use crate::log::{Changes, Log, Message, Reactions};
use crate::model::{Cursor, Entry, EventId, Scope};

/// Destinations that keep up ask about an entry within moments of each other.
const CACHED_ENTRIES: usize = 64;

/// A parent that lies further back than this many entries is quoted.
const LOOK_BACK: usize = 16;

/// The conversation around one entry. Each part is loaded when it is first asked for.
#[derive(Default)]
pub(crate) struct Conversation {
    message: OnceCell<Option<Message>>,
    parent: OnceCell<Option<Message>>,
    changes: OnceCell<Changes>,
    reactions: OnceCell<Reactions>,
    previous: OnceCell<Option<EventId>>,
}

impl Conversation {
    /// The message that the entry is, or that it changes.
    pub(crate) async fn message(
        &self,
        log: &Log,
        entry: &Entry,
    ) -> Result<Option<&Message>, StoreError> {
        let load = async || match entry.event.change() {
            Some(change) => Message::load(log, change.target()).await,
            None => Message::starting_with(log, entry).await,
        };
        Ok(self.message.get_or_try_init(load).await?.as_ref())
    }

    pub(crate) async fn parent(
        &self,
        log: &Log,
        entry: &Entry,
    ) -> Result<Option<&Message>, StoreError> {
        let Some(id) = entry.event.reply_to else {
            return Ok(None);
        };
        let load = || Message::load(log, id);
        Ok(self.parent.get_or_try_init(load).await?.as_ref())
    }

    /// What is left of a deleted message's changes.
    pub(crate) async fn changes(&self, log: &Log, entry: &Entry) -> Result<&Changes, StoreError> {
        let load = || Changes::load(log, entry.event.message_id());
        self.changes.get_or_try_init(load).await
    }

    pub(crate) async fn reactions(
        &self,
        log: &Log,
        entry: &Entry,
    ) -> Result<&Reactions, StoreError> {
        let load = || Reactions::load(log, entry.event.message_id());
        self.reactions.get_or_try_init(load).await
    }

    /// The message that its readers were shown last before the entry, on the same channel.
    pub(crate) async fn previous(
        &self,
        log: &Log,
        entry: &Entry,
    ) -> Result<Option<EventId>, StoreError> {
        let load = async || {
            let event = &entry.event;
            let scope = Scope::exact(event.channel.clone());
            let earlier = log
                .store
                .newest(scope, entry.cursor.just_before(), LOOK_BACK)
                .await?;
            let is_seen = |other: &&Entry| {
                let other = &other.event;
                let is_in_same_place = match &event.recipient {
                    None => other.is_broadcast(),
                    Some(_) => {
                        other.recipient == event.recipient
                            || (other.recipient.is_some()
                                && other.sender.party() == event.recipient)
                    }
                };
                other.has_words() && is_in_same_place
            };
            Ok(earlier
                .iter()
                .rfind(is_seen)
                .map(|last| last.event.message_id()))
        };
        self.previous.get_or_try_init(load).await.copied()
    }
}

/// The key is the entry's cursor, and the newest change that is known of its message or its parent.
type Key = (Cursor, Option<Cursor>);

pub(super) struct ConversationCache(Mutex<LruCache<Key, Arc<Conversation>>>);

impl ConversationCache {
    pub(super) fn new() -> Self {
        Self(Mutex::new(LruCache::new(CACHED_ENTRIES)))
    }

    /// The aliases in it may be out of date, so it does not suit a link.
    pub(super) fn around(&self, log: &Log, entry: &Entry) -> Arc<Conversation> {
        let event = &entry.event;
        let newest_change = {
            let recent = log.recent_changes.lock();
            let of_parent = event.reply_to.and_then(|parent| recent.newest_of(parent));
            recent.newest_of(event.message_id()).max(of_parent)
        };
        let key = (entry.cursor, newest_change);
        let mut cache = self.0.lock();
        let conversation = cache.get(&key).cloned().unwrap_or_default();
        cache.insert(key, Arc::clone(&conversation));
        conversation
    }
}
