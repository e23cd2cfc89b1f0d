//! The blobs of a store in memory.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::ok;
use parking_lot::Mutex;

use crate::log::store::{BlobId, BlobStore, StoreFuture};

#[derive(Default)]
pub(super) struct MemoryBlobs(Mutex<BTreeMap<(BlobId, u64), Bytes>>);

impl MemoryBlobs {
    pub(super) fn size(&self) -> u64 {
        self.0.lock().values().map(|chunk| chunk.len() as u64).sum()
    }
}

impl BlobStore for MemoryBlobs {
    fn write(&self, blob: BlobId, index: u64, chunk: Bytes) -> StoreFuture<()> {
        self.0.lock().insert((blob, index), chunk);
        ok(()).boxed()
    }

    fn sync(&self, _: BlobId) -> StoreFuture<()> {
        ok(()).boxed()
    }

    fn read(&self, blob: BlobId, index: u64) -> StoreFuture<Option<Bytes>> {
        ok(self.0.lock().get(&(blob, index)).cloned()).boxed()
    }

    fn remove(&self, blob: BlobId) -> StoreFuture<()> {
        self.0.lock().retain(|(other, _), _| *other != blob);
        ok(()).boxed()
    }

    fn list(&self) -> StoreFuture<Vec<BlobId>> {
        let chunks = self.0.lock();
        let firsts = chunks.keys().filter(|(_, index)| *index == 0);
        ok(firsts.map(|(blob, _)| *blob).collect()).boxed()
    }
}
