//! What each channel takes, and reading a log that is longer than a store keeps unindexed.

use windrose_core::log::store::Span;
use windrose_core::testing::event;

use super::test_store::TestStore;
use super::{append, append_batch, batch, newest_of_each_channel, read_all, texts, tree};

for_each_store!(
    a_channels_size_follows_its_events,
    older_and_newer_events_are_read_together_also_after_a_restart,
);

async fn a_channels_size_follows_its_events(backend: TestStore) {
    let store = backend.open().await;
    let kilobytes = async || {
        let mut sizes = store.channel_sizes().await.unwrap();
        sizes.sort();
        Vec::from_iter(
            sizes
                .iter()
                .map(|(channel, bytes)| format!("{channel} {}", bytes / 10_000 * 10)),
        )
    };
    let mut cursors = Vec::new();
    for (channel, bytes) in [("A", 30_000), ("a/b", 10_000), ("a", 20_000)] {
        let appended =
            append_batch(&store, batch([event(channel, &"x".repeat(bytes))], None)).await;
        cursors.push(appended.receipts[0].cursor);
    }
    assert_eq!(kilobytes().await.join(", ").to_lowercase(), "a 50, a/b 10");
    let spans = ["a", "a/b"].map(|channel| Span::through(tree(channel).channel, cursors[1]));
    store.trim(spans.into()).await.unwrap();
    assert_eq!(kilobytes().await, ["a 20"]);
}

async fn older_and_newer_events_are_read_together_also_after_a_restart(backend: TestStore) {
    let store = backend.open().await;
    append(&store, &["a/old", "b"]).await;
    for _ in 0..3 {
        append_batch(&store, batch((0..700).map(|_| event("busy", "busy")), None)).await;
    }
    append(&store, &["a/new", "a", "b"]).await;
    drop(store);

    let store = backend.open().await;
    for limit in [1, 9] {
        assert_eq!(
            texts(&read_all(&store, &[tree("a")], limit).await),
            ["a/old", "a/new", "a"]
        );
    }
    let head = *store.head().borrow();
    let newest = store.newest(tree("a"), head, 9).await.unwrap();
    assert_eq!(texts(&newest), ["a/old", "a/new", "a"]);
    let listed = newest_of_each_channel(&store).await;
    assert_eq!(texts(&listed), ["a", "a/new", "a/old", "b", "busy"]);
    assert_eq!(listed[3].cursor, head);
}
