//! Holding a mail while it arrives. A large one waits on disk, so that slow senders take no memory.

use std::io;

use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
use tokio::task::spawn_blocking;

use crate::smtp::Reply;

/// No more of one mail than this is in memory while it arrives.
pub(super) const MAX_BUFFERED_BYTES: usize = 256 * 1024;
/// Unlike `/tmp`, this folder is never kept in memory.
const USUAL_FOLDER: &str = "/var/tmp";

#[derive(Default)]
pub(crate) struct Spool {
    /// These bytes follow those in the file.
    buffer: Vec<u8>,
    size: usize,
    disk: Disk,
}

#[derive(Default)]
enum Disk {
    #[default]
    Unused,
    /// The file has no name, so nothing is left of it after a crash.
    Open(File),
    /// No folder is writable, so the mail stays in memory.
    Missing,
    /// The rest of the mail is read and dropped.
    Failed(io::Error),
}

impl Spool {
    pub(crate) async fn write(&mut self, bytes: &[u8]) {
        self.size += bytes.len();
        if self.buffer.len() + bytes.len() > MAX_BUFFERED_BYTES {
            self.empty_buffer().await;
        }
        self.buffer.extend_from_slice(bytes);
    }

    pub(super) fn is_large(&self) -> bool {
        self.size > MAX_BUFFERED_BYTES
    }

    pub(super) async fn into_bytes(self) -> Result<Vec<u8>, Reply> {
        self.read().await.map_err(|error| {
            tracing::warn!(%error, "cannot spool a mail; make room in {USUAL_FOLDER}, or set TMPDIR");
            Reply::new(452, "4.3.1", "there is no room for this mail now; try again")
        })
    }

    async fn read(self) -> io::Result<Vec<u8>> {
        let mut file = match self.disk {
            Disk::Unused | Disk::Missing => return Ok(self.buffer),
            Disk::Failed(error) => return Err(error),
            Disk::Open(file) => file,
        };
        // A write's error shows only in the call after it.
        file.flush().await?;
        file.rewind().await?;
        let mut bytes = Vec::with_capacity(self.size);
        file.read_to_end(&mut bytes).await?;
        bytes.extend_from_slice(&self.buffer);
        Ok(bytes)
    }

    async fn empty_buffer(&mut self) {
        if matches!(self.disk, Disk::Unused) {
            self.disk = match create_file().await {
                Ok(file) => Disk::Open(file),
                Err(error) => {
                    tracing::warn!(%error, "a large mail waits in memory; set TMPDIR to a writable folder");
                    Disk::Missing
                }
            };
        }
        if let Disk::Open(file) = &mut self.disk
            && let Err(error) = file.write_all(&self.buffer).await
        {
            self.disk = Disk::Failed(error);
        }
        if !matches!(self.disk, Disk::Missing) {
            self.buffer.clear();
        }
    }
}

async fn create_file() -> io::Result<File> {
    let folder = std::env::var_os("TMPDIR").unwrap_or_else(|| USUAL_FOLDER.into());
    let create = || tempfile::tempfile_in(folder).or_else(|_| tempfile::tempfile());
    Ok(File::from_std(spawn_blocking(create).await??))
}
