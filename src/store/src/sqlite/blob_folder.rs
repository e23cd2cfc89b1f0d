//! The blobs of a running gateway, as plain files beside its database. They never pass through the thread that commits
//! events.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, IoSliceMut};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{err, ok};
use hashlink::LruCache;
use parking_lot::Mutex;
use rustix::io::{ReadWriteFlags, preadv2};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use windrose_core::log::store::{BlobId, BlobStore, CHUNK_BYTES, StoreError, StoreFuture};

use super::files::OWNER_ONLY;
use super::space::Space;

/// The sync of a commit may have to wait for all that is unwritten on its disk, so little is left so.
const CHUNKS_BETWEEN_SYNCS: u64 = 4;
/// Uploads take turns, and so leave most of the disk's and the processors' time to events.
const WRITERS: usize = 1;
const READERS: usize = 4;
const OPEN_FILES: usize = 64;

#[derive(Clone)]
pub(super) struct BlobFolder(Arc<Folder>);

struct Folder {
    path: PathBuf,
    space: Arc<Space>,
    writers: Arc<Semaphore>,
    readers: Arc<Semaphore>,
    /// The files that were read last. All readers of one blob share a descriptor.
    open: Mutex<LruCache<BlobId, Arc<OpenFile>>>,
    /// It is held while a file is opened or removed, so that none stays open after its removal.
    naming: Mutex<()>,
}

struct OpenFile {
    file: File,
    size: u64,
}

impl BlobFolder {
    /// The folder is made with the first blob. This blocks.
    pub(super) fn open(path: PathBuf, space: Arc<Space>) -> io::Result<Self> {
        let folder = Folder {
            path,
            space,
            writers: Arc::new(Semaphore::new(WRITERS)),
            readers: Arc::new(Semaphore::new(READERS)),
            open: Mutex::new(LruCache::new(OPEN_FILES)),
            naming: Mutex::default(),
        };
        for blob in blobs_in(&folder.path)? {
            // A backup reads the folder while the gateway removes from it.
            let size = folder.path_of(blob).metadata().map_or(0, |file| file.len());
            folder.space.add_blob_bytes(size);
        }
        Ok(Self(Arc::new(folder)))
    }

    /// Does what blocks on another thread, once it is the caller's turn.
    fn in_turn<T: Send + 'static>(
        &self,
        turns: &Arc<Semaphore>,
        work: impl FnOnce(&Folder) -> io::Result<T> + Send + 'static,
    ) -> StoreFuture<T> {
        let folder = Arc::clone(&self.0);
        let turns = Arc::clone(turns);
        Box::pin(async move {
            let turn = turns.acquire_owned().await.map_err(StoreError::failed)?;
            let outcome = spawn_blocking(move || {
                let _turn = turn;
                work(&folder)
            });
            outcome
                .await
                .map_err(StoreError::failed)?
                .map_err(store_error)
        })
    }
}

impl BlobStore for BlobFolder {
    fn write(&self, blob: BlobId, index: u64, chunk: Bytes) -> StoreFuture<()> {
        if let Err(error) = self.0.space.claim_for_blob(chunk.len()) {
            return err(error).boxed();
        }
        self.in_turn(&self.0.writers, move |folder| {
            folder.write(blob, index, &chunk)
        })
    }

    fn sync(&self, blob: BlobId) -> StoreFuture<()> {
        self.in_turn(&self.0.writers, move |folder| sync(&folder.path, blob))
    }

    fn read(&self, blob: BlobId, index: u64) -> StoreFuture<Option<Bytes>> {
        let open = self.0.open.lock().get(&blob).cloned();
        if let Some(chunk) = open.and_then(|open| open.read_cached(index)) {
            return ok(Some(chunk)).boxed();
        }
        self.in_turn(&self.0.readers, move |folder| folder.read(blob, index))
    }

    fn remove(&self, blob: BlobId) -> StoreFuture<()> {
        self.in_turn(&self.0.writers, move |folder| folder.remove(blob))
    }

    fn list(&self) -> StoreFuture<Vec<BlobId>> {
        self.in_turn(&self.0.readers, |folder| blobs_in(&folder.path))
    }
}

impl Folder {
    fn path_of(&self, blob: BlobId) -> PathBuf {
        self.path.join(blob.to_string())
    }

    fn write(&self, blob: BlobId, index: u64, chunk: &[u8]) -> io::Result<()> {
        let file = open_for_writing(&self.path, blob, index)?;
        let size_before = file.metadata()?.len();
        let written = file.write_all_at(chunk, index * CHUNK_BYTES as u64);
        self.space
            .add_blob_bytes(file.metadata()?.len() - size_before);
        written?;
        if (index + 1).is_multiple_of(CHUNKS_BETWEEN_SYNCS) {
            file.sync_data()?;
        }
        Ok(())
    }

    fn read(&self, blob: BlobId, index: u64) -> io::Result<Option<Bytes>> {
        let Some(open) = self.open_for_reading(blob)? else {
            return Ok(None);
        };
        let Some(length) = open.length_of(index) else {
            return Ok(None);
        };
        let mut chunk = vec![0; length];
        open.file
            .read_exact_at(&mut chunk, index * CHUNK_BYTES as u64)?;
        Ok(Some(chunk.into()))
    }

    fn open_for_reading(&self, blob: BlobId) -> io::Result<Option<Arc<OpenFile>>> {
        let _naming = self.naming.lock();
        let file = match File::open(self.path_of(blob)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let size = file.metadata()?.len();
        let open = Arc::new(OpenFile { file, size });
        self.open.lock().insert(blob, Arc::clone(&open));
        Ok(Some(open))
    }

    fn remove(&self, blob: BlobId) -> io::Result<()> {
        let _naming = self.naming.lock();
        let open = self.open.lock().remove(&blob);
        // Closing a removed file can take long, so the cache is not locked then.
        drop(open);
        let path = self.path_of(blob);
        let size = match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            found => found?.len(),
        };
        fs::remove_file(path)?;
        self.space.free_blob_bytes(size);
        Ok(())
    }
}

impl OpenFile {
    fn length_of(&self, index: u64) -> Option<usize> {
        let rest = self
            .size
            .checked_sub(index.checked_mul(CHUNK_BYTES as u64)?)?;
        (rest > 0 || index == 0).then_some(rest.min(CHUNK_BYTES as u64) as usize)
    }

    /// Reads a chunk only if the kernel has all of it in memory, and so never blocks.
    fn read_cached(&self, index: u64) -> Option<Bytes> {
        let mut chunk = vec![0; self.length_of(index)?];
        let offset = index * CHUNK_BYTES as u64;
        let read = preadv2(
            &self.file,
            &mut [IoSliceMut::new(&mut chunk)],
            offset,
            ReadWriteFlags::NOWAIT,
        );
        (read == Ok(chunk.len())).then(|| chunk.into())
    }
}

/// Only the first chunk makes the file, so a late one cannot bring back a blob that was removed.
pub(super) fn open_for_writing(folder: &Path, blob: BlobId, index: u64) -> io::Result<File> {
    if index == 0 && !folder.exists() {
        DirBuilder::new().mode(0o700).create(folder)?;
        File::open(folder.join(".."))?.sync_all()?;
    }
    OpenOptions::new()
        .write(true)
        .create(index == 0)
        .mode(OWNER_ONLY)
        .open(folder.join(blob.to_string()))
}

pub(super) fn sync(folder: &Path, blob: BlobId) -> io::Result<()> {
    File::open(folder.join(blob.to_string()))?.sync_all()?;
    File::open(folder)?.sync_all()
}

/// A file with another kind of name is not ours, and is left alone.
fn blobs_in(folder: &Path) -> io::Result<Vec<BlobId>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        listed => listed?,
    };
    let mut blobs = Vec::new();
    for entry in entries {
        let name = entry?.file_name();
        blobs.extend(name.to_str().and_then(|name| name.parse::<BlobId>().ok()));
    }
    Ok(blobs)
}

fn store_error(error: io::Error) -> StoreError {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => StoreError::Full,
        _ => StoreError::failed(error),
    }
}
