//! What follows when a room refuses one of our stanzas.

use windrose_core::delivery::Outcome;

use super::Room;
use super::ids::Purpose;
use crate::client::exchange::Exchange;
use crate::stanza_error::{Condition, StanzaError};

/// This is more than one message has versions.
const MAX_REFUSED_MODERATIONS: usize = 128;
const IF_FORBIDDEN: &str = "give the gateway a voice in the room";

impl Room {
    pub(super) fn handle_refused_line(
        &mut self,
        id: &str,
        failure: &StanzaError,
        exchange: &mut Exchange,
    ) {
        // `not-acceptable` means that we are not in the room or, if we have just joined, what it
        // says.
        let may_be_outside = match failure.condition {
            Condition::NotAcceptable => self.is_first_refusal(id),
            Condition::NotFound | Condition::Unreachable | Condition::Unsupported => true,
            _ => false,
        };
        if may_be_outside {
            exchange.give_up(format!("the room has forgotten us: {failure}"));
        } else {
            exchange.refuse(id, failure, IF_FORBIDDEN);
        }
    }

    /// A room may refuse one kind of change for good, which must not hold up the messages behind it.
    pub(super) fn handle_refused_change(
        &mut self,
        id: &str,
        purpose: Purpose,
        failure: &StanzaError,
        exchange: &mut Exchange,
    ) {
        let may_be_outside = matches!(
            failure.condition,
            Condition::NotAcceptable | Condition::NotFound | Condition::Unsupported
        );
        let outcome = match purpose {
            _ if failure.is_temporary() => return self.handle_refused_line(id, failure, exchange),
            Purpose::Moderation => {
                self.refused_moderations.push_front(id.to_owned());
                self.refused_moderations.truncate(MAX_REFUSED_MODERATIONS);
                Outcome::Retry(format!(
                    "cannot moderate: {failure}; the room is told in words"
                ))
            }
            _ if may_be_outside && self.is_first_refusal(id) => {
                return exchange.give_up(format!("the room has forgotten us: {failure}"));
            }
            Purpose::Cleanup => return exchange.confirm(id),
            Purpose::Deletion if failure.condition == Condition::Forbidden => {
                return exchange.refuse(id, failure, IF_FORBIDDEN);
            }
            Purpose::Deletion | Purpose::Reaction => {
                Outcome::Undeliverable(format!("refused: {failure}"))
            }
        };
        exchange
            .unconfirmed
            .fail(exchange.now.instant, id, &outcome);
    }

    fn is_first_refusal(&mut self, id: &str) -> bool {
        self.suspect.replace(id.to_owned()).as_deref() != Some(id)
    }
}
