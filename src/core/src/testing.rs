//! Ready-made values for this workspace's own tests. Not part of the promised interface.

#![expect(clippy::unwrap_used, reason = "only tests call these")]

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;

use crate::desk::upkeep;
use crate::event::Handling;
use crate::{
    Address, Caller, Content, Digest, Event, EventId, Gateway, GatewayId, Leg, LinkSettings, Origin, Sender, Trail,
};

/// An event from the verified principal `alice`.
pub fn event(channel: &str, text: &str) -> Event {
    let id = EventId::generate();
    let trail = Trail::of_original(Digest::of(&[id.as_bytes()])).pass(GatewayId::generate()).unwrap();
    let (address, principal) = (Address::new("token", "alice"), "alice".parse().ok());
    Event {
        id,
        time: Timestamp::now(),
        channel: channel.parse().unwrap(),
        sender: Sender { address, principal, name: None, handle: None, verified: true },
        recipient: None,
        expires: None,
        content: Content { text: text.into(), ..Content::default() },
        origin: Origin { time: None, link: None, program: None, trail },
        handling: Handling::default(),
    }
}

/// The one leg of a link between `channel` and `remote`.
pub fn leg(channel: &str, remote: &str) -> Arc<Leg> {
    let table = json!({"adapter": "adapter", "channels": [channel], "remote": remote});
    serde_json::from_value::<LinkSettings>(table).unwrap().into_legs(&"link".parse().unwrap()).unwrap().remove(0)
}

/// Always the same.
pub fn gateway_id() -> GatewayId {
    serde_json::from_value(json!(1)).unwrap()
}

/// A caller whose protocol has proved an address.
pub fn caller(gateway: &Gateway, address: &str) -> Caller {
    gateway.core.state.read().directory.holder_of(address.parse().unwrap())
}

/// Routes an event as the log's follower does, and counts the destinations.
pub fn route(gateway: &Gateway, event: &Event) -> usize {
    let mut count = 0;
    gateway.core.state.read().route(event, |_| count += 1);
    count
}

/// Does the upkeep that would be due at `time`.
pub async fn tidy_at(gateway: &Gateway, time: Timestamp) {
    upkeep::tidy(&gateway.core, time).await.unwrap();
}
