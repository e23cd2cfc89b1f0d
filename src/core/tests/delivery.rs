//! Delivery, with the test as its adapter.

#![cfg(test)]

mod common;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use windrose_core::adapter::Port;
use windrose_core::control;
use windrose_core::control::backlog::BacklogAction;
use windrose_core::delivery::{Outbox, Outcome, Parcel};
use windrose_core::gateway::Gateway;
use windrose_core::ingest::{Accepted, Inbound, Refusal, Verdict};
use windrose_core::log::store::StoreError;
use windrose_core::model::{Channel, Content, Leg, LinkSettings};
use windrose_core::monitoring::LegHealth;
use windrose_core::testing::MemoryStore;
use windrose_core::testing::{caller, tidy_at};

/// The links `left` and `right` both carry the channel `help`.
struct Harness {
    gateway: Gateway,
    port: Port,
    outbox: Outbox,
    left: Arc<Leg>,
    right: Arc<Leg>,
}

impl Harness {
    async fn start(store: Arc<MemoryStore>) -> Self {
        let [left, right] = ["left", "right"].map(|link| {
            let settings: LinkSettings =
                toml::from_str("adapter = 'test'\nchannels = ['help']\nremote = 'r'").unwrap();
            settings
                .into_legs(&link.parse().unwrap())
                .unwrap()
                .remove(0)
        });
        let tables =
            "'/' = {publish = ['link:*'], subscribe = ['anyone']}\n'help/staff'.subscribe = []";
        let (gateway, port, outbox) = common::start(
            store,
            common::site(tables, vec![left.clone(), right.clone()]),
        )
        .await;
        Self {
            gateway,
            port,
            outbox,
            left,
            right,
        }
    }

    fn say(&self, leg: &Leg, path: &str, text: &str) -> Verdict {
        let content = Content {
            text: text.into(),
            ..Content::default()
        };
        self.port.take_in(
            leg,
            Inbound {
                path: path.parse().unwrap(),
                content,
                ..Inbound::default()
            },
        )
    }

    /// Says all of `texts` on the left, and then opens the right.
    async fn queue(&self, texts: &[&str]) {
        for text in texts {
            self.say(&self.left, "/", text).await.unwrap();
        }
        self.port.set_health(&self.right, &LegHealth::Up);
    }

    async fn window(&mut self) -> Vec<Parcel> {
        timeout(Duration::from_secs(60), self.outbox.recv())
            .await
            .unwrap()
            .unwrap()
            .parcels
    }

    /// Every text that is offered up to `last`. `outcome` answers each.
    async fn offered(
        &mut self,
        last: &str,
        mut outcome: impl FnMut(&str) -> Outcome,
    ) -> Vec<String> {
        let mut texts: Vec<String> = Vec::new();
        while texts.last().is_none_or(|text| text != last) {
            for parcel in self.window().await {
                texts.push(parcel.event.content.text.clone());
                parcel.report(outcome(&texts[texts.len() - 1]));
            }
        }
        texts
    }
}

#[tokio::test]
async fn an_event_goes_neither_back_nor_up_from_a_channel_with_its_own_readers() {
    let store = Arc::new(MemoryStore::default());
    let mut harness = Harness::start(store.clone()).await;
    harness.say(&harness.right, "/", "back").await.unwrap();
    harness
        .say(&harness.left, "Staff/pay", "private")
        .await
        .unwrap();
    harness
        .say(&harness.left, "printers", "open")
        .await
        .unwrap();
    harness.queue(&[]).await;
    let parcel = harness.window().await.remove(0);
    assert_eq!(
        (&*parcel.event.content.text, &parcel.path),
        ("open", &"printers".parse::<Channel>().unwrap())
    );
}

#[tokio::test]
async fn a_failure_keeps_the_order_and_a_dead_letter_lets_the_rest_go() {
    let store = Arc::new(MemoryStore::default());
    let mut harness = Harness::start(store.clone()).await;
    harness.queue(&["a", "b", "c"]).await;
    let first = harness.window().await.remove(0).event.id;
    let again = harness.window().await;
    assert_eq!(
        again
            .iter()
            .map(|parcel| parcel.event.id)
            .collect::<Vec<_>>(),
        [first]
    );
    again
        .into_iter()
        .for_each(|parcel| parcel.report(Outcome::Broken("closed".into())));
    let outcome = |text: &str| {
        if text == "b" {
            Outcome::Undeliverable("no".into())
        } else {
            Outcome::Done
        }
    };
    assert_eq!(harness.offered("c", outcome).await, ["a", "b", "c"]);
    harness.queue(&["d"]).await;
    assert_eq!(harness.offered("d", outcome).await, ["d"]);
}

#[tokio::test]
async fn a_stuck_destination_delays_no_other() {
    let store = Arc::new(MemoryStore::default());
    let mut harness = Harness::start(store.clone()).await;
    harness.queue(&["stuck"]).await;
    let _never_answered = harness.window().await;
    harness.port.set_health(&harness.left, &LegHealth::Up);
    harness.say(&harness.right, "/", "free").await.unwrap();
    assert_eq!(harness.offered("free", |_| Outcome::Done).await, ["free"]);
}

#[test]
fn a_long_backlog_outlasts_a_restart_and_what_was_done_stays_done() {
    let store = Arc::new(MemoryStore::default());
    let numbers: Vec<String> = (0..3000).map(|number| format!("{number:04}")).collect();
    let life = || tokio::runtime::Runtime::new().unwrap();
    life().block_on(async {
        let mut harness = Harness::start(store.clone()).await;
        harness.queue(&["done"]).await;
        harness.offered("done", |_| Outcome::Done).await;
        harness.port.disconnected("for the test");
        futures::future::try_join_all(
            numbers
                .iter()
                .map(|text| harness.say(&harness.left, "/", text)),
        )
        .await
        .unwrap();
        harness.gateway.stop().await;
    });
    life().block_on(async {
        let mut harness = Harness::start(store.clone()).await;
        harness.queue(&[]).await;
        assert_eq!(harness.offered("2999", |_| Outcome::Done).await, numbers);
    });
}

#[tokio::test]
async fn our_own_trail_is_refused() {
    let store = Arc::new(MemoryStore::default());
    let mut harness = Harness::start(store.clone()).await;
    harness.queue(&["hello"]).await;
    let trail = Some(harness.window().await.remove(0).event.origin.trail.clone());
    assert_eq!(
        harness
            .port
            .take_in(
                &harness.left,
                Inbound {
                    trail,
                    ..Inbound::default()
                }
            )
            .await,
        Err(Refusal::Echo)
    );
}

#[tokio::test]
async fn a_loop_that_strips_the_trail_is_broken() {
    let store = Arc::new(MemoryStore::default());
    let mut harness = Harness::start(store.clone()).await;
    harness.queue(&["hello"]).await;
    let mut laps = 0;
    while let Some(parcel) = harness
        .window()
        .await
        .pop()
        .filter(|parcel| parcel.event.content.text != "end")
    {
        laps += 1;
        let wrapped = format!("<bridge> {}", parcel.event.content.text);
        harness
            .queue(&[&[&*wrapped][..], &["end"][..usize::from(laps == 14)]].concat())
            .await;
        parcel.report(Outcome::Done);
        assert!(laps <= 14);
    }
    assert_eq!(laps, 14);
}

#[tokio::test]
async fn upkeep_removes_ended_leases_and_what_was_never_confirmed() {
    let store = Arc::new(MemoryStore::default());
    let harness = Harness::start(store.clone()).await;
    let session = harness
        .gateway
        .control()
        .session(caller(&harness.gateway, "chat:alice@here"));
    for request in [
        "channel = 'kept'",
        "channel = 'leased'\nlease = 7200",
        "channel = 'a'\nendpoint = 'chat:stranger@there'",
    ] {
        control::subscriptions::subscribe(&session, toml::from_str(request).unwrap())
            .await
            .unwrap();
    }
    for (hours, left) in [(1, 3), (3, 1)] {
        tidy_at(
            &harness.gateway,
            jiff::Timestamp::now() + Duration::from_secs(hours * 3600),
        )
        .await;
        assert_eq!(
            control::subscriptions::list(&session, &Channel::root(), None, None)
                .unwrap()
                .items
                .len(),
            left
        );
    }
}

#[tokio::test]
async fn a_subscription_that_starts_amid_traffic_gets_all_after_its_cursor() {
    let store = Arc::new(MemoryStore::default());
    let mut harness = Harness::start(store.clone()).await;
    harness.port.connected();
    let session = harness
        .gateway
        .control()
        .session(caller(&harness.gateway, "chat:alice@here"));
    let subscribing = tokio::spawn(async move {
        control::subscriptions::subscribe(
            &session,
            toml::from_str("channel = 'help'\nendpoint = 'chat:alice@here'").unwrap(),
        )
        .await
    });
    let mut cursors = Vec::new();
    let mut say = async || {
        let Ok(Accepted::Stored(receipts)) = harness.say(&harness.left, "/", "hello").await else {
            panic!("it was refused")
        };
        cursors.push(receipts[0]);
    };
    while !subscribing.is_finished() {
        say().await;
    }
    say().await;
    let since = serde_json::to_value(subscribing.await.unwrap().unwrap()).unwrap()["cursor"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    let first_due = cursors
        .iter()
        .find(|receipt| receipt.cursor > since)
        .unwrap();
    assert_eq!(harness.window().await[0].event.id, first_due.id);
}

#[tokio::test]
async fn a_pause_ends_with_its_endpoint() {
    let store = Arc::new(MemoryStore::default());
    let harness = Harness::start(store.clone()).await;
    let session = harness
        .gateway
        .control()
        .session(caller(&harness.gateway, "chat:admin@here"));
    let request = "channel = 'a'\nendpoint = 'chat:stranger@there'";
    let id = control::subscriptions::subscribe(&session, toml::from_str(request).unwrap())
        .await
        .unwrap()
        .id;
    let mut outbox = harness.outbox;
    harness.port.connected();
    outbox
        .recv()
        .await
        .unwrap()
        .parcels
        .into_iter()
        .for_each(|code| code.report(Outcome::Done));
    control::backlog::change(&session, "chat:stranger@there".into(), BacklogAction::Pause)
        .await
        .unwrap();
    control::subscriptions::unsubscribe(&session, id)
        .await
        .unwrap();
    let forgotten = async {
        while !control::backlog::list(&session)
            .await
            .unwrap()
            .items
            .is_empty()
        {
            tidy_at(
                &harness.gateway,
                jiff::Timestamp::now() + Duration::from_secs(3 * 3600),
            )
            .await;
        }
    };
    timeout(Duration::from_secs(60), forgotten).await.unwrap();
    control::subscriptions::subscribe(&session, toml::from_str(request).unwrap())
        .await
        .unwrap();
    assert!(
        control::backlog::list(&session)
            .await
            .unwrap()
            .items
            .iter()
            .all(|destination| !destination.paused)
    );
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_that_cannot_be_stored_keeps_its_event_waiting() {
    let store = Arc::new(MemoryStore::default());
    let mut harness = Harness::start(store.clone()).await;
    harness.queue(&["refused"]).await;
    let parcel = harness.window().await.remove(0);
    store.fail_writes(Some(StoreError::Full));
    parcel.report(Outcome::Undeliverable("no".into()));
    tokio::time::sleep(Duration::from_secs(1)).await;
    store.fail_writes(None);
    assert_eq!(harness.window().await[0].event.content.text, "refused");
}
