//! Events as chat messages that each fit a stanza.

use std::iter;

use tokio_xmpp::parsers::ns;
use windrose_core::format::chat::Line;
use windrose_core::model::{Channel, Envelope, Event, EventId};

use crate::stanza::origin_id;
use crate::trail::trail_element;
use crate::xml::{Build, Element, element};

const UNSTYLED: &str = "urn:xmpp:styling:0";

const UUID_LENGTH: usize = 36;
const MAX_THREAD_BYTES: usize = 256;
const MAX_PART_BYTES: usize = 32 * 1024;
/// Escaping can make text five times as long, and the stanza has other parts too.
pub(crate) const STANZA_TO_TEXT: usize = 6;

/// Writes one line, or several if the text is long. Each names the author, since each is read
/// alone.
pub(crate) fn write(event: &Event, path: &Channel, max_stanza_bytes: usize) -> Vec<String> {
    let line = Line::with_author(event, path);
    cut(&line.head, &line.text, max_stanza_bytes)
}

/// The author is left out, since the stanza's sender shows them.
pub(crate) fn write_unsigned(
    event: &Event,
    path: &Channel,
    max_stanza_bytes: usize,
) -> Vec<String> {
    let line = Line::without_author(event, path);
    cut(&line.head, &line.text, max_stanza_bytes)
}

/// Cuts the text into parts that each fit a stanza and start with `head`.
pub(crate) fn cut(head: &str, text: &str, max_stanza_bytes: usize) -> Vec<String> {
    let mut rest = text;
    let mut lines = Vec::new();
    while lines.is_empty() || !rest.is_empty() {
        let end = rest.floor_char_boundary(part_bytes(max_stanza_bytes));
        let (part, tail) = rest.split_at(end);
        rest = tail;
        lines.push(format!("{head}{part}"));
    }
    lines
}

/// A text of this length is cut into no more parts.
pub(crate) fn most_parts(text_bytes: usize, max_stanza_bytes: usize) -> usize {
    /// A part ends this much short at most, so as to end between characters.
    const SHORTFALL: usize = 3;
    text_bytes.div_ceil(part_bytes(max_stanza_bytes) - SHORTFALL)
}

fn part_bytes(max_stanza_bytes: usize) -> usize {
    MAX_PART_BYTES.min(max_stanza_bytes / STANZA_TO_TEXT)
}

/// Returns the ids of a message's first event and of its corrections, the oldest first.
pub(crate) fn versions_of(message: &Envelope) -> impl Iterator<Item = EventId> {
    iter::once(message.id).chain(message.corrections.iter().map(|(id, _)| *id))
}

pub(crate) fn id_of_part(whole: impl std::fmt::Display, part: usize) -> String {
    if part == 0 {
        whole.to_string()
    } else {
        format!("{whole}-{part}")
    }
}

/// The id of each of our stanzas starts with its event's id, so that a bounce can be traced.
pub(crate) fn event_in_id(id: &str) -> Option<EventId> {
    id.get(..UUID_LENGTH)?.parse().ok()
}

/// This is the inverse of [`id_of_part`].
pub(crate) fn part_in_id(id: &str) -> Option<(EventId, usize)> {
    let event = event_in_id(id)?;
    match id.get(UUID_LENGTH..)? {
        "" => Some((event, 0)),
        suffix => Some((event, suffix.strip_prefix('-')?.parse().ok()?)),
    }
}

/// Any part of a message names the whole.
pub(crate) fn message_in_id(id: &str) -> Option<EventId> {
    part_in_id(id).map(|(event, _)| event)
}

pub(crate) fn message(kind: &str, to: &str, id: &str, line: &str, event: &Event) -> Element {
    plain_message(kind, to, id, line, event)
        .with_child(element("unstyled", UNSTYLED))
        .with_child(origin_id(id))
}

/// This leaves out the elements that only a stanza's first sender should add.
pub(crate) fn plain_message(kind: &str, to: &str, id: &str, line: &str, event: &Event) -> Element {
    let thread = event
        .content
        .thread
        .iter()
        .filter(|thread| thread.len() <= MAX_THREAD_BYTES)
        .map(|thread| element("thread", ns::JABBER_CLIENT).with_text(thread));
    wordless_message(kind, to, id, event)
        .with_child(element("body", ns::JABBER_CLIENT).with_text(line))
        .with_children(thread)
}

/// Starts any message that stands for an event.
pub(crate) fn wordless_message(kind: &str, to: &str, id: &str, event: &Event) -> Element {
    element("message", ns::JABBER_CLIENT)
        .with("type", kind)
        .with("to", to)
        .with("id", id)
        .with_child(trail_element(&event.origin.trail))
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::event;

    use super::*;

    fn write(event: &Event, path: &Channel) -> Vec<String> {
        super::write(event, path, crate::stanza::DEFAULT_STANZA_BYTES)
    }

    #[test]
    fn only_the_id_of_a_part_names_a_message() {
        let id = EventId::generate();
        for part in [0, 1, 12] {
            assert_eq!(part_in_id(&id_of_part(id, part)), Some((id, part)));
        }
        for suffix in ["-", "-notice", "1", "é"] {
            assert_eq!(message_in_id(&format!("{id}{suffix}")), None);
        }
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        let text = "€".repeat(20_000);
        let lines = write(&event("help", &text), &Channel::root());
        assert_eq!(
            (lines.len(), lines.concat().replace("alice: ", "")),
            (2, text)
        );
    }
}
