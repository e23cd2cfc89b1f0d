//! Stanzas as a component's stream must have them.

use jiff::Timestamp;
use tokio_xmpp::parsers::ns;

use crate::xml::{Build, Element, element, serialize};

/// ejabberd ends the stream if `from` or `to` is missing.
pub(super) fn stanza(name: &str, from: &str, to: impl ToString) -> Element {
    element(name, ns::JABBER_CLIENT)
        .with("from", from)
        .with("to", to.to_string())
}

pub(super) fn body(text: &str) -> Element {
    element("body", ns::JABBER_CLIENT).with_text(text)
}

/// Says when something that is sent again was first sent (XEP-0203).
pub(super) fn delay(by: &str, time: Timestamp) -> Element {
    element("delay", ns::DELAY)
        .with("from", by)
        .with("stamp", format!("{time:.3}"))
}

/// The id is kept beside the bytes, so that a bounce can be matched.
#[derive(Debug)]
pub(super) struct SerializedStanza {
    pub(super) id: Option<String>,
    pub(super) bytes: Vec<u8>,
}

impl SerializedStanza {
    /// It takes the stream's namespace, since Prosody bounces any other.
    pub(super) fn of(stanza: &Element) -> Self {
        const DECLARATION: &[u8] = b" xmlns='jabber:client'";
        let mut bytes = serialize(stanza);
        let start = "<".len() + stanza.name().len();
        if bytes
            .get(start..)
            .is_some_and(|rest| rest.starts_with(DECLARATION))
        {
            bytes.drain(start..start + DECLARATION.len());
        }
        Self {
            id: stanza.attr("id").map(str::to_owned),
            bytes,
        }
    }

    /// Serializes a stanza with a first child that is written already. The stanza must hold
    /// something else too.
    pub(super) fn around(stanza: &Element, child: &[u8]) -> Self {
        let mut written = Self::of(stanza);
        // The first `>` ends the opening tag, since one in an attribute is escaped.
        let inside = written
            .bytes
            .iter()
            .position(|byte| *byte == b'>')
            .map_or(0, |end| end + 1);
        written.bytes.splice(inside..inside, child.iter().copied());
        written
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stanza_declares_no_namespace_but_its_payloads_do() {
        let message = stanza("message", "a", "b/>").with_child(body("hi"));
        let written =
            String::from_utf8(SerializedStanza::around(&message, b"<x xmlns='y'/>").bytes).unwrap();
        assert_eq!(
            written,
            "<message from='a' to='b/&gt;'><x xmlns='y'/><body>hi</body></message>"
        );
    }
}
