//! Rewriting a file of format 1, which left what it deleted in the free space.

use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use rusqlite::Connection;

use super::erasure::empty_wal;
use super::space::room_in;

const REPORT_EVERY: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub(super) enum RewriteError {
    #[error("rewriting the store needs {0} of free disk")]
    NoRoom(ByteSize),
    #[error("cannot rewrite the store: {0}")]
    Database(#[from] rusqlite::Error),
}

/// A crash leaves the file whole, and the next call begins again. This blocks.
pub(super) fn rewrite_if_due(connection: &Connection, path: &Path) -> Result<(), RewriteError> {
    if !connection.table_exists(None, "needs_vacuum")? {
        return Ok(());
    }
    // SQLite builds the new contents in a temporary file, and copies them back through the
    // write-ahead log.
    let size = size_of_file(path);
    let needed = 2 * size;
    if room_in(path, Some(needed)).is_some_and(|left| left < 0) {
        return Err(RewriteError::NoRoom(ByteSize(needed)));
    }
    // The temporary file then lies on the disk that was just measured, and is as private as the store.
    let folder = path.parent().and_then(Path::to_str).unwrap_or_default();
    connection.pragma_update(None, "temp_store_directory", folder)?;
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || report_progress(&ended, path, size));
        let _running = running;
        connection.execute_batch("VACUUM; DROP TABLE needs_vacuum")?;
        empty_wal(connection)
    })?;
    Ok(())
}

/// SQLite tells nothing while it works, but its write-ahead log grows in the second step.
fn report_progress(ended: &Receiver<()>, path: &Path, size: u64) {
    let began = Instant::now();
    let wal = path.with_extension("db-wal");
    let wal_at_start = size_of_file(&wal);
    while ended.recv_timeout(REPORT_EVERY) == Err(RecvTimeoutError::Timeout) {
        let seconds = began.elapsed().as_secs();
        let step = match size_of_file(&wal).saturating_sub(wal_at_start) {
            0 => format!("1 of 2: copying {}", ByteSize(size)),
            written => format!(
                "2 of 2: {} of about {} written back",
                ByteSize(written),
                ByteSize(size)
            ),
        };
        tracing::info!(seconds, step, "rewriting the store for format 2");
    }
}

fn size_of_file(path: &Path) -> u64 {
    path.metadata().map_or(0, |file| file.len())
}
