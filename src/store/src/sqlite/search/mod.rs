//! The search index, in an SQLite file of its own. A gateway in a cluster has one too.

mod documents;
mod file;
mod removal;
mod tokens;

use std::ops::Range;
use std::path::Path;

use jiff::Timestamp;
use rusqlite::{Connection, ErrorCode, OptionalExtension};
use windrose_core::log::search::{
    Candidate, Condition, Document, IndexError, Removal, SearchIndex, Series,
};
use windrose_core::model::{Cursor, Digest};

use self::file::IndexFile;
use self::removal::Remover;
use super::numbering::cursor;

/// A [`SearchIndex`] on FTS5. It opens its file when it is first used.
pub struct SqliteSearch {
    file: IndexFile,
    open: Option<(Connection, Remover)>,
}

impl SqliteSearch {
    /// It takes no more documents while the disk has less than `min_free` bytes to spare.
    pub fn new(folder: &Path, min_free: Option<u64>) -> Self {
        let folder = folder.into();
        Self {
            file: IndexFile::InFolder { folder, min_free },
            open: None,
        }
    }

    fn with<T>(
        &mut self,
        work: impl FnOnce(&Connection, &mut Remover) -> rusqlite::Result<T>,
    ) -> Result<T, IndexError> {
        let (connection, remover) = match &mut self.open {
            Some(open) => open,
            closed => {
                let connection = self.file.open()?;
                let remover = Remover::new(&connection).map_err(IndexError::failed)?;
                closed.insert((connection, remover))
            }
        };
        work(connection, remover).map_err(|error| match error.sqlite_error_code() {
            Some(ErrorCode::OperationInterrupted) => IndexError::Interrupted,
            _ => IndexError::failed(error),
        })
    }
}

impl SearchIndex for SqliteSearch {
    fn position(&mut self, source: Digest) -> Result<Option<Cursor>, IndexError> {
        let sql = "SELECT position FROM state WHERE source = ?";
        self.with(|connection, _| {
            let found =
                connection.query_row(sql, [source.as_bytes()], |row| row.get(0).map(cursor));
            found.optional()
        })
    }

    fn reset(&mut self, source: Digest) -> Result<(), IndexError> {
        self.open = None;
        self.file.remove()?;
        self.with(|connection, _| {
            connection.execute("UPDATE state SET source = ?", [source.as_bytes()])?;
            Ok(())
        })
    }

    fn has_room(&self) -> bool {
        self.file.has_room()
    }

    fn add(&mut self, documents: &[Document], through: Cursor) -> Result<(), IndexError> {
        self.with(|connection, _| documents::add(connection, documents, through))
    }

    fn remove(&mut self, messages: &[Removal]) -> Result<(), IndexError> {
        self.with(|connection, remover| remover.remove(connection, messages))
    }

    fn remove_expired(&mut self, now: Timestamp) -> Result<bool, IndexError> {
        self.with(|connection, remover| remover.remove_expired(connection, now))
    }

    fn series(&mut self, after: u64, limit: usize) -> Result<Vec<Series>, IndexError> {
        self.with(|connection, _| documents::series(connection, after, limit))
    }

    fn trim(&mut self, series: u64, before: Cursor) -> Result<Option<Cursor>, IndexError> {
        self.with(|connection, remover| remover.trim(connection, series, before))
    }

    fn erase_removed(&mut self) -> Result<(), IndexError> {
        self.with(|connection, remover| remover.erase_removed(connection))
    }

    fn positions_in(&mut self, period: Range<Timestamp>) -> Result<Range<Cursor>, IndexError> {
        self.with(|connection, _| documents::positions_in(connection, period))
    }

    fn find(
        &mut self,
        condition: &Condition,
        positions: Range<Cursor>,
        limit: usize,
    ) -> Result<Vec<Candidate>, IndexError> {
        self.with(|connection, _| documents::find(connection, condition, positions, limit))
    }

    fn interrupter(&self) -> Box<dyn Fn() + Send> {
        let open = self.open.as_ref();
        let handle = open.map(|(connection, _)| connection.get_interrupt_handle());
        Box::new(move || {
            if let Some(handle) = &handle {
                handle.interrupt();
            }
        })
    }
}
