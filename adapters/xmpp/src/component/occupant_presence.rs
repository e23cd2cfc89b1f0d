//! The presence by which a room shows somebody to an occupant.

use tokio_xmpp::parsers::ns;

use super::address::Peer;
use super::occupant_ids::OccupantId;
use super::wire::stanza;
use crate::xml::{Build, Element, element};

pub(super) const NON_ANONYMOUS: &str = "100";
pub(super) const SELF: &str = "110";
pub(super) const NICK_ASSIGNED: &str = "210";
pub(super) const NICK_CHANGED: &str = "303";

/// The reason decides which status codes the room sends.
pub(super) enum LeaveReason {
    /// They left, perhaps with a status of their own.
    Chosen(Vec<Element>),
    Unreachable,
    /// The rules no longer let them read.
    Removed,
    RoomDeleted,
    /// They joined while the room hid its occupants' JIDs.
    Outdated,
    /// They act as if they were in the room, and are not.
    NeverJoined,
}

/// An occupant or a bridged author, as a room shows them.
pub(super) struct Appearance {
    /// This is the room's JID with their nick.
    pub(super) jid: String,
    pub(super) id: OccupantId,
    /// Other rights are the channel's, and are managed as a node's, so nobody is shown as having them.
    pub(super) is_owner: bool,
}

impl Appearance {
    /// A bridged author is no occupant, and so has no JID to show.
    pub(super) fn available(&self, occupant: Option<&Peer>, to: &Peer, codes: &[&str]) -> Element {
        let item = self
            .item(self.role())
            .with_optional("jid", occupant.map(Peer::to_string));
        self.presence(to, item, codes)
    }

    pub(super) fn renamed(
        &self,
        occupant: &Peer,
        nick: &str,
        to: &Peer,
        codes: &[&str],
    ) -> Element {
        let item = self
            .item(self.role())
            .with("jid", occupant.to_string())
            .with("nick", nick);
        self.presence(to, item, codes).with("type", "unavailable")
    }

    pub(super) fn departure(&self, to: &Peer, reason: &LeaveReason, own: Option<&str>) -> Element {
        let (codes, status): (&[&str], &[Element]) = match reason {
            LeaveReason::Chosen(status) => (&[], status),
            LeaveReason::Unreachable | LeaveReason::Outdated => (&["333"], &[]),
            LeaveReason::Removed => (&["321"], &[]),
            LeaveReason::RoomDeleted => (&[], &[]),
            LeaveReason::NeverJoined => (&["307", "333"], &[]),
        };
        let codes: Vec<&str> = codes.iter().copied().chain(own).collect();
        let mut presence = self.presence(to, self.item("none"), &codes);
        if matches!(reason, LeaveReason::RoomDeleted)
            && let Some(details) = presence.get_child_mut("x", ns::MUC_USER)
        {
            details.append_child(element("destroy", ns::MUC_USER));
        }
        presence
            .with("type", "unavailable")
            .with_children(status.iter().cloned())
    }

    fn role(&self) -> &'static str {
        if self.is_owner {
            "moderator"
        } else {
            "participant"
        }
    }

    fn item(&self, role: &str) -> Element {
        let affiliation = if self.is_owner { "owner" } else { "none" };
        element("item", ns::MUC_USER)
            .with("affiliation", affiliation)
            .with("role", role)
    }

    fn presence(&self, to: &Peer, item: Element, codes: &[&str]) -> Element {
        let codes = codes
            .iter()
            .map(|code| element("status", ns::MUC_USER).with("code", code));
        let details = element("x", ns::MUC_USER)
            .with_child(item)
            .with_children(codes);
        stanza("presence", &self.jid, to)
            .with_child(details)
            .with_child(self.id.element())
    }
}
