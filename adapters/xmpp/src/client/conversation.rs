//! One room or node: its machine, the checks on who can read it, and the exchange that both write
//! to.

use std::time::Duration;

use windrose_core::delivery::{Outcome, Parcel};
use windrose_core::model::{Amendment, Target};
use windrose_core::monitoring::LegHealth;
use windrose_core::policy::Readership;

use super::access::{Access, Record};
use super::exchange::{CurrentTime, Exchange, StateMachine};
use crate::stanza::has_type;
use crate::stanza_error::StanzaError;
use crate::xml::{Element, serialize};

/// A conversation joins the state machine of one room or node to its access checks.
///
/// No parcel is composed while a check is due or under way. A parcel that cannot go is dropped
/// unreported, which makes the core offer it again.
pub(super) struct Conversation {
    machine: Box<dyn StateMachine>,
    /// Chats have no access checks, since each goes to one person.
    access: Option<Access>,
    /// These windows wait for a check. Each leg has at most one.
    parked: Vec<(Target, Vec<Parcel>)>,
    pub(super) exchange: Exchange,
}

impl Conversation {
    pub(super) fn new(
        machine: Box<dyn StateMachine>,
        access: Option<Access>,
        exchange: Exchange,
    ) -> Self {
        Self {
            machine,
            access,
            parked: Vec::new(),
            exchange,
        }
    }

    pub(super) fn health(&self) -> LegHealth {
        let access = match &self.access {
            Some(access) if self.exchange.health.can_send() => access,
            _ => return self.exchange.health.clone(),
        };
        match access.result() {
            None => LegHealth::Waiting,
            Some(result) => match &result.hold {
                Some(reason) => LegHealth::Held(reason.clone()),
                None => self.exchange.health.clone(),
            },
        }
    }

    pub(super) fn warnings(&self) -> &[String] {
        self.access
            .as_ref()
            .and_then(Access::result)
            .map_or(&[], |result| &result.warnings)
    }

    pub(super) fn take_record(&mut self) -> Option<Record> {
        self.access.as_mut()?.take_record()
    }

    pub(super) fn is_due(&self, now: CurrentTime) -> bool {
        self.exchange.is_timer_due(now.instant)
            || self.exchange.unconfirmed.is_overdue(now.instant)
            || self
                .access
                .as_ref()
                .is_some_and(|access| access.is_due(now.instant))
    }

    /// Time in which the server was behind, or away, does not count against the other side.
    pub(super) fn extend_deadlines(&mut self, delay: Duration) {
        self.exchange.extend_deadlines(delay);
        if let Some(access) = &mut self.access {
            access.extend_deadlines(delay);
        }
    }

    /// The stream is down, so the parcels are asked for again.
    pub(super) fn release_parcels(&mut self) {
        self.parked.clear();
        self.exchange.unconfirmed.release_parcels();
    }

    pub(super) fn handle_tick(&mut self, now: CurrentTime) {
        self.exchange.now = now;
        if self.exchange.unconfirmed.is_overdue(now.instant) {
            self.exchange
                .give_up("what we sent there has not arrived".into());
        } else if let Some(access) = &mut self.access {
            access.handle_tick(&mut self.exchange);
        }
        self.fire_timer();
        self.advance();
    }

    pub(super) fn handle_stanza(&mut self, now: CurrentTime, stanza: &Element) {
        self.exchange.now = now;
        let id = stanza.attr("id").unwrap_or_default();
        let failure = has_type(stanza, "error").then(|| StanzaError::of(stanza));
        let is_answer = stanza.name() == "iq"
            && self.handle_answer(id, failure.clone().map_or(Ok(stanza), Err));
        match failure {
            _ if is_answer => {}
            Some(failure) if self.exchange.unconfirmed.holds(id) => {
                self.machine
                    .handle_refusal(id, &failure, &mut self.exchange)
            }
            _ if stanza.name() != "iq" => {
                if let Some(access) = &mut self.access {
                    access.handle_stanza(stanza);
                }
                self.machine.handle_stanza(stanza, &mut self.exchange);
            }
            _ if self.exchange.unconfirmed.holds(id) => self.exchange.confirm(id),
            _ => {}
        }
        self.advance();
    }

    pub(super) fn handle_unreadable_answer(&mut self, now: CurrentTime, id: &str) {
        self.exchange.now = now;
        self.handle_answer(id, Err(StanzaError::unreadable()));
        self.advance();
    }

    pub(super) fn handle_readership(&mut self, now: CurrentTime, readership: Readership) {
        self.exchange.now = now;
        if let Some(access) = &mut self.access {
            access.handle_readership(readership);
        }
        self.advance();
    }

    /// A parcel that cannot go is dropped, which asks for it again.
    pub(super) fn handle_parcels(&mut self, now: CurrentTime, to: Target, parcels: Vec<Parcel>) {
        self.exchange.now = now;
        if !self.health().can_send() {
            return;
        }
        if let Some(access) = &mut self.access {
            access.handle_parcels();
        }
        // A worker that has stopped waiting hands its window over again.
        self.parked.retain(|(earlier, _)| *earlier != to);
        self.parked.push((to, parcels));
        self.advance();
    }

    /// Returns whether anybody was waiting for this answer.
    fn handle_answer(&mut self, id: &str, answer: Result<&Element, StanzaError>) -> bool {
        if let Some(access) = &mut self.access
            && access.is_waiting_for(id)
        {
            access.handle_answer(answer, &mut self.exchange);
            self.fire_timer();
            return true;
        }
        let was_asked = self.exchange.take_question(id);
        if was_asked {
            self.machine.handle_answer(answer, &mut self.exchange);
        }
        was_asked
    }

    fn fire_timer(&mut self) {
        let exchange = &mut self.exchange;
        if !exchange.is_timer_due(exchange.now.instant) {
            return;
        }
        if let Some(access) = self.access.as_mut().filter(|access| access.is_outside()) {
            access.probe(exchange);
        } else if exchange.take_unanswered() {
            self.machine
                .handle_answer(Err(StanzaError::timeout()), exchange);
        } else {
            self.machine.handle_timer(exchange);
        }
    }

    /// Every handler ends with this. A delivered parcel that it leaves unreported is the journal's to report.
    fn advance(&mut self) {
        self.check_and_send();
        if !self.machine.keeps_aliases() {
            for parcel in self.exchange.unconfirmed.take_delivered() {
                parcel.report(Outcome::Done);
            }
        }
    }

    /// Resets, starts a due check, and sends what may now go.
    fn check_and_send(&mut self) {
        if self.exchange.take_reset() {
            self.machine.reset();
            self.parked.clear();
            if let Some(access) = &mut self.access {
                access.reset();
            }
        }
        if let Some(access) = &mut self.access {
            access.advance(&mut self.exchange);
        }
        if let Some(access) = &self.access
            && !access.is_settled()
        {
            return;
        }
        let windows = std::mem::take(&mut self.parked);
        if !self.health().can_send() {
            let now = self.exchange.now.instant;
            self.exchange.unconfirmed.drop_unsent(now);
            return;
        }
        for (to, parcels) in windows {
            for parcel in parcels {
                self.send(&to, parcel);
            }
        }
        while let Some(stanza) = self.exchange.unconfirmed.poll_unsent(self.machine.window()) {
            self.exchange.to_send.push(stanza);
        }
    }

    fn send(&mut self, to: &Target, parcel: Parcel) {
        let exchange = &mut self.exchange;
        let stanzas = match parcel.event.amendment() {
            None => self.machine.compose(to, &parcel, exchange),
            Some(Amendment::Retraction { .. }) => {
                let retraction = self.machine.compose_retraction(&parcel, exchange);
                retraction.into_iter().collect()
            }
            // The other side may hold items that were never ours.
            Some(Amendment::Purge | Amendment::Policy) => Vec::new(),
        };
        let with_id = |stanza: &Element| {
            (
                stanza.attr("id").unwrap_or_default().to_owned(),
                serialize(stanza),
            )
        };
        let stanzas: Vec<_> = stanzas.iter().map(with_id).collect();
        let allowed_sizes = 1..=exchange.max_stanza_bytes;
        let all_fit = stanzas
            .iter()
            .all(|(_, bytes)| allowed_sizes.contains(&bytes.len()));
        if all_fit {
            exchange.unconfirmed.enter(
                exchange.now.instant,
                parcel,
                stanzas,
                &exchange.bookmark.arrived,
            );
        } else {
            let why = format!(
                "a stanza may hold {} bytes; see `max_stanza_bytes`",
                exchange.max_stanza_bytes
            );
            parcel.report(Outcome::Undeliverable(why));
        }
    }
}
