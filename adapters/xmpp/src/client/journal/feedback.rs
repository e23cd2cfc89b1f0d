//! Telling people that what they sent was not relayed.

use std::time::Duration;

use tokio_xmpp::parsers::ns;
use windrose_core::runtime::RateLimit;

use crate::client::messages::AUTOMATIC;
use crate::error_reply::ErrorReply;
use crate::peer::Peer;
use crate::trail::WINDROSE;
use crate::xml::{Build, Element, element, serialize};

const PERIOD: Duration = Duration::from_secs(60);
const MOST_TO_ONE: u32 = 10;
/// Servers limit an account's rate, and deliveries need most of it.
const MOST_TO_ALL: u32 = 60;

/// Each method gives the stanzas to send, and none once too many have gone.
pub(super) struct Feedback {
    to_one: RateLimit<Peer>,
    to_all: RateLimit<()>,
}

impl Feedback {
    pub(super) fn new() -> Self {
        Self {
            to_one: RateLimit::new(MOST_TO_ONE, PERIOD),
            to_all: RateLimit::new(MOST_TO_ALL, PERIOD),
        }
    }

    /// An error would not do here, since a room may take it for a sign that we are gone.
    pub(super) fn to_occupant(&self, occupant: &Peer, text: &str) -> Vec<Vec<u8>> {
        let message = element("message", ns::JABBER_CLIENT)
            .with("type", "chat")
            .with("to", occupant.to_string())
            .with_child(element("body", ns::JABBER_CLIENT).with_text(text))
            .with_child(element("x", ns::MUC_USER))
            .with_child(element(AUTOMATIC, WINDROSE));
        self.limited(occupant.clone(), &message)
    }

    /// A client shows an error beside the message that it concerns, and no program answers one.
    pub(super) fn to_person(
        &self,
        person: &Peer,
        id: Option<&str>,
        error: ErrorReply,
    ) -> Vec<Vec<u8>> {
        let message = element("message", ns::JABBER_CLIENT)
            .with("to", person.to_string())
            .with_optional("id", id);
        self.limited(person.without_resource(), &error.into_stanza(message))
    }

    fn limited(&self, to: Peer, message: &Element) -> Vec<Vec<u8>> {
        let is_admitted = self.to_one.admits(to) && self.to_all.admits(());
        Vec::from_iter(is_admitted.then(|| serialize(message)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_occupant_cannot_use_up_what_the_others_are_told() {
        let feedback = Feedback::new();
        let told = |nick: &str, times| {
            let occupant = Peer::parse(&format!("help@rooms/{nick}")).unwrap();
            let sent = (0..times).flat_map(|_| feedback.to_occupant(&occupant, "no"));
            sent.count()
        };
        assert_eq!((told("mallory", 100), told("bob", 1)), (10, 1));
    }
}
