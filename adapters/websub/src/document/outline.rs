//! Where an XML feed's entries and links lie. Tags need not match, so a slip in one entry spoils no
//! other.

use std::collections::BTreeMap;
use std::ops::Range;

use encoding_rs::Encoding;
use quick_xml::Reader;
use quick_xml::escape::escape;
use quick_xml::events::{BytesStart, Event};
use url::Url;

use super::error::FeedError;
use super::mask::Mask;
use super::xml::{Scanner, attribute, base_in, is_well_formed, local_name, prefix};

/// Each entry gets a copy of these.
const MAX_INHERITED_BYTES: usize = 4096;
const BASE: &str = "xml:base";

/// Namespaces, base and language, as they were written.
type Inherited = BTreeMap<String, String>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FeedFormat {
    Atom,
    Rss,
}

pub(super) struct Outline<'a> {
    pub(super) format: FeedFormat,
    pub(super) entries: Vec<Range<usize>>,
    /// This is each `deleted-entry` of RFC 6721, and what it holds.
    pub(super) deleted_entries: Vec<(BytesStart<'a>, &'a str)>,
    /// These links are the feed's own, and not an entry's.
    pub(super) links: Vec<BytesStart<'a>>,
    /// These elements hold the entries.
    pub(super) parents: Vec<BytesStart<'a>>,
    inherited: Inherited,
}

pub(super) fn declared_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    match Reader::from_reader(bytes.trim_ascii_start()).read_event_into(&mut Vec::new()) {
        Ok(Event::Decl(declaration)) => {
            // A document that could be read as ASCII is not in UTF-16, whatever it says.
            windrose_core::text::charset::named(&declaration.encoding()?.ok()?)
                .map(Encoding::output_encoding)
        }
        _ => None,
    }
}

impl<'a> Outline<'a> {
    pub(super) fn of(text: &'a str) -> Result<Self, FeedError> {
        let mut scanner = Scanner::new(text);
        let (start, root) = root_of(&mut scanner)?;
        let (format, entry_name) = match local_name(&root) {
            "feed" | "entry" => (FeedFormat::Atom, "entry"),
            "rss" | "RDF" => (FeedFormat::Rss, "item"),
            _ => return Err(FeedError::UnknownRoot),
        };
        let mut outline = Self {
            format,
            entries: Vec::new(),
            deleted_entries: Vec::new(),
            links: Vec::new(),
            parents: Vec::new(),
            inherited: inherited_in(&root),
        };
        if local_name(&root) == entry_name {
            scanner.skip(&root)?;
            outline.entries.push(start..scanner.position());
            return Ok(outline);
        }
        outline.parents.push(root.clone());
        let is_native = |tag: &BytesStart<'_>| {
            prefix(tag).is_none() || prefix(tag) == prefix(&root) || local_name(&root) == "RDF"
        };
        loop {
            let start = scanner.position();
            match scanner.next()? {
                Event::Start(tag) if local_name(&tag) == entry_name && is_native(&tag) => {
                    scanner.skip(&tag)?;
                    outline.entries.push(start..scanner.position());
                }
                Event::Start(tag) if local_name(&tag) == "deleted-entry" => {
                    let inner = scanner.skip(&tag)?;
                    outline.deleted_entries.push((tag, inner));
                }
                Event::Start(tag)
                    if local_name(&tag) == "link" && attribute(&tag, "rel").is_some() =>
                {
                    outline.links.push(tag);
                }
                Event::Start(tag)
                    if local_name(&tag) == "channel" && outline.parents.len() == 1 =>
                {
                    outline.parents.push(tag);
                }
                Event::End(tag) if tag.name() == root.name() => return Ok(outline),
                _ => {}
            }
        }
    }

    /// Returns what `xml:base` makes of the feed's address, if it is set.
    pub(super) fn base(&self, url: &Url) -> Option<Url> {
        let mut base = None;
        for parent in &self.parents {
            base = base_in(parent, base, url);
        }
        base
    }

    /// Writes an entry as a document of its own.
    pub(super) fn standalone(&self, entry: &str, url: &Url) -> Option<String> {
        let size: usize = self
            .inherited
            .iter()
            .map(|(name, value)| name.len() + value.len())
            .sum();
        if size > MAX_INHERITED_BYTES || !is_well_formed(entry) {
            return None;
        }
        let mut lacking = self.inherited.clone();
        let base = self.base(url).unwrap_or_else(|| url.clone());
        let path = if Mask::hides(&base) { "/" } else { base.path() };
        let public_base = format!("{}{path}", base.origin().ascii_serialization());
        lacking.insert(BASE.into(), escape(public_base).into());
        let (_, tag) = root_of(&mut Scanner::new(entry)).ok()?;
        let own = inherited_in(&tag);
        lacking.retain(|name, _| !own.contains_key(name));
        let added: String = lacking
            .iter()
            .map(|(name, value)| format!(" {name}=\"{}\"", value.replace('"', "&quot;")))
            .collect();
        let (name, rest) = entry.split_at_checked("<".len() + tag.name().0.len())?;
        Some([name, &added, rest].concat())
    }
}

/// Returns the root element, and where it starts.
pub(super) fn root_of<'a>(scanner: &mut Scanner<'a>) -> Result<(usize, BytesStart<'a>), FeedError> {
    loop {
        let start = scanner.position();
        match scanner.next()? {
            Event::DocType(declarations) if declares_entities(&declarations) => {
                return Err(FeedError::Entities);
            }
            Event::Start(tag) => return Ok((start, tag)),
            _ => {}
        }
    }
}

/// Old RSS 1.0 feeds name HTML's entities by a parameter entity, which no text can refer to.
fn declares_entities(declarations: &str) -> bool {
    declarations
        .split("<!ENTITY")
        .skip(1)
        .any(|declaration| !declaration.trim_start().starts_with('%'))
}

fn inherited_in(tag: &BytesStart<'_>) -> Inherited {
    let mut attributes = tag.attributes();
    // Looking for duplicates takes quadratic time.
    let inherited = attributes
        .with_checks(false)
        .map_while(Result::ok)
        .filter(|it| it.key.0.starts_with("xml"));
    inherited
        .map(|attribute| (attribute.key.0.to_owned(), attribute.value.into_owned()))
        .collect()
}
