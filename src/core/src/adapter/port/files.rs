//! The bytes of attachments, for a protocol that carries them itself.

use super::Port;
use crate::ingest::Uploader;
use crate::log::FileContent;
use crate::log::store::StoreError;
use crate::model::Attachment;

impl Port {
    /// Starts on the files of one event, for an adapter that bounds the number of its senders itself. Others call
    /// [`crate::control::files::uploader`].
    pub fn uploader(&self) -> Uploader {
        self.intake
            .uploader(format!("adapter {}", self.adapter_id()))
    }

    /// Opens an attachment of a parcel. Gives nothing for a file that lies elsewhere, or is gone.
    pub async fn open_file(
        &self,
        attachment: &Attachment,
    ) -> Result<Option<FileContent>, StoreError> {
        FileContent::of(&self.control.services.log.files, attachment).await
    }
}
