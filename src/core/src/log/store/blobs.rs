//! The bytes of files, which a store keeps beside its log.

use std::fmt;
use std::str::FromStr;

use bytes::Bytes;

use super::error::StoreFuture;

/// Every chunk of a blob but its last has this size. It is part of the store's format.
pub const CHUNK_BYTES: usize = 128 * 1024;

/// Names the bytes of one upload. It is drawn at random, so no two writers ever share a blob.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BlobId([u8; 16]);

/// Bytes that are written once, and read a chunk at a time. The core decides how long each blob stays.
///
/// A blob exists from its first chunk on, which may be empty. That one is written before any other.
pub trait BlobStore: Send + Sync {
    fn write(&self, blob: BlobId, index: u64, chunk: Bytes) -> StoreFuture<()>;

    /// Answers once all that was written to a blob is durable.
    fn sync(&self, blob: BlobId) -> StoreFuture<()>;

    /// Gives nothing if there is no such chunk.
    fn read(&self, blob: BlobId, index: u64) -> StoreFuture<Option<Bytes>>;

    /// Erases a blob, if it is there. After a failure it is still listed.
    fn remove(&self, blob: BlobId) -> StoreFuture<()>;

    fn list(&self) -> StoreFuture<Vec<BlobId>>;
}

/// How many chunks a blob of some size has.
pub fn chunk_count(size: u64) -> u64 {
    size.div_ceil(CHUNK_BYTES as u64).max(1)
}

impl BlobId {
    pub fn generate() -> Self {
        Self(rand::random())
    }
}

impl FromStr for BlobId {
    type Err = hex::FromHexError;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(written).map(Self)
    }
}

impl fmt::Display for BlobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

crate::serde_as_text!(BlobId);
