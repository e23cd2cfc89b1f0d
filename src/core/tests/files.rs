//! How long a file stays, while events and uploads of the same bytes come and go.

#![cfg(test)]

mod common;

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::join;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use windrose_core::Port;
use windrose_core::control::{Session, files, history, messages};
use windrose_core::ingest::{Draft, Refusal, Submission};
use windrose_core::log::Upload;
use windrose_core::log::store::{CHUNK_BYTES, Store, StoreError};
use windrose_core::model::{EventId, FileInfo, MessageName};
use windrose_core::policy::{Claim, Proof};
use windrose_core::testing::MemoryStore;

const RULES: &str = r#""/" = { publish = ["authenticated"], subscribe = ["authenticated"] }"#;

fn alice(port: &Port) -> Session {
    let claim = Claim {
        address: "chat:alice@here".parse().unwrap(),
        proof: Proof::Checked,
        name: None,
        handle: None,
    };
    port.control().session(port.control().identify(claim))
}

async fn upload(port: &Port, bytes: &[u8]) -> Vec<Upload> {
    let mut uploader = port.uploader();
    uploader
        .add_bytes(FileInfo::new(Some("a"), None), bytes)
        .await
        .unwrap();
    uploader.finish()
}

async fn publish(port: &Port, uploads: Vec<Upload>) -> Result<EventId, Refusal> {
    let submission = Submission::of(vec![Draft {
        uploads,
        ..Draft::default()
    }]);
    let verdict = port.publish(alice(port).caller(), &"help".parse().unwrap(), submission);
    Ok(verdict.await?.first_id().unwrap())
}

async fn delete(port: &Port, id: EventId) {
    messages::delete(&alice(port), &MessageName::Id(id))
        .await
        .unwrap();
}

async fn download(port: &Port, id: EventId) -> files::Download {
    let entry = history::event(&alice(port), id).await.unwrap();
    let token = entry.event.content.attachments[0]
        .href()
        .unwrap()
        .split('/')
        .nth(2)
        .unwrap();
    files::download(port.control(), token, "a")
        .await
        .unwrap()
        .unwrap()
}

async fn fetch(port: &Port, id: EventId) -> Vec<u8> {
    let pieces: Vec<_> = download(port, id)
        .await
        .read(0..u64::MAX)
        .try_collect()
        .await
        .unwrap();
    pieces.concat()
}

/// The clock is paused, so this returns once all tasks are idle.
async fn blob_count(store: &MemoryStore) -> usize {
    tokio::time::sleep(Duration::from_secs(10)).await;
    store.blobs().list().await.unwrap().len()
}

#[tokio::test(start_paused = true)]
async fn an_upload_keeps_its_bytes_whenever_their_last_event_is_deleted() {
    let store = Arc::new(MemoryStore::default());
    let (_gateway, port, _outbox) =
        common::start(store.clone(), common::site(RULES, Vec::new())).await;
    let mut random = StdRng::seed_from_u64(20);
    let mut last = publish(&port, upload(&port, b"same").await).await.unwrap();
    for _ in 0..200 {
        let [before, between] = [(); 2].map(|()| random.random_range(0..40));
        let replace = async {
            for _ in 0..before {
                tokio::task::yield_now().await;
            }
            let uploads = upload(&port, b"same").await;
            for _ in 0..between {
                tokio::task::yield_now().await;
            }
            publish(&port, uploads).await.unwrap()
        };
        last = join(delete(&port, last), replace).await.1;
        assert_eq!(blob_count(&store).await, 1);
        assert_eq!(fetch(&port, last).await, b"same");
    }
    delete(&port, last).await;
    assert_eq!(blob_count(&store).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_file_whose_event_was_not_stored_goes_once_the_store_works_again() {
    let store = Arc::new(MemoryStore::default());
    let (_gateway, port, _outbox) =
        common::start(store.clone(), common::site(RULES, Vec::new())).await;
    let uploads = upload(&port, b"lost").await;
    store.fail_writes(Some(StoreError::Full));
    assert_eq!(publish(&port, uploads).await, Err(StoreError::Full.into()));
    assert_eq!(blob_count(&store).await, 1);
    store.fail_writes(None);
    assert_eq!(blob_count(&store).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_new_upload_replaces_a_blob_that_the_disk_has_lost() {
    let store = Arc::new(MemoryStore::default());
    let (_gateway, port, _outbox) =
        common::start(store.clone(), common::site(RULES, Vec::new())).await;
    let first = publish(&port, upload(&port, b"scan").await).await.unwrap();
    let blobs = store.blobs();
    blobs.remove(blobs.list().await.unwrap()[0]).await.unwrap();
    let second = publish(&port, upload(&port, b"scan").await).await.unwrap();
    assert_eq!(
        [fetch(&port, first).await, fetch(&port, second).await],
        [b"scan"; 2]
    );
}

#[tokio::test(start_paused = true)]
async fn a_download_ends_with_its_message_although_another_has_the_bytes() {
    let site = common::site(RULES, Vec::new());
    let (_gateway, port, _outbox) = common::start(Arc::new(MemoryStore::default()), site).await;
    let bytes = vec![7; 2 * CHUNK_BYTES];
    let id = publish(&port, upload(&port, &bytes).await).await.unwrap();
    publish(&port, upload(&port, &bytes).await).await.unwrap();
    let mut pieces = Box::pin(download(&port, id).await.read(0..u64::MAX));
    assert!(pieces.try_next().await.unwrap().is_some());
    delete(&port, id).await;
    assert!(pieces.try_next().await.is_err());
}
