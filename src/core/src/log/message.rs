//! A message, put together from its first event and the later entries that change it.

use std::sync::Arc;

use super::Log;
use super::attachments::{changes_files, count_files};
use super::store::{Lookup, StoreError};
use crate::model::{
    Alias, Channel, Cursor, Entry, Envelope, Event, EventId, EventKind, IndexKey, MessageChange,
    MessageName, Name,
};

/// The most times that a message may be corrected.
pub(crate) const MAX_CORRECTIONS: usize = 100;
/// Each version may be given an alias in many places.
const MAX_CHANGES: usize = 100 * MAX_CORRECTIONS;
/// Senders may use one id again and again, and only its newest uses are looked at.
const MAX_USES_OF_ALIAS: usize = 8;
const BODY_BYTES_STEP: usize = 1024;
/// A file's line has this much beside its name and URL.
const FILE_LINE_BYTES: usize = 16;

/// A message as it stands. It holds no more than two of its versions, however many it has.
#[derive(Debug, Clone)]
pub(crate) struct Message {
    /// Its first event or, once that has passed its `retain` time, its oldest correction.
    pub(crate) first: Entry,
    pub(crate) newest: Entry,
    pub(crate) envelope: Envelope,
    /// The links whose places have given it an id, and so are known to have it.
    pub(crate) confirmed_by: Vec<Name>,
    /// The size of all its corrections together.
    pub(crate) correction_bytes: usize,
}

/// What the index holds on one message.
#[derive(Debug, Default)]
pub(crate) struct Changes {
    /// The oldest and the newest correction.
    ends: Option<(Entry, Entry)>,
    corrections: Vec<(EventId, Cursor)>,
    max_body_bytes: usize,
    max_files: usize,
    /// The oldest correction is never among these, since the version before it is not at hand.
    file_changes: Vec<EventId>,
    correction_bytes: usize,
    pub(crate) aliases: Vec<Alias>,
    pub(crate) confirmed_by: Vec<Name>,
    pub(crate) deletion: Option<Entry>,
}

impl Changes {
    pub(crate) async fn load(log: &Log, message: EventId) -> Result<Self, StoreError> {
        let mut changes = Self::default();
        let key = IndexKey::changes_to(message);
        for cursor in log.store.indexed(key, MAX_CHANGES).await? {
            if let Some(entry) = log.records.event_at(cursor).await? {
                changes.add(entry);
            }
        }
        Ok(changes)
    }

    fn add(&mut self, entry: Entry) {
        let event = Arc::clone(&entry.event);
        self.aliases.extend_from_slice(&event.origin.aliases);
        match &event.kind {
            EventKind::Change(MessageChange::Correction { .. }) => {
                self.corrections.push((event.id, entry.cursor));
                self.correction_bytes += event.content.size();
                self.max_body_bytes = self.max_body_bytes.max(body_bytes(&event));
                self.max_files = self.max_files.max(count_files(&event));
                if let Some((_, earlier)) = &self.ends
                    && changes_files(&earlier.event, &event)
                {
                    self.file_changes.push(event.id);
                }
                let oldest = self
                    .ends
                    .take()
                    .map_or_else(|| entry.clone(), |(oldest, _)| oldest);
                self.ends = Some((oldest, entry));
            }
            EventKind::Change(MessageChange::Deletion(_)) => self.deletion = Some(entry),
            EventKind::Aliases { .. } => self.confirmed_by.extend(event.origin.link.clone()),
            _ => {}
        }
    }
}

fn body_bytes(event: &Event) -> usize {
    let files = event.content.attachments.iter();
    let lines = files.map(|file| file.description_size() + FILE_LINE_BYTES);
    event.content.body().len() + lines.sum::<usize>()
}

impl Message {
    /// Finds a message by its own id, or by that of one of its corrections. It does not ask whether
    /// the message has been deleted.
    pub(crate) async fn load(log: &Log, id: EventId) -> Result<Option<Self>, StoreError> {
        let mut found = log.store.find(Lookup::Id(id)).await?;
        let id = match found.as_ref().map(|entry| &entry.event.kind) {
            None | Some(EventKind::Message) => id,
            Some(EventKind::Change(MessageChange::Correction { target })) => {
                let target = *target;
                found = log.store.find(Lookup::Id(target)).await?;
                target
            }
            Some(_) => return Ok(None),
        };
        Ok(Self::assemble(id, found, Changes::load(log, id).await?))
    }

    /// Loads the changes of a message whose first event is at hand.
    pub(crate) async fn starting_with(
        log: &Log,
        first: &Entry,
    ) -> Result<Option<Self>, StoreError> {
        let id = first.event.id;
        Ok(Self::assemble(
            id,
            Some(first.clone()),
            Changes::load(log, id).await?,
        ))
    }

    /// Finds the messages that a name may stand for, the newest first.
    pub(crate) async fn all_named(log: &Log, name: &MessageName) -> Result<Vec<Self>, StoreError> {
        let alias = match name {
            MessageName::Id(id) => return Ok(Vec::from_iter(Self::load(log, *id).await?)),
            MessageName::Alias(alias) => alias,
        };
        let key = IndexKey::of_alias(alias);
        let cursors = log.store.indexed(key, MAX_USES_OF_ALIAS).await?;
        let mut messages = Vec::new();
        for cursor in cursors.into_iter().rev() {
            let message = match log.records.event_at(cursor).await? {
                Some(entry) if entry.event.kind == EventKind::Message => {
                    Self::starting_with(log, &entry).await?
                }
                Some(entry) => Self::load(log, entry.event.message_id()).await?,
                None => None,
            };
            messages.extend(message);
        }
        Ok(messages)
    }

    /// Finds the entries that tell of the deletion of messages with a name.
    pub(crate) async fn deletions_of(
        log: &Log,
        name: &MessageName,
    ) -> Result<Vec<Entry>, StoreError> {
        let alias = match name {
            MessageName::Id(id) => {
                return Ok(Vec::from_iter(Changes::load(log, *id).await?.deletion));
            }
            MessageName::Alias(alias) => alias,
        };
        let key = IndexKey::of_alias(alias);
        let mut deletions = Vec::new();
        for cursor in log.store.indexed(key, MAX_USES_OF_ALIAS).await? {
            if let Some(entry) = log.records.event_at(cursor).await?
                && matches!(
                    entry.event.kind,
                    EventKind::Change(MessageChange::Deletion(_))
                )
            {
                deletions.push(entry);
            }
        }
        Ok(deletions)
    }

    fn assemble(id: EventId, first: Option<Entry>, changes: Changes) -> Option<Self> {
        let mut file_changes = changes.file_changes;
        if let (Some(first), Some((oldest, _))) = (&first, &changes.ends)
            && changes_files(&first.event, &oldest.event)
        {
            file_changes.insert(0, oldest.event.id);
        }
        let (first, newest) = match (first, changes.ends) {
            (Some(first), None) => (first.clone(), first),
            (Some(first), Some((_, newest))) => (first, newest),
            (None, ends) => ends?,
        };
        let event = &first.event;
        let longest = changes.max_body_bytes.max(body_bytes(event));
        let own_aliases = if event.id == id {
            &event.origin.aliases[..]
        } else {
            &[]
        };
        let envelope = Envelope {
            id,
            cursor: first.cursor,
            time: event.time,
            sender: event.sender.clone(),
            link: event.origin.link.clone(),
            aliases: [own_aliases, &changes.aliases].concat(),
            corrections: changes.corrections,
            max_body_bytes: longest.next_multiple_of(BODY_BYTES_STEP),
            max_files: changes.max_files.max(count_files(event)),
            file_changes,
        };
        Some(Self {
            first,
            newest,
            envelope,
            confirmed_by: changes.confirmed_by,
            correction_bytes: changes.correction_bytes,
        })
    }

    pub(crate) fn id(&self) -> EventId {
        self.envelope.id
    }

    pub(crate) fn channel(&self) -> &Channel {
        &self.first.event.channel
    }

    pub(crate) fn is_corrected(&self) -> bool {
        self.newest.event.id != self.id()
    }

    /// The cursors of all its versions, the oldest first.
    pub(crate) fn cursors(&self) -> Vec<Cursor> {
        let mut cursors = vec![self.first.cursor];
        cursors.extend(self.envelope.corrections.iter().map(|(_, cursor)| *cursor));
        cursors.dedup();
        cursors
    }

    /// Its first event, with the newest content.
    pub(crate) fn as_it_stands(&self) -> Arc<Event> {
        let mut event = Arc::clone(&self.first.event);
        if self.newest.cursor != self.first.cursor {
            let newest = &self.newest.event;
            let event = Arc::make_mut(&mut event);
            event.content = newest.content.clone();
            event.metadata.is_hard_wrapped = newest.is_hard_wrapped();
            // Adapters trust an original by its sender's protocol, which did not check this one.
            if newest.sender.address.scheme() != event.sender.address.scheme() {
                event.content.payload = None;
            }
        }
        event
    }

    /// Erases all its versions from the store, and the files that no other message has.
    pub(crate) async fn erase(self, log: &Log) -> Result<(), StoreError> {
        let mut next = Some(self);
        while let Some(message) = next {
            for cursor in message.cursors() {
                let version = log.records.event_at(cursor).await?;
                log.store.erase(message.channel().clone(), cursor).await?;
                log.files.remove_those_of(version.as_slice()).await?;
            }
            // One load gives only its newest changes.
            let rest = Self::load(log, message.id()).await?;
            next = rest.filter(|rest| rest.newest.cursor < message.newest.cursor);
        }
        Ok(())
    }

    /// Its `key`, unless a later message has taken that over.
    pub(crate) async fn item_key(&self, log: &Log) -> Result<Option<String>, StoreError> {
        let Some(key) = &self.first.event.content.key else {
            return Ok(None);
        };
        let holder = log
            .store
            .find(Lookup::Key(self.channel().clone(), key.clone()))
            .await?;
        let is_ours = holder.is_some_and(|holder| holder.event.message_id() == self.id());
        Ok(is_ours.then(|| key.clone()))
    }
}

/// Erases a message with all its versions, or a single entry of another kind.
pub(crate) async fn erase_with_id(log: &Log, id: EventId) -> Result<(), StoreError> {
    if let Some(message) = Message::load(log, id).await? {
        return message.erase(log).await;
    }
    match log.store.find(Lookup::Id(id)).await? {
        Some(entry) => {
            log.store
                .erase(entry.event.channel.clone(), entry.cursor)
                .await
        }
        None => Ok(()),
    }
}
