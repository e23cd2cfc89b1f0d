//! Text in the charsets that a mail names.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use mail_parser::decoders::base64::base64_decode;
use mail_parser::decoders::charsets::map::charset_decoder;
use quoted_printable::ParseMode;
use regex::{Captures, Regex};
use windrose_core::text::charset;

use super::compile;

const ENCODED_WORD: &str = r"=\?([\w.:-]+)(?:\*[\w-]*)?\?([bBqQ])\?([^?\r\n]*)\?=";
/// This byte starts a switch of charsets in ISO 2022, which is otherwise ASCII.
const ESCAPE: u8 = 0x1b;

static WORD: LazyLock<Regex> = LazyLock::new(|| compile(ENCODED_WORD));
static WORDS: LazyLock<Regex> = LazyLock::new(|| {
    compile(&format!(
        r"{ENCODED_WORD}(?:(?:\r\n)?[ \t]*{ENCODED_WORD})*"
    ))
});

pub(super) fn decode(bytes: &[u8], label: Option<&str>) -> String {
    let label = label.unwrap_or_default();
    match (charset::named(label), charset_decoder(label.as_bytes())) {
        // Mail has a few charsets that the web has not, such as UTF-7.
        (None, Some(decode)) if !charset::says_nothing(label) => decode(bytes),
        (encoding, _) => charset::decode(bytes, encoding),
    }
}

/// Returns the headers with all their text in UTF-8, which is what `mail-parser` reads without
/// fault.
///
/// `label` is the charset of the mail's text. Programs that write raw bytes into a header use the
/// same.
pub(super) fn headers_in_utf8(head: &[u8], label: Option<&str>) -> String {
    let line_in_utf8 = |line: &[u8]| match str::from_utf8(line) {
        // RFC 6532 allows UTF-8 in any mail's headers.
        Ok(text) if !line.contains(&ESCAPE) => text.to_owned(),
        _ => {
            let legacy = label.filter(|label| !label.to_ascii_lowercase().starts_with("utf"));
            decode(line, legacy)
        }
    };
    let text: String = head
        .split_inclusive(|byte| *byte == b'\n')
        .map(line_in_utf8)
        .collect();
    let as_one_word = |words: &Captures<'_>| {
        format!("=?utf-8?b?{}?=", BASE64_STANDARD.encode(text_of(&words[0])))
    };
    WORDS.replace_all(&text, as_one_word).into_owned()
}

/// Decodes adjacent encoded words together, since some programs split a character between two.
fn text_of(words: &str) -> String {
    let mut text = String::new();
    let mut bytes = Vec::new();
    let mut words = WORD.captures_iter(words).peekable();
    while let Some(word) = words.next() {
        let (_, [label, encoding, encoded]) = word.extract();
        // Some programs leave letters unencoded, and those are text by now.
        for piece in encoded.split_inclusive(|letter: char| !letter.is_ascii()) {
            let ascii_end = piece.find(|letter: char| !letter.is_ascii());
            let (ascii, letter) = piece.split_at(ascii_end.unwrap_or(piece.len()));
            bytes.extend(bytes_of(ascii, encoding));
            if !letter.is_empty() {
                text.push_str(&decode(&std::mem::take(&mut bytes), Some(label)));
                text.push_str(letter);
            }
        }
        // A word in ISO 2022 ends in ASCII, and the next starts afresh.
        let goes_on = words
            .peek()
            .is_some_and(|next| next[1].eq_ignore_ascii_case(label))
            && !bytes.ends_with(b"\x1b(B");
        if !goes_on {
            text.push_str(&decode(&std::mem::take(&mut bytes), Some(label)));
        }
    }
    text
}

fn bytes_of(encoded: &str, encoding: &str) -> Vec<u8> {
    let decoded = if encoding.eq_ignore_ascii_case("b") {
        base64_decode(format!("{encoded}==").as_bytes())
    } else {
        quoted_printable::decode(encoded.replace(['_', ' '], "=20"), ParseMode::Robust).ok()
    };
    decoded.unwrap_or_else(|| encoded.into())
}
