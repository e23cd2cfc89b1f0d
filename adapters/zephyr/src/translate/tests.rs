use std::sync::Arc;

use encoding_rs::WINDOWS_1252;
use windrose_core::delivery::Parcel;
use windrose_core::format::fallback;
use windrose_core::ingest::Inbound;
use windrose_core::model::{Address, Channel, Digest, Event, EventId, Payload};
use windrose_core::testing::event;

use super::*;
use crate::SCHEME;
use crate::class_mapping::ClassMapping;
use crate::wire::{Notice, Uid};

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

fn parcel(event: &Event) -> Parcel {
    let (parcel, _) = Parcel::new(Arc::new(event.clone()), Channel::root());
    parcel
}

fn on_class(parcel: &Parcel) -> Notice {
    outbound(parcel, &ClassMapping::of(&"help".parse().unwrap()).unwrap())
}

fn write(event: &Event) -> Notice {
    on_class(&parcel(event))
}

/// The server stores every notice, with its charset label as it came.
fn from_zephyr(opcode: &str, body: &[u8]) -> Event {
    let notice = Notice {
        opcode: opcode.into(),
        body: body.into(),
        ..Notice::default()
    };
    let mut event = event("help", "");
    event.sender.address = Address::new(SCHEME, "alice@EXAMPLE.ORG");
    event.content = inbound(&notice, true, None).unwrap().content;
    event.content.payload = Some(Payload {
        media_type: ORIGINAL.into(),
        bytes: notice.encode(),
    });
    event
}

fn message_in(notice: Notice) -> String {
    let body = String::from_utf8(notice.body).unwrap();
    body.strip_prefix("alice\0").unwrap().into()
}

#[test]
fn only_text_from_elsewhere_is_wrapped_and_by_what_is_shown() {
    let words = |word: &str, count| vec![word; count].join(" ");
    let text = words("a@b", 20);
    assert_eq!(
        message_in(write(&event("help", &text))),
        format!("{}\n{}\n", words("a@@b", 17), words("a@@b", 3))
    );
    let mut event = from_zephyr("", words("abc", 20).as_bytes());
    event.content.payload = None;
    assert_eq!(message_in(write(&event)), words("abc", 20) + "\n");
}

#[test]
fn a_channel_leads_a_personal_without_spoiling_its_first_line() {
    let shown = |text: &str| message_in(personal(&parcel(&event("help", text)), "bob@R"));
    assert_eq!(shown("hi"), "[help] hi\n");
    assert_eq!(shown("> bob: hi\nho"), "[help]\n> bob: hi\nho\n");
    let full = "x".repeat(70);
    assert_eq!(shown(&full), format!("[help]\n{full}\n"));
}

#[test]
fn ciphertext_goes_only_where_it_can_be_decrypted() {
    let event = from_zephyr("CRYPT", b"Andr\xe9\0FGHI@b(JK)\n");
    assert_eq!(event.content.text, fallback::ENCRYPTED);
    let relayed = write(&event);
    assert_eq!(relayed.opcode, b"CRYPT");
    assert_eq!(message_in(relayed), "FGHI@b(JK)\n");
    let notice = personal(&parcel(&event), "bob@R");
    assert_eq!(notice.opcode, b"");
    assert_eq!(
        message_in(notice),
        format!("[help] {}\n", fallback::ENCRYPTED)
    );
}

#[test]
fn me_makes_an_action_only_at_the_very_start() {
    for (body, action, text) in [
        ("\0/me waves\n", true, "waves"),
        ("\0 /me waves", false, " /me waves"),
        ("\0hi\n/me waves", false, "hi\n/me waves"),
        ("\0/me \n", false, "/me "),
    ] {
        let content = read(body.as_bytes(), 0).content;
        assert_eq!((content.action, &*content.text), (action, text));
        assert_eq!(content.payload.is_some(), action);
    }
}

#[test]
fn a_corrected_message_has_another_uid_and_no_original() {
    let event = from_zephyr("auto", b"\0first");
    let mut parcel = parcel(&event);
    let first = on_class(&parcel).uid;
    let seed_of_release_0_1 = Digest::of(&[event.id.as_bytes(), b"help", b"personal", b""]);
    assert_eq!(first, Uid::derived(seed_of_release_0_1, event.time));

    parcel.version = EventId::generate();
    let corrected = on_class(&parcel);
    assert_ne!(corrected.uid, first);
    assert_eq!((corrected.opcode, original_notice(&parcel)), (vec![], None));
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
