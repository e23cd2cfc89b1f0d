//! How events become subjects and messages, and the stream's numbers become cursors.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};
use windrose_core::log::store::{DecodeError, decode};
use windrose_core::model::{Channel, Cursor, Depth, Digest, Entry, Event, Scope};

use super::jetstream::Message;

pub(super) const VERSION: u32 = 2;
/// A message holds up to so many events of one channel, and takes so many cursors.
pub(super) const MAX_EVENTS: u64 = 1024;
/// A subject must fit a line of the protocol, so a longer segment is replaced by its digest.
const MAX_SEGMENT_BYTES: usize = 64;
/// Ends each subject, so that one filter takes a channel with all below it.
const END: &str = "_";

/// Events that were copied from another store keep their cursors. The serde form is the stored format.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Numbering {
    /// The messages up to this number name their own.
    pub(super) imported: u64,
    /// The others count from here.
    pub(super) base: Cursor,
}

#[derive(Deserialize)]
struct Body {
    cursor: Option<Cursor>,
    fingerprint: Option<Digest>,
    events: Vec<Arc<Event>>,
}

impl Numbering {
    /// That of the last event in a message that was not imported.
    pub(super) fn cursor_of(self, seq: u64) -> Cursor {
        Cursor::from_position(self.base.position() + seq.saturating_sub(self.imported) * MAX_EVENTS)
    }

    /// The first message that may hold an event after `cursor`, unless that was imported.
    pub(super) fn seq_after(self, cursor: Cursor) -> Option<u64> {
        Some(self.imported + cursor.position().checked_sub(self.base.position())? / MAX_EVENTS + 1)
    }

    pub(super) fn entries_in(self, Message { seq, body }: &Message) -> Result<Vec<Entry>, DecodeError> {
        let Body { cursor, events, .. } = decode(body)?;
        let cursors = cursors_up_to(cursor.unwrap_or(self.cursor_of(*seq)), events.len());
        Ok(cursors.zip(events).map(|(cursor, event)| Entry { cursor, event }).collect())
    }
}

pub(super) fn cursors_up_to(last: Cursor, count: usize) -> impl Iterator<Item = Cursor> {
    (0..count as u64).rev().map(move |back| Cursor::from_position(last.position().saturating_sub(back)))
}

/// `events` is their JSON, with commas between.
pub(super) fn body_of(events: &str, last: Option<Cursor>, fingerprint: Option<Digest>) -> String {
    let cursor = last.map(|last| format!(r#""cursor":"{last}","#)).unwrap_or_default();
    let fingerprint = fingerprint.map(|it| format!(r#""fingerprint":"{it}","#)).unwrap_or_default();
    format!(r#"{{{cursor}{fingerprint}"events":[{events}]}}"#)
}

pub(super) fn fingerprint_in(message: &Message) -> Option<Digest> {
    decode::<Body>(&message.body).ok()?.fingerprint
}

pub(super) fn subject_of(prefix: &str, channel: &Channel) -> String {
    path_of(prefix, channel) + END
}

pub(super) fn filter_of(prefix: &str, Scope { channel, depth }: &Scope) -> String {
    path_of(prefix, channel) + if *depth == Depth::Tree { ">" } else { END }
}

/// The channel's key, unless a digest stands in it.
pub(super) fn key_in(prefix: &str, subject: &str) -> Option<String> {
    let tokens = subject.strip_prefix(prefix)?.strip_prefix('.')?.strip_suffix(END)?.split_terminator('.');
    tokens
        .map(|token| {
            Some(String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token.strip_prefix('=')?).ok()?).ok()? + "\0")
        })
        .collect()
}

fn path_of(prefix: &str, channel: &Channel) -> String {
    let token = |segment: &str| match segment.len() <= MAX_SEGMENT_BYTES {
        true => format!("={}.", BASE64_URL_SAFE_NO_PAD.encode(segment)),
        false => format!("~{}.", Digest::of(&[segment.as_bytes()])),
    };
    [format!("{prefix}.")].into_iter().chain(channel.key().split_terminator('\0').map(token)).collect()
}
