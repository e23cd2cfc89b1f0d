//! Getting what was deleted out of the files.
//!
//! With `secure_delete`, SQLite zeroes a row as it deletes it. Earlier versions of the row's page
//! stay in the write-ahead log until that is emptied.

use std::path::Path;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use rusqlite::Connection;

use super::space::room_in;

/// Commits are slower while an emptied log grows again, so it is not emptied after each deletion.
const EMPTY_EVERY: Duration = Duration::from_millis(500);
/// Long enough for the gateway's own reads to end. Senders wait meanwhile, so a backup is not
/// waited for.
const WAIT_FOR_READERS: Duration = Duration::from_millis(20);
/// What rusqlite sets on a new connection.
const USUAL_BUSY_TIMEOUT: Duration = Duration::from_secs(5);

/// Empties the write-ahead log soon after each deletion.
pub(super) struct WalEraser {
    is_due: bool,
    last_try: Instant,
}

impl WalEraser {
    /// The last run may have ended between a deletion and its erasure.
    pub(super) fn new() -> Self {
        Self {
            is_due: true,
            last_try: Instant::now(),
        }
    }

    pub(super) fn note_deletion(&mut self) {
        self.is_due = true;
    }

    /// This blocks.
    pub(super) fn run_if_due(&mut self, connection: &Connection) {
        if self.is_due && self.last_try.elapsed() >= EMPTY_EVERY {
            self.is_due = !empty_wal(connection).unwrap_or(false);
            self.last_try = Instant::now();
        }
    }
}

/// Tells whether it succeeded, which it does not while somebody reads.
fn empty_wal(connection: &Connection) -> rusqlite::Result<bool> {
    connection.busy_timeout(WAIT_FOR_READERS)?;
    let was_busy = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| {
        row.get::<_, bool>(0)
    });
    connection.busy_timeout(USUAL_BUSY_TIMEOUT)?;
    Ok(!was_busy?)
}

#[derive(Debug, thiserror::Error)]
pub(super) enum VacuumError {
    #[error("rewriting the store needs {0} of free disk")]
    NoRoom(ByteSize),
    #[error("cannot rewrite the store: {0}")]
    Database(#[from] rusqlite::Error),
}

/// Rewrites a file that was once written without `secure_delete`. A crash leaves it whole. This
/// blocks.
pub(super) fn erase_free_space(connection: &Connection, path: &Path) -> Result<(), VacuumError> {
    if !connection.table_exists(None, "needs_vacuum")? {
        return Ok(());
    }
    // SQLite builds the new contents in a temporary file, and copies them back through the
    // write-ahead log.
    let needed = 2 * path.metadata().map_or(0, |file| file.len());
    if room_in(path, Some(needed)).is_some_and(|left| left < 0) {
        return Err(VacuumError::NoRoom(ByteSize(needed)));
    }
    connection.execute_batch("VACUUM; DROP TABLE needs_vacuum")?;
    empty_wal(connection)?;
    Ok(())
}
