//! The stored form of an event's attachments, and the records that keep track of their bytes.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::log::store::{BlobId, DecodeError};
use crate::model::{Attachment, Disposition, FileBytes, FileHash, FileInfo, FileSource};

/// It has no place for a signed URL.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredAttachment<'a> {
    name: Cow<'a, str>,
    #[serde(rename = "type")]
    media_type: Cow<'a, str>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    size: Option<u64>,
    #[serde(default, skip_serializing_if = "super::is_default")]
    disposition: Disposition,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    content_id: Option<Cow<'a, str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sha256: Option<FileHash>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    remote_url: Option<Cow<'a, str>>,
}

/// Where the bytes with one hash are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredFile {
    pub sha256: FileHash,
    pub blob: BlobId,
    pub size: u64,
}

/// An upload whose event is not stored yet. While it exists, neither its blob nor its file is removed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PendingUpload {
    pub(crate) blob: BlobId,

    /// It is known once all has arrived.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) sha256: Option<FileHash>,
}

impl<'a> StoredAttachment<'a> {
    pub(super) fn of(attachment: &'a Attachment) -> Self {
        let Attachment { info, size, source } = attachment;
        let remote_url = match source {
            FileSource::Remote(url) => url.as_deref().map(Cow::Borrowed),
            FileSource::Own { .. } => None,
        };
        Self {
            name: info.name().into(),
            media_type: info.media_type().into(),
            size: *size,
            disposition: info.disposition,
            content_id: info.content_id.as_deref().map(Cow::Borrowed),
            sha256: attachment.hash(),
            remote_url,
        }
    }

    pub(super) fn into_attachment(self) -> Result<Attachment, DecodeError> {
        let mut info = FileInfo::new(Some(&self.name), Some(&self.media_type));
        info.disposition = self.disposition;
        info.content_id = self.content_id.map(Cow::into_owned);
        match (self.sha256, self.size) {
            (Some(hash), Some(size)) => Ok(Attachment::own(info, size, FileBytes::Stored(hash))),
            (Some(_), None) => Err(DecodeError::Damaged),
            (None, size) => Ok(Attachment {
                info,
                size,
                source: FileSource::Remote(self.remote_url.map(Cow::into_owned)),
            }),
        }
    }
}
