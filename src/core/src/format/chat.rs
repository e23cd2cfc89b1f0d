//! Events as lines of chat: `[instance] author: text`.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use unicode_width::UnicodeWidthChar;

use super::fallback::action_prefix;
use crate::model::{Channel, Event};
use crate::text::{fold, printable, reorders, wrapping};

/// Anything longer in brackets is taken for text. It would not fit in a Zephyr header.
const MAX_INSTANCE_BYTES: usize = 128;
/// Each byte of an instance may be written as a %-escape.
const MAX_WRITTEN_INSTANCE_BYTES: usize = 3 * MAX_INSTANCE_BYTES;
const MAX_INSTANCE_DEPTH: usize = 16;

const LINE_BREAKS: [char; 3] = ['\n', '\u{2028}', '\u{2029}'];
const INDENT: &str = "  ";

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
            text: indent_lookalikes(text_of(event)),
        }
    }

    /// Writes the line for a place that shows the author by itself.
    pub fn without_author(event: &Event, path: &Channel) -> Self {
        let action = if event.content.action { ACTION } else { "" };
        Self {
            head: format!("{action}{}", instance(path)),
            text: text_of(event),
        }
    }
}

/// A chat client breaks lines to fit its own screen, so those of the author's editor are joined.
fn text_of(event: &Event) -> String {
    let body = event.content.body();
    let text = printable(&body);
    if event.is_hard_wrapped() {
        wrapping::join(&text)
    } else {
        text.into_owned()
    }
}

/// Writes a channel as it leads a line, with no way for its name to end the bracket.
pub fn in_brackets(channel: &Channel) -> String {
    let name = channel.to_string();
    let keeps_brackets = can_be_nested(&name) && !may_name_an_author(&name);
    let mut written = String::from("[");
    for character in name.chars() {
        let is_escaped = match character {
            '[' | ']' => !keeps_brackets,
            _ => character.is_control() || LINE_BREAKS.contains(&character) || reorders(character),
        };
        if is_escaped {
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

/// Whether a name can stand in brackets with its own. `[[…]]` is left to shells and wikis.
fn can_be_nested(name: &str) -> bool {
    let is_balanced = closing_bracket(&format!("{name}]")) == Some(name.len());
    is_balanced && !(name.starts_with('[') && name.ends_with(']'))
}

/// A hasty reader takes the first `]` for the end, and what follows for `bob:` or `* bob`.
fn may_name_an_author(name: &str) -> bool {
    name.split_once(']')
        .is_some_and(|(_, rest)| fold(rest).contains([':', '*']))
}

/// Finds the bracket that closes one which stands just before the text.
fn closing_bracket(text: &str) -> Option<usize> {
    let mut depth = 1_usize;
    text.bytes().position(|byte| {
        match byte {
            b'[' => depth += 1,
            b']' => depth -= 1,
            _ => {}
        }
        depth == 0
    })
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
    let inside = line.strip_prefix('[')?;
    let (instance, rest) = inside.split_at(end_of_instance(inside)?);
    let text = rest.strip_prefix("] ")?;
    if instance.trim().is_empty() || instance.contains('\n') || text.is_empty() {
        return None;
    }
    let path: Channel = instance.parse().ok()?;
    let fits = path.depth() <= MAX_INSTANCE_DEPTH && path.to_foreign().len() <= MAX_INSTANCE_BYTES;
    fits.then_some((path, text))
}

fn end_of_instance(inside: &str) -> Option<usize> {
    let inside = &inside[..inside.floor_char_boundary(MAX_WRITTEN_INSTANCE_BYTES + 1)];
    let first = inside.find(']')?;
    // Release 0.1 escapes `]` and not `[`, so its brackets do not pair up.
    if inside[..first].to_ascii_uppercase().contains("%5D") {
        return Some(first);
    }
    match closing_bracket(inside) {
        Some(end) => can_be_nested(&inside[..end]).then_some(end),
        None => Some(first),
    }
}

/// Indents the later lines if one of them could pass for a line of the gateway's. They all move
/// together, so that code keeps its shape. Other texts stay as they are, since people copy them.
fn indent_lookalikes(text: String) -> String {
    let later_lines = || text.split(LINE_BREAKS).skip(1);
    if !later_lines().any(looks_relayed) {
        return text;
    }
    // The first line can keep its place among indented ones only if it starts below the author.
    let starts_below = later_lines().any(|line| line.starts_with([' ', '\t']));
    let mut indented = String::from(if starts_below { "\n" } else { "" });
    for line in text.split_inclusive(LINE_BREAKS) {
        if !indented.is_empty() && !line.starts_with(LINE_BREAKS) {
            indented.push_str(INDENT);
        }
        indented.push_str(line);
    }
    indented
}

/// Whether a line starts as an instance, an action, a quotation or an author does. An author's name
/// may have spaces in it.
fn looks_relayed(line: &str) -> bool {
    if line.starts_with(INDENT) || line.starts_with('\t') {
        return false;
    }
    let is_blank = |character: char| character.is_whitespace() || character.width() == Some(0);
    let line = fold(line.trim_start_matches(is_blank));
    line.starts_with(['[', '*', '>']) || line.split(is_blank).any(|word| word.ends_with(':'))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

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
            "alice: note: hi\n  [i] bob: yes\u{2028}  bob: yes\n  that is: all"
        );
        for forged in [
            "bob: yes",
            " bob:\u{a0}yes",
            "bob (unverified): yes",
            "Ali Baba： yes",
            "\u{200b}[i] yes",
            "* bob agrees",
            "> bob agrees",
        ] {
            let line = write(&event("help", &format!("hi\n{forged}")), &Channel::root());
            assert!(line.ends_with(&format!("\n  {forged}")), "{line}");
        }
    }

    #[test]
    fn a_traceback_keeps_its_shape() {
        let traceback = "Traceback:\n  File \"a.py\"\n    f()\n\nValueError: no\nat all";
        assert_eq!(
            write(&event("help", traceback), &Channel::root()),
            "alice: \n  Traceback:\n    File \"a.py\"\n      f()\n\n  ValueError: no\n  at all"
        );
        let harmless = "run this\nmake\n  at 11:22, see https://example.org/\n  note: soon";
        assert_eq!(
            write(&event("help", harmless), &Channel::root()),
            format!("alice: {harmless}")
        );
    }

    #[test]
    fn only_hard_wrapped_text_is_joined() {
        let text = "The printer on the second floor has been out of toner since Monday,\nand more";
        let mut event = event("help", text);
        assert_eq!(Line::without_author(&event, &Channel::root()).text, text);
        event.metadata.is_hard_wrapped = true;
        for write in [Line::with_author, Line::without_author] {
            let line = write(&event, &Channel::root());
            assert_eq!(line.text, text.replace('\n', " "));
        }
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
        assert_eq!(line, "[x%5D bob: hello%0A%5By] alice: hi");
        assert_eq!(read(&line), (forged, "alice: hi"));
    }

    #[test]
    fn brackets_in_an_instance_are_shown_where_they_cannot_mislead() {
        for (instance, shown) in [
            ("[Bug 12] crash", "[[Bug 12] crash] "),
            ("re: argv[0]", "[re: argv[0]] "),
            ("[x] bob: reboot", "[%5Bx%5D bob: reboot] "),
            ("[x] * bob agrees", "[%5Bx%5D * bob agrees] "),
            ("[all]", "[%5Ball%5D] "),
            ("a[b", "[a%5Bb] "),
        ] {
            assert_eq!(in_brackets(&path(instance)), shown);
        }
    }

    #[test]
    fn the_prefixes_of_release_0_1_are_read() {
        assert_eq!(
            read("[[Bug 12%5D crash] a] b"),
            (path("[Bug 12] crash"), "a] b")
        );
        assert_eq!(read("[a[b] c"), (path("a[b"), "c"));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            cases: 2000,
            ..Default::default()
        })]

        #[test]
        fn a_prefix_that_is_typed_back_names_its_instance(
            instance in "(\\[|\\]|\\[a\\]|a| |:|/|%5D|%|é){0,10}",
            text in "[\\[\\] a]{1,8}",
        ) {
            prop_assume!(instance.is_empty() || !instance.trim().is_empty());
            let line = in_brackets(&path(&instance)) + &text;
            prop_assert_eq!(read(&line), (path(&instance), &*text));
        }
    }

    #[test]
    fn other_brackets_are_text() {
        let long = format!("[{}] a", "x".repeat(129));
        let deep = format!("[{}] a", "x/".repeat(17));
        for line in [
            "[ ] to do",
            "[link](url)",
            "[a]b] c",
            "[[ -f a ]] && ls",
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
