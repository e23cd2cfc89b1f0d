//! Changes of rights, and the readers who wait through them.

#![cfg(test)]

mod common;

use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use windrose_core::control::archive::{ArchiveQuery, Archived, Order, PageEnd};
use windrose_core::control::subscriptions::{Consent, SubscribeRequest};
use windrose_core::control::{self, ControlError, Session};
use windrose_core::gateway::Gateway;
use windrose_core::ingest::Draft;
use windrose_core::log::store::{Batch, Store, StoreError};
use windrose_core::log::{Query, ReadError};
use windrose_core::model::{Audience, Content, Cursor, Filter, Scope};
use windrose_core::policy::{EndpointError, TokenFiles};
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
        with_changes: false,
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
        let query = control::history::HistoryQuery {
            scope: &scope,
            audience: Audience::Broadcast,
            filter: &filter,
            through,
            limit: 1,
        };
        control::history::read_back(&alice, query).await.unwrap()
    };

    assert_eq!(search("just in reach", None).await.entries.len(), 1);
    let cut_short = search("too old", None).await;
    assert!(cut_short.entries.is_empty());
    assert!(cut_short.older.is_some());
    assert_eq!(search("too old", cut_short.older).await.entries.len(), 1);
}

#[tokio::test]
async fn an_archive_query_stops_after_much_that_does_not_fit_and_finds_a_time_without_a_search() {
    let store = Arc::new(MemoryStore::default());
    let now = jiff::Timestamp::now();
    let hours_ago = |hours| now - jiff::SignedDuration::from_hours(hours);
    let said = |text, hours, recipient: Option<&str>| {
        let mut event = event("help", text);
        event.time = hours_ago(hours);
        event.recipient = recipient.map(|name| name.parse().unwrap());
        Arc::new(event)
    };
    let mut events = vec![said("old", 5, None)];
    events.extend((0..20_100).map(|_| said("personal", 3, Some("bob"))));
    events.push(said("new", 1, None));
    let batch = Batch {
        events,
        ..Batch::default()
    };
    store.append(batch).unwrap().await.unwrap();

    let gateway = start(&store).await;
    let alice = session(&gateway, "alice");
    let read = async |query: ArchiveQuery| {
        let page = control::archive::read(&alice, &query).await.unwrap();
        let text = |entry: &Archived| match entry {
            Archived::Entry(rendition) => rendition.event.content.text.clone(),
            Archived::Tombstone(_) => "deleted".into(),
        };
        (
            Vec::from_iter(page.entries.iter().map(text)).join(" "),
            page.end,
        )
    };
    let backwards = ArchiveQuery::newest(Scope::tree("help".parse().unwrap()), 10);
    let forwards = ArchiveQuery {
        order: Order::OldestFirst,
        ..backwards.clone()
    };
    let complete = |text: &str| (text.to_owned(), PageEnd::Complete);

    let (texts, PageEnd::Interrupted(place)) = read(forwards.clone()).await else {
        panic!("the search has no bound");
    };
    assert_eq!(texts, "old");
    let from = Bound::Excluded(place);
    assert_eq!(
        read(ArchiveQuery {
            from,
            ..forwards.clone()
        })
        .await,
        complete("new")
    );

    let start = Some(hours_ago(2));
    assert_eq!(
        read(ArchiveQuery { start, ..forwards }).await,
        complete("new")
    );
    let end = Some(hours_ago(4));
    assert_eq!(
        read(ArchiveQuery { end, ..backwards }).await,
        complete("old")
    );
}

fn request(channel: &str, endpoint: &str, consent: Consent) -> SubscribeRequest {
    SubscribeRequest {
        consent,
        ..SubscribeRequest::new(channel.parse().unwrap(), endpoint.parse().ok())
    }
}

fn channels_held_by(session: &Session) -> Vec<String> {
    let held = control::subscriptions::own_subscriptions(session).unwrap();
    let mut channels: Vec<String> = held.iter().map(|it| it.scope.channel.to_string()).collect();
    channels.sort();
    channels
}

#[tokio::test]
async fn a_program_gets_what_the_rules_allow_and_only_at_its_owners_outlet() {
    let site = common::site(&format!("{OPEN}\nstaff.subscribe = ['bob']"), Vec::new());
    let (gateway, ..) = common::start(Arc::new(MemoryStore::default()), site).await;
    let alice = session(&gateway, "alice");
    let own = |channel| request(channel, "chat:alice@here?1", Consent::OwnProgram);
    let anothers = request("news", "chat:bob@here?1", Consent::OwnProgram);
    let requests = vec![own("help"), own("staff"), anothers, own("ops")];
    control::subscriptions::subscribe_all(&alice, requests)
        .await
        .unwrap();
    assert_eq!(channels_held_by(&alice), ["help", "ops"]);

    let bob = session(&gateway, "bob");
    control::subscriptions::unsubscribe_all(&bob, vec![own("ops")])
        .await
        .unwrap();
    control::subscriptions::unsubscribe_all(&alice, vec![own("help")])
        .await
        .unwrap();
    assert_eq!(channels_held_by(&alice), ["ops"]);
}

#[tokio::test]
async fn an_endpoint_that_has_agreed_gets_what_came_since_it_was_asked_and_keeps_one_subscription()
{
    let site = common::site(OPEN, Vec::new());
    let (gateway, port, mut outbox) = common::start(Arc::new(MemoryStore::default()), site).await;
    port.connected();
    let alice = session(&gateway, "alice");
    let draft = Draft {
        content: Content {
            text: "meanwhile".into(),
            ..Content::default()
        },
        ..Draft::default()
    };
    control::history::publish(&alice, &"help".parse().unwrap(), draft, b"key")
        .await
        .unwrap();
    let agreed = |channel| {
        let consent = Consent::Given {
            since: Cursor::START,
            until: jiff::Timestamp::MAX,
        };
        control::subscriptions::subscribe(&alice, request(channel, "chat:bot@there", consent))
    };
    agreed("help").await.unwrap();
    let window = outbox.recv().await.unwrap();
    assert_eq!(window.parcels[0].event.content.text, "meanwhile");
    agreed("ops").await.unwrap();
    assert_eq!(channels_held_by(&alice), ["ops"]);
}

#[tokio::test]
async fn a_refusal_keeps_its_cause() {
    let gateway = start(&Arc::default()).await;
    let unreachable = request("help", "fax:1", Consent::Ask);
    let refusal = control::subscriptions::subscribe(&session(&gateway, "alice"), unreachable).await;
    let Err(ControlError::Invalid(reason)) = refusal else {
        panic!("{refusal:?}");
    };
    assert!(matches!(
        reason.cause_as(),
        Some(EndpointError::UnknownScheme { .. })
    ));
}
