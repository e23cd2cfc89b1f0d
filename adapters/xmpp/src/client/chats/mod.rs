//! Sending events to people as chat, and reading what they answer.

mod ids;
mod incoming;
mod outgoing;
#[cfg(test)]
mod tests;

use tokio_xmpp::jid::BareJid;
use windrose_core::delivery::{Outcome, Parcel};
use windrose_core::model::{Address, Target};
use windrose_core::monitoring::LegHealth;
use windrose_core::policy::{EndpointError, ParsedEndpoint};

use self::outgoing::Outgoing;
use super::exchange::{Exchange, Incoming, StateMachine};
use super::messages::fence;
use crate::stanza::{has_type, sender};
use crate::stanza_error::StanzaError;
use crate::xml::Element;
use crate::{SCHEME, line};

pub(super) struct Chats {
    pub(super) server: BareJid,
    pub(super) account: BareJid,
}

pub(super) fn parse_endpoint(written: &str) -> Result<ParsedEndpoint, EndpointError> {
    match written.parse::<BareJid>() {
        Ok(jid) if jid.node().is_some() => Ok(ParsedEndpoint::plain(jid.into_inner())),
        _ => Err(EndpointError::malformed(
            "write an XMPP address as xmpp:NAME@DOMAIN, with no resource",
        )),
    }
}

impl StateMachine for Chats {
    fn handle_timer(&mut self, exchange: &mut Exchange) {
        exchange.settle(LegHealth::Up);
    }

    fn handle_stanza(&mut self, stanza: &Element, exchange: &mut Exchange) {
        if let Some(message) = incoming::read(stanza)
            && message.from.bare != self.account
        {
            exchange.to_take_in.push(Incoming::Chat(message.into()));
        }
        // Another server's bounce comes after the message was settled.
        if has_type(stanza, "error")
            && let Some(event) = stanza.attr("id").and_then(line::event_in_id)
            && let Some(from) = sender(stanza)
        {
            let person = Address::new(SCHEME, from.bare.as_str());
            let reason = format!("it bounced: {}", StanzaError::of(stanza));
            exchange.to_take_in.push(Incoming::LateBounce {
                person,
                event,
                reason,
            });
        }
    }

    fn handle_answer(&mut self, _: Result<&Element, StanzaError>, _: &mut Exchange) {}

    /// Nothing comes back from a person, so each message is followed by a question to our server.
    fn compose(&mut self, to: &Target, parcel: &Parcel, exchange: &mut Exchange) -> Vec<Element> {
        let Target::Endpoint(person) = to else {
            return Vec::new();
        };
        let outgoing = Outgoing {
            account: &self.account,
            person,
            parcel,
            exchange,
        };
        let with_fence = |message: Element| {
            let fence = fence(self.server.as_str(), message.attr("id").unwrap_or_default());
            [message, fence]
        };
        outgoing
            .messages()
            .into_iter()
            .flat_map(with_fence)
            .collect()
    }

    fn handle_refusal(&mut self, id: &str, failure: &StanzaError, exchange: &mut Exchange) {
        let why = format!("it bounced: {failure}");
        let outcome = if failure.is_temporary() {
            Outcome::Retry(why)
        } else {
            Outcome::Undeliverable(why)
        };
        exchange
            .unconfirmed
            .fail(exchange.now.instant, id, &outcome);
    }

    fn reset(&mut self) {}
}
