//! Writing a file, and keeping it until its event is stored.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{Context, SHA256};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::catalog::{ABANDONED_AFTER, Files};
use crate::log::store::{BlobId, CHUNK_BYTES, StoreError};
use crate::log::stored::tables::UPLOADS;
use crate::log::stored::{PendingUpload, StoredFile};
use crate::model::{Attachment, FileBytes, FileHash, FileInfo};

const RENEW_EVERY: Duration = Duration::from_secs(10);
/// An event must have its place in the log well before others take its upload for abandoned.
const GOOD_FOR: Duration = ABANDONED_AFTER.checked_div(2).unwrap();

/// A file that is synced, and waits for its event. Once all clones are dropped it is removed, unless an event has it.
#[derive(Clone)]
pub struct Upload {
    attachment: Attachment,
    hold: Arc<Hold>,
}

/// A file that is being written. Dropping it leaves nothing.
pub(crate) struct UploadWriter {
    hold: Hold,
    hash: Context,
    /// What does not fill a chunk yet.
    rest: Vec<u8>,
    written_chunks: u64,
}

/// Keeps an upload's record alive. Dropping it has the upload released.
struct Hold {
    lease: Arc<Lease>,
    guard: DropGuard,
}

struct Lease {
    files: Arc<Files>,
    blob: BlobId,
    /// It is locked while it is written.
    record: tokio::sync::Mutex<PendingUpload>,
    renewed: Mutex<Instant>,
    /// The store has not said whether it took the event, and may yet do so.
    is_in_doubt: AtomicBool,
    /// It is cancelled once the record keeps the file no longer, or is left to itself.
    ended: CancellationToken,
}

impl Upload {
    pub fn attachment(&self) -> &Attachment {
        &self.attachment
    }

    /// Fails if this gateway has been cut off for so long that another may have removed the file.
    pub(crate) fn require_held(&self) -> Result<(), StoreError> {
        let lease = &self.hold.lease;
        if lease.is_shared() && lease.renewed.lock().elapsed() > GOOD_FOR {
            return Err(lost());
        }
        Ok(())
    }

    /// Drops it and, if it is the last clone, waits until a deletion of its event would remove the file.
    pub(crate) async fn let_go(self) {
        if let Some(Hold { lease, guard }) = Arc::into_inner(self.hold) {
            drop(guard);
            lease.ended.cancelled().await;
        }
    }

    /// Keeps the file for a while after this is dropped, since its event may still turn up.
    pub(crate) fn note_doubt(&self) {
        self.hold.lease.is_in_doubt.store(true, Ordering::Relaxed);
    }
}

impl fmt::Debug for Upload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.attachment.fmt(f)
    }
}

impl PartialEq for Upload {
    fn eq(&self, other: &Self) -> bool {
        self.attachment == other.attachment
    }
}

impl UploadWriter {
    pub(crate) async fn begin(files: &Arc<Files>) -> Result<Self, StoreError> {
        let blob = BlobId::generate();
        let record = PendingUpload { blob, sha256: None };
        let lease = Arc::new(Lease {
            files: Arc::clone(files),
            blob,
            record: record.into(),
            renewed: Mutex::new(Instant::now()),
            is_in_doubt: AtomicBool::new(false),
            ended: CancellationToken::new(),
        });
        let dropped = CancellationToken::new();
        let hold = Hold {
            lease: Arc::clone(&lease),
            guard: dropped.clone().drop_guard(),
        };
        // A task of its own writes the record, so that it is deleted again even if the caller hangs up now.
        let (announce, began) = oneshot::channel();
        tokio::spawn(async move { lease.keep(announce, &dropped).await });
        began.await.map_err(StoreError::failed)??;
        Ok(Self {
            hold,
            hash: Context::new(&SHA256),
            rest: Vec::new(),
            written_chunks: 0,
        })
    }

    pub(crate) fn size(&self) -> u64 {
        self.written_chunks * CHUNK_BYTES as u64 + self.rest.len() as u64
    }

    pub(crate) async fn write(&mut self, mut bytes: &[u8]) -> Result<(), StoreError> {
        while !bytes.is_empty() {
            let room = CHUNK_BYTES - self.rest.len();
            let (fitting, later) = bytes.split_at(room.min(bytes.len()));
            self.rest.reserve_exact(room);
            self.rest.extend_from_slice(fitting);
            bytes = later;
            if self.rest.len() == CHUNK_BYTES {
                self.write_chunk().await?;
            }
        }
        Ok(())
    }

    async fn write_chunk(&mut self) -> Result<(), StoreError> {
        let chunk = Bytes::from(std::mem::take(&mut self.rest));
        self.hash.update(&chunk);
        let Lease { files, blob, .. } = &*self.hold.lease;
        files.blobs.write(*blob, self.written_chunks, chunk).await?;
        self.written_chunks += 1;
        Ok(())
    }

    /// A duplicate is synced too, so that the time of the answer does not tell that somebody has sent these bytes.
    pub(crate) async fn finish(mut self, info: FileInfo) -> Result<Upload, StoreError> {
        let size = self.size();
        if !self.rest.is_empty() || size == 0 {
            self.write_chunk().await?;
        }
        let sha256 = FileHash::from_digest(&self.hash.finish());
        let lease = Arc::clone(&self.hold.lease);
        let file = StoredFile {
            sha256,
            blob: lease.blob,
            size,
        };
        let upload = Upload {
            attachment: Attachment::own(info, size, FileBytes::Stored(sha256)),
            hold: Arc::new(self.hold),
        };
        // The upload must not be released while the catalog may still come to name its blob.
        let entering = tokio::spawn(async move { lease.enter(file).await.map(|()| upload) });
        entering.await.map_err(StoreError::failed)?
    }
}

impl Lease {
    fn is_shared(&self) -> bool {
        self.files.records.store.shared().is_some()
    }

    /// Writes the record, renews it until the hold is dropped, and then releases the upload.
    async fn keep(
        &self,
        began: oneshot::Sender<Result<(), StoreError>>,
        dropped: &CancellationToken,
    ) {
        let files = &self.files;
        files.held.lock().insert(self.blob);
        let record = *self.record.lock().await;
        let _ = began.send(files.records.put(&UPLOADS.key(&self.blob), &record).await);
        while timeout(RENEW_EVERY, dropped.cancelled()).await.is_err() {
            if self.is_shared() {
                // A failure shows when the upload is to be used.
                let _ = self.renew().await;
            }
        }
        // A record that is left goes as that of an abandoned upload.
        let is_left = self.is_shared() && self.is_in_doubt.load(Ordering::Relaxed);
        if !is_left && let Err(error) = self.release().await {
            tracing::warn!(%error, "cannot release an upload; what it has left is removed later");
            files.ask_for_sweep();
        }
        files.held.lock().remove(&self.blob);
        self.ended.cancel();
    }

    async fn release(&self) -> Result<(), StoreError> {
        let record = *self.record.lock().await;
        // A file that was refused must at no moment count as one that is kept.
        if let Some(hash) = record.sha256 {
            self.files.remove_if_unused(hash, Some(self.blob)).await?;
        }
        self.files.records.delete(&UPLOADS.key(&self.blob)).await?;
        self.ended.cancel();
        self.files.remove_rest_of(record).await
    }

    async fn enter(&self, file: StoredFile) -> Result<(), StoreError> {
        self.files.blobs.sync(file.blob).await?;
        self.record.lock().await.sha256 = Some(file.sha256);
        self.renew().await?;
        let added = self.files.add(file).await;
        if added.is_err() {
            self.is_in_doubt.store(true, Ordering::Relaxed);
        }
        added
    }

    /// Fails if the record has been deleted, since the blob is then being removed.
    async fn renew(&self) -> Result<(), StoreError> {
        let record = self.record.lock().await;
        let began = Instant::now();
        let records = &self.files.records;
        let key = UPLOADS.key(&self.blob);
        let (stored, expected) = records.get_for_update(&key).await?;
        if stored.is_none() || !records.put_if(&key, expected, &*record).await? {
            return Err(lost());
        }
        *self.renewed.lock() = began;
        Ok(())
    }
}

fn lost() -> StoreError {
    StoreError::CutOff("an upload was given up meanwhile".into())
}
