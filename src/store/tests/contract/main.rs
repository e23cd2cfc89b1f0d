//! What the core relies on in any store.

#![cfg(test)]

#[macro_use]
mod test_store;

mod blobs;
mod sizes;

use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use windrose_core::log::store::{Appended, Batch, Expect, Lookup, Span, Store};
use windrose_core::model::{Cursor, Depth, Digest, Entry, Event, EventId, IndexKey, Scope};
use windrose_core::testing::event;

use self::test_store::TestStore;

for_each_store!(
    a_read_selects_by_scope_in_order_whatever_the_page_size,
    channels_are_listed_in_order_each_by_its_newest_event,
    a_page_of_large_events_ends_early_and_skips_none,
    batches_are_stored_in_the_order_of_the_calls,
    a_repeated_key_gets_the_first_receipts_and_stores_nothing,
    an_event_is_found_whole_by_its_id_or_as_the_newest_with_its_key,
    the_index_finds_an_event_for_as_long_as_it_is_stored,
    trimming_spares_other_channels_and_cursors_never_go_back,
    trimming_a_span_spares_what_lies_before_it,
    an_erased_event_is_gone_and_its_neighbours_keep_their_cursors,
    what_is_left_of_a_batch_is_trimmed_like_any_other,
    a_read_passes_an_erased_event_at_the_end_of_a_batch,
    trimming_a_channels_newest_event_leaves_the_older_ones_to_be_found,
    a_repeat_is_told_the_first_fingerprint,
    a_record_changes_only_if_it_is_as_expected,
    every_read_agrees_with_a_plain_list,
    a_copy_from_either_store_keeps_every_cursor,
);

fn batch(events: impl IntoIterator<Item = Event>, dedupe: Option<&str>) -> Batch {
    Batch {
        fingerprint: None,
        events: events.into_iter().map(Arc::new).collect(),
        dedupe: dedupe.map(|key| Digest::of(&[key.as_bytes()])),
    }
}

/// Appends one event to each channel, with the channel's name as its text.
async fn append(store: &Arc<dyn Store>, channels: &[&str]) -> Appended {
    let answers = channels.iter().map(|channel| {
        store
            .append(batch([event(channel, channel)], None))
            .unwrap()
    });
    let appended = try_join_all(answers).await.unwrap();
    let receipts = appended
        .into_iter()
        .flat_map(|appended| appended.receipts)
        .collect();
    Appended::new(receipts)
}

fn tree(channel: &str) -> Scope {
    Scope::tree(channel.parse().unwrap())
}

fn texts(entries: &[Entry]) -> Vec<&str> {
    entries
        .iter()
        .map(|entry| &*entry.event.content.text)
        .collect()
}

async fn append_batch(store: &Arc<dyn Store>, batch: Batch) -> Appended {
    store.append(batch).unwrap().await.unwrap()
}

async fn newest_of_each_channel(store: &Arc<dyn Store>) -> Vec<Entry> {
    let root = tree("/").channel;
    store.newest_by_channel(root, None, 9).await.unwrap()
}

async fn read_all(store: &Arc<dyn Store>, scopes: &[Scope], limit: usize) -> Vec<Entry> {
    let mut entries = Vec::new();
    let mut after = Cursor::START;
    while after < *store.head().borrow() {
        let page = store.read(scopes.into(), after, limit).await.unwrap();
        assert!(page.entries.len() <= limit && page.next > after);
        entries.extend(page.entries);
        after = page.next;
    }
    entries
}

async fn a_read_selects_by_scope_in_order_whatever_the_page_size(backend: TestStore) {
    let store = backend.open().await;
    append(&store, &["a", "ab", "A/b", "/", "c/d", "a/b/c", "c"]).await;
    for limit in 1..9 {
        let exact = Scope {
            depth: Depth::Exact,
            ..tree("c")
        };
        assert_eq!(
            texts(&read_all(&store, &[tree("a"), tree("a/b"), exact], limit).await),
            ["a", "A/b", "a/b/c", "c"]
        );
        assert_eq!(read_all(&store, &[tree("/")], limit).await.len(), 7);
    }
    let head = *store.head().borrow();
    let newest = store.newest(tree("a"), head, 2).await.unwrap();
    assert_eq!(texts(&newest), ["A/b", "a/b/c"]);
    assert_eq!(
        texts(&store.newest(tree("a"), newest[0].cursor, 5).await.unwrap()),
        ["a", "A/b"]
    );
}

async fn channels_are_listed_in_order_each_by_its_newest_event(backend: TestStore) {
    let store = backend.open().await;
    append(&store, &["b", "a/x/deep", "a/y", "/", "A/Y", "ab", "a"]).await;
    let list = async |top: &str, after: Option<&str>, limit| {
        let after = after.map(|after| tree(after).channel);
        let listed = store
            .newest_by_channel(tree(top).channel, after, limit)
            .await
            .unwrap();
        texts(&listed).join(" ")
    };
    assert_eq!(list("/", None, 9).await, "/ a a/x/deep A/Y ab b");
    assert_eq!(
        [
            list("a", Some("a"), 1).await,
            list("a", Some("a/x/deep"), 9).await
        ],
        ["a/x/deep", "A/Y"]
    );
}

async fn a_page_of_large_events_ends_early_and_skips_none(backend: TestStore) {
    let store = backend.open().await;
    let events = (0..5).map(|_| event("a", &"x".repeat(600_000)));
    append_batch(&store, batch(events, None)).await;
    let page = store
        .read([tree("a")].into(), Cursor::START, 50)
        .await
        .unwrap();
    assert_eq!(page.entries.len(), 2);
    assert_eq!(read_all(&store, &[tree("a")], 50).await.len(), 5);
}

async fn batches_are_stored_in_the_order_of_the_calls(backend: TestStore) {
    let store = backend.open().await;
    let numbers: Vec<String> = (0..500).map(|number| number.to_string()).collect();
    let answers: Vec<_> = numbers
        .iter()
        .map(|text| store.append(batch([event("a", text)], None)).unwrap())
        .collect();
    try_join_all(answers.into_iter().rev()).await.unwrap();
    assert_eq!(texts(&read_all(&store, &[tree("a")], 64).await), numbers);
}

async fn a_repeated_key_gets_the_first_receipts_and_stores_nothing(backend: TestStore) {
    let store = backend.open().await;
    let [first, second] = ["first", "second"].map(|text| {
        store
            .append(batch([event("a", text)], Some("key")))
            .unwrap()
    });
    let first = first.await.unwrap();
    let second = second.await.unwrap();
    assert_eq!(
        (first.repeat, second.repeat, first.receipts),
        (false, true, second.receipts)
    );
    assert_eq!(texts(&read_all(&store, &[tree("a")], 9).await), ["first"]);
}

async fn an_event_is_found_whole_by_its_id_or_as_the_newest_with_its_key(backend: TestStore) {
    let store = backend.open().await;
    let events = [("a", "old"), ("A", "new"), ("a/b", "other")].map(|(channel, text)| {
        let mut event = event(channel, text);
        event.content.key = Some("current".into());
        event
    });
    let answers = events
        .clone()
        .map(|event| store.append(batch([event], None)).unwrap());
    try_join_all(answers).await.unwrap();
    let find = async |wanted| {
        store
            .find(wanted)
            .await
            .unwrap()
            .map(|entry| (*entry.event).clone())
    };
    assert_eq!(
        find(Lookup::Id(events[0].id)).await.as_ref(),
        Some(&events[0])
    );
    assert_eq!(
        find(Lookup::Key(tree("a").channel, "current".into()))
            .await
            .as_ref(),
        Some(&events[1])
    );
    assert_eq!(
        find(Lookup::Key(tree("a").channel, "other".into())).await,
        None
    );
}

async fn the_index_finds_an_event_for_as_long_as_it_is_stored(backend: TestStore) {
    let store = backend.open().await;
    let parent = EventId::generate();
    let key = IndexKey::replies_to(parent);
    let reply = |channel: &str| {
        let mut reply = event(channel, "reply");
        reply.reply_to = Some(parent);
        reply
    };
    let mut cursors = Vec::new();
    for events in [
        vec![reply("a")],
        vec![event("b", "other"), reply("b"), reply("b")],
        vec![reply("a")],
    ] {
        let first = batch(events.clone(), Some(&cursors.len().to_string()));
        // A repeat has other ids, which are never stored.
        let repeat = Batch {
            events: vec![Arc::new(reply("a"))],
            ..first.clone()
        };
        let receipts = append_batch(&store, first).await.receipts;
        assert!(append_batch(&store, repeat).await.repeat);
        let replies = receipts
            .iter()
            .zip(events)
            .filter(|(_, event)| event.reply_to.is_some());
        cursors.extend(replies.map(|(receipt, _)| receipt.cursor));
    }
    assert_eq!(store.indexed(key, 9).await.unwrap(), cursors);
    assert_eq!(store.indexed(key, 2).await.unwrap(), cursors[2..]);
    assert_eq!(
        store
            .indexed(IndexKey::changes_to(parent), 9)
            .await
            .unwrap(),
        []
    );

    store.erase(tree("b").channel, cursors[1]).await.unwrap();
    store
        .trim(vec![Span::through(tree("a").channel, cursors[0])])
        .await
        .unwrap();
    drop(store);
    assert_eq!(
        backend.open().await.indexed(key, 9).await.unwrap(),
        cursors[2..]
    );
}

async fn trimming_spares_other_channels_and_cursors_never_go_back(backend: TestStore) {
    let store = backend.open().await;
    let last = append(&store, &["a/b", "a", "a"]).await.receipts[2].cursor;
    store
        .trim(vec![Span::through(tree("a").channel, last)])
        .await
        .unwrap();
    assert_eq!(texts(&read_all(&store, &[tree("a")], 9).await), ["a/b"]);
    drop(store);
    assert!(append(&backend.open().await, &["a"]).await.receipts[0].cursor > last);
}

async fn trimming_a_span_spares_what_lies_before_it(backend: TestStore) {
    let store = backend.open().await;
    let mut cursors = Vec::new();
    for _ in 0..4 {
        cursors.push(append(&store, &["a"]).await.receipts[0].cursor);
    }
    store
        .trim(vec![Span {
            channel: tree("a").channel,
            after: cursors[0],
            through: cursors[2],
        }])
        .await
        .unwrap();
    let left = read_all(&store, &[tree("a")], 9).await;
    let left: Vec<Cursor> = left.iter().map(|entry| entry.cursor).collect();
    assert_eq!(left, [cursors[0], cursors[3]]);
}

async fn trimming_a_channels_newest_event_leaves_the_older_ones_to_be_found(backend: TestStore) {
    let store = backend.open().await;
    let mut newest = Cursor::START;
    for text in ["1", "2", "3"] {
        let appended = append_batch(&store, batch([event("a", text)], None)).await;
        newest = appended.receipts[0].cursor;
    }
    let span = Span {
        channel: tree("a").channel,
        after: newest.just_before(),
        through: newest,
    };
    store.trim(vec![span]).await.unwrap();
    assert_eq!(
        texts(&store.newest(tree("a"), newest, 9).await.unwrap()),
        ["1", "2"]
    );
    assert_eq!(texts(&newest_of_each_channel(&store).await), ["2"]);
}

async fn a_read_passes_an_erased_event_at_the_end_of_a_batch(backend: TestStore) {
    let store = backend.open().await;
    let events = ["kept", "erased"].map(|text| event("a", text));
    let receipts = append_batch(&store, batch(events, None)).await.receipts;
    store
        .erase(tree("a").channel, receipts[1].cursor)
        .await
        .unwrap();
    append(&store, &["later"]).await;
    drop(store);
    assert_eq!(
        texts(&read_all(&backend.open().await, &[tree("/")], 1).await),
        ["kept", "later"]
    );
}

async fn a_repeat_is_told_the_first_fingerprint(backend: TestStore) {
    let store = backend.open().await;
    let keyed = |words: &str| Batch {
        fingerprint: Some(Digest::of(&[words.as_bytes()])),
        ..batch([event("a", words)], Some("k"))
    };
    append_batch(&store, keyed("first")).await;
    let repeat = append_batch(&store, keyed("other")).await;
    assert_eq!(repeat.first_fingerprint, keyed("first").fingerprint);
}

async fn a_record_changes_only_if_it_is_as_expected(backend: TestStore) {
    let store = backend.open().await;
    let swap = async |key: &str, expected, value: Option<&str>| {
        store
            .swap(key.into(), expected, value.map(Into::into))
            .await
            .unwrap()
    };
    assert!(
        swap("a/é", Expect::Absent, Some("1")).await
            && !swap("a/é", Expect::Absent, Some("2")).await
    );
    let first = Expect::Revision(store.record("a/é".into()).await.unwrap().unwrap().revision);
    assert!(swap("a/é", first, None).await && swap("a/é", Expect::Anything, Some("3")).await);
    assert!(!swap("a/é", first, Some("4")).await && swap("a0", Expect::Absent, Some("5")).await);

    let listed = store.records("a/".into()).await.unwrap();
    let values: Vec<_> = listed.into_iter().map(|record| record.value).collect();
    assert_eq!(values, [b"3"]);

    for key in ["b/", "b/1", "b/2", "b/3", "c"] {
        assert!(swap(key, Expect::Absent, Some("6")).await);
    }
    assert!(swap("b/2", Expect::Anything, None).await);
    for (after, page) in [
        ("", &["b/", "b/1"][..]),
        ("b/", &["b/1", "b/3"]),
        ("b/2", &["b/3"]),
        ("b/3", &[]),
        ("d", &[]),
    ] {
        let listed = store
            .records_after("b/".into(), after.into(), 2)
            .await
            .unwrap();
        let keys: Vec<_> = listed.into_iter().map(|record| record.key).collect();
        assert_eq!(keys, page, "after {after:?}");
    }
}

const CHANNELS: [&str; 6] = [
    "a",
    "a/b",
    "a/b/c.*> d",
    "rare",
    "/",
    concat!(
        "a/",
        "long segments are too long to stand in a subject just as they are written"
    ),
];

async fn fill(store: &Arc<dyn Store>, random: &mut StdRng, all: &mut Vec<Entry>) {
    for _ in 0..150 {
        // The lesser of two draws makes the later channels rare.
        let index = random
            .random_range(0..6_usize)
            .min(random.random_range(0..6));
        let count = random.random_range(1..4);
        let batch = batch((0..count).map(|_| event(CHANNELS[index], "text")), None);
        let appended = append_batch(store, batch.clone()).await;
        for (receipt, event) in appended.receipts.iter().zip(batch.events) {
            all.push(Entry {
                cursor: receipt.cursor,
                event,
            });
        }
    }
}

async fn assert_holds(store: &Arc<dyn Store>, random: &mut StdRng, all: &[Entry]) {
    for _ in 0..60 {
        let depth = if random.random() {
            Depth::Tree
        } else {
            Depth::Exact
        };
        let scope = Scope {
            depth,
            ..tree(CHANNELS[random.random_range(0..6)])
        };
        let some = &all[random.random_range(0..all.len())];
        let limit = random.random_range(1..40);
        let (earlier, later): (Vec<_>, Vec<_>) = all
            .iter()
            .filter(|entry| scope.covers(&entry.event.channel))
            .cloned()
            .partition(|entry| entry.cursor <= some.cursor);
        let read = store
            .read([scope.clone()].into(), some.cursor, limit)
            .await
            .unwrap();
        assert_eq!(read.entries, later[..limit.min(later.len())]);
        assert!(
            later
                .get(read.entries.len())
                .is_none_or(|next| next.cursor > read.next)
        );
        assert_eq!(
            store.newest(scope, some.cursor, limit).await.unwrap(),
            earlier[earlier.len().saturating_sub(limit)..]
        );
        assert_eq!(
            store
                .find(Lookup::Id(some.event.id))
                .await
                .unwrap()
                .as_ref(),
            Some(some)
        );
    }
    assert_eq!(
        store.find(Lookup::Id(EventId::generate())).await.unwrap(),
        None
    );
    let mut channels: Vec<_> = all
        .iter()
        .map(|entry| entry.event.channel.clone())
        .collect();
    channels.sort();
    channels.dedup();
    let listed = newest_of_each_channel(store).await;
    let listed: Vec<_> = listed
        .iter()
        .map(|entry| entry.event.channel.clone())
        .collect();
    assert_eq!(listed, channels);
}

async fn erase_some(store: &Arc<dyn Store>, random: &mut StdRng, all: &mut Vec<Entry>) {
    for _ in 0..25 {
        let Entry { cursor, event } = all.remove(random.random_range(0..all.len()));
        store.erase(event.channel.clone(), cursor).await.unwrap();
        assert_eq!(store.find(Lookup::Id(event.id)).await.unwrap(), None);
    }
}

async fn an_erased_event_is_gone_and_its_neighbours_keep_their_cursors(backend: TestStore) {
    let store = backend.open().await;
    let random = &mut StdRng::seed_from_u64(3);
    let mut all = Vec::new();
    fill(&store, random, &mut all).await;
    erase_some(&store, random, &mut all).await;
    assert_eq!(read_all(&store, &[tree("/")], 7).await, all);
    drop(store);
    let store = backend.open().await;
    fill(&store, random, &mut all).await;
    assert_eq!(read_all(&store, &[tree("/")], 7).await, all);
    assert_holds(&store, random, &all).await;
}

async fn what_is_left_of_a_batch_is_trimmed_like_any_other(backend: TestStore) {
    let store = backend.open().await;
    let events =
        ["first-text", "second-text", "third-text", "fourth-text"].map(|text| event("a", text));
    let receipts = append_batch(&store, batch(events, None)).await.receipts;
    // An erasure may be repeated, and one that names another channel does nothing.
    for (channel, index) in [("a", 1), ("a", 3), ("a", 3), ("b", 0)] {
        store
            .erase(tree(channel).channel, receipts[index].cursor)
            .await
            .unwrap();
    }
    assert_eq!(
        texts(&read_all(&store, &[tree("a")], 9).await),
        ["first-text", "third-text"]
    );
    assert_eq!(texts(&newest_of_each_channel(&store).await), ["third-text"]);
    drop(store);
    assert!(!backend.files_hold("second-text") && !backend.files_hold("fourth-text"));

    let store = backend.open().await;
    store
        .trim(vec![Span::through(tree("a").channel, receipts[2].cursor)])
        .await
        .unwrap();
    assert_eq!(read_all(&store, &[tree("/")], 9).await, []);
    assert_eq!(newest_of_each_channel(&store).await, []);
    drop(store);
    assert!(!backend.files_hold("first-text") && !backend.files_hold("third-text"));
}

async fn every_read_agrees_with_a_plain_list(backend: TestStore) {
    let store = backend.open().await;
    let random = &mut StdRng::seed_from_u64(1);
    let mut all = Vec::new();
    fill(&store, random, &mut all).await;
    assert_holds(&store, random, &all).await;
    let Entry { cursor, event } = all
        .iter()
        .rfind(|entry| entry.event.channel.depth() == 2)
        .unwrap()
        .clone();
    store
        .trim(vec![Span::through(event.channel.clone(), cursor)])
        .await
        .unwrap();
    all.retain(|entry| entry.event.channel != event.channel || entry.cursor > cursor);
    drop(store);
    assert_holds(&backend.open().await, random, &all).await;
}

async fn a_copy_from_either_store_keeps_every_cursor(first: TestStore) {
    let mut store = first.open().await;
    let random = &mut StdRng::seed_from_u64(2);
    let mut all = Vec::new();
    store
        .swap("kept".into(), Expect::Absent, Some(b"value".into()))
        .await
        .unwrap();
    for next in &[TestStore::nats(), TestStore::sqlite(), TestStore::nats()] {
        fill(&store, random, &mut all).await;
        assert_eq!(next.copy_from(&*store).await, all.len());
        store = next.open().await;
        erase_some(&store, random, &mut all).await;
        assert_holds(&store, random, &all).await;
        assert_eq!(
            store.records(String::new()).await.unwrap()[0].value,
            b"value"
        );
    }
}

#[tokio::test]
async fn gateways_that_start_at_once_see_each_others_changes_before_later_events() {
    let backend = TestStore::nats();
    let (one, other) = tokio::join!(backend.open(), backend.open());
    let seen = Arc::new(Mutex::new(Vec::new()));
    let noted = Arc::clone(&seen);
    other.shared().unwrap().watch(Box::new(move |change| {
        noted
            .lock()
            .push([change.old, change.new].map(|value| value.map(<[u8]>::to_vec)));
        Ok(())
    }));
    other
        .swap("own".into(), Expect::Anything, Some(vec![0]))
        .await
        .unwrap();
    for value in [Some(vec![1]), Some(vec![2]), None] {
        one.swap("key".into(), Expect::Anything, value)
            .await
            .unwrap();
    }
    append(&one, &["a"]).await;
    other
        .head()
        .wait_for(|head| *head > Cursor::START)
        .await
        .unwrap();
    assert_eq!(
        *seen.lock(),
        [
            [None, Some(vec![1])],
            [Some(vec![1]), Some(vec![2])],
            [Some(vec![2]), None]
        ]
    );

    // A gateway that was frozen puts its own write into effect only now, after the other's later one.
    seen.lock().clear();
    let shared = other.shared().unwrap();
    shared.report_if_replaced("own", Some(&[0]));
    shared.report_if_replaced("key", Some(&[0]));
    assert_eq!(*seen.lock(), [[Some(vec![0]), None]]);

    let races =
        [&one, &other].map(|store| store.swap("key".into(), Expect::Absent, Some(Vec::new())));
    let outcomes = join_all(races).await;
    let winners = outcomes.iter().filter(|won| **won == Ok(true)).count();
    assert_eq!(winners, 1);
}

#[tokio::test]
async fn another_gateway_never_misses_the_neighbours_of_an_erased_event() {
    let backend = TestStore::nats();
    let one = backend.open().await;
    let events = (0..40).map(|number| event("a", &number.to_string()));
    let receipts = append_batch(&one, batch(events, None)).await.receipts;
    // The other gateway starts later, so it has none of the events in memory.
    let other = backend.open().await;
    let scopes = [tree("a")];
    for (count, receipt) in (1..).zip(&receipts[..39]) {
        let (erased, read) = tokio::join!(
            one.erase(tree("a").channel, receipt.cursor),
            read_all(&other, &scopes, 99)
        );
        erased.unwrap();
        assert!(read.len() >= 40 - count && read.last().unwrap().cursor == receipts[39].cursor);
    }
    assert_eq!(texts(&read_all(&other, &[tree("a")], 99).await), ["39"]);
}
