//! Keeping the directory's copy in the store.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::TryStreamExt;
use tokio::task::spawn_blocking;

use super::files::{FileContent, Files, UploadWriter};
use super::records::Records;
use super::store::{StoreError, decode};
use super::stored::CopyRecord;
use super::stored::tables::DIRECTORY_COPY;
use crate::model::{FileHash, FileInfo};
use crate::policy::{DirectoryCopy, DirectoryEntries};

/// A directory's answer, as it would be stored.
pub(crate) struct DirectoryFile {
    bytes: Vec<u8>,
    pub(crate) hash: FileHash,
}

impl DirectoryFile {
    /// Takes long enough to block.
    pub(crate) fn of(entries: &DirectoryEntries) -> Result<Self, StoreError> {
        let bytes = serde_json::to_vec(entries).map_err(StoreError::failed)?;
        Ok(Self {
            hash: FileHash::of(&bytes),
            bytes,
        })
    }

    /// Makes it the stored copy, and removes the one before.
    pub(crate) async fn store(
        self,
        files: &Arc<Files>,
        records: &Records,
    ) -> Result<CopyRecord, StoreError> {
        let mut writer = UploadWriter::begin(files).await?;
        writer.write(&self.bytes).await?;
        let upload = writer.finish(FileInfo::new(None, None)).await?;
        upload.require_held()?;
        let earlier = records.get(&DIRECTORY_COPY.only()).await?;
        let record = CopyRecord {
            sha256: self.hash,
            is_outdated: false,
        };
        records
            .put(&DIRECTORY_COPY.only(), &record)
            .await
            .inspect_err(|_| upload.note_doubt())?;
        upload.let_go().await;
        // A sweep makes up for a failure here.
        let _ = files
            .remove_unused(BTreeSet::from_iter(earlier.map(|it| it.sha256)))
            .await;
        Ok(record)
    }

    /// Gives nothing if the file has been replaced meanwhile, or the disk has lost it.
    pub(crate) async fn load(
        files: &Files,
        hash: FileHash,
    ) -> Result<Option<DirectoryCopy>, StoreError> {
        let Some(content) = FileContent::stored(files, hash).await? else {
            return Ok(None);
        };
        let mut bytes = Vec::new();
        let mut pieces = content.read(0..content.size);
        while let Some(piece) = pieces.try_next().await? {
            bytes.extend_from_slice(&piece);
        }
        let read = spawn_blocking(move || {
            let entries = decode(&bytes).ok().filter(|_| FileHash::of(&bytes) == hash);
            entries.map(DirectoryCopy::new)
        });
        read.await.map_err(StoreError::failed)
    }
}
