//! Users' text, made comparable or safe to show.

use std::borrow::Cow;

use caseless::Caseless;
use unicode_normalization::UnicodeNormalization;

/// The form in which text is compared: Unicode's compatibility caseless match.
pub fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    text.nfd()
        .default_case_fold()
        .nfkd()
        .default_case_fold()
        .nfkc()
        .collect()
}

/// Replaces what would end an XML stream or steer a terminal. Tabs and line breaks stay.
pub fn printable(text: &str) -> Cow<'_, str> {
    if text
        .chars()
        .all(|character| visible(character) == character)
    {
        return text.into();
    }
    text.replace("\r\n", "\n").chars().map(visible).collect()
}

/// Like [`printable`], for a place that holds one line.
pub fn one_line(text: &str) -> String {
    printable(text).replace(['\n', '\t', '\u{2028}', '\u{2029}'], " ")
}

/// Like [`printable`], for text that follows its author's name. Later lines are indented, so that
/// none can pass for a new message.
pub fn indented(text: &str) -> String {
    printable(text).replace(['\n', '\u{2028}', '\u{2029}'], "\n  ")
}

/// Returns at most `most` bytes of a text, and an ellipsis if there was more.
pub fn shorten(text: &str, most: usize) -> String {
    let kept = &text[..text.floor_char_boundary(most)];
    let ellipsis = if text.len() > most { "…" } else { "" };
    [kept, ellipsis].concat()
}

/// Whether this is one of the controls that change the order in which later text is shown.
pub fn reorders(character: char) -> bool {
    matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn visible(character: char) -> char {
    const CONTROL_PICTURES: u32 = 0x2400;
    match character {
        '\n' | '\t' => character,
        '\0'..='\x1f' => char::from_u32(CONTROL_PICTURES + u32::from(character))
            .unwrap_or(char::REPLACEMENT_CHARACTER),
        '\x7f'..='\u{9f}' | '\u{fffe}' | '\u{ffff}' => char::REPLACEMENT_CHARACTER,
        _ => character,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored keys are folded. Newer tables fold newly assigned characters otherwise, so they need
    /// a migration.
    #[test]
    fn the_tables_are_those_that_stored_keys_were_made_with() {
        assert_eq!(
            (
                caseless::UNICODE_VERSION,
                unicode_normalization::UNICODE_VERSION
            ),
            ((16, 0, 0), (18, 0, 0))
        );
    }

    #[test]
    fn control_characters_become_visible() {
        assert_eq!(
            printable("a\x1b[0m\0\u{ffff}\u{9b}\r\n\té"),
            "a␛[0m␀��\n\té"
        );
        assert_eq!(one_line("a\r\nb\tc"), "a b c");
    }
}
