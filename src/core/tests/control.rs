//! Changes of rights, and the readers who wait through them.

#![cfg(test)]

mod common;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use windrose_core::control::{self, Session};
use windrose_core::gateway::Gateway;
use windrose_core::ingest::Draft;
use windrose_core::log::store::{Batch, Store, StoreError};
use windrose_core::log::{Query, ReadError};
use windrose_core::model::{Audience, Content, Filter, Scope};
use windrose_core::policy::TokenFiles;
use windrose_core::testing::{MemoryStore, caller, event};

const OPEN: &str = "'/' = {publish = ['anyone'], subscribe = ['anyone']}";

async fn start(store: &Arc<MemoryStore>) -> Gateway {
    common::start(store.clone(), common::site(OPEN, Vec::new()))
        .await
        .0
}

fn session(gateway: &Gateway, who: &str) -> Session {
    gateway
        .control()
        .session(caller(gateway, &format!("chat:{who}@here")))
}

fn long_poll(channel: &str) -> Query {
    Query {
        scope: Scope::tree(channel.parse().unwrap()),
        audience: Audience::Broadcast,
        filter: Filter::default(),
        after: None,
        limit: 9,
        wait: Duration::from_secs(55),
    }
}

#[tokio::test]
async fn a_waiting_reader_gets_the_first_event_below_its_channel() {
    let gateway = start(&Arc::default()).await;
    let alice = session(&gateway, "alice");
    let query = long_poll("help");
    let mut reading = control::history::read(&alice, &query).boxed();
    for channel in ["other", "help/printers"] {
        tokio::task::yield_now().await;
        assert!((&mut reading).now_or_never().is_none());
        let draft = Draft {
            content: Content {
                text: channel.into(),
                ..Content::default()
            },
            ..Draft::default()
        };
        control::history::publish(&alice, &channel.parse().unwrap(), draft, b"key")
            .await
            .unwrap();
    }
    let found = tokio::time::timeout(query.wait / 2, reading)
        .await
        .unwrap()
        .unwrap();
    assert_eq!(
        Vec::from_iter(found.entries.iter().map(|entry| &entry.event.content.text)),
        ["help/printers"]
    );
}

#[tokio::test]
async fn a_waiting_reader_who_loses_the_right_is_told_without_any_event() {
    let gateway = start(&Arc::default()).await;
    let alice = session(&gateway, "alice");
    let query = long_poll("help");
    let mut reading = control::history::read(&alice, &query).boxed();
    assert!((&mut reading).now_or_never().is_none());
    let closed = common::site(&format!("{OPEN}\nhelp.subscribe = ['bob']"), Vec::new());
    gateway
        .reconfigure(closed, &TokenFiles::default(), &[])
        .await
        .unwrap();
    assert!(matches!(
        reading.now_or_never(),
        Some(Err(ReadError::Denied(_)))
    ));
}

#[tokio::test]
async fn a_change_that_cannot_be_stored_takes_no_effect() {
    let store = Arc::default();
    let gateway = start(&store).await;
    let alice = session(&gateway, "alice");
    let request = |channel: &str| toml::from_str(&format!("channel = '{channel}'")).unwrap();
    let kept = control::subscriptions::subscribe(&alice, request("kept"))
        .await
        .unwrap()
        .id;
    store.fail_writes(Some(StoreError::Full));
    assert!(
        control::subscriptions::subscribe(&alice, request("new"))
            .await
            .is_err()
    );
    assert!(
        control::subscriptions::unsubscribe(&alice, kept)
            .await
            .is_err()
    );
    store.fail_writes(None);

    for gateway in [gateway, start(&store).await] {
        let held = control::subscriptions::own_subscriptions(&session(&gateway, "alice")).unwrap();
        assert_eq!(
            Vec::from_iter(held.iter().map(|subscription| subscription.id)),
            [kept]
        );
    }
}

#[tokio::test]
async fn one_search_of_history_looks_back_sixteen_pages_of_500_events() {
    // The first page holds one event more than the limit, which is 1 here.
    const REACH: usize = 2 + 16 * 500;
    let store = Arc::new(MemoryStore::default());
    let mut texts = vec!["too old", "just in reach"];
    texts.resize(REACH + 1, "filler");
    let events = texts.iter().map(|text| Arc::new(event("help", text)));
    let batch = Batch {
        events: events.collect(),
        ..Batch::default()
    };
    store.append(batch).unwrap().await.unwrap();

    let gateway = start(&store).await;
    let alice = session(&gateway, "alice");
    let scope = Scope::exact("help".parse().unwrap());
    let search = async |text: &str, through| {
        let filter = Filter {
            text: Some(text.into()),
            ..Filter::default()
        };
        control::history::read_back(&alice, &scope, Audience::Broadcast, &filter, through, 1)
            .await
            .unwrap()
    };

    assert_eq!(search("just in reach", None).await.entries.len(), 1);
    let cut_short = search("too old", None).await;
    assert!(cut_short.entries.is_empty());
    assert!(cut_short.older.is_some());
    assert_eq!(search("too old", cut_short.older).await.entries.len(), 1);
}
