//! What the core relies on in any store's blobs.

use bytes::Bytes;
use windrose_core::log::store::{BlobId, BlobStore, CHUNK_BYTES};

use crate::test_store::TestStore;

for_each_store!(
    a_blob_is_read_as_it_was_written_and_outlasts_a_restart,
    a_removed_blob_leaves_the_files_and_spares_its_neighbours,
);

fn chunk(words: &str) -> Bytes {
    words.bytes().cycle().take(CHUNK_BYTES).collect()
}

async fn listed(blobs: &dyn BlobStore) -> Vec<BlobId> {
    let mut all = blobs.list().await.unwrap();
    all.sort();
    all
}

async fn a_blob_is_read_as_it_was_written_and_outlasts_a_restart(place: TestStore) {
    let mut ids = [BlobId::generate(), BlobId::generate()];
    let [long, empty] = ids;
    let chunks = [chunk("one"), chunk("two"), Bytes::from("end")];
    {
        let store = place.open().await;
        let blobs = store.blobs();
        for (index, chunk) in (0..).zip(&chunks) {
            blobs.write(long, index, chunk.clone()).await.unwrap();
        }
        blobs.write(empty, 0, Bytes::new()).await.unwrap();
        for id in ids {
            blobs.sync(id).await.unwrap();
        }
    }
    let store = place.open().await;
    let blobs = store.blobs();
    for index in [2, 0, 1, 3] {
        assert_eq!(
            blobs.read(long, index).await.unwrap().as_ref(),
            chunks.get(index as usize)
        );
    }
    assert_eq!(blobs.read(empty, 0).await.unwrap(), Some(Bytes::new()));
    assert_eq!(blobs.read(BlobId::generate(), 0).await.unwrap(), None);
    ids.sort();
    assert_eq!(listed(&*blobs).await, ids);
    let usage = store.usage().await.unwrap();
    assert!(usage.bytes >= usage.blob_bytes && usage.blob_bytes > 2 * CHUNK_BYTES as u64);
}

async fn a_removed_blob_leaves_the_files_and_spares_its_neighbours(place: TestStore) {
    let store = place.open().await;
    let blobs = store.blobs();
    let [first, kept, last] = [(); 3].map(|()| BlobId::generate());
    for index in 0..3 {
        for (id, words) in [(first, "hunter2 "), (kept, "harmless "), (last, "hunter2 ")] {
            blobs.write(id, index, chunk(words)).await.unwrap();
        }
    }
    assert!(blobs.read(first, 1).await.unwrap().is_some());
    for id in [last, first, first] {
        blobs.remove(id).await.unwrap();
        assert_eq!(blobs.read(id, 1).await.unwrap(), None);
    }
    assert_eq!(listed(&*blobs).await, [kept]);
    assert_eq!(blobs.read(kept, 2).await.unwrap(), Some(chunk("harmless ")));
    assert!(store.usage().await.unwrap().blob_bytes < 4 * CHUNK_BYTES as u64);
    assert!(!place.files_hold("hunter2"));
}
