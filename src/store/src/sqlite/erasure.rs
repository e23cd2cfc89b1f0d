//! Getting what was deleted out of the files.
//!
//! With `secure_delete`, SQLite zeroes a row as it deletes it. Earlier versions of the row's page
//! stay in the write-ahead log until that is emptied.

use std::time::{Duration, Instant};

use rusqlite::Connection;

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
pub(super) fn empty_wal(connection: &Connection) -> rusqlite::Result<bool> {
    connection.busy_timeout(WAIT_FOR_READERS)?;
    let was_busy = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| {
        row.get::<_, bool>(0)
    });
    connection.busy_timeout(USUAL_BUSY_TIMEOUT)?;
    Ok(!was_busy?)
}
