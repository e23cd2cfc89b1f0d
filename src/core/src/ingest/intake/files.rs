//! Making uploads part of their events, and keeping signed URLs out of events.

use futures::future::join_all;
use std::sync::Arc;

use super::Intake;
use crate::format::files::placeholders;
use crate::ingest::submission::{FileLimit, Refusal, Verdict};
use crate::ingest::uploader::Uploader;
use crate::log::store::StoreError;
use crate::log::{FileUrls, Upload};
use crate::model::{Attachment, Content, FileInfo, FileSource, Sender};

impl Intake {
    /// Each `sender` has a share of the uploads that may be under way.
    pub(crate) fn uploader(&self, sender: String) -> Uploader {
        let slots = Arc::clone(&self.upload_slots);
        Uploader::new(Arc::clone(&self.log), slots, sender, &self.policy.setup())
    }

    /// Keeps the uploads until `submit`'s verdict is known, even if nobody waits for it.
    pub(super) fn holding(
        &self,
        uploads: Vec<Upload>,
        submit: impl FnOnce() -> Verdict,
    ) -> Verdict {
        if uploads.is_empty() {
            return submit();
        }
        if let Err(error) = uploads.iter().try_for_each(Upload::require_held) {
            return self.refuse(error.into());
        }
        let verdict = submit();
        let waiting = tokio::spawn(async move {
            let outcome = verdict.await;
            if matches!(outcome, Err(Refusal::Unavailable(StoreError::CutOff(_)))) {
                uploads.iter().for_each(Upload::note_doubt);
            }
            if outcome.is_ok() {
                join_all(uploads.into_iter().map(Upload::let_go)).await;
            }
            outcome
        });
        Box::pin(async { waiting.await.map_err(StoreError::failed)? })
    }

    /// Checks a new event's attachments, gives it a text if it has only files, and takes signed URLs out of it.
    pub(super) fn prepare_files(
        &self,
        sender: &Sender,
        content: &mut Content,
    ) -> Result<(), Refusal> {
        if content.attachments.len() > Attachment::MAX_COUNT {
            return Err(FileLimit::Count.into());
        }
        let urls = &self.log.file_urls;
        let binary_body = content
            .payload
            .as_ref()
            .filter(|payload| sender.is_program() && payload.is_binary());
        // Overwriting the URL would alter a file.
        if binary_body.is_some_and(|body| !urls.tokens_in(&body.bytes).is_empty()) {
            return Err(Refusal::invalid(
                "it holds a file's URL that is one reader's alone; take that out",
            ));
        }
        redact(urls, content)?;
        if content.text.is_empty() {
            content.text = placeholders(&content.attachments);
        }
        Ok(())
    }
}

/// Moves uploads into the content of their event, and gives them back to be held.
pub(super) fn attach(uploads: &mut Vec<Upload>, content: &mut Content) -> Vec<Upload> {
    let attachments = uploads.iter().map(|upload| upload.attachment().clone());
    content.attachments.splice(0..0, attachments);
    std::mem::take(uploads)
}

/// A reader who quotes or forwards their own URL would hand their right to all who read the new event.
fn redact(urls: &FileUrls, content: &mut Content) -> Result<(), Refusal> {
    let optional = [&mut content.subject, &mut content.key, &mut content.thread];
    let texts = optional
        .into_iter()
        .flatten()
        .chain(&mut content.tags)
        .chain([&mut content.text]);
    let mut has_found = false;
    for text in texts {
        has_found |= urls.redact(text);
    }
    if let Some(payload) = &mut content.payload {
        // The length stays, since the payload's format may depend on it.
        for token in urls.tokens_in(&payload.bytes) {
            payload.bytes[token].fill(b'-');
            has_found = true;
        }
    }
    for attachment in &mut content.attachments {
        if let FileSource::Remote(url) = &mut attachment.source {
            has_found |= url.take_if(|url| urls.redact(url)).is_some();
        }
        let mut name = attachment.info.name().to_owned();
        if urls.redact(&mut name) {
            attachment.info = FileInfo::new(Some(&name), Some(attachment.info.media_type()));
            has_found = true;
        }
    }
    if has_found && content.jws.is_some() {
        return Err(Refusal::invalid(
            "it holds a file's URL that is one reader's alone; sign it without that, or attach the file",
        ));
    }
    Ok(())
}
