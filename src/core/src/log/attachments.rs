//! An event's attachments as one reader is shown them.

use std::sync::Arc;

use bytes::Bytes;
use tokio::task::spawn_blocking;

use super::files::FileGrant;
use super::handle::Log;
use super::policy_store::PolicyStore;
use super::store::StoreError;
use crate::model::{Attachment, Cursor, Entry, Event, EventKind, FileInfo, FileSource, Payload};
use crate::policy::{Caller, FileReader, FileSettings};
use crate::runtime::contain_panic;

/// Gives one reader's copies of events their attachments and URLs. It does not ask whether they may read the event,
/// since each use of a URL does.
#[derive(Clone, Copy)]
pub(crate) struct AttachmentViewer<'a> {
    pub(crate) log: &'a Log,
    pub(crate) policy: &'a PolicyStore,
}

impl AttachmentViewer<'_> {
    /// Most events have none, and are shown as they are stored.
    pub(crate) fn may_have_files(&self, event: &Event) -> bool {
        !event.content.attachments.is_empty()
            || binary_payload_of(event).is_some()
            || (is_of_format_1(event) && self.policy.setup().files.may_be_in_original(event))
    }

    /// `cursor` is that of the entry whose content the event has.
    pub(crate) async fn show(
        &self,
        event: &mut Arc<Event>,
        cursor: Cursor,
        reader: Option<&FileReader>,
    ) -> Result<(), StoreError> {
        if !self.may_have_files(event) {
            return Ok(());
        }
        let setup = self.policy.setup();
        let mut attachments = attachments_of(event, &setup.files).await?;
        let base = setup.files.public_url.as_deref().unwrap_or_default();
        for (index, attachment) in attachments.iter_mut().enumerate() {
            if let FileSource::Own { url, .. } = &mut attachment.source
                && let Some(reader) = reader
            {
                let grant = FileGrant {
                    position: cursor.position(),
                    index,
                    reader: reader.clone(),
                };
                *url = self.log.file_urls.sign(base, &grant, &attachment.info);
            }
        }
        Arc::make_mut(event).content.attachments = attachments;
        Ok(())
    }

    pub(crate) async fn show_to(
        &self,
        caller: &Caller,
        entries: &mut [Entry],
    ) -> Result<(), StoreError> {
        for Entry { cursor, event } in entries {
            if self.may_have_files(event) {
                self.show(event, *cursor, Some(&FileReader::of_caller(caller)))
                    .await?;
            }
        }
        Ok(())
    }
}

/// Gives an event's attachments, also those that lie in its payload and so are not stored a second time.
pub(crate) async fn attachments_of(
    event: &Arc<Event>,
    settings: &FileSettings,
) -> Result<Vec<Attachment>, StoreError> {
    if !event.content.attachments.is_empty() {
        return Ok(event.content.attachments.clone());
    }
    if let Some(payload) = binary_payload_of(event) {
        let info = FileInfo::new(None, Some(&payload.media_type));
        return Ok(vec![Attachment::in_payload(
            info,
            Bytes::copy_from_slice(&payload.bytes),
        )]);
    }
    match settings.format_1_reader {
        Some(reader) if is_of_format_1(event) && (reader.applies_to)(event) => {
            let event = Arc::clone(event);
            let read =
                move || contain_panic(|| (reader.attachments_in)(&event)).unwrap_or_default();
            spawn_blocking(read).await.map_err(StoreError::failed)
        }
        _ => Ok(Vec::new()),
    }
}

/// Counts an event's files, but not those that lie in an original of format 1.
pub(super) fn count_files(event: &Event) -> usize {
    let in_payload = usize::from(binary_payload_of(event).is_some());
    event.content.attachments.len().max(in_payload)
}

/// Whether a correction has files, and not those of the version before it.
pub(super) fn changes_files(earlier: &Event, correction: &Event) -> bool {
    let is_same = earlier.content.attachments == correction.content.attachments
        && binary_payload_of(earlier) == binary_payload_of(correction);
    count_files(correction) > 0 && !is_same
}

/// The payload of a person's message is its protocol's original, and no file.
fn binary_payload_of(event: &Event) -> Option<&Payload> {
    let payload = event.content.payload.as_ref()?;
    if !event.sender.is_program() || event.kind == EventKind::Relayed || !payload.is_binary() {
        return None;
    }
    // A device's mail may be in any charset, and is an original all the same.
    if payload.media_type == "message/rfc822" {
        return None;
    }
    // Another gateway passes on people's messages too.
    let is_posted = !event.origin.trail.was_relayed() || event.content.text == payload.as_text();
    is_posted.then_some(payload)
}

/// Format 1 did not note how an event came, and had no attachments.
fn is_of_format_1(event: &Event) -> bool {
    event.came_by().is_none() && event.content.payload.is_some()
}
