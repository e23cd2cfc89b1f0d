//! Notices to events, and events to notices.

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use windrose_core::format::chat;
use windrose_core::ingest::Inbound;
use windrose_core::model::{
    Address, Channel, ChannelError, Content, Digest, Event, Payload, Trail,
};
use windrose_core::policy::{Claim, EndpointError, ParsedEndpoint, Proof};
use windrose_core::text::{charset, one_line, printable};

use crate::class_mapping::ClassMapping;
use crate::settings::is_plain;
use crate::wire::{Notice, Uid};
use crate::{SCHEME, markup};

/// A payload of this type is a whole notice in wire form. It is kept when the text alone would lose
/// something.
pub(crate) const ORIGINAL: &str = "application/x-zephyr-notice";
/// This starts the extra header field that carries the trail. Clients ignore extra fields.
const TRAIL: &str = "windrose=";
/// These are IANA's numbers. Little-endian senders, which is nearly all, swap their bytes.
const UTF_8_LABEL: u16 = 106;
const LATIN_1_LABEL: u16 = 4;

/// A ping is zwrite's empty probe for whether anybody listens.
pub(crate) fn is_ping(notice: &Notice) -> bool {
    notice.opcode.eq_ignore_ascii_case(b"PING")
}

/// Reads the notice as a message whose path is its whole instance.
pub(crate) fn inbound(
    notice: &Notice,
    verified: bool,
    realm_charset: Option<&'static Encoding>,
) -> Result<Inbound, ChannelError> {
    let charset = charset_of(notice, realm_charset);
    let body = decode(charset, &notice.body);
    let (signature, message) = signature_and_message(&body);
    let message = message.strip_suffix('\n').unwrap_or(message);
    let words = message
        .split('\0')
        .map(markup::render)
        .collect::<Vec<_>>()
        .join("\n");
    let text = format!("{}{words}", mark_of(&notice.opcode));

    let is_all_in_text =
        notice.opcode.is_empty() && text == message && !text.contains(char::REPLACEMENT_CHARACTER);
    let original = || {
        let charset = if notice.charset == 0 {
            label_of(charset, &notice.body)
        } else {
            notice.charset
        };
        let kept = Notice {
            authenticator: Vec::new(),
            charset,
            ..notice.clone()
        };
        Payload {
            media_type: ORIGINAL.into(),
            bytes: kept.encode(),
        }
    };
    let author = Claim {
        address: Address::new(SCHEME, &String::from_utf8_lossy(&notice.sender)),
        proof: if verified {
            Proof::Checked
        } else {
            Proof::None
        },
        name: Some(markup::render(signature.trim())).filter(|name| !name.is_empty()),
        handle: None,
    };
    Ok(Inbound {
        path: Channel::from_foreign(&decode(charset, &notice.instance))?,
        author: Some(author),
        content: Content {
            payload: (!is_all_in_text).then(original),
            text,
            ..Content::default()
        },
        sent: notice.uid.time(),
        // With the proof in it, a forgery that gets here first cannot pass for the real one.
        native_id: Some(Digest::of(&[
            &notice.uid.0,
            &notice.sender,
            &notice.recipient,
            &[verified.into()],
        ])),
        trail: notice.extra.iter().find_map(|field| trail_in(field)),
        ..Inbound::default()
    })
}
fn trail_in(field: &[u8]) -> Option<Trail> {
    let text = str::from_utf8(field).ok()?;
    text.strip_prefix(TRAIL)?.parse().ok()
}

/// Writes the event as a notice, with its author as the signature. Who sends it is left to the
/// caller.
pub(crate) fn outbound(event: &Event, mapping: &ClassMapping, path: &Channel) -> Notice {
    compose(
        event,
        mapping.class.as_bytes(),
        mapping.instance_for(path).as_bytes(),
        "",
        "",
    )
}

/// Writes the event as a personal, which every client shows. Its channel leads the text.
pub(crate) fn personal(event: &Event, recipient: &str) -> Notice {
    let prefix = if event.recipient.is_some() {
        String::new()
    } else {
        chat::in_brackets(&event.channel)
    };
    compose(
        event,
        b"message",
        b"personal",
        recipient,
        &markup::escape(&one_line(&prefix)),
    )
}

/// An empty name would mean everyone in the realm.
pub(crate) fn is_recipient(written: &str) -> bool {
    written
        .split_once('@')
        .is_some_and(|(name, realm)| is_plain(name) && is_plain(realm))
}

pub(crate) fn parse_endpoint(written: &str) -> Result<ParsedEndpoint, EndpointError> {
    if !is_recipient(written) {
        return Err(EndpointError::malformed(
            "write a Zephyr address as zephyr:NAME@REALM",
        ));
    }
    Ok(ParsedEndpoint::plain(written))
}

/// Returns a notice that was sent to our own server, with every field as it came. Only its trail
/// grows.
pub(crate) fn original_notice(event: &Event) -> Option<Notice> {
    if event.origin.link.is_some() {
        return None;
    }
    let mut notice = stored_notice(event)?;
    let trails = notice
        .extra
        .iter_mut()
        .filter(|field| field.starts_with(TRAIL.as_bytes()));
    for field in trails {
        *field = format!("{TRAIL}{}", event.origin.trail).into();
    }
    Some(notice)
}

pub(crate) fn compose(
    event: &Event,
    class: &[u8],
    instance: &[u8],
    recipient: &str,
    prefix: &str,
) -> Notice {
    let (opcode, message) = original_of(event).unwrap_or_else(|| {
        let text = markup::escape(&printable(&event.content.body()));
        (Vec::new(), format!("{text}\n"))
    });
    let seed = Digest::of(&[event.id.as_bytes(), class, instance, recipient.as_bytes()]);
    let signature = markup::escape(&event.sender.label());
    Notice {
        uid: Uid::derived(seed, event.time),
        class: class.into(),
        instance: instance.into(),
        recipient: recipient.into(),
        opcode,
        charset: UTF_8_LABEL.swap_bytes(),
        extra: vec![format!("{TRAIL}{}", event.origin.trail).into()],
        body: format!("{signature}\0{prefix}{message}").into(),
        ..Notice::default()
    }
}

/// Returns the opcode and the marked-up message of an event that came from a realm.
fn original_of(event: &Event) -> Option<(Vec<u8>, String)> {
    let notice = stored_notice(event)?;
    // With no label, it is in a charset that only its own realm knows.
    if notice.charset == 0 {
        return None;
    }
    let body = decode(charset_of(&notice, None), &notice.body);
    if body.contains(char::REPLACEMENT_CHARACTER) {
        return None;
    }
    let (_, message) = signature_and_message(&body);
    Some((notice.opcode, message.to_owned()))
}

/// Anybody can publish a payload of this type, and only Zephyr's own users may write markup and
/// headers.
fn stored_notice(event: &Event) -> Option<Notice> {
    let payload = event.content.payload.as_ref()?;
    if payload.media_type != ORIGINAL || event.sender.address.scheme() != SCHEME {
        return None;
    }
    let (notice, _) = Notice::parse(&payload.bytes).ok()?;
    Some(notice)
}

/// By custom the first of several fields is a signature.
fn signature_and_message(body: &str) -> (&str, &str) {
    match body.split_once('\0') {
        Some((signature, rest)) => (signature, rest.trim_end_matches('\0')),
        None => ("", body),
    }
}

/// Returns what Zephyr's own clients show of an opcode.
fn mark_of(opcode: &[u8]) -> &'static str {
    match &*opcode.to_ascii_lowercase() {
        b"auto" => "(automatic reply) ",
        b"crypt" => "(encrypted) ",
        _ => "",
    }
}

/// Returns nothing if the charset must be detected. libzephyr labels as Latin-1 whatever is sent in
/// the C locale.
fn charset_of(
    notice: &Notice,
    realm_charset: Option<&'static Encoding>,
) -> Option<&'static Encoding> {
    let has_label = |label: u16| [label, label.swap_bytes()].contains(&notice.charset);
    if has_label(UTF_8_LABEL) {
        Some(UTF_8)
    } else if has_label(LATIN_1_LABEL) {
        None
    } else {
        realm_charset
    }
}

fn label_of(charset: Option<&'static Encoding>, body: &[u8]) -> u16 {
    let charset = charset.unwrap_or_else(|| charset::detect(body));
    let labels = [(UTF_8, UTF_8_LABEL), (WINDOWS_1252, LATIN_1_LABEL)];
    labels
        .into_iter()
        .find(|(labelled, _)| *labelled == charset)
        .map_or(0, |(_, label)| label.swap_bytes())
}

/// A signature often comes from a file in another charset than the message, so each field is read
/// by itself.
fn decode(charset: Option<&'static Encoding>, bytes: &[u8]) -> String {
    let read = |field| {
        let charset = charset.unwrap_or_else(|| charset::detect(field));
        let (text, _) = charset.decode_without_bom_handling(field);
        text
    };
    let fields: Vec<_> = bytes.splitn(2, |byte| *byte == 0).map(read).collect();
    fields.join("\0")
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::event;

    use super::*;

    fn read(body: &[u8], charset: u16) -> Inbound {
        inbound(
            &Notice {
                body: body.into(),
                charset,
                ..Notice::default()
            },
            false,
            None,
        )
        .unwrap()
    }

    fn write(event: &Event) -> Notice {
        outbound(
            event,
            &ClassMapping::of(&"help".parse().unwrap()).unwrap(),
            &Channel::root(),
        )
    }

    #[test]
    fn a_body_may_have_any_number_of_fields() {
        for (body, name, text) in [
            ("", None, ""),
            ("alone", None, "alone"),
            ("Alice\0", Some("Alice"), ""),
            ("@b(Alice)\0hello\n", Some("Alice"), "hello"),
            ("\0hello\n\0", None, "hello"),
            ("disk\0/var\091%", Some("disk"), "/var\n91%"),
        ] {
            let inbound = read(body.as_bytes(), 0);
            assert_eq!(
                (
                    inbound.author.unwrap().name.as_deref(),
                    &*inbound.content.text
                ),
                (name, text),
                "{body:?}"
            );
        }
    }

    #[test]
    fn the_charset_label_is_read_in_either_byte_order() {
        for (body, label) in [
            (&b"\0caf\xe9"[..], 0x0400),
            (b"\0caf\xe9", 4),
            ("\0café".as_bytes(), 0x6a00),
        ] {
            assert_eq!(read(body, label).content.text, "café");
        }
        let unlabelled = Notice {
            body: b"\0caf\xe9".into(),
            ..Notice::default()
        };
        assert_eq!(
            inbound(&unlabelled, false, Some(WINDOWS_1252))
                .unwrap()
                .content
                .text,
            "café"
        );
        assert_eq!(
            inbound(&unlabelled, false, None).unwrap().content.text,
            "café"
        );
        assert_eq!(read("\0café".as_bytes(), 0x0400).content.text, "café");
    }

    #[test]
    fn text_from_elsewhere_stays_text() {
        let notice = write(&event("help", "me@host(work)\0\x1b[2J"));
        assert_eq!(
            String::from_utf8(notice.body).unwrap(),
            "alice\0me@@host(work)␀␛[2J\n"
        );
    }

    #[test]
    fn the_trail_travels_in_the_header() {
        let event = event("help", "hello");
        assert_eq!(
            inbound(&write(&event), true, None).unwrap().trail,
            Some(event.origin.trail)
        );
    }

    #[test]
    fn markup_and_opcode_pass_from_realm_to_realm_but_cannot_be_brought_in() {
        let notice = Notice {
            opcode: b"auto".into(),
            body: b"sig\0@b(caf\xe9)\n".into(),
            charset: 4,
            ..Notice::default()
        };
        let mut event = event("help", "");
        event.content = inbound(&notice, true, None).unwrap().content;
        assert_eq!(
            write(&event).body,
            "alice\0(automatic reply) café\n".as_bytes()
        );

        event.sender.address = Address::new(SCHEME, "alice@EXAMPLE.ORG");
        let relayed = write(&event);
        assert_eq!(
            (&relayed.opcode[..], &relayed.body[..]),
            (&b"auto"[..], "alice\0@b(café)\n".as_bytes())
        );
    }
}
