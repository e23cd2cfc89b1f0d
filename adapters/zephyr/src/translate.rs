//! Notices to events, and events to notices.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use windrose_core::text::{one_line, printable};
use windrose_core::{Address, Channel, ChannelError, Claim, Content, Digest, Event, Inbound, Payload, Proof};

use crate::place::Place;
use crate::settings::is_plain;
use crate::wire::{Notice, Uid};
use crate::{SCHEME, markup};

/// A whole notice in wire form, kept when the text alone would lose some of it.
pub(crate) const ORIGINAL: &str = "application/x-zephyr-notice";
/// Starts the extra header field that carries the trail. Clients ignore extra fields.
const TRAIL: &str = "windrose=";
/// IANA's numbers. Little-endian senders, which is nearly all, swap their bytes.
const UTF_8_LABEL: u16 = 106;
const LATIN_1_LABEL: u16 = 4;

/// zwrite's empty probe for whether anybody listens.
pub(crate) fn is_ping(notice: &Notice) -> bool {
    notice.opcode.eq_ignore_ascii_case(b"PING")
}

/// The notice as a message whose path is its whole instance.
pub(crate) fn inbound(
    notice: &Notice,
    verified: bool,
    realm_charset: &'static Encoding,
) -> Result<Inbound, ChannelError> {
    let charset = charset_of(notice).unwrap_or(realm_charset);
    let body = decode(charset, &notice.body);
    let (signature, message) = signature_and_message(&body);
    let message = message.strip_suffix('\n').unwrap_or(message);
    let text = message.split('\0').map(markup::render).collect::<Vec<_>>().join("\n");

    let is_all_in_text = notice.opcode.is_empty() && text == message && !text.contains(char::REPLACEMENT_CHARACTER);
    let original = || {
        let label = [LATIN_1_LABEL, UTF_8_LABEL].into_iter().find(|label| labelled(*label) == Some(charset));
        let kept = Notice { authenticator: Vec::new(), charset: label.map_or(0, u16::swap_bytes), ..notice.clone() };
        Payload { media_type: ORIGINAL.into(), bytes: kept.encode() }
    };
    let author = Claim {
        address: Address::new(SCHEME, &String::from_utf8_lossy(&notice.sender)),
        proof: if verified { Proof::Checked } else { Proof::None },
        name: Some(markup::render(signature.trim())).filter(|name| !name.is_empty()),
        handle: None,
    };
    Ok(Inbound {
        path: Channel::from_foreign(&decode(charset, &notice.instance))?,
        author: Some(author),
        content: Content { payload: (!is_all_in_text).then(original), text, ..Content::default() },
        sent: notice.uid.time(),
        // With the proof in it, a forgery that gets here first cannot pass for the real one.
        native_id: Some(Digest::of(&[&notice.uid.0, &notice.sender, &notice.recipient, &[verified.into()]])),
        trail: notice.extra.iter().find_map(|field| str::from_utf8(field).ok()?.strip_prefix(TRAIL)?.parse().ok()),
    })
}

/// The event as a notice, with its author as the signature. Who sends it is left to the caller.
pub(crate) fn outbound(event: &Event, place: &Place, path: &Channel) -> Notice {
    compose(event, place.class.as_bytes(), place.instance_for(path).as_bytes(), "", "")
}

/// The event as a personal, which every client shows. Its channel leads the text.
pub(crate) fn personal(event: &Event, recipient: &str) -> Notice {
    let prefix = if event.recipient.is_some() { String::new() } else { format!("[{}] ", event.channel) };
    compose(event, b"message", b"personal", recipient, &markup::escape(&one_line(&prefix)))
}

/// An empty name would mean everyone in the realm.
pub(crate) fn spell_recipient(written: &str) -> Result<String, String> {
    match written.split_once('@') {
        Some((name, realm)) if is_plain(name) && is_plain(realm) => Ok(written.to_owned()),
        _ => Err("write a Zephyr address as zephyr:NAME@REALM".into()),
    }
}

/// A notice that was sent to our own server, with every field as it came. Only its trail grows.
pub(crate) fn as_it_came(event: &Event) -> Option<Notice> {
    let mut notice = kept_in(event).filter(|_| event.origin.link.is_none())?;
    let trails = notice.extra.iter_mut().filter(|field| field.starts_with(TRAIL.as_bytes()));
    trails.for_each(|field| *field = format!("{TRAIL}{}", event.origin.trail).into());
    Some(notice)
}

pub(crate) fn compose(event: &Event, class: &[u8], instance: &[u8], recipient: &str, prefix: &str) -> Notice {
    let (opcode, message) = original_of(event)
        .unwrap_or_else(|| (Vec::new(), format!("{}\n", markup::escape(&printable(&event.content.body())))));
    let seed = Digest::of(&[event.id.as_bytes(), class, instance, recipient.as_bytes()]);
    Notice {
        uid: Uid::derived(seed, event.time),
        class: class.into(),
        instance: instance.into(),
        recipient: recipient.into(),
        opcode,
        charset: UTF_8_LABEL.swap_bytes(),
        extra: vec![format!("{TRAIL}{}", event.origin.trail).into()],
        body: format!("{}\0{prefix}{message}", markup::escape(&event.sender.label())).into(),
        ..Notice::default()
    }
}

/// The opcode and the marked-up message of an event that came from a realm.
fn original_of(event: &Event) -> Option<(Vec<u8>, String)> {
    let notice = kept_in(event)?;
    let (body, is_damaged) = charset_of(&notice)?.decode_without_bom_handling(&notice.body);
    let message = signature_and_message(&body).1.to_owned();
    (!is_damaged).then_some((notice.opcode, message))
}

/// Anybody can publish a payload of this type, and only Zephyr's own users may write markup and headers.
fn kept_in(event: &Event) -> Option<Notice> {
    let payload = event.content.payload.as_ref().filter(|payload| payload.media_type == ORIGINAL)?;
    Notice::parse(&payload.bytes).ok().filter(|_| event.sender.address.scheme() == SCHEME).map(|(notice, _)| notice)
}

/// By custom the first of two fields is a signature. With any other number, all are the message.
fn signature_and_message(body: &str) -> (&str, &str) {
    match body.split_once('\0') {
        Some((signature, rest)) if !rest.trim_end_matches('\0').contains('\0') => {
            (signature, rest.trim_end_matches('\0'))
        }
        _ => ("", body.trim_matches('\0')),
    }
}

fn charset_of(notice: &Notice) -> Option<&'static Encoding> {
    labelled(notice.charset).or_else(|| labelled(notice.charset.swap_bytes()))
}

fn labelled(label: u16) -> Option<&'static Encoding> {
    match label {
        UTF_8_LABEL => Some(UTF_8),
        LATIN_1_LABEL => Some(WINDOWS_1252),
        _ => None,
    }
}

fn decode<'a>(charset: &'static Encoding, bytes: &'a [u8]) -> Cow<'a, str> {
    charset.decode_without_bom_handling(bytes).0
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::event;

    use super::*;

    fn read(body: &[u8], charset: u16) -> Inbound {
        inbound(&Notice { body: body.into(), charset, ..Notice::default() }, false, UTF_8).unwrap()
    }

    fn write(event: &Event) -> Notice {
        outbound(event, &Place::of(&"help".parse().unwrap()).unwrap(), &Channel::root())
    }

    #[test]
    fn a_body_may_have_any_number_of_fields() {
        for (body, name, text) in [
            ("", None, ""),
            ("alone", None, "alone"),
            ("Alice\0", Some("Alice"), ""),
            ("@b(Alice)\0hello\n", Some("Alice"), "hello"),
            ("\0hello\n\0", None, "hello"),
            ("disk\0/var\091%", None, "disk\n/var\n91%"),
        ] {
            let inbound = read(body.as_bytes(), 0);
            assert_eq!((inbound.author.unwrap().name.as_deref(), &*inbound.content.text), (name, text), "{body:?}");
        }
    }

    #[test]
    fn the_charset_label_is_read_in_either_byte_order() {
        for (body, label) in [(&b"\0caf\xe9"[..], 0x0400), (b"\0caf\xe9", 4), ("\0café".as_bytes(), 0x6a00)] {
            assert_eq!(read(body, label).content.text, "café");
        }
        let unlabelled = Notice { body: b"\0caf\xe9".into(), ..Notice::default() };
        assert_eq!(inbound(&unlabelled, false, WINDOWS_1252).unwrap().content.text, "café");
        assert_eq!(inbound(&unlabelled, false, UTF_8).unwrap().content.text, "caf\u{fffd}");
    }

    #[test]
    fn text_from_elsewhere_stays_text() {
        let notice = write(&event("help", "me@host(work)\0\x1b[2J"));
        assert_eq!(String::from_utf8(notice.body).unwrap(), "alice\0me@@host(work)␀␛[2J\n");
    }

    #[test]
    fn the_trail_travels_in_the_header() {
        let event = event("help", "hello");
        assert_eq!(inbound(&write(&event), true, UTF_8).unwrap().trail, Some(event.origin.trail));
    }

    #[test]
    fn markup_and_opcode_pass_from_realm_to_realm_but_cannot_be_brought_in() {
        let notice =
            Notice { opcode: b"auto".into(), body: b"sig\0@b(caf\xe9)\n".into(), charset: 4, ..Notice::default() };
        let mut event = event("help", "");
        event.content = inbound(&notice, true, UTF_8).unwrap().content;
        assert_eq!(write(&event).body, "alice\0café\n".as_bytes());

        event.sender.address = Address::new(SCHEME, "alice@EXAMPLE.ORG");
        let relayed = write(&event);
        assert_eq!((&relayed.opcode[..], &relayed.body[..]), (&b"auto"[..], "alice\0@b(café)\n".as_bytes()));
    }
}
