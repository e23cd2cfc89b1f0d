//! Writing headers. Whatever text they are given, it stays within its own field.

use email_encoding::headers::rfc2047;
use email_encoding::headers::writer::EmailWriter;
use jiff::Timestamp;
use lettre::message::header::{self, HeaderName, HeaderValue};
use windrose_core::text::{one_line, reorders, shorten};

/// Text is cut to this length, so that even one unbroken word fits a line.
const MAX_TEXT_BYTES: usize = 900;

#[derive(Default)]
pub(super) struct Headers(header::Headers);

impl Headers {
    /// Puts a value that is safe as it stands. An address may hold UTF-8, and is never encoded.
    pub(super) fn put(&mut self, name: &'static str, value: impl std::fmt::Display) {
        self.put_encoded(name, one_line(&value.to_string()));
    }

    pub(super) fn put_date(&mut self, time: Timestamp) {
        self.put("Date", time.strftime("%a, %d %b %Y %H:%M:%S +0000"));
    }

    pub(super) fn put_text(&mut self, name: &'static str, text: &str) {
        let text = clean(text);
        if looks_encoded(&text) {
            self.put_encoded(name, encode(name, &text));
        } else {
            self.0
                .insert_raw(HeaderValue::new(HeaderName::new_from_ascii_str(name), text));
        }
    }

    /// Puts a name, and then an address or an id in brackets.
    ///
    /// Only the words that need it are encoded. A long encoded name is split at any letter, and
    /// some readers, such as Python's, show a space there.
    pub(super) fn put_named(&mut self, name: &'static str, shown: &str, bracketed: &str) {
        let shown = clean(shown);
        let words: Vec<&str> = shown.split_whitespace().collect();
        let mut lines: Vec<String> = Vec::new();
        for run in words.chunk_by(|word, next| can_be_quoted(word) == can_be_quoted(next)) {
            let run = run.join(" ");
            lines.push(match run {
                atom if atom.chars().all(|letter| letter.is_ascii_alphanumeric()) => atom,
                plain if can_be_quoted(&plain) => format!("\"{plain}\""),
                other => encode(name, &other),
            });
        }
        lines.push(format!("<{}>", one_line(bracketed)));
        self.put_encoded(name, lines.join("\r\n "));
    }

    /// Puts each item in brackets, on a line of its own.
    pub(super) fn put_bracketed(&mut self, name: &'static str, between: &str, items: &[String]) {
        if !items.is_empty() {
            let items: Vec<String> = items
                .iter()
                .map(|item| format!("<{}>", one_line(item)))
                .collect();
            self.put_encoded(name, items.join(&format!("{between}\r\n ")));
        }
    }

    /// `body` starts with its own `Content-` headers.
    pub(super) fn with_body(mut self, body: &str) -> String {
        self.0.set(header::MIME_VERSION_1_0);
        format!("{}{body}", self.0)
    }

    fn put_encoded(&mut self, name: &'static str, value: String) {
        self.0.insert_raw(HeaderValue::dangerous_new_pre_encoded(
            HeaderName::new_from_ascii_str(name),
            String::new(),
            value,
        ));
    }
}

fn clean(text: &str) -> String {
    shorten(&one_line(text.trim()).replace(reorders, ""), MAX_TEXT_BYTES)
}

/// Such text must be encoded itself, or it is shown as something else. lettre does not see to that.
fn looks_encoded(text: &str) -> bool {
    text.contains("=?")
}

fn can_be_quoted(text: &str) -> bool {
    text.is_ascii() && !text.contains(['"', '\\']) && !looks_encoded(text)
}

fn encode(name: &str, text: &str) -> String {
    let mut encoded = String::new();
    let _ = rfc2047::encode(
        text,
        &mut EmailWriter::new(&mut encoded, name.len() + ": ".len(), 0, false),
    );
    encoded
}

#[cfg(test)]
mod tests {
    use mail_parser::MessageParser;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn text_stays_in_its_field_and_reads_as_it_was_given(
            text in "a(\r\nBcc: x|=\\?utf-8\\?q\\?x\\?=|[\r\n\0\"\\\\<>,(é🐎 ]|x{70}){0,12}z",
        ) {
            let mut headers = Headers::default();
            headers.put_text("Subject", &text);
            headers.put_named("From", &text, "a@b.example");
            let written = headers.with_body("\r\nbody");
            let is_sound = |line: &str| line.len() < 998 && !line.contains(['\r', '\n']);
            prop_assert!(written.is_ascii() && written.split("\r\n").all(is_sound));
            let read = MessageParser::default().parse(&written).unwrap();
            let from = read.from().unwrap();
            let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
            prop_assert_eq!((read.headers().len(), from.iter().count()), (3, 1));
            prop_assert_eq!(words(read.subject().unwrap()), words(&one_line(&text)));
            // This parser loses the space between an encoded word and a quoted one.
            let name = from.first().unwrap().name().unwrap();
            prop_assert_eq!(name.replace(' ', ""), words(&one_line(&text)).replace(' ', ""));
        }
    }
}
