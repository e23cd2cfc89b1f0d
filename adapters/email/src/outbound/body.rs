//! An event's MIME body, in ASCII. A mail's own parts are built anew, so that none of its headers
//! is passed on.

use lettre::message::header::{ContentTransferEncoding, ContentType};
use lettre::message::{Attachment, Body, MultiPart, SinglePart};
use windrose_core::model::{Event, Payload};
use windrose_core::text::{one_line, printable};

use crate::mail::{self, Part};

pub(super) fn of_text(text: &str) -> String {
    written(&SinglePart::plain(lines(text)).formatted())
}

/// Takes long enough to block.
pub(super) fn of(event: &Event) -> String {
    let text = &mail::whole_text_of(event);
    let parts = mail::parts_of(event).unwrap_or_default();
    // One of several parts is not the whole.
    let is_whole = parts.texts.len() == 1;
    let html = parts
        .texts
        .iter()
        .chain(&parts.alternatives)
        .find(|part| is_whole && part.is_html());
    let with_html =
        html.map(|html| MultiPart::alternative_plain_html(lines(text), lines(&html.text())));
    let mut attachments: Vec<SinglePart> =
        parts.attachments.iter().map(forwarded_attachment).collect();
    if let Some(payload) = &event.content.payload
        && is_file(payload, text)
    {
        let place = Attachment::new("attachment".into());
        attachments.push(attachment(
            place,
            &payload.media_type,
            payload.bytes.clone(),
        ));
    }
    let mut mixed = match with_html {
        None if attachments.is_empty() => return of_text(text),
        Some(both) if attachments.is_empty() => return written(&both.formatted()),
        None => MultiPart::mixed().singlepart(SinglePart::plain(lines(text))),
        Some(both) => MultiPart::mixed().multipart(both),
    };
    for attachment in attachments {
        mixed = mixed.singlepart(attachment);
    }
    written(&mixed.formatted())
}

/// Other payloads say no more than the text does.
fn is_file(payload: &Payload, text: &str) -> bool {
    let is_placeholder = text == payload.as_text() && text.as_bytes() != payload.bytes;
    is_placeholder
        || ["image/", "audio/", "video/", "application/pdf"]
            .iter()
            .any(|kind| payload.media_type.starts_with(kind))
}

fn forwarded_attachment(part: &Part<'_>) -> SinglePart {
    let unnamed = if part.media_type == "message/rfc822" {
        "attachment.eml"
    } else {
        "attachment"
    };
    let name = format!(
        "{:.80}",
        one_line(part.file_name.as_deref().unwrap_or(unnamed))
    );
    let place = match part.content_id.clone().filter(|id| mail::is_plain_id(id)) {
        Some(id) => Attachment::new_inline_with_name(id, name),
        None => Attachment::new(name),
    };
    let media_type = match &part.charset {
        Some(charset) => format!("{}; charset={charset}", part.media_type),
        None => part.media_type.clone(),
    };
    attachment(place, &media_type, part.bytes().into())
}

fn attachment(place: Attachment, media_type: &str, bytes: Vec<u8>) -> SinglePart {
    const MAX_TYPE_BYTES: usize = 200;
    // MIME forbids base64 on the composite types.
    let is_leaf = !["message/", "multipart/"]
        .iter()
        .any(|kind| media_type.to_ascii_lowercase().starts_with(kind));
    let is_sound = is_leaf
        && media_type.len() <= MAX_TYPE_BYTES
        && media_type.bytes().all(|it| matches!(it, b' '..=b'~'));
    let content_type = if is_sound && let Ok(declared) = ContentType::parse(media_type) {
        declared
    } else {
        ContentType::parse("application/octet-stream").unwrap_or(ContentType::TEXT_PLAIN)
    };
    let encoded = Body::new_with_encoding(bytes, ContentTransferEncoding::Base64);
    place.body(encoded.unwrap_or_else(Body::new), content_type)
}

fn lines(text: &str) -> String {
    printable(text).replace('\n', "\r\n")
}

fn written(formatted: &[u8]) -> String {
    String::from_utf8_lossy(formatted).into()
}
