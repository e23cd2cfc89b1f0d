//! Connections that only read, used off the runtime's own threads.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use windrose_core::log::store::{StoreError, StoreFuture};

use super::placements;

/// There are two, so that one long read does not hold up live deliveries.
const CONNECTIONS: usize = 2;

/// A pool of connections. `turns` has a permit for each, so whoever holds a permit finds one idle.
pub(super) struct Readers {
    idle: Arc<Mutex<Vec<Connection>>>,
    turns: Arc<Semaphore>,
    /// The error that was logged last. It is not logged again, so that retries do not fill the log.
    last_fault: Arc<Mutex<String>>,
}

impl Readers {
    pub(super) fn open(path: &Path) -> rusqlite::Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let open = |_| {
            let connection = Connection::open_with_flags(path, flags)?;
            // Otherwise a query with `LIMIT ?` is compiled again each time.
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
            placements::add_view_for_format_1(&connection)?;
            Ok(connection)
        };
        let idle = (0..CONNECTIONS)
            .map(open)
            .collect::<rusqlite::Result<_>>()?;
        Ok(Self {
            idle: Arc::new(Mutex::new(idle)),
            turns: Arc::new(Semaphore::new(CONNECTIONS)),
            last_fault: Arc::default(),
        })
    }

    /// Runs `question` on one snapshot of the database.
    pub(super) fn ask<T: Send + 'static>(
        &self,
        question: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> StoreFuture<T> {
        let idle = Arc::clone(&self.idle);
        let turns = Arc::clone(&self.turns);
        let last_fault = Arc::clone(&self.last_fault);
        Box::pin(async move {
            let turn = turns.acquire_owned().await.map_err(StoreError::failed)?;
            let answer = spawn_blocking(move || {
                let mut connection = idle.lock().pop().ok_or(StoreError::Busy)?;
                let answer = connection
                    .transaction()
                    .and_then(|snapshot| question(&snapshot));
                idle.lock().push(connection);
                drop(turn);
                if let Err(error) = &answer {
                    log_unless_repeated(error, &last_fault);
                }
                answer.map_err(StoreError::failed)
            });
            answer.await.map_err(StoreError::failed)?
        })
    }
}

fn log_unless_repeated(error: &rusqlite::Error, last_fault: &Mutex<String>) {
    let fault = error.to_string();
    let previous = std::mem::replace(&mut *last_fault.lock(), fault.clone());
    if previous != fault {
        tracing::error!(%error, "cannot read the store; check the disk, or restore a backup");
    }
}
