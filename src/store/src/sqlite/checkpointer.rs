//! Copying the write-ahead log into the database, on a thread that no sender waits for.

use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};

use rusqlite::{Connection, MAIN_DB};

/// SQLite's own checkpoint comes in the commit that reaches 1,000 pages. It is still needed, since only a log that is
/// copied to its very end starts over. But it then finds little left to do.
const START_AT_PAGES: i64 = 950;

#[derive(Default)]
pub(super) struct Checkpointer {
    /// It is started when it is first needed. Without it, commits do all of the copying.
    thread: Option<(SyncSender<()>, JoinHandle<()>)>,
}

impl Checkpointer {
    /// Call this after each commit.
    pub(super) fn start_if_due(&mut self, connection: &Connection) {
        if !uncopied_pages(connection).is_ok_and(|pages| pages >= START_AT_PAGES) {
            return;
        }
        if self.thread.is_none() && connection.is_readonly(MAIN_DB) == Ok(false) {
            self.thread = connection.path().and_then(spawn);
        }
        if let Some((requests, _)) = &self.thread {
            // It takes no request while it is at work.
            let _ = requests.try_send(());
        }
    }
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        if let Some((requests, thread)) = self.thread.take() {
            drop(requests);
            let _ = thread.join();
        }
    }
}

fn uncopied_pages(connection: &Connection) -> rusqlite::Result<i64> {
    connection
        .prepare_cached("PRAGMA wal_checkpoint(NOOP)")?
        .query_row([], |row| Ok(row.get::<_, i64>(1)? - row.get::<_, i64>(2)?))
}

fn spawn(path: &str) -> Option<(SyncSender<()>, JoinHandle<()>)> {
    let connection = Connection::open(path).ok()?;
    connection.pragma_update(None, "synchronous", "FULL").ok()?;
    let (requests, requested) = mpsc::sync_channel(0);
    let copy = move || {
        for () in requested {
            // What is left is copied by a commit.
            let _ = connection.pragma(None, "wal_checkpoint", "PASSIVE", |_| Ok(()));
        }
    };
    let builder = thread::Builder::new().name("store-checkpointer".into());
    Some((requests, builder.spawn(copy).ok()?))
}
