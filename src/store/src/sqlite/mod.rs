//! The store of a single gateway: one SQLite file, one writing thread, a few readers, and a folder of blobs.

mod answers;
mod backup;
mod blob_folder;
mod blob_table;
mod checkpointer;
mod committer;
mod erasure;
mod files;
mod format;
mod numbering;
mod placements;
mod readers;
mod reads;
mod rewrite;
mod search;
mod space;
mod writer;
mod writes;

use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::{self, FutureExt};
use jiff::Timestamp;
use rusqlite::Connection;
use tokio::sync::watch;
use windrose_core::log::store::{
    Appended, Batch, BlobStore, Expect, Lookup, PAGE_BYTES, Page, Record, Span, Store, StoreError,
    StoreFuture, TailCache, Usage,
};
use windrose_core::model::{Channel, Cursor, Entry, IndexKey, Scope};

pub use self::backup::{Backup, BackupError, DataFolder, Existing, PartialFile};
use self::blob_folder::BlobFolder;
use self::blob_table::BlobTable;
use self::readers::Readers;
use self::reads::Events;
pub use self::search::SqliteSearch;
use self::space::Space;
use self::writer::Writer;
use self::writes::Rows;
use crate::copy::Import;
use crate::damage::DamagedEvents;

const DATABASE: &str = "windrose.db";
const LOCK: &str = "lock";
const BLOBS: &str = "files";
/// It is twice what one commit takes, so that destinations which keep up never go to the disk.
const TAIL_ENTRIES: usize = 2048;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    #[error("cannot use the folder {0}: {1}; set `data_dir` to one that this user can write")]
    Folder(PathBuf, io::Error),
    #[error("cannot make {0} private: {1}; give it and its folder to the gateway's user")]
    Private(PathBuf, io::Error),
    #[error("another gateway is using {0}; stop it, or give this one its own `data_dir`")]
    InUse(PathBuf),
    #[error(
        "{path} has format version {found}, and this Windrose reads up to {}; run a newer Windrose",
        format::VERSION
    )]
    Newer { path: PathBuf, found: u32 },
    #[error("{0} is another program's database; choose another `data_dir`")]
    Foreign(PathBuf),
    #[error("cannot move the restored files to {0}: {1}; make room there, and start again")]
    Unpack(PathBuf, Box<dyn std::error::Error + Send + Sync>),
    #[error("cannot open {0}: {1}; check the disk, or restore a backup")]
    Database(PathBuf, rusqlite::Error),
}

/// A [`Store`] in a folder that no other process uses.
pub struct Sqlite {
    tail: Arc<TailCache>,
    space: Arc<Space>,
    damaged: Arc<DamagedEvents>,
    blobs: Arc<dyn BlobStore>,
    readers: Arc<Readers>,
    writer: Arc<Writer>,
    /// Last, so that it is held until the writer has finished. A backup has none.
    _lock: Option<File>,
}

impl Sqlite {
    /// The bytes that a store there could take before it refuses events. This blocks.
    pub fn room_in(folder: &Path, min_free: Option<u64>) -> Option<i64> {
        space::room_in(folder, min_free)
    }

    /// Opens the store in `folder`, making both if need be. It refuses events while the disk has
    /// less than `min_free` bytes to spare. This blocks.
    pub fn open(folder: &Path, min_free: Option<u64>) -> Result<Self, OpenError> {
        let lock = lock(folder)?;
        let path = folder.join(DATABASE);
        // A restore that was killed has left it.
        files::remove(&PartialFile::path_for(&path))
            .map_err(|error| OpenError::Folder(folder.into(), error))?;
        let connection = format::open(&path)?;
        let blobs = folder.join(BLOBS);
        blob_table::unpack(&connection, &blobs)
            .map_err(|error| OpenError::Unpack(blobs, error.into()))?;
        let store = Self::with_connection(connection, &path, min_free)?.with_blobs_in(folder)?;
        Ok(Self {
            _lock: Some(lock),
            ..store
        })
    }

    fn with_blobs_in(mut self, folder: &Path) -> Result<Self, OpenError> {
        let path = folder.join(BLOBS);
        let opened = BlobFolder::open(path.clone(), Arc::clone(&self.space));
        self.blobs = Arc::new(opened.map_err(|error| OpenError::Folder(path, error))?);
        Ok(self)
    }

    /// The store has its blobs inside the database.
    fn with_connection(
        connection: Connection,
        path: &Path,
        min_free: Option<u64>,
    ) -> Result<Self, OpenError> {
        let failed = |error| OpenError::Database(path.into(), error);
        let head = reads::head(&connection).map_err(failed)?;
        let tail = Arc::new(TailCache::new(head, TAIL_ENTRIES));
        let space = Arc::new(Space::new(path.into(), min_free));
        space.measure(&connection).map_err(failed)?;
        let readers = Arc::new(Readers::open(path).map_err(failed)?);
        let writer = Writer::spawn(connection, head, Arc::clone(&tail), Arc::clone(&space))
            .map_err(|error| OpenError::Folder(path.into(), error))?;
        let writer = Arc::new(writer);
        let blobs = BlobTable {
            readers: Arc::clone(&readers),
            writer: Arc::clone(&writer),
        };
        Ok(Self {
            tail,
            space,
            damaged: Arc::default(),
            blobs: Arc::new(blobs),
            readers,
            writer,
            _lock: None,
        })
    }

    fn ask_events<T: Send + 'static>(
        &self,
        question: impl FnOnce(Events<'_>) -> rusqlite::Result<T> + Send + 'static,
    ) -> StoreFuture<T> {
        let damaged = Arc::clone(&self.damaged);
        self.readers.ask(move |connection| {
            question(Events {
                connection,
                damaged: &damaged,
            })
        })
    }

    /// The copies of a store that lie in `folder`, from which nothing expires. This blocks.
    pub fn old_copies_in(folder: &Path) -> Vec<PathBuf> {
        files::old_copies(folder)
    }

    /// The folders of attachments that restores have put aside. This blocks.
    pub fn old_blob_folders_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
        files::old_blob_folders(folder).into_iter()
    }

    /// The store's own folder of attachments, if it holds any. This blocks.
    pub fn used_blob_folder_in(folder: &Path) -> Option<PathBuf> {
        let blobs = folder.join(BLOBS);
        let is_used = !files::entries_of(&blobs).is_empty();
        is_used.then_some(blobs)
    }

    pub fn file_in(folder: &Path) -> PathBuf {
        folder.join(DATABASE)
    }

    /// Whether a gateway has the store in `folder` open.
    pub fn is_in_use(folder: &Path) -> bool {
        File::open(folder.join(LOCK))
            .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

fn lock(folder: &Path) -> Result<File, OpenError> {
    let unusable = |error| OpenError::Folder(folder.into(), error);
    // It holds everybody's messages, and session keys.
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
        .map_err(unusable)?;
    let file = File::create(folder.join(LOCK)).map_err(unusable)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(OpenError::InUse(folder.into())),
        Err(TryLockError::Error(error)) => Err(unusable(error)),
    }
}

impl Store for Sqlite {
    fn append(&self, batch: Batch) -> Result<StoreFuture<Appended>, StoreError> {
        let rows = Rows::of(batch)?;
        let size = rows.size();
        self.space.claim(size)?;
        self.writer
            .write_now(size, move |commit| commit.append(rows))
    }

    fn head(&self) -> watch::Receiver<Cursor> {
        self.writer.head()
    }

    fn tail(&self) -> &TailCache {
        &self.tail
    }

    fn read(&self, scopes: Arc<[Scope]>, after: Cursor, limit: usize) -> StoreFuture<Page> {
        let head = *self.head().borrow();
        if let Some(page) = self.tail.read(&scopes, after, head, limit) {
            return future::ok(page).boxed();
        }
        self.ask_events(move |events| events.page(&scopes, after, head, limit))
    }

    fn newest(&self, scope: Scope, through: Cursor, limit: usize) -> StoreFuture<Vec<Entry>> {
        self.ask_events(move |events| events.newest(&scope, through, limit))
    }

    fn newest_by_channel(
        &self,
        top: Channel,
        after: Option<Channel>,
        limit: usize,
    ) -> StoreFuture<Vec<Entry>> {
        self.ask_events(move |events| events.newest_by_channel(&top, after.as_ref(), limit))
    }

    fn find(&self, wanted: Lookup) -> StoreFuture<Option<Entry>> {
        self.ask_events(move |events| events.find(&wanted))
    }

    fn indexed(&self, key: IndexKey, limit: usize) -> StoreFuture<Vec<Cursor>> {
        // A commit can be seen here a moment before the head has moved, and its events cannot be read until then.
        let head = *self.head().borrow();
        self.readers
            .ask(move |connection| reads::indexed(connection, key, head, limit))
    }

    fn blobs(&self) -> Arc<dyn BlobStore> {
        Arc::clone(&self.blobs)
    }

    fn trim(&self, spans: Vec<Span>) -> StoreFuture<()> {
        let size = spans.iter().map(|span| span.channel.key().len()).sum();
        self.writer.write(size, move |commit| commit.trim(&spans))
    }

    fn erase(&self, channel: Channel, cursor: Cursor) -> StoreFuture<()> {
        self.trim(vec![Span {
            channel,
            after: cursor.just_before(),
            through: cursor,
        }])
    }

    fn erase_earlier_values(&self) -> StoreFuture<()> {
        self.writer.write(0, |commit| {
            commit.erases_earlier_values = true;
            Ok(())
        })
    }

    fn forget_keys(&self, before: Timestamp) -> StoreFuture<()> {
        self.writer
            .write(0, move |commit| commit.forget_keys(before))
    }

    fn usage(&self) -> StoreFuture<Usage> {
        future::ok(Usage {
            damaged_events: self.damaged.count(),
            ..self.space.usage()
        })
        .boxed()
    }

    fn channel_sizes(&self) -> StoreFuture<Vec<(Channel, u64)>> {
        self.readers.ask(placements::channel_sizes)
    }

    fn record(&self, key: String) -> StoreFuture<Option<Record>> {
        self.readers
            .ask(move |connection| reads::record(connection, &key))
    }

    fn records_after(
        &self,
        prefix: String,
        after: String,
        limit: usize,
    ) -> StoreFuture<Vec<Record>> {
        self.readers
            .ask(move |connection| reads::records(connection, &prefix, &after, limit))
    }

    fn swap(&self, key: String, expected: Expect, value: Option<Vec<u8>>) -> StoreFuture<bool> {
        let size = key.len() + value.as_ref().map_or(0, Vec::len);
        self.writer
            .write(size, move |commit| commit.swap(key, expected, value))
    }
}

impl Import for Sqlite {
    fn put_events(&self, entries: Vec<Entry>) -> StoreFuture<()> {
        self.writer
            .write(PAGE_BYTES, move |commit| commit.import(entries))
    }

    fn finish(&self, head: Cursor) -> StoreFuture<()> {
        self.writer.write(0, move |commit| {
            commit.head = head;
            commit.trim(&[])
        })
    }
}
