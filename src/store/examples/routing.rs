//! Measures what routing an event costs beside 100 unrelated subscriptions, and beside 100,000.
//!
//! `cargo run --release -p windrose-store --example routing`

#![expect(clippy::unwrap_used, reason = "a benchmark has nobody to report to")]

#[path = "../../core/tests/common/mod.rs"]
mod common;

use std::hint::black_box;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use serde_json::json;
use tempfile::TempDir;
use windrose_core::adapter::Port;
use windrose_core::control;
use windrose_core::delivery::{Outbox, Outcome};
use windrose_core::gateway::Gateway;
use windrose_core::ingest::{Draft, Submission};
use windrose_core::model::{Content, Event};
use windrose_core::testing::{caller, event, route};

/// The peak depends on the allocator, so this is the gateway's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const CHANNELS: usize = 100;
const ROUNDS: usize = 9;
const DELIVERIES: usize = 10_000;
const ROUTINGS: usize = 500_000;

/// Each channel that is published to has one subscriber. Every other subscription has its own
/// principal, channel and endpoint, which is the most memory that one can take.
struct Site {
    gateway: Gateway,
    port: Port,
    outbox: Outbox,
    events: Vec<Event>,
    _folder: TempDir,
}

impl Site {
    async fn with_unrelated(count: usize) -> Self {
        let folder = TempDir::new().unwrap();
        let (gateway, port, outbox) = common::start(
            std::sync::Arc::new(windrose_store::Sqlite::open(folder.path(), None).unwrap()),
            common::site(
                "'/' = {publish = ['anyone'], subscribe = ['anyone']}",
                Vec::new(),
            ),
        )
        .await;
        port.connected();
        let subscribe = |number: usize| {
            let address = format!("chat:person-{number}@here");
            let subscribe_request =
                serde_json::from_value(json!({"channel": channel(number), "endpoint": address}))
                    .unwrap();
            let session = gateway.control().session(caller(&gateway, &address));
            async move { control::subscriptions::subscribe(&session, subscribe_request).await }
        };
        for first in (0..CHANNELS + count).step_by(CHANNELS) {
            try_join_all((first..first + CHANNELS).map(subscribe))
                .await
                .unwrap();
        }
        let events = (0..CHANNELS)
            .map(|number| event(&format!("{}/printers", channel(number)), ""))
            .collect();
        Self {
            gateway,
            port,
            outbox,
            events,
            _folder: folder,
        }
    }

    /// Finding an event's destinations, and nothing else.
    fn time_routing(&self) -> Duration {
        let began = Instant::now();
        let found: usize = self
            .events
            .iter()
            .cycle()
            .take(ROUTINGS)
            .map(|event| route(&self.gateway, black_box(event)))
            .sum();
        assert_eq!(found, ROUTINGS);
        began.elapsed() / ROUTINGS as u32
    }

    /// From publishing to the adapter's report, with the rules and the sync.
    async fn time_delivery(&mut self) -> Duration {
        let (began, sender) = (Instant::now(), caller(&self.gateway, "chat:alice@here"));
        let publish = |event: &Event| {
            let draft = Draft {
                content: Content {
                    text: "Out of toner".into(),
                    ..Content::default()
                },
                ..Draft::default()
            };
            self.port
                .publish(&sender, &event.channel, Submission::of_one(draft, None))
        };
        for _ in 0..DELIVERIES / CHANNELS {
            try_join_all(self.events.iter().map(publish)).await.unwrap();
            let mut left = CHANNELS;
            while left > 0 {
                let parcels = self.outbox.recv().await.unwrap().parcels;
                left -= parcels.len();
                parcels
                    .into_iter()
                    .for_each(|parcel| parcel.report(Outcome::Done));
            }
        }
        began.elapsed() / DELIVERIES as u32
    }
}

fn channel(number: usize) -> String {
    format!("campus/building-{}/room-{number}", number % 50)
}

fn peak_resident_megabytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .unwrap();
    peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() * 1024 / 1_000_000
}

#[tokio::main]
async fn main() {
    let mut sites = [
        Site::with_unrelated(100).await,
        Site::with_unrelated(100_000).await,
    ];
    let mut times: [[Vec<Duration>; 2]; 2] = Default::default();
    for _ in 0..ROUNDS {
        for (index, site) in sites.iter_mut().enumerate() {
            times[0][index].push(site.time_routing());
            times[1][index].push(site.time_delivery().await);
        }
    }
    println!("median of {ROUNDS} rounds, for each event: beside 100, beside 100,000, ratio");
    for (name, rounds) in ["routing alone", "publish to delivery"]
        .into_iter()
        .zip(times)
    {
        let [few, many] = rounds.map(|mut rounds| *rounds.select_nth_unstable(ROUNDS / 2).1);
        println!(
            "{name:20} {few:>9.1?} {many:>9.1?} {:>6.2}",
            many.div_duration_f64(few)
        );
    }
    println!(
        "peak resident size, with both gateways: {} MB",
        peak_resident_megabytes()
    );
}
