//! Writing headers. Whatever text they are given, it stays within its own field.

use std::fmt::Write;

use email_encoding::headers::rfc2047;
use email_encoding::headers::writer::EmailWriter;
use jiff::Timestamp;
use windrose_core::text::{one_line, reorders};

/// So that even one unbroken word fits a line.
const MAX_TEXT_CHARS: usize = 900;

#[derive(Default)]
pub(super) struct Headers(String);

impl Headers {
    /// For values that are short, and safe as they stand.
    pub(super) fn put(&mut self, name: &str, value: impl std::fmt::Display) {
        let _ = write!(self.0, "{name}: {}\r\n", one_line(&value.to_string()));
    }

    pub(super) fn put_date(&mut self, time: Timestamp) {
        self.put("Date", time.strftime("%a, %d %b %Y %H:%M:%S +0000"));
    }

    pub(super) fn put_text(&mut self, name: &str, text: &str) {
        self.put_words(name, text, None);
    }

    /// A name, and then an address or an id in brackets.
    pub(super) fn put_named(&mut self, name: &str, shown: &str, bracketed: &str) {
        self.put_words(name, shown, Some(bracketed));
    }

    /// Each in brackets, on a line of its own.
    pub(super) fn put_bracketed(&mut self, name: &str, between: &str, items: &[String]) {
        if !items.is_empty() {
            let items = Vec::from_iter(items.iter().map(|item| format!("<{}>", one_line(item))));
            let _ = write!(self.0, "{name}: {}\r\n", items.join(&format!("{between}\r\n ")));
        }
    }

    /// `body` starts with its own `Content-` headers.
    pub(super) fn with_body(self, body: &str) -> String {
        self.0 + "MIME-Version: 1.0\r\n" + body
    }

    fn put_words(&mut self, name: &str, text: &str, bracketed: Option<&str>) {
        let text: String = one_line(text.trim()).chars().filter(|it| !reorders(*it)).take(MAX_TEXT_CHARS).collect();
        // Text that looks like an encoded word must be encoded itself, or it is shown as something else.
        let is_plain = text.is_ascii() && !text.contains("=?") && !(bracketed.is_some() && text.contains(['"', '\\']));
        self.0.extend([name, ": "]);
        let mut line = EmailWriter::new(&mut self.0, name.len() + 2, 0, false);
        let _ = match bracketed {
            _ if !is_plain => rfc2047::encode(&text, &mut line),
            Some(_) => write!(line, "\"{text}\""),
            None => line.folding().write_str(&text),
        };
        drop(line);
        let _ = bracketed.iter().try_for_each(|bracketed| write!(self.0, "\r\n <{}>", one_line(bracketed)));
        self.0.push_str("\r\n");
    }
}

#[cfg(test)]
mod tests {
    use mail_parser::MessageParser;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn text_stays_in_its_field_and_reads_as_it_was_given(
            text in "a(\r\nBcc: x|=\\?utf-8\\?q\\?x\\?=|[\r\n\0\"\\\\<>,(é🐎 ]|x{70}){0,12}z",
        ) {
            let mut headers = Headers::default();
            headers.put_text("Subject", &text);
            headers.put_named("From", &text, "a@b.example");
            let written = headers.with_body("\r\nbody");
            prop_assert!(written.is_ascii() && written.split("\r\n").all(|line| line.len() < 998 && !line.contains(['\r', '\n'])));
            let read = MessageParser::default().parse(&written).unwrap();
            let (from, words) = (read.from().unwrap(), |text: &str| Vec::from_iter(text.split_whitespace()).join(" "));
            prop_assert_eq!((read.headers().len(), from.iter().count()), (3, 1));
            prop_assert_eq!(words(read.subject().unwrap()), words(&one_line(&text)));
            prop_assert_eq!(words(from.first().unwrap().name().unwrap()), words(&one_line(&text)));
        }
    }
}
