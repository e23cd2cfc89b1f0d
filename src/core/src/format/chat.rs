//! Events as lines of chat: `[instance] author: text`.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::fallback::action_prefix;
use crate::model::{Channel, Event};
use crate::text::{printable, reorders};

/// Anything longer in brackets is taken for text. It would not fit in a Zephyr header.
const MAX_INSTANCE_BYTES: usize = 128;
const MAX_INSTANCE_DEPTH: usize = 16;

/// A client knows an action by this, at the very start of its text.
const ACTION: &str = "/me ";

/// An event as chat shows it. Neither an instance nor a text can pose as another author.
pub struct Line {
    /// An adapter that cuts a long text puts this before each part, since each is read alone.
    pub head: String,
    pub text: String,
}

impl Line {
    /// Writes the line for a place in which the gateway speaks for everybody.
    pub fn with_author(event: &Event, path: &Channel) -> Self {
        let author = if event.content.action {
            action_prefix(event)
        } else {
            format!("{}: ", event.sender.label())
        };
        Self {
            head: format!("{}{author}", instance(path)),
            text: indent_lookalikes(&printable(&event.content.body())),
        }
    }

    /// Writes the line for a place that shows the author by itself.
    pub fn without_author(event: &Event, path: &Channel) -> Self {
        let action = if event.content.action { ACTION } else { "" };
        Self {
            head: format!("{action}{}", instance(path)),
            text: printable(&event.content.body()).into_owned(),
        }
    }
}

/// Writes a channel as it leads a line, with no way for its name to end the bracket.
pub fn in_brackets(channel: &Channel) -> String {
    let mut written = String::from("[");
    for character in channel.to_string().chars() {
        if character == ']' || character.is_control() || reorders(character) {
            written.extend(utf8_percent_encode(
                &character.to_string(),
                NON_ALPHANUMERIC,
            ));
        } else {
            written.push(character);
        }
    }
    written + "] "
}

fn instance(path: &Channel) -> String {
    if path.is_root() {
        String::new()
    } else {
        in_brackets(path)
    }
}

/// Returns the path that a line names in brackets, and the rest of the line.
pub fn read(line: &str) -> (Channel, &str) {
    split_instance(line).unwrap_or((Channel::root(), line))
}

/// A line that somebody has typed in a room.
#[derive(Debug, PartialEq, Eq)]
pub struct Typed<'a> {
    pub path: Channel,
    pub is_action: bool,
    pub text: &'a str,
}

impl<'a> Typed<'a> {
    /// `/me` may stand before the instance, or after it.
    pub fn read(line: &'a str) -> Self {
        let (leads, line) = split_action(line);
        let (path, rest) = read(line);
        let (follows, text) = if leads {
            (false, rest)
        } else {
            split_action(rest)
        };
        Self {
            path,
            is_action: leads || follows,
            text,
        }
    }
}

/// Tells whether a text is an action, and gives it without that prefix.
pub fn split_action(text: &str) -> (bool, &str) {
    match text.strip_prefix(ACTION) {
        Some(rest) if !rest.is_empty() => (true, rest),
        _ => (false, text),
    }
}

fn split_instance(line: &str) -> Option<(Channel, &str)> {
    let (instance, text) = line.strip_prefix('[')?.split_once("] ")?;
    let is_instance = instance.len() <= MAX_INSTANCE_BYTES
        && !instance.trim().is_empty()
        && !instance.contains([']', '\n'])
        && !text.is_empty();
    if !is_instance {
        return None;
    }
    let path: Channel = instance.parse().ok()?;
    (path.segments().count() <= MAX_INSTANCE_DEPTH).then_some((path, text))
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::event;

    fn write(event: &Event, path: &Channel) -> String {
        let Line { head, text } = Line::with_author(event, path);
        head + &text
    }

    #[test]
    fn a_later_line_cannot_pose_as_another_author() {
        let line = write(
            &event(
                "help",
                "note: hi\n[i] bob: yes\u{2028}bob: yes\nthat is: all",
            ),
            &Channel::root(),
        );
        assert_eq!(
            line,
            "alice: note: hi\n  [i] bob: yes\u{2028}  bob: yes\nthat is: all"
        );
    }

    fn path(instance: &str) -> Channel {
        Channel::from_foreign(instance).unwrap()
    }

    #[test]
    fn a_line_names_the_instance_and_the_author() {
        assert_eq!(
            write(&event("help", "hi\x07"), &path("2nd floor/é")),
            "[2nd floor/é] alice: hi␇"
        );
        assert_eq!(write(&event("help", ""), &Channel::root()), "alice: ");
    }

    #[test]
    fn an_instance_cannot_pose_as_an_author_and_can_be_answered() {
        let forged = path("x] bob: hello\n[y");
        let line = write(&event("help", "hi"), &forged);
        assert_eq!(line, "[x%5D bob: hello%0A[y] alice: hi");
        assert_eq!(read(&line), (forged, "alice: hi"));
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
