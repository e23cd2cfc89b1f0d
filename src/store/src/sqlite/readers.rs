//! Connections that only read, used off the runtime's own threads.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use windrose_core::log::store::{StoreError, StoreFuture};

/// Two, so that one long read does not hold up live deliveries.
const CONNECTIONS: usize = 2;

pub(super) struct Readers {
    idle: Arc<Mutex<Vec<Connection>>>,
    turns: Arc<Semaphore>,
    /// So that retries do not fill the log.
    last_fault: Arc<Mutex<String>>,
}

impl Readers {
    pub(super) fn open(path: &Path) -> rusqlite::Result<Self> {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let open = |_| {
            let connection = Connection::open_with_flags(path, flags)?;
            // Otherwise a query with `LIMIT ?` is compiled again each time.
            connection
                .set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)
                .map(|_| connection)
        };
        let idle = (0..CONNECTIONS).map(open).collect::<Result<_, _>>()?;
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
        let (idle, turns, last_fault) = (
            Arc::clone(&self.idle),
            Arc::clone(&self.turns),
            Arc::clone(&self.last_fault),
        );
        Box::pin(async move {
            let turn = turns.acquire_owned().await.map_err(StoreError::failed)?;
            let answer = spawn_blocking(move || {
                let mut connection = idle.lock().pop().ok_or(StoreError::Busy)?;
                let answer = connection
                    .transaction()
                    .and_then(|snapshot| question(&snapshot));
                idle.lock().push(connection);
                drop(turn);
                if let Err(error) = &answer
                    && std::mem::replace(&mut *last_fault.lock(), error.to_string())
                        != error.to_string()
                {
                    tracing::error!(%error, "cannot read the store; check the disk, or restore a backup");
                }
                answer.map_err(StoreError::failed)
            });
            answer.await.map_err(StoreError::failed)?
        })
    }
}
