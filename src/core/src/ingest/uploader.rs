//! Taking in the files of one event, within the limits.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;

use futures::{Stream, TryStreamExt};
use parking_lot::Mutex;

use super::submission::{FileLimit, Refusal};
use crate::log::store::StoreError;
use crate::log::{Log, Upload, UploadWriter};
use crate::model::{Attachment, FileInfo};
use crate::policy::SiteSettings;

/// Each file that is being written holds a chunk or two in memory.
const MAX_WRITING: usize = 256;
/// One sender cannot keep the others out.
const MAX_WRITING_FOR_ONE: usize = 64;

/// Writes the files of one event. Give what [`Self::finish`] returns to its draft; dropping it leaves nothing.
pub struct Uploader {
    log: Arc<Log>,
    slots: Arc<UploadSlots>,
    sender: String,
    max_file_size: u64,
    max_total_size: u64,
    uploads: Vec<Upload>,
}

/// Counts the files that each sender is writing.
#[derive(Default)]
pub(super) struct UploadSlots(Mutex<HashMap<String, usize>>);

struct Slot<'a> {
    slots: &'a UploadSlots,
    sender: &'a str,
}

impl Uploader {
    pub(super) fn new(
        log: Arc<Log>,
        slots: Arc<UploadSlots>,
        sender: String,
        setup: &SiteSettings,
    ) -> Self {
        Self {
            log,
            slots,
            sender,
            max_file_size: setup.files.max_file_size,
            // An event that left no room for itself would be removed as soon as it was accepted.
            max_total_size: setup.max_size.map_or(u64::MAX, |most| most / 10 * 9),
            uploads: Vec::new(),
        }
    }

    /// Refuses files by their sizes, where those are known before their bytes.
    pub async fn admit(&self, sizes: &[u64]) -> Result<(), Refusal> {
        if self.uploads.len() + sizes.len() > Attachment::MAX_COUNT {
            return Err(FileLimit::Count.into());
        }
        if sizes.iter().any(|size| *size > self.max_file_size) {
            return Err(FileLimit::Size(self.max_file_size).into());
        }
        let total = sizes.iter().sum();
        if total > self.room_left() {
            return Err(FileLimit::TotalSize(self.max_total_size).into());
        }
        self.require_room(total).await
    }

    /// Refuses if the disk cannot take so many bytes.
    pub async fn require_room(&self, bytes: u64) -> Result<(), Refusal> {
        let usage = self.log.store.usage().await?;
        if usage.is_full || usage.room.is_some_and(|room| room < bytes) {
            return Err(StoreError::Full.into());
        }
        Ok(())
    }

    /// The most that all files of one event can take.
    pub fn max_total_size(&self) -> u64 {
        let most = self
            .max_file_size
            .saturating_mul(Attachment::MAX_COUNT as u64);
        most.min(self.max_total_size)
    }

    fn room_left(&self) -> u64 {
        let sizes = self
            .uploads
            .iter()
            .filter_map(|upload| upload.attachment().size);
        self.max_total_size.saturating_sub(sizes.sum())
    }

    /// Stores one file, and refuses it as soon as it passes a limit.
    pub async fn add<B: AsRef<[u8]>, E: From<Refusal>>(
        &mut self,
        info: FileInfo,
        pieces: impl Stream<Item = Result<B, E>>,
    ) -> Result<(), E> {
        if self.uploads.len() >= Attachment::MAX_COUNT {
            return Err(Refusal::from(FileLimit::Count).into());
        }
        let (most, limit) = match self.room_left() {
            room if room < self.max_file_size => (room, FileLimit::TotalSize(self.max_total_size)),
            _ => (self.max_file_size, FileLimit::Size(self.max_file_size)),
        };
        let _slot = self.slots.take(&self.sender)?;
        let mut writer = UploadWriter::begin(&self.log.files)
            .await
            .map_err(Refusal::from)?;
        let mut pieces = pin!(pieces);
        while let Some(piece) = pieces.try_next().await? {
            let piece = piece.as_ref();
            if writer.size() + piece.len() as u64 > most {
                return Err(Refusal::from(limit).into());
            }
            writer.write(piece).await.map_err(Refusal::from)?;
        }
        self.uploads
            .push(writer.finish(info).await.map_err(Refusal::from)?);
        Ok(())
    }

    /// Stores one file that is in memory.
    pub async fn add_bytes(&mut self, info: FileInfo, bytes: &[u8]) -> Result<(), Refusal> {
        self.add(info, futures::stream::iter([Ok(bytes)])).await
    }

    pub fn finish(self) -> Vec<Upload> {
        self.uploads
    }
}

impl UploadSlots {
    fn take<'a>(&'a self, sender: &'a str) -> Result<Slot<'a>, Refusal> {
        let mut counts = self.0.lock();
        let own = counts.get(sender).copied().unwrap_or_default();
        if own >= MAX_WRITING_FOR_ONE || counts.values().sum::<usize>() >= MAX_WRITING {
            return Err(StoreError::Busy.into());
        }
        counts.insert(sender.into(), own + 1);
        Ok(Slot {
            slots: self,
            sender,
        })
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut counts = self.slots.0.lock();
        if let Some((sender, count)) = counts.remove_entry(self.sender)
            && count > 1
        {
            counts.insert(sender, count - 1);
        }
    }
}
