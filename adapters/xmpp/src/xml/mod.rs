//! XML that no text can break, in either direction.
//!
//! Servers pass on stanzas that end tokio-xmpp's own stream or overflow its stack, so once logged
//! in we cut the stream into stanzas ourselves and parse each alone.

mod build;
mod framer;
mod tree;

pub(crate) use build::{Build, element, serialize};
pub(crate) use framer::{Frame, Framer};
pub(crate) use tokio_xmpp::minidom::Element;
pub(crate) use tree::{descendants, is_shallow, parse_document};

/// Trees are walked and dropped by recursion, and one nested thousands deep kills ejabberd.
const MAX_DEPTH: usize = 64;
/// Most stanzas fit in this without another allocation.
const INITIAL_CAPACITY: usize = 1024;

#[cfg(test)]
pub(crate) fn stanza(written: &str) -> Element {
    tree::parse_stanza(written.as_bytes()).unwrap()
}
