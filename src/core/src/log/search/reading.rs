//! Turning a stretch of the log into changes to the index.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::task::spawn_blocking;

use super::index::{Document, Removal};
use crate::log::handle::Log;
use crate::log::message::Message;
use crate::log::store::StoreError;
use crate::model::{Channel, Cursor, Entry, EventKind, MessageChange, Scope};

const PAGE: usize = 1000;

/// This bounds a batch's memory, and how long searches wait while it is written.
const MAX_TEXT_BYTES: usize = 512 * 1024;

/// The removals come first, since a correction replaces its message's document.
pub(super) struct Batch {
    pub(super) removals: Vec<Removal>,
    pub(super) documents: Vec<Document>,
    pub(super) through: Cursor,
}

/// Reads about `limit` entries after a cursor.
pub(super) async fn read_batch(
    log: &Log,
    after: Cursor,
    limit: usize,
) -> Result<Batch, StoreError> {
    let everything: Arc<[Scope]> = [Scope::tree(Channel::root())].into();
    let head = log.head();
    let mut changes = Changes::default();
    let mut through = after;
    let mut count = 0;
    while through < head && count < limit && changes.bytes < MAX_TEXT_BYTES {
        let page = log.store.read(everything.clone(), through, PAGE).await?;
        through = page.next;
        count += page.entries.len().max(1);
        for entry in page.entries {
            let cursor = entry.cursor;
            changes.take(log, entry).await?;
            if changes.bytes >= MAX_TEXT_BYTES {
                through = cursor;
                break;
            }
        }
    }
    let Changes {
        removals, versions, ..
    } = changes;
    let documents = spawn_blocking(move || {
        let document = |(position, version)| Document::of(position, &version);
        versions.into_iter().map(document).collect()
    });
    Ok(Batch {
        removals,
        documents: documents.await.map_err(StoreError::failed)?,
        through,
    })
}

#[derive(Default)]
struct Changes {
    removals: Vec<Removal>,
    /// Each message as it stands, by its position.
    versions: BTreeMap<Cursor, Entry>,
    bytes: usize,
}

impl Changes {
    async fn take(&mut self, log: &Log, entry: Entry) -> Result<(), StoreError> {
        match &entry.event.kind {
            EventKind::Message => self.add(entry.cursor, entry),
            EventKind::Change(MessageChange::Correction { target }) => {
                // A later correction does this work when its turn comes.
                if let Some(message) = Message::load(log, *target).await?
                    && message.newest.cursor == entry.cursor
                {
                    let position = message.first.cursor;
                    self.removals.push(Removal {
                        position,
                        message: *target,
                    });
                    let event = message.as_it_stands();
                    self.add(position, Entry { event, ..entry });
                }
            }
            EventKind::Change(MessageChange::Deletion(deleted)) => self.removals.push(Removal {
                position: deleted.envelope.cursor,
                message: deleted.envelope.id,
            }),
            EventKind::Notice { .. } if entry.event.recipient.is_some() => {
                self.add(entry.cursor, entry)
            }
            EventKind::Change(MessageChange::Reaction { .. })
            | EventKind::Aliases { .. }
            | EventKind::Amendment(_)
            | EventKind::Notice { .. }
            | EventKind::Audit(_)
            | EventKind::Relayed => {}
        }
        Ok(())
    }

    fn add(&mut self, position: Cursor, version: Entry) {
        self.bytes += version.event.content.size();
        self.versions.insert(position, version);
    }
}
