//! The index: a stream with a subject for each key, whose messages point to events.
//!
//! JetStream cannot write to two streams at once. So a pointer is stored before its event, and removed after it. An
//! event is then never without its pointers, and a pointer that leads nowhere is passed over.

use std::collections::BTreeSet;

use async_nats::HeaderMap;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::json;
use windrose_core::log::store::{StoreError, decode};
use windrose_core::model::{Channel, Cursor, Event, EventId, IndexKey};

use super::jetstream::{Ack, JetStreamError, Stream};

/// The serde form is the stored format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Pointer {
    pub(super) event: EventId,
    pub(super) channel: Channel,
    /// The event lies shortly after this cursor. Its own is not known until it is stored.
    pub(super) after: Cursor,
}

pub(super) struct Index {
    pub(super) stream: Stream,
}

impl Index {
    /// Gives the number of the pointer in the stream.
    pub(super) async fn add(
        &self,
        key: IndexKey,
        pointer: &Pointer,
    ) -> Result<u64, JetStreamError> {
        let body = json!(pointer).to_string().into();
        let ack: Ack = self
            .stream
            .request(self.subject_of(key), HeaderMap::new(), body)
            .await?;
        Ok(ack.seq)
    }

    /// Gives a key's pointers, oldest first, and one for each event.
    pub(super) async fn pointers(&self, key: IndexKey) -> Result<Vec<Pointer>, StoreError> {
        let mut seen = BTreeSet::new();
        let mut pointers = Vec::new();
        let mut from = 1;
        while let Some((seq, pointer)) = self.next(key, from).await? {
            from = seq + 1;
            pointers.extend(pointer.filter(|pointer| seen.insert(pointer.event)));
        }
        Ok(pointers)
    }

    /// Gives the number of a key's first pointer from `seq` on, and the pointer unless it is damaged.
    pub(super) async fn next(
        &self,
        key: IndexKey,
        seq: u64,
    ) -> Result<Option<(u64, Option<Pointer>)>, StoreError> {
        let message = self.stream.next(&self.subject_of(key), seq).await?;
        Ok(message.map(|message| (message.seq, decode(&message.body).ok())))
    }

    pub(super) async fn is_empty(&self) -> Result<bool, StoreError> {
        Ok(self.stream.info().await?.state.bytes == 0)
    }

    /// Removes one pointer to an event. Events go in the order of their age, so it is usually the key's first.
    pub(super) async fn remove(&self, key: IndexKey, event: EventId) -> Result<(), StoreError> {
        let mut from = 1;
        while let Some((seq, pointer)) = self.next(key, from).await? {
            if pointer.is_some_and(|pointer| pointer.event == event) {
                self.remove_at(seq).await;
                break;
            }
            from = seq + 1;
        }
        Ok(())
    }

    pub(super) async fn remove_at(&self, seq: u64) {
        let question = json!({"seq": seq, "no_erase": true});
        // One that stays only costs time.
        let _ = self
            .stream
            .ask_once::<IgnoredAny>("MSG.DELETE", &question)
            .await;
    }

    fn subject_of(&self, key: IndexKey) -> String {
        format!("{}.{key}", self.stream.prefix)
    }
}

/// The pointers of an event that is about to be stored after a cursor.
pub(super) fn pointers_to(
    event: &Event,
    after: Cursor,
) -> impl Iterator<Item = (IndexKey, Pointer)> {
    IndexKey::all_of(event).into_iter().map(move |key| {
        let pointer = Pointer {
            event: event.id,
            channel: event.channel.clone(),
            after,
        };
        (key, pointer)
    })
}
