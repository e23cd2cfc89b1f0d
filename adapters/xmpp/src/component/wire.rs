//! Stanzas as a component's stream must have them.

use jiff::Timestamp;
use rxml::Namespace;
use tokio_xmpp::minidom::element::escape;
use tokio_xmpp::parsers::ns;
use windrose_core::text::one_line;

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

    /// Serializes a stanza that many are to get. See [`Self::addressed_to`].
    pub(super) fn unaddressed(mut stanza: Element) -> Self {
        stanza.attrs_mut().remove(&Namespace::NONE, "to");
        Self::of(&stanza)
    }

    pub(super) fn addressed_to(&self, to: &str) -> Self {
        let end_of_name = self.bytes.iter().position(|byte| b" />".contains(byte));
        let (start, rest) = self.bytes.split_at(end_of_name.unwrap_or_default());
        let to = one_line(to);
        Self {
            id: self.id.clone(),
            bytes: [start, b" to='", &escape(to.as_bytes()), b"'", rest].concat(),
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
    fn a_stanza_that_is_addressed_later_says_the_same() {
        let to = "a@b/'<&>\"";
        let message = |to| stanza("message", "room", to).with_child(body("hi"));
        let later = SerializedStanza::unaddressed(message("other")).addressed_to(to);
        let later = crate::xml::stanza(str::from_utf8(&later.bytes).unwrap());
        assert_eq!(later, message(to));
    }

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
