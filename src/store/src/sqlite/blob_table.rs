//! The blobs of a backup, which lie inside its one file until a gateway opens that as its store.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::ok;
use rusqlite::{Connection, OptionalExtension, params};
use windrose_core::log::store::{BlobId, BlobStore, CHUNK_BYTES, StoreFuture};

use super::readers::Readers;
use super::writer::Writer;
use super::{blob_folder, space};

const LIST: &str = "SELECT blob FROM chunks WHERE number = 0";
const REMOVE: &str = "DELETE FROM chunks WHERE blob = ?";

pub(super) struct BlobTable {
    pub(super) readers: Arc<Readers>,
    pub(super) writer: Arc<Writer>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum UnpackError {
    #[error(transparent)]
    Database(#[from] rusqlite::Error),
    #[error(transparent)]
    Folder(#[from] io::Error),
}

impl BlobStore for BlobTable {
    fn write(&self, blob: BlobId, index: u64, chunk: Bytes) -> StoreFuture<()> {
        self.writer.write(chunk.len(), move |commit| {
            let values = params![blob.to_string(), index.cast_signed(), &chunk[..]];
            commit
                .connection
                .execute("REPLACE INTO chunks VALUES (?, ?, ?)", values)?;
            Ok(())
        })
    }

    /// Each write was synced before it was answered.
    fn sync(&self, _: BlobId) -> StoreFuture<()> {
        ok(()).boxed()
    }

    fn read(&self, blob: BlobId, index: u64) -> StoreFuture<Option<Bytes>> {
        self.readers.ask(move |connection| {
            let sql = "SELECT bytes FROM chunks WHERE blob = ? AND number = ?";
            let values = params![blob.to_string(), index.cast_signed()];
            let chunk = connection.query_row(sql, values, |row| row.get::<_, Vec<u8>>(0));
            Ok(chunk.optional()?.map(Bytes::from))
        })
    }

    fn remove(&self, blob: BlobId) -> StoreFuture<()> {
        self.writer.write(0, move |commit| {
            commit.connection.execute(REMOVE, [blob.to_string()])?;
            space::give_back_all(commit.connection)
        })
    }

    fn list(&self) -> StoreFuture<Vec<BlobId>> {
        self.readers.ask(list)
    }
}

fn list(connection: &Connection) -> rusqlite::Result<Vec<BlobId>> {
    let mut statement = connection.prepare(LIST)?;
    let names = statement.query_map([], |row| row.get::<_, String>(0))?;
    let names: Vec<String> = names.collect::<Result<_, _>>()?;
    Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
}

/// Moves the blobs to a folder, one at a time, so that it needs little spare room and goes on after a crash. This blocks.
pub(super) fn unpack(connection: &Connection, folder: &Path) -> Result<(), UnpackError> {
    let blobs = list(connection)?;
    if !blobs.is_empty() {
        tracing::info!(
            files = blobs.len(),
            "moving restored files out of the database, once"
        );
    }
    for blob in blobs {
        let file = blob_folder::open_for_writing(folder, blob, 0)?;
        let mut select =
            connection.prepare_cached("SELECT number, bytes FROM chunks WHERE blob = ?")?;
        let mut chunks = select.query([blob.to_string()])?;
        while let Some(row) = chunks.next()? {
            let index = row.get::<_, i64>(0)?.cast_unsigned();
            file.write_all_at(&row.get::<_, Vec<u8>>(1)?, index * CHUNK_BYTES as u64)?;
        }
        drop(chunks);
        blob_folder::sync(folder, blob)?;
        connection.execute(REMOVE, [blob.to_string()])?;
        space::give_back_all(connection)?;
    }
    Ok(())
}
