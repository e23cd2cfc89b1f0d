//! An event's attachments as one reader is shown them.

use std::sync::Arc;

use tokio::task::spawn_blocking;

use super::files::FileGrant;
use super::handle::Log;
use super::payload_file;
use super::policy_store::PolicyStore;
use super::store::StoreError;
use crate::model::{Attachment, Cursor, Entry, Event, FileSource};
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
        let has_any = event.content.payload.is_some() || !event.content.attachments.is_empty();
        has_any && may_have_files(event, &self.policy.setup().files)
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

pub(crate) fn may_have_files(event: &Event, settings: &FileSettings) -> bool {
    !event.content.attachments.is_empty()
        || payload_file::may_be_in(event)
        || (event.content.payload.is_some() && settings.reader_of(event).is_some())
}

/// Gives an event's attachments, also those that lie in its payload and so are not stored a second time.
pub(crate) async fn attachments_of(
    event: &Arc<Event>,
    settings: &FileSettings,
) -> Result<Vec<Attachment>, StoreError> {
    if let Some(attachment) = payload_file::attachment_of(event) {
        return Ok(vec![attachment]);
    }
    if !event.content.attachments.is_empty() {
        return Ok(event.content.attachments.clone());
    }
    match settings.reader_of(event) {
        Some(reader) => {
            let event = Arc::clone(event);
            let read =
                move || contain_panic(|| (reader.attachments_in)(&event)).unwrap_or_default();
            spawn_blocking(read).await.map_err(StoreError::failed)
        }
        None => Ok(Vec::new()),
    }
}

/// Counts an event's files, but not those that lie in an original of format 1.
pub(super) fn count_files(event: &Event) -> usize {
    let in_payload = usize::from(payload_file::attachment_of(event).is_some());
    event.content.attachments.len().max(in_payload)
}

/// Whether a correction has files, and not those of the version before it.
pub(super) fn changes_files(earlier: &Event, correction: &Event) -> bool {
    let is_same = earlier.content.attachments == correction.content.attachments
        && payload_file::attachment_of(earlier) == payload_file::attachment_of(correction);
    count_files(correction) > 0 && !is_same
}
