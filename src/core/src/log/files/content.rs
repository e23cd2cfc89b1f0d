//! Reading a file a piece at a time.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};

use super::catalog::Files;
use crate::log::store::{BlobId, BlobStore, CHUNK_BYTES, StoreError};
use crate::model::{Attachment, FileBytes, FileHash, FileSource};

/// The bytes of one attachment, which can be read any number of times.
#[derive(Clone)]
pub struct FileContent {
    pub hash: FileHash,
    pub size: u64,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Blob(Arc<dyn BlobStore>, BlobId),
    Memory(Bytes),
}

impl FileContent {
    /// Gives nothing for a file that lies elsewhere, or is gone.
    pub(crate) async fn of(
        files: &Files,
        attachment: &Attachment,
    ) -> Result<Option<Self>, StoreError> {
        let FileSource::Own { bytes, .. } = &attachment.source else {
            return Ok(None);
        };
        let hash = match bytes {
            FileBytes::Stored(hash) => *hash,
            FileBytes::InPayload(bytes) => return Ok(Some(Self::in_memory(bytes.clone()))),
        };
        Self::stored(files, hash).await
    }

    pub(crate) async fn stored(files: &Files, hash: FileHash) -> Result<Option<Self>, StoreError> {
        let Some(file) = files.find(hash).await? else {
            return Ok(None);
        };
        // A reader must learn of a lost blob before anything is sent.
        if files.blobs.read(file.blob, 0).await?.is_none() {
            tracing::error!(blob = %file.blob, "a file is missing from the store; check the disk, or restore a backup");
            return Ok(None);
        }
        Ok(Some(Self {
            hash,
            size: file.size,
            place: Place::Blob(Arc::clone(&files.blobs), file.blob),
        }))
    }

    fn in_memory(bytes: Bytes) -> Self {
        Self {
            hash: FileHash::of(&bytes),
            size: bytes.len() as u64,
            place: Place::Memory(bytes),
        }
    }

    /// Gives a range in pieces of up to [`CHUNK_BYTES`], and reads each only when it is asked for. It fails if the file
    /// is removed meanwhile.
    pub fn read(&self, range: Range<u64>) -> BoxStream<'static, Result<Bytes, StoreError>> {
        let end = range.end.min(self.size);
        let pieces = stream::try_unfold(
            (self.place.clone(), range.start),
            move |(place, from)| async move {
                if from >= end {
                    return Ok(None);
                }
                let piece = place.piece(from..end).await?;
                let next = from + piece.len() as u64;
                Ok(Some((piece, (place, next))))
            },
        );
        pieces.boxed()
    }
}

impl Place {
    /// Gives as much of a range as lies in its first chunk, which is at least a byte.
    async fn piece(&self, range: Range<u64>) -> Result<Bytes, StoreError> {
        let index = range.start / CHUNK_BYTES as u64;
        let chunk_start = index * CHUNK_BYTES as u64;
        let chunk = match self {
            Self::Blob(blobs, blob) => blobs.read(*blob, index).await?.unwrap_or_default(),
            Self::Memory(bytes) => bytes.slice(chunk_start as usize..),
        };
        let first = (range.start - chunk_start) as usize;
        let end = (range.end - chunk_start).min(CHUNK_BYTES as u64) as usize;
        if chunk.len() < end {
            return Err(StoreError::failed(
                "a file was removed while it was read, or is damaged",
            ));
        }
        Ok(chunk.slice(first..end))
    }
}
