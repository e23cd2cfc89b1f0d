//! What the core relies on in any store.

#![cfg(test)]

use std::sync::Arc;

use futures::future::try_join_all;
use tempfile::TempDir;
use windrose_core::store::{Appended, Batch, Cursor, Entry, Expect, Lookup, Store};
use windrose_core::testing::event;
use windrose_core::{Depth, Digest, Event, Scope};
use windrose_store::Sqlite;

fn open() -> (Sqlite, TempDir) {
    let folder = TempDir::new().unwrap();
    (Sqlite::open(folder.path(), None).unwrap(), folder)
}

fn batch(events: impl IntoIterator<Item = Event>, dedupe: Option<&str>) -> Batch {
    Batch {
        events: events.into_iter().map(Arc::new).collect(),
        dedupe: dedupe.map(|key| Digest::of(&[key.as_bytes()])),
    }
}

/// Each event's text is its channel.
async fn append(store: &impl Store, channels: &[&str]) -> Appended {
    store.append(batch(channels.iter().map(|channel| event(channel, channel)), None)).unwrap().await.unwrap()
}

fn tree(channel: &str) -> Scope {
    Scope::tree(channel.parse().unwrap())
}

fn texts(entries: &[Entry]) -> Vec<&str> {
    entries.iter().map(|entry| &*entry.event.content.text).collect()
}

async fn read_all(store: &impl Store, scopes: &[Scope], limit: usize) -> Vec<Entry> {
    let (mut entries, mut after) = (Vec::new(), Cursor::START);
    while after < *store.head().borrow() {
        let page = store.read(scopes.into(), after, limit).await.unwrap();
        assert!(page.entries.len() <= limit && page.next > after);
        entries.extend(page.entries);
        after = page.next;
    }
    entries
}

#[tokio::test]
async fn a_read_selects_by_scope_in_order_whatever_the_page_size() {
    let (store, _folder) = open();
    append(&store, &["a", "ab", "A/b", "/", "c/d", "a/b/c", "c"]).await;
    for limit in 1..9 {
        let exact = Scope { depth: Depth::Exact, ..tree("c") };
        assert_eq!(texts(&read_all(&store, &[tree("a"), tree("a/b"), exact], limit).await), ["a", "A/b", "a/b/c", "c"]);
        assert_eq!(read_all(&store, &[tree("/")], limit).await.len(), 7);
    }
    let head = *store.head().borrow();
    let newest = store.newest(tree("a"), head, 2).await.unwrap();
    assert_eq!(texts(&newest), ["A/b", "a/b/c"]);
    assert_eq!(texts(&store.newest(tree("a"), newest[0].cursor, 5).await.unwrap()), ["a", "A/b"]);
}

#[tokio::test]
async fn channels_are_listed_in_order_each_by_its_newest_event() {
    let (store, _folder) = open();
    append(&store, &["b", "a/x/deep", "a/y", "/", "A/Y", "ab", "a"]).await;
    let list = async |top: &str, after: Option<&str>, limit| {
        let listed =
            store.newest_by_channel(tree(top).channel, after.map(|after| tree(after).channel), limit).await.unwrap();
        texts(&listed).join(" ")
    };
    assert_eq!(list("/", None, 9).await, "/ a a/x/deep A/Y ab b");
    assert_eq!([list("a", Some("a"), 1).await, list("a", Some("a/x/deep"), 9).await], ["a/x/deep", "A/Y"]);
}

#[tokio::test]
async fn a_page_of_large_events_ends_early_and_skips_none() {
    let (store, _folder) = open();
    store.append(batch((0..5).map(|_| event("a", &"x".repeat(600_000))), None)).unwrap().await.unwrap();
    assert_eq!(store.read([tree("a")].into(), Cursor::START, 50).await.unwrap().entries.len(), 2);
    assert_eq!(read_all(&store, &[tree("a")], 50).await.len(), 5);
}

#[tokio::test]
async fn batches_are_stored_in_the_order_of_the_calls() {
    let (store, _folder) = open();
    let numbers: Vec<String> = (0..500).map(|number| number.to_string()).collect();
    let answers: Vec<_> = numbers.iter().map(|text| store.append(batch([event("a", text)], None)).unwrap()).collect();
    try_join_all(answers.into_iter().rev()).await.unwrap();
    assert_eq!(texts(&read_all(&store, &[tree("a")], 64).await), numbers);
}

#[tokio::test]
async fn a_repeated_key_gets_the_first_receipts_and_stores_nothing() {
    let (store, _folder) = open();
    let [first, second] = ["first", "second"].map(|text| store.append(batch([event("a", text)], Some("key"))).unwrap());
    let (first, second) = (first.await.unwrap(), second.await.unwrap());
    assert_eq!((first.repeat, second.repeat, first.receipts), (false, true, second.receipts));
    assert_eq!(texts(&read_all(&store, &[tree("a")], 9).await), ["first"]);
}

#[tokio::test]
async fn an_event_is_found_whole_by_its_id_or_as_the_newest_with_its_key() {
    let (store, _folder) = open();
    let events = [("a", "old"), ("A", "new"), ("a/b", "other")].map(|(channel, text)| {
        let mut event = event(channel, text);
        event.content.key = Some("current".into());
        event
    });
    store.append(batch(events.clone(), None)).unwrap().await.unwrap();
    let find = async |wanted| store.find(wanted).await.unwrap().map(|entry| (*entry.event).clone());
    assert_eq!(find(Lookup::Id(events[0].id)).await.as_ref(), Some(&events[0]));
    assert_eq!(find(Lookup::Key(tree("a").channel, "current".into())).await.as_ref(), Some(&events[1]));
    assert_eq!(find(Lookup::Key(tree("a").channel, "other".into())).await, None);
}

#[tokio::test]
async fn trimming_spares_other_channels_and_cursors_never_go_back() {
    let (store, folder) = open();
    let last = append(&store, &["a/b", "a", "a"]).await.receipts[2].cursor;
    store.trim(vec![(tree("a").channel, last)]).await.unwrap();
    assert_eq!(texts(&read_all(&store, &[tree("a")], 9).await), ["a/b"]);
    drop(store);
    assert!(append(&Sqlite::open(folder.path(), None).unwrap(), &["a"]).await.receipts[0].cursor > last);
}

#[tokio::test]
async fn a_record_changes_only_if_it_is_as_expected() {
    let (store, _folder) = open();
    let mut changes = store.changes();
    let swap = async |key: &str, expected, value: Option<&str>| {
        store.swap(key.into(), expected, value.map(Into::into)).await.unwrap()
    };
    assert!(swap("a/é", Expect::Absent, Some("1")).await && !swap("a/é", Expect::Absent, Some("2")).await);
    let first = Expect::Revision(store.record("a/é".into()).await.unwrap().unwrap().revision);
    assert!(swap("a/é", first, None).await && swap("a/é", Expect::Anything, Some("3")).await);
    assert!(!swap("a/é", first, Some("4")).await && swap("a0", Expect::Absent, Some("5")).await);

    let listed = store.records("a/".into()).await.unwrap();
    assert_eq!(listed.into_iter().map(|record| record.value).collect::<Vec<_>>(), [b"3"]);
    assert_eq!(std::iter::from_fn(|| changes.try_recv().ok()).collect::<Vec<_>>(), ["a/é", "a/é", "a/é", "a0"]);
}
