//! Reading XML as feeds really write it.

use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};
use url::Url;

use super::error::FeedError;

const MAX_DEPTH: usize = 64;

/// A reader that tolerates a stray `&`, and tags that do not match.
pub(super) struct Scanner<'a> {
    text: &'a str,
    reader: Reader<&'a [u8]>,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        let mut reader = Reader::from_str(text);
        let config = reader.config_mut();
        config.expand_empty_elements = true;
        config.allow_dangling_amp = true;
        config.allow_unmatched_ends = true;
        config.check_end_names = false;
        Self { text, reader }
    }

    pub(super) fn position(&self) -> usize {
        self.reader.buffer_position() as usize
    }

    pub(super) fn next(&mut self) -> Result<Event<'a>, FeedError> {
        match self.reader.read_event() {
            Ok(Event::Eof) => Err(FeedError::Truncated),
            Ok(event) => Ok(event),
            Err(source) => Err(FeedError::Xml {
                source,
                position: self.position(),
            }),
        }
    }

    /// Passes the end of the element that `start` has just begun, and gives what it holds.
    pub(super) fn skip(&mut self, start: &BytesStart<'_>) -> Result<&'a str, FeedError> {
        let first = self.position();
        let mut depth: usize = 0;
        loop {
            let last = self.position();
            match self.next()? {
                Event::Start(tag) if tag.name() == start.name() => depth += 1,
                Event::End(tag) if tag.name() == start.name() && depth > 0 => depth -= 1,
                Event::End(tag) if tag.name() == start.name() => {
                    return Ok(self.text.get(first..last).unwrap_or_default());
                }
                _ => {}
            }
        }
    }
}

/// Tells whether a fragment's tags match, and nest no deeper than readers bear.
pub(super) fn is_well_formed(fragment: &str) -> bool {
    let mut reader = Reader::from_str(fragment);
    let mut depth: usize = 0;
    loop {
        match reader.read_event() {
            Ok(Event::Start(_)) if depth < MAX_DEPTH => depth += 1,
            Ok(Event::End(_)) => depth = depth.saturating_sub(1),
            Ok(Event::Eof) => return depth == 0,
            Ok(Event::Start(_)) | Err(_) => return false,
            Ok(_) => {}
        }
    }
}

/// Returns the text that a fragment holds. Tags stay in it as they were written.
pub(super) fn text_of(fragment: &str) -> String {
    let mut scanner = Scanner::new(fragment);
    let has_tags = has_tags(fragment);
    let mut text = String::new();
    let mut start = 0;
    while let Ok(event) = scanner.next() {
        let written = fragment.get(start..scanner.position()).unwrap_or_default();
        start = scanner.position();
        match event {
            Event::CData(data) => text.push_str(&data),
            // Among tags it is HTML's own reference.
            Event::GeneralRef(_) if !has_tags => {
                text.push_str(&unescape(written).unwrap_or(written.into()))
            }
            Event::Comment(_) | Event::PI(_) => {}
            _ => text.push_str(written),
        }
    }
    text
}

pub(super) fn has_tags(fragment: &str) -> bool {
    let mut scanner = Scanner::new(fragment);
    std::iter::from_fn(|| scanner.next().ok()).any(|event| matches!(event, Event::Start(_)))
}

pub(super) fn local_name<'t>(tag: &'t BytesStart<'_>) -> &'t str {
    tag.name().0.rsplit(':').next().unwrap_or_default()
}

pub(super) fn prefix<'t>(tag: &'t BytesStart<'_>) -> Option<&'t str> {
    tag.name().0.split_once(':').map(|(prefix, _)| prefix)
}

pub(super) fn attribute(tag: &BytesStart<'_>, name: &str) -> Option<String> {
    let mut attributes = tag.attributes();
    // Looking for duplicates takes quadratic time.
    let found = attributes
        .with_checks(false)
        .map_while(Result::ok)
        .find(|it| it.key.0.eq_ignore_ascii_case(name))?;
    match unescape(&found.value) {
        Ok(unescaped) => Some(unescaped.into_owned()),
        Err(_) => Some(found.value.to_string()),
    }
}

/// Returns the `xml:base` that holds inside an element, in a document at `url`.
pub(super) fn base_in(tag: &BytesStart<'_>, outer: Option<Url>, url: &Url) -> Option<Url> {
    let own =
        attribute(tag, "xml:base").and_then(|base| outer.as_ref().unwrap_or(url).join(&base).ok());
    own.or(outer)
}
