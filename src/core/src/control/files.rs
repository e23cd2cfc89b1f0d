//! Taking files in, and serving them by their signed URLs.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, StreamExt};

use super::handle::Control;
use super::services::Services;
use super::session::Session;
use crate::ingest::Uploader;
use crate::log::store::StoreError;
use crate::log::{FileContent, attachments_of, url_name_of};
use crate::model::{Cursor, Entry, FileHash, FileInfo};
use crate::policy::FileReader;

/// A file that a URL's holder may have.
pub struct Download {
    pub info: FileInfo,
    content: FileContent,
    services: Arc<Services>,
    reader: FileReader,
    entry: Entry,
}

/// Starts on the files of one event. Ask the rules first where that can be done, so that nobody is let fill the disk in
/// vain.
pub fn uploader(session: &Session) -> Uploader {
    session.services.console.uploader(session.asker())
}

/// Finds the file that the last two segments of a URL name. The answer does not tell why there is none.
pub async fn download(
    control: &Control,
    token: &str,
    name: &str,
) -> Result<Option<Download>, StoreError> {
    let services = &control.services;
    let Some(grant) = services.log.file_urls.verify(token.as_bytes()) else {
        return Ok(None);
    };
    services.log.require_current()?;
    let awaits_directory = services.policy.read().directory.awaits_copy();
    let cursor = Cursor::from_position(grant.position);
    let found = services.log.records.event_at(cursor).await?;
    let Some(entry) = found.filter(|entry| services.policy.read().may_fetch(&grant.reader, entry))
    else {
        return if awaits_directory {
            Err(StoreError::AwaitsDirectory)
        } else {
            Ok(None)
        };
    };
    let attachments = attachments_of(&entry.event, &services.policy.setup().files).await?;
    let named = attachments.into_iter().nth(grant.index);
    let Some(attachment) = named.filter(|attachment| url_name_of(&attachment.info) == name) else {
        return Ok(None);
    };
    let content = FileContent::of(&services.log.files, &attachment).await?;
    Ok(content.map(|content| Download {
        info: attachment.info,
        content,
        services: Arc::clone(services),
        reader: grant.reader,
        entry,
    }))
}

impl Download {
    pub fn size(&self) -> u64 {
        self.content.size
    }

    pub fn hash(&self) -> FileHash {
        self.content.hash
    }

    /// Reads as [`FileContent::read`] does, and fails once the reader's right has ended.
    pub fn read(
        self,
        range: Range<u64>,
    ) -> impl Stream<Item = Result<Bytes, StoreError>> + Send + 'static {
        self.content.read(range).map(move |piece| {
            if self
                .services
                .policy
                .read()
                .may_fetch(&self.reader, &self.entry)
            {
                piece
            } else {
                Err(StoreError::failed(
                    "the right to read a file ended while it was sent",
                ))
            }
        })
    }
}
