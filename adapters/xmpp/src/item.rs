//! Events as pubsub items. An XML payload goes as it is, and anything else as an Atom entry.

use tokio_xmpp::jid::BareJid;
use tokio_xmpp::parsers::ns;
use windrose_core::ingest::Inbound;
use windrose_core::model::{Address, Channel, Content, Digest, Event, EventId, Payload};
use windrose_core::policy::{Claim, Proof};

use crate::atom::{self, ATOM, Entry};
use crate::peer::Peer;
use crate::trail::{trail_in, trail_on};
use crate::xml::{Build, Element, descendants, element, parse_document, serialize};
use crate::{SCHEME, payload_text};

/// A hosted room stores its stanzas under this type, which must never go out as an item's payload.
pub(crate) const STANZA_TYPE: &str = "application/xmpp+xml";
const XML_TYPE: &str = "application/xml";

pub(crate) fn write(event: &Event, path: &Channel) -> Element {
    element("item", ns::PUBSUB)
        .with("id", id_of(event, path))
        .with_child(payload_of(event, path))
}

pub(crate) fn payload_of(event: &Event, path: &Channel) -> Element {
    match xml_in(event).and_then(|xml| with_files(xml, event)) {
        Some(entry)
            if entry.is("entry", ATOM) && (!path.is_root() || trail_in(&entry).is_some()) =>
        {
            // With a trail it has the form in which the gateway names a sender. A link's far side
            // has named its own.
            let entry = if event.origin.link.is_none() {
                atom::attribute(entry, event)
            } else {
                entry
            };
            atom::mark(entry, event, path)
        }
        Some(xml) => xml,
        None => atom::write(event, path),
    }
}

/// Gives nothing if the event has stored files, for which this XML has no place.
fn with_files(xml: Element, event: &Event) -> Option<Element> {
    if xml.is("entry", ATOM) {
        return Some(atom::enclose(xml, event));
    }
    let mut files = event.content.attachments.iter();
    files.all(|file| file.hash().is_none()).then_some(xml)
}

pub(crate) fn id_of(event: &Event, path: &Channel) -> String {
    match event.content.key.as_deref().filter(|key| !key.is_empty()) {
        // A key is one channel's, and a node holds a whole subtree. One from a link is already a
        // node's, and the retraction of an event with no key has its id for one.
        Some(key)
            if !path.is_root()
                && event.origin.link.is_none()
                && key.parse::<EventId>().is_err() =>
        {
            format!("{path}/{key}")
        }
        Some(key) => key.to_owned(),
        None => event.id.to_string(),
    }
}

/// Reads the payload of an item that is published on one of our nodes.
pub(crate) fn content_of(xml: Option<&Element>) -> Content {
    let Some(xml) = xml else {
        let nothing = Payload {
            media_type: XML_TYPE.into(),
            bytes: Vec::new(),
        };
        return Content {
            text: "(an item with no payload)".into(),
            payload: Some(nothing),
            ..Content::default()
        };
    };
    let Entry {
        path, mut content, ..
    } = entry_of(xml);
    // The node names the channel, so a lone category is only a tag.
    if content.tags.is_empty() && !path.is_root() {
        content.tags.push(path.to_foreign());
    }
    content
}

/// Returns whether the event was published with no payload.
pub(crate) fn is_bare(event: &Event) -> bool {
    event
        .content
        .payload
        .as_ref()
        .is_some_and(|payload| payload.media_type == XML_TYPE && payload.bytes.is_empty())
}

/// Reads an item that `service` gave us. An item without a payload yields no message.
pub(crate) fn read(item: &Element, service: &BareJid) -> Option<Inbound> {
    let xml = item.children().next()?;
    let Entry {
        path,
        content,
        author,
        updated,
    } = entry_of(xml);
    let publisher = item.attr("publisher").and_then(Peer::parse);
    let claim = |jid: &BareJid, proof| Claim {
        address: Address::new(SCHEME, jid.as_str()),
        proof,
        name: None,
        handle: None,
    };
    Some(Inbound {
        path,
        author: match publisher {
            Some(jid) => Some(Claim {
                name: author,
                ..claim(&jid.bare, Proof::VouchedBy(service.domain().to_string()))
            }),
            None => author.map(|author| Claim {
                handle: Some(author),
                ..claim(service, Proof::None)
            }),
        },
        content: Content {
            key: item.attr("id").map(str::to_owned),
            ..content
        },
        sent: updated,
        native_id: None,
        trail: trail_on(item).or_else(|| trail_in(xml)),
        ..Inbound::default()
    })
}

/// The fingerprint is the same before and after a server stores the item, which may change blanks
/// and namespaces.
pub(crate) fn fingerprint(item: &Element) -> Digest {
    let mut parts = vec![item.attr("id").unwrap_or_default()];
    for element in item.children().flat_map(descendants) {
        let attributes = element
            .attrs()
            .iter()
            .flat_map(|((_, name), value)| [name.as_str(), value]);
        parts.extend(["<", element.name()]);
        for text in attributes.chain(element.texts()) {
            parts.extend(text.split_whitespace());
        }
    }
    let parts: Vec<&[u8]> = parts.into_iter().map(str::as_bytes).collect();
    Digest::of(&parts)
}

fn entry_of(xml: &Element) -> Entry {
    let (mut entry, media_type) = if xml.is("entry", ATOM) {
        (atom::read(xml), "application/atom+xml")
    } else {
        let empty = Entry {
            path: Channel::root(),
            content: Content::default(),
            author: None,
            updated: None,
        };
        (empty, XML_TYPE)
    };
    let payload = Payload {
        media_type: media_type.into(),
        bytes: serialize(xml),
    };
    if entry.content.text.is_empty() {
        let text = payload_text::of(xml);
        entry.content.text = if text.is_empty() {
            payload.as_text()
        } else {
            text
        };
    }
    entry.content.payload = Some(payload);
    entry
}

fn xml_in(event: &Event) -> Option<Element> {
    let Payload { media_type, bytes } = event.content.payload.as_ref()?;
    let essence = media_type.split(';').next()?.trim().to_ascii_lowercase();
    let is_xml = essence.ends_with("/xml") || (essence.ends_with("+xml") && essence != STANZA_TYPE);
    if is_xml { parse_document(bytes) } else { None }
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::event;

    use super::*;
    use crate::xml::stanza;

    fn service() -> BareJid {
        "pubsub.example.org".parse().unwrap()
    }

    fn written(media_type: &str, payload: &str) -> Element {
        let mut event = event("help", "text");
        event.content.payload = Some(Payload {
            media_type: media_type.into(),
            bytes: payload.into(),
        });
        write(&event, &Channel::root()).unshift_child().unwrap()
    }

    #[test]
    fn an_item_leaves_as_it_came() {
        let item = stanza(&format!(
            "<item xmlns='{}' id='now'><t xmlns='w' xmlns:u='u' u:a='1'>a <b>b</b></t></item>",
            ns::PUBSUB
        ));
        let mut event = event("help", "");
        event.content = read(&item, &service()).unwrap().content;
        assert_eq!(
            (&*event.content.text, write(&event, &Channel::root())),
            ("a b", item)
        );
    }

    #[test]
    fn the_same_key_on_two_channels_makes_two_items() {
        let mut event = event("help/a", "text");
        event.content.key = Some("current".into());
        let ids = ["/", "a"].map(|path| {
            write(&event, &path.parse().unwrap())
                .attr("id")
                .unwrap()
                .to_owned()
        });
        assert_eq!(ids, ["current", "a/current"]);
    }

    #[test]
    fn a_payload_that_is_not_safe_xml_goes_as_an_entry() {
        assert!(
            written(
                "text/xml; charset=utf-8",
                "\u{feff}<?xml version='1.0'?>\r\n<a xmlns='b'/>\r\n"
            )
            .is("a", "b")
        );
        let deep = format!("{}{}", "<a>".repeat(5000), "</a>".repeat(5000));
        for payload in ["<a>", "<a/><b/>", "<a>&#1;</a>", "<!DOCTYPE a><a/>", &deep] {
            assert!(written("application/xml", payload).is("entry", ATOM));
        }
        assert!(written("text/plain", "<a/>").is("entry", ATOM));
    }

    #[test]
    fn only_the_service_can_vouch_for_an_author() {
        let author = |publisher: &str| {
            let entry =
                format!("<entry xmlns='{ATOM}'><author><name>alice</name></author></entry>");
            read(
                &stanza(&format!("<item {publisher}>{entry}</item>")),
                &service(),
            )
            .unwrap()
            .author
            .unwrap()
        };
        assert_eq!(author("").proof, Proof::None);
        let Claim { address, proof, .. } = author("publisher='bob@example.org/phone'");
        assert_eq!(
            (address.as_str(), proof),
            (
                "xmpp:bob@example.org",
                Proof::VouchedBy(service().to_string())
            )
        );
    }

    #[test]
    fn a_fingerprint_follows_the_id_and_the_payload() {
        let of = |id: &str, payload: &str| {
            fingerprint(&stanza(&format!("<item id='{id}'>{payload}</item>")))
        };
        assert_eq!(
            of("1", "<a b='c&#10;d'/>"),
            of("1", "<a xmlns='n' b='c d'></a>")
        );
        assert_ne!(of("1", "<a>x</a>"), of("1", "<a>y</a>"));
        assert_ne!(of("1", "<a/>"), of("2", "<a/>"));
    }
}
