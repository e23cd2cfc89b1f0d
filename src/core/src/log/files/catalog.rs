//! Which blob holds each file, and when it may go.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::log::records::Records;
use crate::log::store::{BlobId, BlobStore, CHUNK_BYTES, Extent, StoreError, chunk_count};
use crate::log::stored::tables::{DIRECTORY_COPY, FILES, UPLOADS};
use crate::log::stored::{PendingUpload, StoredFile};
use crate::model::{Entry, FileHash, IndexKey};

/// Another gateway's upload counts as abandoned once its record has stood still for this long.
pub(super) const ABANDONED_AFTER: Duration = Duration::from_secs(90);
const CHECK_EVERY: Duration = Duration::from_secs(5);
/// A sweep asks about every file, and finds only what a crash or a failure has left.
const SWEEP_EVERY: Duration = Duration::from_secs(3600);
const SWEPT_AT_ONCE: usize = 256;

/// The catalog of files, which gives each hash its blob.
///
/// Nothing counts references: the log's index tells whether any event has a file. Any gateway may remove a file while
/// another is given the same bytes. That is safe because of the order of their steps:
///
/// - An upload notes the hash in its own record, then rewrites the file's record, then has its event stored, and only
///   then deletes its own record.
/// - A removal reads the file's record, then the uploads, then the index, and then deletes the file's record unless
///   that has been rewritten. So it sees the upload, or sees the event, or fails.
pub(crate) struct Files {
    pub(super) records: Records,
    pub(super) blobs: Arc<dyn BlobStore>,
    /// The uploads that this gateway holds.
    pub(super) held: Mutex<HashSet<BlobId>>,
    needs_sweep: AtomicBool,
}

impl Files {
    pub(crate) fn new(records: Records) -> Self {
        Self {
            blobs: records.store.blobs(),
            records,
            held: Mutex::default(),
            needs_sweep: AtomicBool::new(true),
        }
    }

    pub(super) async fn find(&self, hash: FileHash) -> Result<Option<StoredFile>, StoreError> {
        self.records.get(&FILES.key(&hash)).await
    }

    /// Enters an upload's blob, unless another has the same bytes.
    pub(super) async fn add(&self, new: StoredFile) -> Result<(), StoreError> {
        let key = FILES.key(&new.sha256);
        loop {
            let (known, expected) = self.records.get_for_update(&key).await?;
            // A blob that the disk has lost must not stand for a new upload.
            let kept = match known {
                Some(known) if self.is_whole(known).await? => known,
                _ => new,
            };
            if self.records.put_if(&key, expected, &kept).await? {
                return Ok(());
            }
            self.catch_up(Extent::Records).await?;
        }
    }

    async fn is_whole(&self, file: StoredFile) -> Result<bool, StoreError> {
        let last = chunk_count(file.size) - 1;
        let chunk = self.blobs.read(file.blob, last).await?;
        Ok(chunk.is_some_and(|chunk| last * CHUNK_BYTES as u64 + chunk.len() as u64 == file.size))
    }

    /// What the files take that are kept for events. Those that are still arriving, or are being removed, do not count.
    pub(crate) async fn kept_bytes(&self) -> Result<u64, StoreError> {
        // An upload may begin or end while the catalog is read.
        let mut uploads = self.records.list(&UPLOADS.all()).await?;
        let files = self.records.list(&FILES.all()).await?;
        uploads.extend(self.records.list(&UPLOADS.all()).await?);
        let pending: HashSet<BlobId> = uploads.iter().map(|upload| upload.blob).collect();
        let kept = files.iter().filter(|file| !pending.contains(&file.blob));
        Ok(kept.map(|file| file.size).sum())
    }

    /// Removes the files of events that have left the log, unless others have them too.
    pub(crate) async fn remove_those_of(&self, gone: &[Entry]) -> Result<(), StoreError> {
        let hashes = gone
            .iter()
            .flat_map(|entry| entry.event.content.stored_files());
        self.remove_unused(hashes.collect()).await
    }

    pub(crate) async fn remove_unused(&self, hashes: BTreeSet<FileHash>) -> Result<(), StoreError> {
        for hash in hashes {
            self.remove_if_unused(hash, None)
                .await
                .inspect_err(|_| self.ask_for_sweep())?;
        }
        Ok(())
    }

    /// `own` is an upload of the caller's, which does not keep the file.
    pub(super) async fn remove_if_unused(
        &self,
        hash: FileHash,
        own: Option<BlobId>,
    ) -> Result<(), StoreError> {
        let key = FILES.key(&hash);
        self.catch_up(Extent::Records).await?;
        let (Some(file), expected) = self.records.get_for_update(&key).await? else {
            return Ok(());
        };
        let uploads = self.records.list(&UPLOADS.all()).await?;
        if uploads
            .iter()
            .any(|upload| upload.sha256 == Some(hash) && Some(upload.blob) != own)
        {
            return Ok(());
        }
        self.catch_up(Extent::RecordsAndEvents).await?;
        if self.is_used(hash).await? || !self.records.delete_if(&key, expected).await? {
            return Ok(());
        }
        // The hash would confirm a guess at a deleted file.
        self.records.store.erase_earlier_values().await?;
        self.blobs.remove(file.blob).await
    }

    async fn is_used(&self, hash: FileHash) -> Result<bool, StoreError> {
        let directory = self.records.get(&DIRECTORY_COPY.only()).await?;
        if directory.is_some_and(|copy| copy.sha256 == hash) {
            return Ok(true);
        }
        self.records.store.is_indexed(IndexKey::of_file(hash)).await
    }

    /// Removes what no event has taken of an upload whose record has been deleted.
    pub(super) async fn remove_rest_of(&self, upload: PendingUpload) -> Result<(), StoreError> {
        let Some(hash) = upload.sha256 else {
            return self.blobs.remove(upload.blob).await;
        };
        self.catch_up(Extent::Records).await?;
        if self
            .find(hash)
            .await?
            .is_none_or(|file| file.blob != upload.blob)
        {
            self.blobs.remove(upload.blob).await?;
        }
        self.remove_if_unused(hash, None).await?;
        Ok(())
    }

    pub(super) fn ask_for_sweep(&self) {
        self.needs_sweep.store(true, Ordering::Relaxed);
    }

    /// Removes what crashes and failures leave behind.
    pub(crate) async fn keep_tidy(&self, is_leader: impl Fn() -> bool) {
        let mut swept: Option<Instant> = None;
        let mut was_failing = false;
        loop {
            let outcome = if is_leader() {
                // The last leader may have died between removing an event and its files.
                if swept.is_none_or(|swept| swept.elapsed() >= SWEEP_EVERY) {
                    self.ask_for_sweep();
                    swept = Some(Instant::now());
                }
                self.tidy().await
            } else {
                swept = None;
                // The leader does not know of a removal that has failed here.
                self.sweep_if_asked().await
            };
            if let Err(error) = &outcome {
                self.ask_for_sweep();
                if !was_failing {
                    tracing::error!(%error, "cannot remove unused files; trying again");
                }
            }
            was_failing = outcome.is_err();
            tokio::time::sleep(CHECK_EVERY).await;
        }
    }

    /// Ends abandoned uploads, and sweeps if that is due. The first call does.
    pub(crate) async fn tidy(&self) -> Result<(), StoreError> {
        self.release_abandoned().await?;
        self.sweep_if_asked().await
    }

    async fn sweep_if_asked(&self) -> Result<(), StoreError> {
        if self.needs_sweep.swap(false, Ordering::Relaxed) {
            self.sweep().await?;
        }
        Ok(())
    }

    async fn release_abandoned(&self) -> Result<(), StoreError> {
        for listed in self.records.list(&UPLOADS.all()).await? {
            // The revision is read first, so that a renewal after the verdict makes the release fail.
            let key = UPLOADS.key(&listed.blob);
            if let (Some(upload), expected) = self.records.get_for_update(&key).await?
                && self.is_abandoned(upload.blob)
                && self.records.delete_if(&key, expected).await?
            {
                self.remove_rest_of(upload).await?;
            }
        }
        Ok(())
    }

    fn is_abandoned(&self, blob: BlobId) -> bool {
        match self.records.store.shared() {
            Some(shared) => {
                let age = shared.age_of(UPLOADS.key(&blob).as_str());
                age.is_some_and(|age| age >= ABANDONED_AFTER)
            }
            None => !self.held.lock().contains(&blob),
        }
    }

    /// A blob is first named by its upload and then by the catalog, so they are read in that order.
    async fn sweep(&self) -> Result<(), StoreError> {
        let mut orphans: HashSet<BlobId> = self.blobs.list().await?.into_iter().collect();
        self.catch_up(Extent::Records).await?;
        for upload in self.records.list(&UPLOADS.all()).await? {
            orphans.remove(&upload.blob);
        }
        let mut after = None;
        loop {
            let page = self
                .records
                .page(&FILES.all(), after.as_ref(), SWEPT_AT_ONCE)
                .await?;
            let Some(last) = page.last() else {
                break;
            };
            after = Some(FILES.key(&last.sha256));
            for file in page {
                orphans.remove(&file.blob);
                if !self.is_used(file.sha256).await? {
                    self.remove_if_unused(file.sha256, None).await?;
                }
            }
        }
        for blob in orphans {
            self.blobs.remove(blob).await?;
        }
        Ok(())
    }

    async fn catch_up(&self, extent: Extent) -> Result<(), StoreError> {
        match self.records.store.shared() {
            Some(shared) => shared.catch_up(extent).await,
            None => Ok(()),
        }
    }
}
