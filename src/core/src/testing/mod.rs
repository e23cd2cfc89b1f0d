//! Ready-made values for this workspace's own tests. Not part of the promised interface.

#![expect(clippy::unwrap_used, reason = "only tests call these")]

mod golden;
mod memory_blobs;
mod memory_store;

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;

pub use self::golden::assert_golden;
pub use self::memory_store::MemoryStore;
use crate::control::upkeep;
use crate::delivery::{drop_outlived, fold_checkpoints};
use crate::gateway::Gateway;
use crate::model::{
    Address, Channel, Content, Cursor, DeletedMessage, Digest, Entry, Envelope, Event, EventId,
    EventKind, GatewayId, Leg, LinkSettings, MessageChange, Metadata, Origin, Sender, Trail,
};
use crate::policy::Caller;

/// An event from the verified principal `alice`.
pub fn event(channel: &str, text: &str) -> Event {
    let id = EventId::generate();
    let trail = Trail::of_original(Digest::of(&[id.as_bytes()]))
        .pass(GatewayId::generate())
        .unwrap();
    let address = Address::new("token", "alice");
    let principal = "alice".parse().ok();
    Event {
        id,
        kind: EventKind::Message,
        time: Timestamp::now(),
        channel: channel.parse().unwrap(),
        sender: Sender {
            address,
            principal,
            name: None,
            handle: None,
            verified: true,
        },
        recipient: None,
        expires: None,
        reply_to: None,
        content: Content {
            text: text.into(),
            ..Content::default()
        },
        origin: Origin::of(trail),
        metadata: Metadata::default(),
    }
}

/// Such an event that changes a message. Only a correction has words.
pub fn change(channel: &str, text: &str, change: MessageChange) -> Event {
    Event {
        kind: EventKind::Change(change),
        ..event(channel, text)
    }
}

/// The entry that tells of a message's deletion by its author.
pub fn deletion(channel: &str, envelope: Envelope) -> Event {
    let deleted = DeletedMessage {
        envelope,
        is_by_author: true,
        filters_passed: Vec::new(),
    };
    change(channel, "", MessageChange::Deletion(deleted.into()))
}

/// Such an event, at a place in the log.
pub fn entry(position: u64, channel: &str) -> Entry {
    Entry {
        cursor: Cursor::from_position(position),
        event: Arc::new(event(channel, "text")),
    }
}

/// The one leg of a link between `channel` and `remote`.
pub fn leg(channel: &str, remote: &str) -> Arc<Leg> {
    let table = json!({"adapter": "adapter", "channels": [channel], "remote": remote});
    serde_json::from_value::<LinkSettings>(table)
        .unwrap()
        .into_legs(&"link".parse().unwrap())
        .unwrap()
        .remove(0)
}

/// Always the same.
pub fn gateway_id() -> GatewayId {
    serde_json::from_value(json!(1)).unwrap()
}

/// A caller whose protocol has proved an address.
pub fn caller(gateway: &Gateway, address: &str) -> Caller {
    gateway
        .services
        .policy
        .read()
        .directory
        .holder_of(address.parse().unwrap())
}

/// Routes an event as the log's follower does, and counts the destinations.
pub fn route(gateway: &Gateway, event: &Event) -> usize {
    let mut count = 0;
    gateway
        .services
        .delivery
        .destinations
        .route(&gateway.services.policy.read(), event, |_| count += 1);
    count
}

/// Does the upkeep that would be due at `time`.
pub async fn tidy_at(gateway: &Gateway, time: Timestamp) {
    upkeep::tidy(&gateway.services, time).await.unwrap();
    drop_outlived(&gateway.services.log.records).await.unwrap();
}

/// Gives each cursor that is in a checkpoint its own record, as upkeep does with old ones.
pub async fn fold_all_checkpoints(gateway: &Gateway) {
    let services = &gateway.services;
    fold_checkpoints(&services.log.records, &services.policy, 0)
        .await
        .unwrap();
}

/// What must hold of a parser, whatever it is given.
#[derive(Clone, Copy)]
pub struct FuzzTarget {
    pub name: &'static str,
    pub check: fn(&[u8]),
    pub seeds: &'static [&'static [u8]],
}

impl FuzzTarget {
    /// Checks each seed with each one of its bytes left out. `tests/fuzz` goes further.
    pub fn check_near_seeds(&self) {
        for seed in self.seeds {
            (0..=seed.len()).for_each(|at| {
                (self.check)(&[&seed[..at], seed.get(at + 1..).unwrap_or_default()].concat())
            });
        }
    }
}

pub const FUZZ_TARGETS: [FuzzTarget; 2] = [
    FuzzTarget { name: "channel", check: check_channel, seeds: &["Help/Über/a%2Fb/ß".as_bytes()] },
    FuzzTarget {
        name: "html",
        check: |bytes| drop(crate::text::html::render(&String::from_utf8_lossy(bytes))),
        seeds: &[b"<blockquote><p>a<br><a href='http://b'>c</a></blockquote><pre>&lt;</pre><ul><li>d<img alt=e>"],
    },
];

fn check_channel(bytes: &[u8]) {
    let written = String::from_utf8_lossy(bytes);
    for channel in [written.parse(), Channel::from_foreign(&written)]
        .into_iter()
        .flatten()
    {
        assert_eq!(
            channel.to_string().parse::<Channel>().unwrap().key(),
            channel.key()
        );
        assert!(channel.truncated(1).contains(&channel));
    }
}

#[test]
fn fuzz_targets_hold_near_their_seeds() {
    FUZZ_TARGETS.iter().for_each(FuzzTarget::check_near_seeds);
}
