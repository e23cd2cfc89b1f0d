//! Notices as messages: their charsets, signatures, opcodes and markup.

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use windrose_core::format::{chat, fallback};
use windrose_core::ingest::Inbound;
use windrose_core::model::{Address, Channel, ChannelError, Content, Digest, Payload, Trail};
use windrose_core::policy::{Claim, Proof};
use windrose_core::text::charset;

use crate::wire::Notice;
use crate::{SCHEME, markup};

/// A payload of this type is a whole notice in wire form. It is kept when the text alone would lose
/// something.
pub(crate) const ORIGINAL: &str = "application/x-zephyr-notice";
/// This starts the extra header field that carries the trail. Clients ignore extra fields.
pub(super) const TRAIL: &str = "windrose=";
/// These are IANA's numbers. Little-endian senders, which is nearly all, swap their bytes.
pub(super) const UTF_8_LABEL: u16 = 106;
const LATIN_1_LABEL: u16 = 4;

/// A ping is zwrite's empty probe for whether anybody listens.
pub(crate) fn is_ping(notice: &Notice) -> bool {
    notice.opcode.eq_ignore_ascii_case(b"PING")
}

/// zcrypt's notices hold only ciphertext, whose key goes by their class and instance.
pub(super) fn is_encrypted(notice: &Notice) -> bool {
    notice.opcode.eq_ignore_ascii_case(b"crypt")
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
    let shown = shown_text(notice, message);
    let (action, text) = chat::split_action(&shown);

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
            text: text.into(),
            action,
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

/// Returns what Zephyr's own clients show of a message, to one who has no key.
fn shown_text(notice: &Notice, message: &str) -> String {
    if is_encrypted(notice) {
        return fallback::ENCRYPTED.into();
    }
    let fields: Vec<String> = message.split('\0').map(markup::render).collect();
    let words = fields.join("\n");
    if notice.opcode.eq_ignore_ascii_case(b"auto") {
        format!("(automatic reply) {words}")
    } else {
        words
    }
}

fn trail_in(field: &[u8]) -> Option<Trail> {
    let text = str::from_utf8(field).ok()?;
    text.strip_prefix(TRAIL)?.parse().ok()
}

/// By custom the first of several fields is a signature.
fn signature_and_message(body: &str) -> (&str, &str) {
    match body.split_once('\0') {
        Some((signature, rest)) => (signature, rest.trim_end_matches('\0')),
        None => ("", body),
    }
}

/// Returns nothing if the charset must be detected. libzephyr labels as Latin-1 whatever is sent in
/// the C locale.
pub(super) fn charset_of(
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
pub(super) fn decode(charset: Option<&'static Encoding>, bytes: &[u8]) -> String {
    let read = |field| {
        let charset = charset.unwrap_or_else(|| charset::detect(field));
        let (text, _) = charset.decode_without_bom_handling(field);
        text
    };
    let fields: Vec<_> = bytes.splitn(2, |byte| *byte == 0).map(read).collect();
    fields.join("\0")
}
