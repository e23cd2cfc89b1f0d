//! Ready-made values for this workspace's own tests. Not part of the promised interface.

#![expect(clippy::unwrap_used, reason = "only tests call these")]

use jiff::Timestamp;

use crate::{Address, Content, Digest, Event, EventId, GatewayId, LegId, Origin, Sender, Trail};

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
        origin: Origin { time: None, link: None, trail },
    }
}

pub fn leg_id(name: &str) -> LegId {
    LegId(name.into())
}
