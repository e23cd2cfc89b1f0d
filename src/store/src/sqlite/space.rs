//! Refusing events before the disk is full, so that deliveries can still be recorded and old events
//! removed.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use nix::sys::statvfs::statvfs;
use rusqlite::Connection;
use windrose_core::log::store::{StoreError, Usage};

use super::answers;

const USUAL_RESERVE: u64 = 256 << 20;
/// Twice the write-ahead log's usual size.
const LEAST_RESERVE: u64 = 8 << 20;
/// The bytes on disk for each byte of an event, which goes to the write-ahead log, the database and
/// the indexes.
const WRITE_AMPLIFICATION: i64 = 3;
/// With less room the store counts as full. Otherwise it could long take small events while it
/// refuses the others.
const LEAST_ROOM: i64 = 64 << 10;
/// Free pages that stay in the file, since the next events would take them again.
const SPARE_PAGES: i64 = 256;
const FREED_AT_ONCE: i64 = 4096;

/// An estimate of the room that is left for events. Each claim lowers it, and each measurement
/// replaces it with what the file system says.
pub(super) struct Space {
    database: PathBuf,
    min_free: Option<u64>,
    room: AtomicI64,
    bytes: AtomicU64,
    blob_bytes: AtomicU64,
    key_bytes: AtomicU64,
}

impl Space {
    pub(super) fn new(database: PathBuf, min_free: Option<u64>) -> Self {
        Self {
            database,
            min_free,
            room: AtomicI64::new(i64::MAX),
            bytes: AtomicU64::new(0),
            blob_bytes: AtomicU64::new(0),
            key_bytes: AtomicU64::new(0),
        }
    }

    pub(super) fn claim(&self, bytes: usize) -> Result<(), StoreError> {
        let bytes = i64::try_from(bytes).unwrap_or(i64::MAX);
        self.take(bytes.saturating_mul(WRITE_AMPLIFICATION))
    }

    pub(super) fn claim_for_blob(&self, bytes: usize) -> Result<(), StoreError> {
        self.take(i64::try_from(bytes).unwrap_or(i64::MAX))
    }

    pub(super) fn add_blob_bytes(&self, bytes: u64) {
        self.blob_bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    /// It measures at once, so that an upload which has filled the disk keeps no event out once it is gone. This blocks.
    pub(super) fn free_blob_bytes(&self, bytes: u64) {
        let less = |before: u64| Some(before.saturating_sub(bytes));
        let _ = self
            .blob_bytes
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, less);
        self.measure_room();
    }

    fn take(&self, needed: i64) -> Result<(), StoreError> {
        let take =
            |room: i64| (needed == 0 || room >= needed.max(LEAST_ROOM)).then_some(room - needed);
        match self
            .room
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, take)
        {
            Ok(_) => Ok(()),
            Err(_) => Err(StoreError::Full),
        }
    }

    pub(super) fn usage(&self) -> Usage {
        let bytes = self.bytes.load(Ordering::Relaxed);
        let blob_bytes = self.blob_bytes.load(Ordering::Relaxed);
        let room = self.room.load(Ordering::Relaxed);
        Usage {
            bytes: bytes + blob_bytes,
            blob_bytes,
            key_bytes: self.key_bytes.load(Ordering::Relaxed),
            room: Some(room.max(0).cast_unsigned()),
            is_full: room < LEAST_ROOM,
            ..Usage::default()
        }
    }

    /// Whether the reserve is gone too. This blocks.
    pub(super) fn is_exhausted(&self) -> bool {
        room_in(&self.database, Some(0)).is_some_and(|free| free < LEAST_ROOM)
    }

    /// Measures the database and the free space. This blocks.
    pub(super) fn measure(&self, connection: &Connection) -> rusqlite::Result<()> {
        let pages = count(connection, "PRAGMA page_count")?;
        let free_pages = count(connection, "PRAGMA freelist_count")?;
        let page_size = count(connection, "PRAGMA page_size")?;
        let bytes = (pages - free_pages) * page_size;
        self.bytes.store(bytes.cast_unsigned(), Ordering::Relaxed);
        // A store of format 1 that is only read has no such table.
        let key_bytes = answers::bytes_in_use(connection).unwrap_or_default();
        self.key_bytes.store(key_bytes, Ordering::Relaxed);
        self.measure_room();
        Ok(())
    }

    fn measure_room(&self) {
        if let Some(room) = room_in(&self.database, self.min_free) {
            self.room.store(room, Ordering::Relaxed);
        }
    }
}

/// Returns the free bytes beyond the reserve, on the file system that holds `path`.
pub(super) fn room_in(path: &Path, min_free: Option<u64>) -> Option<i64> {
    let disk = statvfs(path).ok()?;
    let size = disk.blocks() * disk.fragment_size();
    let free = disk.blocks_available() * disk.fragment_size();
    let reserve = min_free.unwrap_or((size / 20).clamp(LEAST_RESERVE, USUAL_RESERVE));
    Some(free.checked_signed_diff(reserve).unwrap_or(i64::MIN))
}

/// Shortens the file, from the next checkpoint on.
pub(super) fn give_back(connection: &Connection) -> rusqlite::Result<()> {
    let free_pages = count(connection, "PRAGMA freelist_count")?;
    let surplus = (free_pages - SPARE_PAGES).min(FREED_AT_ONCE);
    if surplus > 0 {
        connection.pragma(None, "incremental_vacuum", surplus, |_| Ok(()))?;
    }
    Ok(())
}

/// Does what [`give_back`] does, however long it takes.
pub(super) fn give_back_all(connection: &Connection) -> rusqlite::Result<()> {
    connection.pragma(None, "incremental_vacuum", 0, |_| Ok(()))
}

fn count(connection: &Connection, pragma: &str) -> rusqlite::Result<i64> {
    connection
        .prepare_cached(pragma)?
        .query_row([], |row| row.get(0))
}
