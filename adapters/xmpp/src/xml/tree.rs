//! Parsing bytes into a tree of bounded depth and size.

use std::io::{BufRead, Read};
use std::iter;

use rxml::parser::CommentMode;
use rxml::{Event, Options, Reader};
use tokio_xmpp::parsers::ns;

use super::{Element, MAX_DEPTH};

/// An element takes forty times the bytes of `<a/>`.
const MAX_ELEMENTS: usize = 200_000;
/// Each element has its own copy of its namespace.
const MAX_NAMESPACE_BYTES: usize = 256;
/// This leaves room for the stanza that will hold it.
const MAX_DOCUMENT_DEPTH: usize = MAX_DEPTH - 8;

/// Parses a child of a stream. A component's stanzas are put in the client namespace, so that one
/// set of code reads both.
pub(super) fn parse_stanza(bytes: &[u8]) -> Option<Element> {
    const HEADER: &[u8] =
        b"<s xmlns='jabber:client' xmlns:stream='http://etherx.jabber.org/streams'>";
    let stream = HEADER.chain(bytes).chain(&b"</s>"[..]);
    parse(stream, HEADER.len() + bytes.len(), MAX_DEPTH + 1)?.unshift_child()
}

pub(crate) fn parse_document(bytes: &[u8]) -> Option<Element> {
    let bytes = bytes
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(bytes)
        .trim_ascii();
    parse(bytes, bytes.len(), MAX_DOCUMENT_DEPTH)
}

fn parse(input: impl BufRead, length: usize, max_depth: usize) -> Option<Element> {
    let options = Options {
        max_token_length: length + 1,
        comments: CommentMode::Discard,
        ..Options::default()
    };
    let mut open = Vec::<Element>::new();
    let mut root = None;
    let mut elements = 0;
    for event in Reader::with_options(input, options) {
        match event.ok()? {
            Event::StartElement(..) if open.len() == max_depth || elements == MAX_ELEMENTS => {
                return None;
            }
            Event::StartElement(_, (namespace, name), attributes) => {
                let namespace = if namespace == ns::COMPONENT_ACCEPT {
                    ns::JABBER_CLIENT
                } else {
                    &namespace
                };
                let mut element = Element::bare(
                    name,
                    &namespace[..namespace.floor_char_boundary(MAX_NAMESPACE_BYTES)],
                );
                *element.attrs_mut() = attributes;
                open.push(element);
                elements += 1;
            }
            Event::Text(_, text) => open.last_mut()?.append_text(text),
            Event::EndElement(_) => match (open.pop()?, open.last_mut()) {
                (closed, Some(parent)) => {
                    parent.append_child(closed);
                }
                (closed, None) => root = Some(closed),
            },
            Event::XmlDeclaration(..) => {}
        }
    }
    root
}

/// Returns whether [`parse_document`] would accept the element once it is serialized.
pub(crate) fn is_shallow(root: &Element) -> bool {
    let mut level = vec![root];
    for _ in 0..MAX_DOCUMENT_DEPTH {
        level = level.into_iter().flat_map(Element::children).collect();
        if level.is_empty() {
            return true;
        }
    }
    false
}

/// Visits an element and all inside it, in the order in which they open.
pub(crate) fn descendants(root: &Element) -> impl Iterator<Item = &Element> {
    let mut to_visit = vec![root];
    iter::from_fn(move || {
        let element = to_visit.pop()?;
        let first_child = to_visit.len();
        to_visit.extend(element.children());
        to_visit[first_child..].reverse();
        Some(element)
    })
}
