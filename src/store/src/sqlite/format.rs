//! The layout of the database file, and its version.

use std::path::Path;

use rusqlite::Connection;

use super::OpenError;
use super::files::{APPLICATION_ID, make_private};
use super::rewrite::rewrite_if_due;

/// Each step leads from one format version to the next. A step that was released never changes.
const MIGRATIONS: [&str; 2] = [include_str!("format-1.sql"), include_str!("format-2.sql")];

pub(super) const VERSION: u32 = MIGRATIONS.len() as u32;

/// Opens the file for writing, and brings it to the current version.
pub(super) fn open(path: &Path) -> Result<Connection, OpenError> {
    let failed = |error| OpenError::Database(path.into(), error);
    make_private(path).map_err(|error| OpenError::Private(path.into(), error))?;
    let mut connection = Connection::open(path).map_err(failed)?;
    let found = version_of(&connection, path)?;
    if (1..VERSION).contains(&found) {
        tracing::info!(
            from = found,
            to = VERSION,
            "upgrading the store's format, once"
        );
    }
    migrate(&mut connection, found).map_err(failed)?;
    if let Err(error) = rewrite_if_due(&connection, path) {
        tracing::warn!(%error, "expired events may lie in the store's free space; the next start tries again");
    }
    Ok(connection)
}

/// Zero for a new file. One that we cannot use is an error.
pub(super) fn version_of(connection: &Connection, path: &Path) -> Result<u32, OpenError> {
    let number = |pragma: &str| {
        let value = connection.pragma_query_value(None, pragma, |row| row.get::<_, u32>(0));
        value.map_err(|error| OpenError::Database(path.into(), error))
    };
    if number("application_id")? != APPLICATION_ID && number("page_count")? > 1 {
        return Err(OpenError::Foreign(path.into()));
    }
    match number("user_version")? {
        found if found > VERSION => Err(OpenError::Newer {
            path: path.into(),
            found,
        }),
        found => Ok(found),
    }
}

fn migrate(connection: &mut Connection, from: u32) -> rusqlite::Result<()> {
    if from == 0 {
        // Lets the file shrink. It can be set only while there is no table.
        connection.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
    }
    connection.pragma_update(None, "journal_mode", "WAL")?;
    connection.pragma_update(None, "synchronous", "FULL")?;
    connection.pragma_update(None, "secure_delete", "ON")?;
    // Otherwise the WAL file keeps the size of the largest burst for good.
    connection.pragma_update(None, "journal_size_limit", 4 << 20)?;
    for (version, step) in (1_u32..).zip(MIGRATIONS).skip(from as usize) {
        let transaction = connection.transaction()?;
        transaction.execute_batch(step)?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", version)?;
        transaction.commit()?;
    }
    Ok(())
}
