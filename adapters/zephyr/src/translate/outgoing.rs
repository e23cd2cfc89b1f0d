//! Parcels as notices. What came from Zephyr goes as it was sent, and all else as wrapped text.

use windrose_core::delivery::Parcel;
use windrose_core::format::chat;
use windrose_core::model::Digest;
use windrose_core::text::{printable, wrapping};

use super::incoming::{ORIGINAL, TRAIL, UTF_8_LABEL, charset_of, decode, is_encrypted};
use crate::class_mapping::ClassMapping;
use crate::wire::{Notice, Uid};
use crate::{SCHEME, markup};

/// No well-behaved program answers a notice with this opcode.
pub(crate) const AUTOMATIC: &[u8] = b"auto";
const AUTOMATIC_SIGNATURE: &str = "Automated reply:";

/// Writes the parcel as a notice, with its author as the signature. Who sends it is left to the
/// caller.
pub(crate) fn outbound(parcel: &Parcel, mapping: &ClassMapping) -> Notice {
    let instance = mapping.instance_for(&parcel.path);
    compose(parcel, mapping.class.as_bytes(), instance.as_bytes(), "")
}

/// Writes the parcel as a personal, which every client shows. Its channel leads the text.
pub(crate) fn personal(parcel: &Parcel, recipient: &str) -> Notice {
    let event = &parcel.event;
    let message = if event.recipient.is_some() {
        Message::of(parcel)
    } else {
        Message::led_by_channel(parcel)
    };
    notice_of(parcel, b"message", b"personal", recipient, message)
}

/// Returns a notice that was sent to our own server, with every field as it came. Only its trail
/// grows.
pub(crate) fn original_notice(parcel: &Parcel) -> Option<Notice> {
    let event = &parcel.event;
    if event.origin.link.is_some() {
        return None;
    }
    let mut notice = stored_notice(parcel)?;
    let trails = notice
        .extra
        .iter_mut()
        .filter(|field| field.starts_with(TRAIL.as_bytes()));
    for field in trails {
        *field = format!("{TRAIL}{}", event.origin.trail).into();
    }
    Some(notice)
}

pub(crate) fn compose(parcel: &Parcel, class: &[u8], instance: &[u8], recipient: &str) -> Notice {
    notice_of(parcel, class, instance, recipient, Message::of(parcel))
}

fn notice_of(
    parcel: &Parcel,
    class: &[u8],
    instance: &[u8],
    recipient: &str,
    message: Message,
) -> Notice {
    let event = &parcel.event;
    let signature = markup::escape(&event.sender.label());
    // BarnOwl knows an automatic reply by its signature, which gives way to the author's name here.
    let is_automatic =
        event.sender.name.as_deref() == Some(AUTOMATIC_SIGNATURE) && message.opcode.is_empty();
    Notice {
        uid: uid_of(parcel, &[class, instance, recipient.as_bytes()]),
        class: class.into(),
        instance: instance.into(),
        recipient: recipient.into(),
        opcode: if is_automatic {
            AUTOMATIC.into()
        } else {
            message.opcode
        },
        charset: UTF_8_LABEL.swap_bytes(),
        extra: vec![format!("{TRAIL}{}", event.origin.trail).into()],
        body: [signature.as_bytes(), b"\0", &message.marked_up].concat(),
        ..Notice::default()
    }
}

/// Clients drop a notice whose uid they know, so each version of a message has its own. The first
/// version's id is the event's.
pub(crate) fn uid_of(parcel: &Parcel, route: &[&[u8]]) -> Uid {
    let version: &[u8] = parcel.version.as_bytes();
    let seed = [&[version], route].concat();
    Uid::derived(Digest::of(&seed), parcel.event.time)
}

/// What a notice says, without its signature.
struct Message {
    opcode: Vec<u8>,
    marked_up: Vec<u8>,
}

impl Message {
    fn of(parcel: &Parcel) -> Self {
        let original = stored_notice(parcel).and_then(Self::as_sent);
        original.unwrap_or_else(|| Self::plain(&text_of(parcel)))
    }

    /// No client decrypts a personal, so ciphertext gives way to its marker.
    fn led_by_channel(parcel: &Parcel) -> Self {
        let channel = chat::in_brackets(&parcel.event.channel);
        let readable = stored_notice(parcel).filter(|notice| !is_encrypted(notice));
        if let Some(mut original) = readable.and_then(Self::as_sent) {
            original
                .marked_up
                .splice(..0, markup::escape(&channel).bytes());
            return original;
        }
        let text = text_of(parcel);
        let joined = format!("{channel}{text}");
        let first_line = joined.lines().next().unwrap_or_default();
        // A quotation must start its line, and a full line has no room for the channel.
        if text.starts_with('>') || !wrapping::fits(first_line) {
            Self::plain(&format!("{}\n{text}", channel.trim_end()))
        } else {
            Self::plain(&joined)
        }
    }

    fn plain(text: &str) -> Self {
        Self {
            opcode: Vec::new(),
            marked_up: format!("{}\n", markup::escape(text)).into(),
        }
    }

    /// Gives nothing for a message that cannot be written in UTF-8.
    fn as_sent(notice: Notice) -> Option<Self> {
        let mut fields = notice.body.splitn(2, |byte| *byte == 0);
        let sent = fields.nth(1).unwrap_or(&notice.body);
        let marked_up = if sent.is_ascii() || is_encrypted(&notice) {
            sent.to_vec()
        } else if notice.charset == 0 {
            // With no label, it is in a charset that only its own realm knows.
            return None;
        } else {
            let decoded = decode(charset_of(&notice, None), sent);
            if decoded.contains(char::REPLACEMENT_CHARACTER) {
                return None;
            }
            decoded.into()
        };
        Some(Self {
            opcode: notice.opcode,
            marked_up,
        })
    }
}

/// BarnOwl cuts off a long line, so those from other protocols are wrapped.
fn text_of(parcel: &Parcel) -> String {
    let body = parcel.event.content.body();
    let text = printable(&body);
    if is_from_zephyr(parcel) {
        text.into_owned()
    } else {
        wrapping::wrap(&text)
    }
}

/// Zephyr has no corrections, so a later version was written elsewhere.
fn is_from_zephyr(parcel: &Parcel) -> bool {
    parcel.event.sender.address.scheme() == SCHEME && parcel.version == parcel.event.id
}

/// Anybody can publish a payload of this type, and only Zephyr's own users may write markup and
/// headers.
fn stored_notice(parcel: &Parcel) -> Option<Notice> {
    let payload = parcel.event.content.payload.as_ref()?;
    if payload.media_type != ORIGINAL || !is_from_zephyr(parcel) {
        return None;
    }
    let (notice, _) = Notice::parse(&payload.bytes).ok()?;
    Some(notice)
}
