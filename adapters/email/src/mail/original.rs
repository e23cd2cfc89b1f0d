//! What an event's payload tells of the mail that it came as.

use bytes::Bytes;
use windrose_core::format::fallback;
use windrose_core::format::files::{PLACEHOLDER_START, caption, text_with_lines};
use windrose_core::model::{Attachment, Content, Event, FileInfo, Payload};
use windrose_core::policy::OriginalReader;

use super::files::File;
use super::head::{self, Head};
use super::parts::{self, Parts};
use super::{HEAD_ONLY, WHOLE, html_field, text};

/// Finds the attachments of a mail that release 0.1 stored, which kept them only in the payload.
pub const ORIGINAL_READER: OriginalReader = OriginalReader {
    protocol: crate::PROTOCOL,
    applies_to: names_attachments,
    attachments_in: attachments_named,
};

fn names_attachments(event: &Event) -> bool {
    let last_line = event.content.text.lines().next_back().unwrap_or_default();
    last_line.starts_with(PLACEHOLDER_START)
        && original_of(event).is_some_and(|payload| payload.media_type == WHOLE)
}

/// Anybody can give an event such a payload. The text of one that came by mail ends with a line
/// for each attachment.
fn attachments_named(event: &Event) -> Vec<Attachment> {
    let attachments = attachments_in(&parts_of(event).unwrap_or_default());
    let mut lines = event.content.text.lines().rev();
    let are_named = attachments.iter().rev().all(|attachment| {
        let ending = format!(", {} bytes]", attachment.size.unwrap_or_default());
        lines.next().is_some_and(|line| line.ends_with(&ending))
    });
    if are_named { attachments } else { Vec::new() }
}

fn attachments_in(parts: &Parts<'_>) -> Vec<Attachment> {
    let files = parts.attachments.iter().map(File::of);
    files
        .map(|file| Attachment::in_payload(file.info, file.bytes))
        .collect()
}

fn original_of(event: &Event) -> Option<&Payload> {
    let payload = event.content.payload.as_ref();
    payload.filter(|payload| [WHOLE, HEAD_ONLY].contains(&&*payload.media_type))
}

fn raw_head_of(event: &Event) -> Option<&[u8]> {
    let (raw_head, _) = parts::split_head(&original_of(event)?.bytes).ok()?;
    Some(raw_head)
}

/// Returns the headers of an event that came as a mail.
pub(crate) fn head_of(event: &Event) -> Option<Head> {
    let (head, _) = Head::read(raw_head_of(event)?, None);
    Some(head)
}

pub(crate) fn came_with_id(event: &Event, id: &str) -> bool {
    original_of(event)
        .is_some_and(|payload| payload.bytes.starts_with(head::id_line(id).as_bytes()))
}

fn parts_of(event: &Event) -> Option<Parts<'_>> {
    let original = original_of(event)?;
    if original.media_type != WHOLE {
        return None;
    }
    Parts::of(&original.bytes).ok()
}

/// What readers by mail get of an event.
pub(crate) struct Mailed {
    /// It has only a text and attachments. The text of a mail has also what that quotes.
    pub(crate) content: Content,
    pub(crate) html: Option<String>,
}

impl Mailed {
    /// Takes long enough to block.
    pub(crate) fn of(event: &Event) -> Self {
        let parts = parts_of(event).unwrap_or_default();
        let mut attachments = event.content.attachments.clone();
        if attachments.is_empty() {
            attachments = attachments_in(&parts);
        }
        let text = whole_text_of(event, &parts);
        if let Some(payload) = &event.content.payload
            && is_further_file(payload, &text, &attachments)
        {
            let info = FileInfo::new(None, Some(&payload.media_type));
            let bytes = Bytes::copy_from_slice(&payload.bytes);
            attachments.push(Attachment::in_payload(info, bytes));
        }
        let html = parts.html().map(parts::Part::text);
        Self {
            content: Content {
                text,
                attachments,
                ..Content::default()
            },
            html: html.or_else(|| html_field::read(raw_head_of(event)?)),
        }
    }
}

fn whole_text_of(event: &Event, parts: &Parts<'_>) -> String {
    // Anybody can give an event such a payload. Only what came by mail has one that says what its
    // text says.
    let words = text::of(&parts.texts);
    match event.content.text.lines().next() {
        Some(first_line) if !words.is_empty() && words.starts_with(first_line) => words,
        _ => event.content.text.clone(),
    }
}

/// Other payloads say no more than the text does, or are among the attachments already.
fn is_further_file(payload: &Payload, text: &str, attachments: &[Attachment]) -> bool {
    let is_placeholder = text == payload.as_text() && text.as_bytes() != payload.bytes;
    let is_media = ["image/", "audio/", "video/", "application/pdf"]
        .iter()
        .any(|kind| payload.media_type.starts_with(kind));
    let is_attached = attachments
        .iter()
        .any(|it| it.is_own() && it.size == Some(payload.bytes.len() as u64));
    (is_placeholder || is_media) && !is_attached
}

/// Returns the texts that a reply may quote of an event. Takes long enough to block.
pub(super) fn quotable_texts_of(event: &Event) -> Vec<String> {
    // The core puts the sender before an action.
    if event.content.action {
        return vec![fallback::action_prefix(event) + &event.content.text];
    }
    let content = Mailed::of(event).content;
    let mut texts = vec![caption(&content)];
    if content.attachments.iter().any(|it| !it.is_own()) {
        texts.push(text_with_lines(&content, |it| !it.is_own()));
    }
    // Release 0.1 mailed the lines that stand for attachments too.
    let own_text = &event.content.text;
    if let Some(start) = own_text.find(PLACEHOLDER_START) {
        texts.push(text::join(&texts[0], &own_text[start..]));
    }
    texts
}
