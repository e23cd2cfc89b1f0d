//! Where an XML feed's entries lie. It also refuses what the feed parser should not be given.

use std::collections::BTreeMap;
use std::ops::Range;

use encoding_rs::Encoding;
use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};
use url::Url;
use windrose_core::Trail;

use super::MAX_ENTRIES;
use super::mask::Mask;
use super::trimming::Trimmed;

const MAX_DEPTH: usize = 64;
/// Each entry gets a copy of these.
const MAX_INHERITED_BYTES: usize = 4096;
const BASE: &str = "xml:base";

/// Namespaces, base and language, as they were written.
type Inherited = BTreeMap<String, String>;

#[derive(Default)]
pub(super) struct Outline {
    pub(super) trimmed: Trimmed,
    pub(super) entries: Vec<Located>,
    inherited: Inherited,
}

pub(super) struct Located {
    pub(super) span: Range<usize>,
    name_ends: usize,
    own: Inherited,
    pub(super) trail: Option<Trail>,
}

pub(super) fn declared_encoding(bytes: &[u8]) -> Option<&'static Encoding> {
    match Reader::from_reader(bytes.trim_ascii_start()).read_event_into(&mut Vec::new()) {
        // One that could be read as ASCII is not in UTF-16, whatever it says.
        Ok(Event::Decl(declaration)) => declaration.encoder().map(Encoding::output_encoding),
        _ => None,
    }
}

impl Outline {
    pub(super) fn of(text: &str) -> Result<Self, String> {
        let (mut reader, mut outline, mut path) = (Reader::from_str(text), Self::default(), Vec::<String>::new());
        reader.config_mut().expand_empty_elements = true;
        reader.config_mut().allow_dangling_amp = true;
        loop {
            let start = reader.buffer_position() as usize;
            let event = reader.read_event().map_err(|error| format!("{error}, near byte {start}"))?;
            let end = reader.buffer_position() as usize;
            if let Event::Start(tag) = &event {
                path.push(tag.name().0.rsplit(':').next().unwrap_or_default().to_owned());
                if outline.entries.len() == MAX_ENTRIES && is_entry(&path) {
                    reader.read_to_end(tag.name()).map_err(|error| format!("{error}, after byte {start}"))?;
                    path.pop();
                    continue;
                }
            }
            outline.trimmed.add(&path, &event, text.get(start..end).unwrap_or_default());
            match event {
                Event::DocType(declarations) if declarations.contains("<!ENTITY") => {
                    return Err("it declares entities".into());
                }
                Event::Start(_) if path.len() > MAX_DEPTH => {
                    return Err(format!("it is nested more than {MAX_DEPTH} deep"));
                }
                Event::Start(tag) => {
                    if path.len() == 1 {
                        outline.inherited = inherited_in(&tag);
                    } else if is_entry(&path) {
                        let name_ends = start + 1 + tag.name().0.len();
                        outline.entries.push(Located {
                            span: start..end,
                            name_ends,
                            own: inherited_in(&tag),
                            trail: None,
                        });
                    }
                }
                Event::Text(words) if path == ["feed", "entry", "trail"] => {
                    outline.entries.last_mut().into_iter().for_each(|entry| entry.trail = words.parse().ok());
                }
                Event::End(_) => {
                    outline
                        .entries
                        .last_mut()
                        .filter(|_| is_entry(&path))
                        .into_iter()
                        .for_each(|entry| entry.span.end = end);
                    path.pop();
                    if path.is_empty() {
                        return Ok(outline);
                    }
                }
                Event::Eof => return Err("it breaks off before its end".into()),
                _ => {}
            }
        }
    }

    /// An entry as a document of its own.
    pub(super) fn standalone(&self, entry: &Located, text: &str, url: &Url) -> Option<String> {
        let size: usize = self.inherited.iter().map(|(name, value)| name.len() + value.len()).sum();
        let mut lacking = (size <= MAX_INHERITED_BYTES).then(|| self.inherited.clone())?;
        let base = url.join(&quick_xml::escape::unescape(lacking.get(BASE).map_or("", String::as_str)).ok()?).ok()?;
        let path = if Mask::hides(&base) { "/" } else { base.path() };
        let base = format!("{}{path}", base.origin().ascii_serialization());
        lacking.insert(BASE.into(), quick_xml::escape::escape(base).into());
        lacking.retain(|name, _| !entry.own.contains_key(name));
        let added: String =
            lacking.iter().map(|(name, value)| format!(" {name}=\"{}\"", value.replace('"', "&quot;"))).collect();
        Some(
            [text.get(entry.span.start..entry.name_ends)?, &added, text.get(entry.name_ends..entry.span.end)?].concat(),
        )
    }
}

pub(super) fn is_entry(path: &[String]) -> bool {
    path == ["feed", "entry"] || path == ["rss", "channel", "item"] || path == ["RDF", "item"]
}

fn inherited_in(tag: &BytesStart<'_>) -> Inherited {
    let mut attributes = tag.attributes();
    // Looking for duplicates takes quadratic time.
    let inherited = attributes.with_checks(false).map_while(Result::ok).filter(|it| it.key.0.starts_with("xml"));
    inherited.map(|attribute| (attribute.key.0.to_owned(), attribute.value.into_owned())).collect()
}
