//! Events as chat messages that each fit a stanza.

use tokio_xmpp::parsers::ns;
use windrose_core::format::chat::Line;
use windrose_core::model::{Channel, Event, EventId};

use crate::trail::trail_element;
use crate::xml::{Build, Element, element};

const UNSTYLED: &str = "urn:xmpp:styling:0";

const MAX_THREAD_BYTES: usize = 256;
const MAX_PART_BYTES: usize = 32 * 1024;
/// Escaping can make text five times as long, and the stanza has other parts too.
const STANZA_TO_TEXT: usize = 6;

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
        let end = rest.floor_char_boundary(MAX_PART_BYTES.min(max_stanza_bytes / STANZA_TO_TEXT));
        let (part, tail) = rest.split_at(end);
        rest = tail;
        lines.push(format!("{head}{part}"));
    }
    lines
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
    const UUID_LENGTH: usize = 36;
    id.get(..UUID_LENGTH)?.parse().ok()
}

pub(crate) fn message(kind: &str, to: &str, id: &str, line: &str, event: &Event) -> Element {
    let origin = element("origin-id", ns::SID).with("id", id);
    plain_message(kind, to, id, line, event)
        .with_child(element("unstyled", UNSTYLED))
        .with_child(origin)
}

/// This leaves out the elements that only a stanza's first sender should add.
pub(crate) fn plain_message(kind: &str, to: &str, id: &str, line: &str, event: &Event) -> Element {
    let thread = event
        .content
        .thread
        .iter()
        .filter(|thread| thread.len() <= MAX_THREAD_BYTES)
        .map(|thread| element("thread", ns::JABBER_CLIENT).with_text(thread));
    element("message", ns::JABBER_CLIENT)
        .with("type", kind)
        .with("to", to)
        .with("id", id)
        .with_child(element("body", ns::JABBER_CLIENT).with_text(line))
        .with_children(thread)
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
    fn long_text_is_cut_between_characters() {
        let text = "€".repeat(20_000);
        let lines = write(&event("help", &text), &Channel::root());
        assert_eq!(
            (lines.len(), lines.concat().replace("alice: ", "")),
            (2, text)
        );
    }
}
