//! Finding the file that a payload is, or that it wraps.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::memmem;
use serde::Deserialize;

use crate::model::{Attachment, Event, EventKind, FileInfo, Payload};

const CLOUDEVENT: &str = "application/cloudevents+json";
/// A program may pass on a protocol's original, which is no file although it need not be UTF-8.
const ORIGINALS: [&str; 2] = ["message/rfc822", "application/x-zephyr-notice"];

#[derive(Deserialize)]
struct BinaryCloudEvent {
    datacontenttype: Option<String>,
    data_base64: String,
}

/// A quick look, which rules out most events.
pub(super) fn may_be_in(event: &Event) -> bool {
    let may_be_file = |payload: &Payload| match &*payload.media_type {
        CLOUDEVENT => memmem::find(&payload.bytes, b"\"data_base64\"").is_some(),
        original if ORIGINALS.contains(&original) => false,
        _ => payload.is_binary(),
    };
    // The payload of a person's message is its protocol's original, and no file.
    event.sender.is_program()
        && event.kind != EventKind::Relayed
        && event.content.payload.as_ref().is_some_and(may_be_file)
}

/// Gives an event's payload if that is its one file.
pub(crate) fn payload_as_file(event: &Event) -> Option<&Payload> {
    attachment_of(event).and(event.content.payload.as_ref())
}

/// Gives the payload as the event's one attachment, if it is that.
pub(super) fn attachment_of(event: &Event) -> Option<Attachment> {
    let content = &event.content;
    let (info, file) = match &content.attachments[..] {
        [] if may_be_in(event) => {
            let file = file_in(content.payload.as_ref()?)?;
            // Another gateway passes on people's messages too.
            if event.origin.trail.was_relayed() && content.text != file.as_text() {
                return None;
            }
            (FileInfo::new(None, Some(&file.media_type)), file)
        }
        // Another gateway sends its payload and also points to it. The bytes are here, so they are served from here.
        [only] if !only.is_own() && event.origin.trail.was_relayed() && content.jws.is_none() => {
            let file = file_in(content.payload.as_ref()?)?;
            let info = FileInfo::new(None, Some(&file.media_type));
            if only.info != info || only.size != Some(file.bytes.len() as u64) {
                return None;
            }
            (info, file)
        }
        _ => return None,
    };
    Some(Attachment::in_payload(info, file.into_owned().bytes.into()))
}

fn file_in(payload: &Payload) -> Option<Cow<'_, Payload>> {
    let file = match &*payload.media_type {
        CLOUDEVENT => Cow::Owned(data_of_cloudevent(&payload.bytes)?),
        _ => Cow::Borrowed(payload),
    };
    file.is_binary().then_some(file)
}

fn data_of_cloudevent(json: &[u8]) -> Option<Payload> {
    let event: BinaryCloudEvent = serde_json::from_slice(json).ok()?;
    let usual_type = || mime::APPLICATION_OCTET_STREAM.to_string();
    Some(Payload {
        media_type: event.datacontenttype.unwrap_or_else(usual_type),
        bytes: BASE64_STANDARD.decode(event.data_base64).ok()?,
    })
}
