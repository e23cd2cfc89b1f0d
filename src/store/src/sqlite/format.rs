//! The layout of the database file, and its version.

use std::path::Path;

use rusqlite::Connection;

use super::OpenError;

/// "Wind", which marks the file as ours.
const APPLICATION_ID: u32 = 0x5769_6e64;

/// Each step leads from one format version to the next. A step that was released never changes.
const MIGRATIONS: [&str; 1] = [include_str!("format-1.sql")];

pub(super) const VERSION: u32 = MIGRATIONS.len() as u32;

/// Opens the file for writing, and brings it to the current version.
pub(super) fn open(path: &Path) -> Result<Connection, OpenError> {
    let failed = |error| OpenError::Database(path.into(), error);
    let mut connection = Connection::open(path).map_err(failed)?;
    let number = |pragma: &str| connection.pragma_query_value(None, pragma, |row| row.get::<_, u32>(0));
    let is_new = number("schema_version").map_err(failed)? == 0;
    if !is_new && number("application_id").map_err(failed)? != APPLICATION_ID {
        return Err(OpenError::Foreign(path.into()));
    }
    let found = number("user_version").map_err(failed)?;
    if found > VERSION {
        return Err(OpenError::Newer { path: path.into(), found });
    }
    migrate(&mut connection, found).map_err(failed)?;
    Ok(connection)
}

fn migrate(connection: &mut Connection, from: u32) -> rusqlite::Result<()> {
    connection.pragma_update(None, "journal_mode", "WAL")?;
    connection.pragma_update(None, "synchronous", "FULL")?;
    // Otherwise the WAL file keeps the size of the largest burst for good.
    connection.pragma_update(None, "journal_size_limit", 16 << 20)?;
    for (version, step) in (1_u32..).zip(MIGRATIONS).skip(from as usize) {
        let transaction = connection.transaction()?;
        transaction.execute_batch(step)?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", version)?;
        transaction.commit()?;
    }
    Ok(())
}
