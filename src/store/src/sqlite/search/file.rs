//! Where the index lies, and opening it.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode};
use windrose_core::log::search::IndexError;

use crate::sqlite::{files, space};

const NAME: &str = "search.db";
const VERSION: u32 = 1;

/// About what one batch writes.
const LEAST_ROOM: i64 = 2 << 20;

/// The exclusive lock keeps a second gateway out. A crash may undo the last commits, which the log then makes again.
const SETTINGS: &str = "
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA auto_vacuum = INCREMENTAL;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA secure_delete = ON;
    PRAGMA journal_size_limit = 4194304;
    PRAGMA cache_size = -8000;
";

pub(super) enum IndexFile {
    InFolder {
        folder: PathBuf,
        min_free: Option<u64>,
    },
    /// A file without a name, which SQLite makes and which ends with the process.
    Temporary,
}

impl IndexFile {
    /// A gateway in a cluster needs no folder for anything else, and so may have none that it can use.
    pub(super) fn open(&mut self) -> Result<Connection, IndexError> {
        if let Self::InFolder { folder, .. } = self {
            let path = folder.join(NAME);
            let made = DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(&*folder);
            let cause = match made.and_then(|()| files::make_private(&path)) {
                Ok(()) => match open_at(&path) {
                    Err(error) if is_not_ours(&error) => error.to_string(),
                    opened => return opened.map_err(IndexError::failed),
                },
                Err(error) if error.kind() == std::io::ErrorKind::StorageFull => {
                    return Err(IndexError::failed(error));
                }
                Err(error) => error.to_string(),
            };
            tracing::warn!(
                path = %path.display(),
                cause,
                "cannot keep the search index, so it is rebuilt at each start; give this gateway its own `data_dir`"
            );
            *self = Self::Temporary;
        }
        open_at(Path::new("")).map_err(IndexError::failed)
    }

    /// Its connection must be closed.
    pub(super) fn remove(&self) -> Result<(), IndexError> {
        match self {
            Self::InFolder { folder, .. } => {
                files::remove(&folder.join(NAME)).map_err(IndexError::failed)
            }
            Self::Temporary => Ok(()),
        }
    }

    pub(super) fn has_room(&self) -> bool {
        match self {
            Self::InFolder { folder, min_free } => {
                space::room_in(folder, *min_free).is_none_or(|room| room >= LEAST_ROOM)
            }
            Self::Temporary => true,
        }
    }
}

fn is_not_ours(error: &rusqlite::Error) -> bool {
    matches!(
        error.sqlite_error_code(),
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::DatabaseBusy)
    )
}

fn open_at(path: &Path) -> rusqlite::Result<Connection> {
    let mut connection = Connection::open(path)?;
    // A gateway that is just stopping may still hold the lock.
    connection.busy_timeout(Duration::from_secs(1))?;
    connection.set_prepared_statement_cache_capacity(32);
    connection.execute_batch(SETTINGS)?;
    let transaction =
        connection.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
    let version: u32 = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if version != VERSION {
        // This fails for the index of another version, which is then reset.
        transaction.execute_batch(include_str!("schema.sql"))?;
        transaction.pragma_update(None, "user_version", VERSION)?;
    }
    transaction.commit()?;
    Ok(connection)
}
