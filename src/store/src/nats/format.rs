//! How events become subjects and messages, and the stream's numbers become cursors.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use windrose_core::log::store::{DecodeError, StoreError, decode};
use windrose_core::log::stored::StoredEvent;
use windrose_core::model::{Channel, Cursor, Depth, Digest, Entry, Scope};

use super::jetstream::Message;

pub(super) const VERSION: u32 = 2;
/// The most events in one message. Every message takes this many cursors, however few it holds.
pub(super) const MAX_EVENTS: u64 = 1024;
/// A subject must fit a line of the protocol, so a longer segment is replaced by its digest.
const MAX_SEGMENT_BYTES: usize = 64;
/// The last token of each subject. With it, one filter matches a channel and all below it.
const END: &str = "_";

/// How the numbers of messages map to cursors.
///
/// Events that were copied from another store keep their cursors. The serde form is the stored
/// format.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Numbering {
    /// The number of the last imported message. Imported messages state their own cursors.
    pub(super) imported: u64,
    /// The cursor from which later messages count.
    pub(super) base: Cursor,
}

/// What a message holds.
#[derive(Serialize, Deserialize)]
struct Body<E> {
    /// The number of the message that this one replaces. The field comes first, so that a
    /// replacement is recognized without decoding it.
    #[serde(skip_serializing_if = "Option::is_none")]
    replaces: Option<u64>,
    /// The cursor of the last event, if the message was imported.
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<Cursor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fingerprint: Option<Digest>,
    /// An erased event leaves a `null`, so that the others keep their cursors.
    events: Vec<Option<E>>,
}

/// The events of one message.
pub(super) struct Contents {
    pub(super) entries: Vec<Entry>,
    /// The last cursor that the message takes, even if that event has been erased.
    pub(super) last: Cursor,
}

/// What is left of a message without one of its events.
pub(super) enum Remainder {
    /// The message does not hold that event.
    Unchanged,
    Empty,
    Replacement(Vec<u8>),
}

impl Numbering {
    /// Returns the cursor of the last event in a message that was not imported.
    pub(super) fn cursor_of(self, seq: u64) -> Cursor {
        let messages = seq.saturating_sub(self.imported);
        Cursor::from_position(self.base.position() + messages * MAX_EVENTS)
    }

    /// The first message that may hold an event after `cursor`, unless that was imported.
    pub(super) fn seq_after(self, cursor: Cursor) -> Option<u64> {
        let offset = cursor.position().checked_sub(self.base.position())?;
        Some(self.imported + offset / MAX_EVENTS + 1)
    }

    pub(super) fn contents_of(self, message: &Message) -> Result<Contents, DecodeError> {
        let body: Body<StoredEvent<'_>> = decode(&message.body)?;
        let last = body.cursor.unwrap_or(self.cursor_of(message.seq));
        let mut entries = Vec::with_capacity(body.events.len());
        for (cursor, stored) in cursors_up_to(last, body.events.len()).zip(body.events) {
            if let Some(stored) = stored {
                entries.push(Entry {
                    cursor,
                    event: Arc::new(stored.into_event()?),
                });
            }
        }
        Ok(Contents { entries, last })
    }

    /// Removes one event from a message. The others stay as they were written, byte for byte.
    pub(super) fn without(
        self,
        message: &Message,
        erased: Cursor,
    ) -> Result<Remainder, StoreError> {
        let mut body: Body<&RawValue> =
            serde_json::from_slice(&message.body).map_err(StoreError::failed)?;
        let last = body.cursor.unwrap_or(self.cursor_of(message.seq));
        let index = cursors_up_to(last, body.events.len()).position(|cursor| cursor == erased);
        let removed = index.and_then(|index| body.events.get_mut(index)?.take());
        if removed.is_none() {
            return Ok(Remainder::Unchanged);
        }
        if body.events.iter().all(Option::is_none) {
            return Ok(Remainder::Empty);
        }
        body.replaces = Some(message.seq);
        // The fingerprint was computed from the erased text too.
        body.fingerprint = None;
        serde_json::to_vec(&body)
            .map(Remainder::Replacement)
            .map_err(StoreError::failed)
    }
}

pub(super) fn is_replacement(message: &Message) -> bool {
    message.body.starts_with(br#"{"replaces":"#)
}

/// Where the replacements of a message are published. No channel has such a subject.
pub(super) fn replacement_subject(prefix: &str, seq: u64) -> String {
    format!("{prefix}.!.{seq}")
}

pub(super) fn is_channel_subject(subject: &str) -> bool {
    subject.ends_with(END)
}

/// Whether a filter from [`filter_of`] takes a subject.
pub(super) fn matches(filter: &str, subject: &str) -> bool {
    match filter.strip_suffix('>') {
        Some(path) => subject.starts_with(path),
        None => filter == subject,
    }
}

pub(super) fn cursors_up_to(last: Cursor, count: usize) -> impl Iterator<Item = Cursor> {
    (0..count as u64)
        .rev()
        .map(move |back| Cursor::from_position(last.position().saturating_sub(back)))
}

/// Writes a message's body. `events` holds the JSON of each event, with commas between.
pub(super) fn body_of(events: &str, last: Option<Cursor>, fingerprint: Option<Digest>) -> String {
    let cursor = last
        .map(|last| format!(r#""cursor":"{last}","#))
        .unwrap_or_default();
    let fingerprint = fingerprint
        .map(|digest| format!(r#""fingerprint":"{digest}","#))
        .unwrap_or_default();
    format!(r#"{{{cursor}{fingerprint}"events":[{events}]}}"#)
}

pub(super) fn fingerprint_in(message: &Message) -> Option<Digest> {
    let body: Body<IgnoredAny> = serde_json::from_slice(&message.body).ok()?;
    body.fingerprint
}

pub(super) fn subject_of(prefix: &str, channel: &Channel) -> String {
    path_of(prefix, channel) + END
}

pub(super) fn filter_of(prefix: &str, Scope { channel, depth }: &Scope) -> String {
    let last_token = if *depth == Depth::Tree { ">" } else { END };
    path_of(prefix, channel) + last_token
}

/// Returns the key of a subject's channel, unless a segment was replaced by its digest.
pub(super) fn key_in(prefix: &str, subject: &str) -> Option<String> {
    let tokens = subject
        .strip_prefix(prefix)?
        .strip_prefix('.')?
        .strip_suffix(END)?
        .split_terminator('.');
    let mut key = String::new();
    for token in tokens {
        let encoded = token.strip_prefix('=')?;
        let segment = BASE64_URL_SAFE_NO_PAD.decode(encoded).ok()?;
        key.push_str(str::from_utf8(&segment).ok()?);
        key.push('\0');
    }
    Some(key)
}

fn path_of(prefix: &str, channel: &Channel) -> String {
    let mut path = format!("{prefix}.");
    for segment in channel.key().split_terminator('\0') {
        let token = if segment.len() <= MAX_SEGMENT_BYTES {
            format!("={}.", BASE64_URL_SAFE_NO_PAD.encode(segment))
        } else {
            format!("~{}.", Digest::of(&[segment.as_bytes()]))
        };
        path.push_str(&token);
    }
    path
}
