//! The extensions of an occupant's message that the others get too.
//!
//! Only known ones pass. Any other may hold a quotation, a second copy of the words, or the id of a message that has
//! fewer readers.

use tokio_xmpp::parsers::ns;
use windrose_core::model::{Attachment, Event, Payload};

use crate::SCHEME;
use crate::files::OOB;
use crate::item::STANZA_TYPE;
use crate::xml::{Build, Element, element, parse_document, serialize};

const SPOILER: &str = "urn:xmpp:spoiler:0";
const CHAT_STATES: [&str; 5] = ["active", "composing", "paused", "inactive", "gone"];
/// These say all that they say by being there.
const MARKS: [(&str, &str); 3] = [
    ("attention", "urn:xmpp:attention:0"),
    ("markable", "urn:xmpp:chat-markers:0"),
    ("unstyled", "urn:xmpp:styling:0"),
];
/// A longer hint might not fit a stanza beside the longest line.
const MAX_HINT_BYTES: usize = 100;
/// A longer URL might not fit a stanza twice.
const MAX_URL_BYTES: usize = 1000;

pub(super) fn chat_state_in(message: &Element) -> Option<Element> {
    let mut states = CHAT_STATES.into_iter();
    let state = states.find(|state| message.has_child(state, ns::CHATSTATES))?;
    Some(element(state, ns::CHATSTATES))
}

pub(super) fn spoiler_in(message: &Element) -> Option<Element> {
    let spoiler = message.get_child("spoiler", SPOILER)?;
    let hint = Some(spoiler.text()).filter(|hint| hint.len() <= MAX_HINT_BYTES);
    Some(element("spoiler", SPOILER).with_text(&hint.unwrap_or_default()))
}

/// Gives what goes with an event's first stanza. A link to the web is written from the attachments, if there are any,
/// since the core may have withheld it.
pub(super) fn passed_on_with(event: &Event, stored: &Element) -> Vec<Element> {
    let is_web_link = |extension: &Element| {
        let url = extension.get_child("url", OOB).map(Element::text);
        url.is_some_and(|url| Attachment::remote(&url, None, None, None).is_some())
    };
    let mut passed = passed_on(stored);
    if !event.content.attachments.is_empty() {
        passed.retain(|extension| !is_web_link(extension));
    }
    passed
}

/// Makes anew the extensions that may go with a message.
fn passed_on(message: &Element) -> Vec<Element> {
    let mut passed = Vec::from_iter(chat_state_in(message));
    for (name, namespace) in MARKS {
        if message.has_child(name, namespace) {
            passed.push(element(name, namespace));
        }
    }
    passed.extend(spoiler_in(message));
    let url = message
        .get_child("x", OOB)
        .and_then(|file| file.get_child("url", OOB));
    if let Some(url) = url
        .map(Element::text)
        .filter(|url| url.len() <= MAX_URL_BYTES)
    {
        passed.push(element("x", OOB).with_child(element("url", OOB).with_text(&url)));
    }
    passed
}

pub(super) fn payload_of(message: &Element) -> Payload {
    let stored = element("message", ns::JABBER_CLIENT).with_children(passed_on(message));
    Payload {
        media_type: STANZA_TYPE.into(),
        bytes: serialize(&stored),
    }
}

/// Returns the stored part of the stanza, if the event was said in one of our rooms. Release 0.1 stored any extension.
pub(super) fn stored_stanza(event: &Event) -> Option<Element> {
    let is_ours = event.sender.address.scheme() == SCHEME && event.origin.link.is_none();
    let payload = event.content.payload.as_ref()?;
    if is_ours && payload.media_type == STANZA_TYPE {
        parse_document(&payload.bytes)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::xml::stanza;

    #[test]
    fn nothing_that_could_hold_other_words_is_passed_on() {
        let message = stanza(
            "<message><html xmlns='http://jabber.org/protocol/xhtml-im'>secret</html>\
             <active xmlns='http://jabber.org/protocol/chatstates' a='secret'>secret</active>\
             <displayed xmlns='urn:xmpp:chat-markers:0' id='secret'/><new xmlns='urn:example'>secret</new>\
             <x xmlns='jabber:x:oob'><url>https://a.example/f</url><desc>secret</desc></x></message>",
        );
        let passed = passed_on(&message);
        assert_eq!(
            Vec::from_iter(passed.iter().map(Element::name)),
            ["active", "x"]
        );
        let stored = payload_of(&message).bytes;
        assert!(!String::from_utf8(stored).unwrap().contains("secret"));
    }
}
