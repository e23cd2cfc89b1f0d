//! A mail's parts as the text of an event.

use windrose_core::text::html;

use super::Head;
use super::parts::{Flow, Part};
use super::redaction::without_tokens;

/// This limit leaves room in an event for the original, and fits every protocol.
const MAX_BYTES: usize = 190_000;
const CUT: &str = "[The rest of this mail is too long to show.]";

pub(super) fn of(parts: &[Part<'_>]) -> String {
    let mut text = String::new();
    for part in parts {
        let shown = match part.flow {
            _ if part.is_heading => heading_of(&Head::read(&part.bytes(), None).0),
            _ if part.is_html() => html::render(&part.text()),
            Some(flow) => unwrap(&part.text(), flow),
            None => part.text(),
        };
        text.extend([shown.trim_start_matches('\u{feff}').trim_end(), "\n\n"]);
    }
    text.trim_start_matches('\n').trim_end().to_owned()
}

fn heading_of(head: &Head) -> String {
    let author = head.name.as_ref().or(head.from.as_ref());
    let fields = [("From", author), ("Subject", head.subject.as_ref())];
    fields
        .iter()
        .filter_map(|(name, value)| Some(format!("{name}: {}\n", (*value)?)))
        .collect()
}

/// Tokens are looked for before the cut, which could otherwise disguise one.
pub(super) fn redact_and_cut(written: &str) -> String {
    // The search is slow, and the start of a long text nearly always gives enough.
    let start = &written[..written.floor_char_boundary(3 * MAX_BYTES)];
    let mut text = without_tokens(start);
    if start.len() < written.len() && text.len() < 2 * MAX_BYTES {
        text = without_tokens(written);
    }
    cut_to_fit(text)
}

fn cut_to_fit(mut text: String) -> String {
    if text.len() > MAX_BYTES {
        text.truncate(text.floor_char_boundary(MAX_BYTES));
        text.extend(["\n", CUT]);
    }
    text
}

pub(super) fn join(words: &str, attachment_lines: &str) -> String {
    let gap = if words.is_empty() { "" } else { "\n\n" };
    [words, gap, attachment_lines]
        .concat()
        .trim_end()
        .to_owned()
}

fn unwrap(flowed: &str, flow: Flow) -> String {
    let mut text = String::new();
    let mut open_depth = None;
    for line in flowed.lines() {
        let unquoted = line.trim_start_matches('>');
        let depth = line.len() - unquoted.len();
        let words = unquoted.strip_prefix(' ').unwrap_or(unquoted);
        if open_depth != Some(depth) {
            if !text.is_empty() {
                text.push('\n');
            }
            if depth > 0 {
                text.push_str(&line[..depth]);
                text.push(' ');
            }
        }
        let goes_on = words.ends_with(' ') && words != "-- ";
        text.push_str(if goes_on && flow == Flow::DeletesSpace {
            &words[..words.len() - 1]
        } else {
            words
        });
        open_depth = goes_on.then_some(depth);
    }
    text
}
