//! Events as lines in a room: `[instance] author: text`.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio_xmpp::parsers::ns;
use windrose_core::model::{Channel, Event, EventId};
use windrose_core::text::{printable, reorders};

use crate::trail::trail_element;
use crate::xml::{Build, Element, element};

const UNSTYLED: &str = "urn:xmpp:styling:0";

const MAX_THREAD_BYTES: usize = 256;
const MAX_PART_BYTES: usize = 32 * 1024;
/// Escaping can make text five times as long, and the stanza has other parts too.
const STANZA_TO_TEXT: usize = 6;
/// Anything longer in brackets is taken for text. It would not fit in a Zephyr header.
const MAX_INSTANCE_BYTES: usize = 128;
const MAX_INSTANCE_DEPTH: usize = 16;

/// Writes one line, or several if the text is long. Each names the author, since each is read
/// alone.
pub(crate) fn write(event: &Event, path: &Channel, max_stanza_bytes: usize) -> Vec<String> {
    let text = indent_lookalikes(&printable(&event.content.body()));
    cut(
        &format!("{}{}: ", prefix(path), event.sender.label()),
        &text,
        max_stanza_bytes,
    )
}

/// The author is left out, since the stanza's sender shows them.
pub(crate) fn write_unsigned(
    event: &Event,
    path: &Channel,
    max_stanza_bytes: usize,
) -> Vec<String> {
    cut(
        &prefix(path),
        &printable(&event.content.body()),
        max_stanza_bytes,
    )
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

/// Returns the path that a line names in brackets, and the rest of the line.
pub(crate) fn read(line: &str) -> (Channel, &str) {
    let picked = || {
        let (instance, text) = line.strip_prefix('[')?.split_once("] ")?;
        let is_instance = instance.len() <= MAX_INSTANCE_BYTES
            && !instance.trim().is_empty()
            && !instance.contains([']', '\n'])
            && !text.is_empty();
        let path: Channel = instance.parse().ok().filter(|_| is_instance)?;
        (path.segments().count() <= MAX_INSTANCE_DEPTH).then_some((path, text))
    };
    picked().unwrap_or((Channel::root(), line))
}

/// Indents each later line that starts as a relayed one does, so that nobody takes it for one.
/// Other lines stay as they are, since people copy them.
fn indent_lookalikes(text: &str) -> String {
    let indent = |(number, line): (usize, &str)| {
        let first_word = line.split(' ').next().unwrap_or_default();
        let looks_relayed =
            number > 0 && (first_word.starts_with('[') || first_word.ends_with(':'));
        if looks_relayed {
            format!("  {line}")
        } else {
            line.to_owned()
        }
    };
    text.split_inclusive(['\n', '\u{2028}', '\u{2029}'])
        .enumerate()
        .map(indent)
        .collect()
}

fn prefix(path: &Channel) -> String {
    if path.is_root() {
        String::new()
    } else {
        format!("[{}] ", escape(path))
    }
}

/// An instance must not be able to end its bracket, and so pose as the author.
fn escape(path: &Channel) -> String {
    let escape = |character: char| {
        if character == ']' || character.is_control() || reorders(character) {
            utf8_percent_encode(&character.to_string(), NON_ALPHANUMERIC).to_string()
        } else {
            character.to_string()
        }
    };
    path.to_string().chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::event;

    use super::*;

    fn write(event: &Event, path: &Channel) -> Vec<String> {
        super::write(event, path, crate::stanza::DEFAULT_STANZA_BYTES)
    }

    #[test]
    fn a_later_line_cannot_pose_as_another_author() {
        let lines = write(
            &event(
                "help",
                "note: hi\n[i] bob: yes\u{2028}bob: yes\nthat is: all",
            ),
            &Channel::root(),
        );
        assert_eq!(
            lines,
            ["alice: note: hi\n  [i] bob: yes\u{2028}  bob: yes\nthat is: all"]
        );
    }

    fn path(instance: &str) -> Channel {
        Channel::from_foreign(instance).unwrap()
    }

    #[test]
    fn a_line_names_the_instance_and_the_author() {
        assert_eq!(
            write(&event("help", "hi\x07"), &path("2nd floor/é")),
            ["[2nd floor/é] alice: hi␇"]
        );
        assert_eq!(write(&event("help", ""), &Channel::root()), ["alice: "]);
    }

    #[test]
    fn an_instance_cannot_pose_as_an_author_and_can_be_answered() {
        let forged = path("x] bob: hello\n[y");
        let [line] = write(&event("help", "hi"), &forged).try_into().unwrap();
        assert_eq!(line, "[x%5D bob: hello%0A[y] alice: hi");
        assert_eq!(read(&line), (forged, "alice: hi"));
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

    #[test]
    fn other_brackets_are_text() {
        let long = format!("[{}] a", "x".repeat(129));
        let deep = format!("[{}] a", "x/".repeat(17));
        for line in [
            "[ ] to do",
            "[link](url)",
            "[a]b] c",
            "[alone] ",
            "[%ff] a",
            "a [b] c",
            &long,
            &deep,
        ] {
            assert_eq!(read(line), (Channel::root(), line));
        }
    }
}
