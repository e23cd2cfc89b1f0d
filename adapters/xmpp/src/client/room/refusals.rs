//! What follows when a room refuses one of our stanzas.

use std::collections::VecDeque;

use windrose_core::delivery::Outcome;

use super::Room;
use super::ids::Purpose;
use crate::client::exchange::Exchange;
use crate::stanza_error::{Condition, StanzaError};

/// This is more than one message has versions, and than a room has links.
const MAX_REMEMBERED: usize = 128;
const IF_FORBIDDEN: &str = "give the gateway a voice in the room";

impl Room {
    pub(super) fn handle_refused_line(
        &mut self,
        id: &str,
        failure: &StanzaError,
        exchange: &mut Exchange,
    ) {
        if failure.condition == Condition::Unreachable || self.may_be_outside(id, failure) {
            join_again(failure, exchange);
        } else if is_said_to_outsiders(failure) && !failure.is_temporary() {
            // A correction of what the room has deleted ends here. As new words it would undo that deletion.
            fail(id, &undeliverable(failure), exchange);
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
        if failure.is_temporary() {
            return self.handle_refused_line(id, failure, exchange);
        }
        if failure.condition == Condition::NotFound {
            return self.handle_missing_target(id, exchange);
        }
        if self.may_be_outside(id, failure) {
            return join_again(failure, exchange);
        }
        match purpose {
            Purpose::Moderation => {
                remember(&mut self.refused_moderations, id);
                let why = format!("cannot moderate: {failure}; the room is told in words");
                fail(id, &Outcome::Retry(why), exchange);
            }
            Purpose::Cleanup => exchange.confirm(id),
            Purpose::Deletion if failure.condition == Condition::Forbidden => {
                exchange.refuse(id, failure, IF_FORBIDDEN);
            }
            Purpose::Deletion | Purpose::Reaction => fail(id, &undeliverable(failure), exchange),
        }
    }

    /// Either the message is gone, which leaves nothing to do, or the room is. A ping tells which.
    fn handle_missing_target(&mut self, id: &str, exchange: &mut Exchange) {
        if self.suspects.iter().any(|suspect| suspect == id) {
            return exchange.confirm(id);
        }
        self.without_target = Some(id.to_owned());
        self.ping(exchange);
    }

    pub(super) fn handle_ping_answer(
        &mut self,
        failure: Option<StanzaError>,
        exchange: &mut Exchange,
    ) {
        let change = self.without_target.take();
        match failure.filter(|failure| failure.condition != Condition::Unsupported) {
            Some(failure) => {
                if let Some(id) = change {
                    remember(&mut self.suspects, &id);
                }
                join_again(&failure, exchange);
            }
            None => {
                if let Some(id) = change {
                    exchange.confirm(&id);
                }
                exchange.check_later();
            }
        }
    }

    /// We join again once for each stanza. A second refusal is about the stanza itself.
    fn may_be_outside(&mut self, id: &str, failure: &StanzaError) -> bool {
        is_said_to_outsiders(failure) && remember(&mut self.suspects, id)
    }
}

/// A room says the first to somebody who is not in it. The others come when the room, or its service, is gone.
fn is_said_to_outsiders(failure: &StanzaError) -> bool {
    matches!(
        failure.condition,
        Condition::NotAcceptable | Condition::NotFound | Condition::Unsupported
    )
}

/// Returns whether the id is new.
fn remember(ids: &mut VecDeque<String>, id: &str) -> bool {
    let is_new = ids.iter().all(|known| known != id);
    if is_new {
        ids.push_front(id.to_owned());
        ids.truncate(MAX_REMEMBERED);
    }
    is_new
}

fn join_again(failure: &StanzaError, exchange: &mut Exchange) {
    exchange.give_up(format!("the room has forgotten us: {failure}"));
}

fn undeliverable(failure: &StanzaError) -> Outcome {
    Outcome::Undeliverable(format!("refused: {failure}"))
}

fn fail(id: &str, outcome: &Outcome, exchange: &mut Exchange) {
    exchange.unconfirmed.fail(exchange.now.instant, id, outcome);
}
