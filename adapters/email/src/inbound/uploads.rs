//! Storing a mail's files, once for all of its recipients.

use tokio::sync::OnceCell;
use windrose_core::ingest::Refusal;
use windrose_core::log::Upload;

use super::spool::MAX_BUFFERED_BYTES;
use crate::Service;
use crate::mail::{File, Mail};
use crate::smtp::Reply;

/// Nothing is stored until a recipient asks for the files, and they go again unless an event takes
/// them.
pub(super) struct Uploads<'a> {
    service: &'a Service,
    mail: &'a Mail,
    stored: OnceCell<Result<Vec<Upload>, Reply>>,
}

impl<'a> Uploads<'a> {
    pub(super) fn new(service: &'a Service, mail: &'a Mail) -> Self {
        Self {
            service,
            mail,
            stored: OnceCell::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.mail.files.is_empty()
    }

    pub(super) async fn stored(&self) -> Result<Vec<Upload>, Reply> {
        if let Some(name) = &self.mail.file_with_token {
            let refusal = Refusal::invalid(format!(
                "the attachment {name:?} seems to hold a secret link, address or token of this gateway; take that out, or compress the file"
            ));
            return Err(self.service.port.count_refused(refusal).into());
        }
        if self.is_empty() {
            return Ok(Vec::new());
        }
        let store = async || {
            let stored = self.store().await;
            stored.map_err(|refusal| self.service.port.count_refused(refusal).into())
        };
        self.stored.get_or_init(store).await.clone()
    }

    async fn store(&self) -> Result<Vec<Upload>, Refusal> {
        let _turn = self.service.uploaders.acquire().await;
        let mut uploader = self.service.port.uploader();
        let sizes: Vec<u64> = self.mail.files.iter().map(File::size).collect();
        uploader.admit(&sizes).await?;
        for file in &self.mail.files {
            uploader.add_bytes(file.info.clone(), &file.bytes).await?;
        }
        Ok(uploader.finish())
    }
}

/// Answers the size that a sender announces. Reading a small mail costs less than asking the store.
pub(crate) async fn check_room(service: &Service, message_bytes: usize) -> Result<(), Reply> {
    if message_bytes <= MAX_BUFFERED_BYTES {
        return Ok(());
    }
    // Base64 takes four bytes for three.
    let file_bytes = message_bytes as u64 / 4 * 3;
    let checked = service.port.uploader().require_room(file_bytes).await;
    checked.map_err(|refusal| service.port.count_refused(refusal).into())
}
