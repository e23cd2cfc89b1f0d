//! The ids by which clients know a person in a room, under whatever nick (XEP-0421).

use windrose_core::log::SigningKey;
use windrose_core::model::{Digest, Party, Sender};

use super::address::RoomName;
use crate::xml::{Build, Element, element};

pub(super) const OCCUPANT_ID: &str = "urn:xmpp:occupant-id:0";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct OccupantId(Digest);

impl OccupantId {
    pub(super) fn element(self) -> Element {
        element("occupant-id", OCCUPANT_ID).with("id", self.0.to_string())
    }
}

/// A person has one id in a room, whichever protocol they speak by, and another in each other room.
#[derive(Clone)]
pub(super) struct OccupantIds(pub(super) SigningKey);

impl OccupantIds {
    pub(super) fn of_party(&self, room: &RoomName, party: Option<&Party>) -> OccupantId {
        let name = party.map(Party::to_string).unwrap_or_default();
        self.mark(room, "verified", &name, "")
    }

    pub(super) fn of_sender(&self, room: &RoomName, sender: &Sender) -> OccupantId {
        match sender.party() {
            Some(party) => self.of_party(room, Some(&party)),
            None => self.mark(room, "unverified", sender.address.as_str(), &sender.label()),
        }
    }

    fn mark(&self, room: &RoomName, standing: &str, name: &str, label: &str) -> OccupantId {
        let parts = ["occupant-id", room.channel.key(), standing, name, label];
        OccupantId(self.0.mark_parts(&parts.map(str::as_bytes)))
    }
}
