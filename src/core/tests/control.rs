//! Changes of rights, and the readers who wait through them.

#![cfg(test)]

mod common;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use windrose_core::control::{self, Session};
use windrose_core::gateway::Gateway;
use windrose_core::ingest::Draft;
use windrose_core::log::store::StoreError;
use windrose_core::log::{Query, ReadError};
use windrose_core::model::{Audience, Content, Filter, Scope};
use windrose_core::policy::TokenFiles;
use windrose_core::testing::{MemoryStore, caller};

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
