//! Many endpoints that keep up, with the test as their adapter.

#![cfg(test)]

mod common;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use windrose_core::adapter::Port;
use windrose_core::control;
use windrose_core::delivery::{Outbox, Outcome, Window};
use windrose_core::gateway::Gateway;
use windrose_core::ingest::{Draft, Submission};
use windrose_core::log::store::Store;
use windrose_core::model::{Content, Target};
use windrose_core::policy::TokenFiles;
use windrose_core::testing::{MemoryStore, caller, fold_all_checkpoints};

const OPEN: &str = "'/' = {publish = ['anyone'], subscribe = ['anyone']}";
/// The clock is paused, so this passes only once nothing is left to do.
const QUIET: Duration = Duration::from_millis(200);

struct Site {
    gateway: Gateway,
    port: Port,
    outbox: Outbox,
}

impl Site {
    async fn start(store: &Arc<MemoryStore>) -> Self {
        let (gateway, port, outbox) =
            common::start(store.clone(), common::site(OPEN, Vec::new())).await;
        port.connected();
        Self {
            gateway,
            port,
            outbox,
        }
    }

    /// Subscribes `u0`, `u1` and so on, and lets them catch up.
    async fn with_readers(store: &Arc<MemoryStore>, count: usize) -> Self {
        let mut site = Self::start(store).await;
        for number in 0..count {
            site.subscribe(&format!("u{number}"), "help").await;
        }
        site.say("first").await;
        assert_eq!(site.delivered().await.len(), count);
        site
    }

    async fn subscribe(&self, reader: &str, channel: &str) {
        let address = format!("chat:{reader}@here");
        let session = self
            .gateway
            .control()
            .session(caller(&self.gateway, &address));
        let request = format!("channel = '{channel}'\nendpoint = '{address}'");
        control::subscriptions::subscribe(&session, toml::from_str(&request).unwrap())
            .await
            .unwrap();
    }

    async fn say(&self, text: &str) {
        self.say_on("help", text).await;
    }

    async fn say_on(&self, channel: &str, text: &str) {
        let draft = Draft {
            content: Content {
                text: text.into(),
                ..Content::default()
            },
            ..Draft::default()
        };
        let sender = caller(&self.gateway, "chat:sender@here");
        let submission = Submission::of(vec![draft]);
        self.port
            .publish(&sender, &channel.parse().unwrap(), submission)
            .await
            .unwrap();
        sleep(Duration::from_millis(1)).await;
    }

    async fn window(&mut self) -> Window {
        timeout(Duration::from_secs(60), self.outbox.recv())
            .await
            .unwrap()
            .unwrap()
    }

    /// Takes all that is offered until it is quiet, and gives each reader's texts.
    async fn delivered(&mut self) -> BTreeMap<String, Vec<String>> {
        let mut texts: BTreeMap<String, Vec<String>> = BTreeMap::new();
        while let Ok(Some(window)) = timeout(QUIET, self.outbox.recv()).await {
            let reader = reader_of(&window);
            for parcel in window.parcels {
                if !parcel.event.is_notice() {
                    texts
                        .entry(reader.clone())
                        .or_default()
                        .push(parcel.event.content.text.clone());
                }
                parcel.report(Outcome::Done);
            }
        }
        texts
    }
}

fn reader_of(window: &Window) -> String {
    let Target::Endpoint(address) = &window.to else {
        panic!("there is no link")
    };
    address.name().replace("@here", "")
}

async fn count_records(store: &MemoryStore, prefix: &str) -> usize {
    store.records(prefix.into()).await.unwrap().len()
}

#[tokio::test(start_paused = true)]
async fn those_who_keep_up_share_one_encoding() {
    let mut site = Site::with_readers(&Arc::default(), 3).await;
    site.say("second").await;
    let mut encodings = Vec::new();
    for number in 0..3 {
        encodings.push(*site.window().await.parcels[0].encode_once("form", || number));
    }
    assert_eq!(encodings, [0, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_revocation_holds_for_an_event_that_was_matched_before_it() {
    let mut site = Site::with_readers(&Arc::default(), 2).await;
    site.say("under way").await;
    let under_way = [site.window().await, site.window().await];
    site.say("queued").await;
    let narrowed = common::site(&format!("{OPEN}\nhelp.subscribe = ['u0']"), Vec::new());
    site.gateway
        .reconfigure(narrowed, &TokenFiles::default(), &[])
        .await
        .unwrap();
    for parcel in under_way.into_iter().flat_map(|window| window.parcels) {
        parcel.report(Outcome::Done);
    }
    site.say("later").await;
    let expected = BTreeMap::from([("u0".into(), vec!["queued".into(), "later".into()])]);
    assert_eq!(site.delivered().await, expected);
}

#[tokio::test(start_paused = true)]
async fn one_who_fails_or_falls_far_behind_gets_all_in_order() {
    for outcome in [Outcome::Done, Outcome::Retry("later".into())] {
        let mut site = Site::with_readers(&Arc::default(), 1).await;
        let texts: Vec<String> = (0..300).map(|number| format!("line {number}")).collect();
        site.say(&texts[0]).await;
        let first = site.window().await.parcels.remove(0);
        for text in &texts[1..] {
            site.say(text).await;
        }
        let done = usize::from(outcome == Outcome::Done);
        first.report(outcome);
        sleep(Duration::from_secs(1)).await;
        assert_eq!(site.delivered().await["u0"], texts[done..]);
    }
}

#[tokio::test(start_paused = true)]
async fn cursors_that_move_together_share_a_record_and_outlast_a_restart() {
    let store = Arc::default();
    let site = {
        let mut site = Site::with_readers(&store, 20).await;
        let own = store.records("endpoint/".into()).await.unwrap();
        for text in ["second", "third"] {
            site.say(text).await;
            assert_eq!(site.delivered().await.len(), 20);
        }
        assert_eq!(store.records("endpoint/".into()).await.unwrap(), own);
        assert_eq!(count_records(&store, "checkpoint/").await, 1);
        site
    };
    site.gateway.stop().await;

    let mut site = Site::start(&store).await;
    assert_eq!(site.delivered().await, BTreeMap::new());
    fold_all_checkpoints(&site.gateway).await;
    assert_eq!(count_records(&store, "checkpoint/").await, 0);
    site.gateway.stop().await;
    assert_eq!(Site::start(&store).await.delivered().await, BTreeMap::new());
}

#[tokio::test(start_paused = true)]
async fn those_who_hang_hold_a_bounded_number_of_large_events_and_small_ones_still_go() {
    let mut site = Site::with_readers(&Arc::default(), 30).await;
    site.say(&"x".repeat(1 << 20)).await;
    let mut hanging = Vec::new();
    while let Ok(Some(window)) = timeout(QUIET, site.outbox.recv()).await {
        hanging.push(window);
    }
    assert!((1..=12).contains(&hanging.len()), "{}", hanging.len());

    let answering = hanging.pop().unwrap();
    let reader = reader_of(&answering);
    answering
        .parcels
        .into_iter()
        .for_each(|parcel| parcel.report(Outcome::Done));
    site.say("small").await;
    loop {
        let window = site.window().await;
        if reader_of(&window) == reader {
            assert_eq!(window.parcels[0].event.content.text, "small");
            break;
        }
        hanging.push(window);
    }
    drop(hanging);
    sleep(Duration::from_secs(1)).await;
    let delivered = site.delivered().await;
    assert_eq!(delivered.len(), 30);
    assert!(
        delivered
            .values()
            .all(|texts| texts.ends_with(&["small".into()]))
    );
}

#[tokio::test(start_paused = true)]
async fn newcomers_who_hang_do_not_hold_up_a_large_event_for_one_who_answers() {
    let mut site = Site::with_readers(&Arc::default(), 1).await;
    let large = "x".repeat(1 << 20);
    let mut hanging = Vec::new();
    for number in 0..12 {
        let name = format!("new{number}");
        site.subscribe(&name, &name).await;
        sleep(QUIET).await;
        site.say_on(&name, &large).await;
        hanging.extend(site.outbox.try_recv());
    }
    assert!(hanging.len() > 1);

    site.say(&large).await;
    assert_eq!(site.delivered().await["u0"], [large]);
}

#[tokio::test(start_paused = true)]
async fn a_window_with_a_refusal_that_ends_during_a_stop_is_not_repeated() {
    let store = Arc::default();
    let mut site = Site::with_readers(&store, 1).await;
    for text in ["first", "refused", "taken"] {
        site.say(text).await;
    }
    site.window().await.parcels.remove(0).report(Outcome::Done);
    let [refused, taken]: [_; 2] = site.window().await.parcels.try_into().ok().unwrap();
    let report = async {
        sleep(QUIET).await;
        refused.report(Outcome::Undeliverable("no".into()));
        taken.report(Outcome::Done);
    };
    tokio::join!(site.gateway.stop(), report);

    let mut site = Site::start(&store).await;
    site.say("next").await;
    assert_eq!(site.delivered().await["u0"], ["next"]);
}
