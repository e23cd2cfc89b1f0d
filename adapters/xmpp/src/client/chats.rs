//! Sending events to people as chat.

use tokio_xmpp::jid::BareJid;
use tokio_xmpp::parsers::ns;
use windrose_core::delivery::{Outcome, Parcel};
use windrose_core::model::{Address, Channel, Digest, Target};
use windrose_core::monitoring::LegHealth;
use windrose_core::policy::{EndpointError, ParsedEndpoint};

use super::exchange::{Exchange, Incoming, StateMachine};
use crate::stanza::{has_type, iq, sender};
use crate::stanza_error::StanzaError;
use crate::xml::{Build, Element, element};
use crate::{SCHEME, line};

pub(super) struct Chats {
    pub(super) server: BareJid,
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

    /// Another server's bounce comes after the message was settled.
    fn handle_stanza(&mut self, stanza: &Element, exchange: &mut Exchange) {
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

    /// Each message is followed by a question to the server, under the same id. A local bounce
    /// comes before its answer, so whichever comes first settles the message.
    fn compose(&mut self, to: &Target, parcel: &Parcel, exchange: &mut Exchange) -> Vec<Element> {
        let Target::Endpoint(address) = to else {
            return Vec::new();
        };
        let event = &parcel.event;
        let path = if event.recipient.is_some() {
            &Channel::root()
        } else {
            &parcel.path
        };
        let delivery = format!(
            "{}.{:016x}",
            event.id,
            Digest::of(&[address.as_str().as_bytes()]).short()
        );
        let with_query = |(part, line): (usize, &String)| {
            let id = exchange.iq_id(format_args!("{delivery}-{part}"));
            let query =
                iq("get", self.server.as_str(), &id).with_child(element("query", ns::DISCO_INFO));
            [
                line::message("chat", address.name(), &id, line, event),
                query,
            ]
        };
        line::write(event, path, exchange.max_stanza_bytes)
            .iter()
            .enumerate()
            .flat_map(with_query)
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
