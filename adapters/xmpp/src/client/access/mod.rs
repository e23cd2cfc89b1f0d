//! Keeping a linked room or node from widening who reads a channel.
//!
//! [`Access`] works beside the machine that speaks in the remote, and has a question of its own. It
//! keeps to these:
//!
//! - The machine enters only after a probe has shown that the remote is there, or may be made.
//!   Joining a room, and on ejabberd publishing to a node, would otherwise make it.
//! - No parcel goes while a check is due or under way, or while the last one found the remote too
//!   open.
//! - A check of a remote of ours reads it, changes what differs, and reads it again. Only reading
//!   decides, since servers report success and failure loosely.

mod plan;
mod reasons;
mod record;
pub(super) mod requests;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use windrose_core::policy::Readership;
use windrose_core::runtime::Backoff;

use self::plan::{OwnerView, Planner};
pub(super) use self::reasons::too_open;
pub(super) use self::record::Record;
use self::record::{Affiliation, Ownership};
use self::requests::{Notification, affiliations_in, configuration_in, subscribers_in};
use super::exchange::{ANSWER_TIMEOUT, Exchange, Existence};
use super::remote::{Creation, RemoteId};
use crate::stanza_error::{Condition, StanzaError};
use crate::xml::Element;

/// A check makes at most this many rounds of changes. The second catches what happened during the
/// first.
const MAX_ROUNDS: usize = 3;
/// A held link is looked at again soon, since somebody is probably mending it.
const WHILE_HELD: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));

/// A shallow check is cheap enough to make before each window.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Depth {
    /// The check asks whether the room or node exists, and whether it is closed.
    Description,
    /// The check also asks who owns it and, if we do, whom it admits.
    Everything,
}

#[derive(Debug)]
enum Step {
    /// The machine has yet to enter.
    Outside,
    Probing,
    /// The machine is entering.
    Entering,
    Idle,
    Describing(Depth),
    ReadingConfiguration,
    /// The queue holds the requests for the lists that are still to be read.
    Listing(OwnerView, VecDeque<Element>),
    Changing(VecDeque<Element>),
}

const HELD: &str = "events are held until somebody creates it again, or `remote` names another";

/// Each text follows "the room" or "the node".
#[derive(Debug, thiserror::Error)]
enum MustNotCreate {
    #[error(
        "does not exist, and this link only reads it; have its publisher create it, or correct `remote`"
    )]
    OnlyRead,
    #[error("is gone, and is not the gateway's own; {HELD}")]
    NotOurs,
    #[error("is gone, and may have been destroyed by an owner; {HELD}")]
    Destroyed,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct CheckResult {
    /// If this is set, it says why no event may go there.
    pub(super) hold: Option<String>,
    pub(super) warnings: Vec<String>,
}

pub(super) struct Access {
    remote: RemoteId,
    creation: Creation,
    account: String,
    readership: Readership,
    record: Record,
    /// This is the record as the store has it, so that only a change is written.
    saved: Record,
    step: Step,
    /// This holds the id of the question that is open, and when its answer is overdue.
    question: Option<(String, Instant)>,
    /// This check starts as soon as none is under way.
    due: Option<Depth>,
    next_check: Option<Instant>,
    while_held: Backoff,
    /// The rounds of changes are counted, so that a check ends even if the server ignores them.
    rounds: usize,
    is_closed: bool,
    /// A remote that goes while our connection lasts was not lost in a restart of its server.
    was_seen_in_session: bool,
    result: Option<CheckResult>,
}

impl Access {
    pub(super) fn new(
        remote: RemoteId,
        creation: Creation,
        account: String,
        readership: Readership,
        record: Option<Record>,
    ) -> Self {
        let record = record.unwrap_or_default();
        Self {
            remote,
            creation,
            account,
            readership,
            saved: record.clone(),
            record,
            step: Step::Outside,
            question: None,
            due: None,
            next_check: None,
            while_held: WHILE_HELD,
            rounds: 0,
            is_closed: false,
            was_seen_in_session: false,
            result: None,
        }
    }

    /// There is none until the first check after entering has ended.
    pub(super) fn result(&self) -> Option<&CheckResult> {
        self.result.as_ref()
    }

    /// Returns whether the result rests on all that is known.
    pub(super) fn is_settled(&self) -> bool {
        matches!(self.step, Step::Idle) && self.due.is_none()
    }

    /// Returns whether the machine must wait for [`Self::probe`].
    pub(super) fn is_outside(&self) -> bool {
        matches!(self.step, Step::Outside | Step::Probing)
    }

    pub(super) fn is_due(&self, now: Instant) -> bool {
        match &self.question {
            Some((_, deadline)) => *deadline <= now,
            None => self.next_check.is_some_and(|time| time <= now),
        }
    }

    pub(super) fn is_waiting_for(&self, id: &str) -> bool {
        self.question.as_ref().is_some_and(|(asked, _)| asked == id)
    }

    /// Returns the record, if it has changed since it was last taken.
    pub(super) fn take_record(&mut self) -> Option<Record> {
        if self.record == self.saved {
            return None;
        }
        self.saved.clone_from(&self.record);
        Some(self.record.clone())
    }

    /// Time in which the server was behind, or away, does not count against the remote.
    pub(super) fn extend_deadlines(&mut self, delay: Duration) {
        if let Some((_, deadline)) = &mut self.question {
            *deadline += delay;
        }
    }

    pub(super) fn handle_readership(&mut self, readership: Readership) {
        if readership != self.readership {
            self.readership = readership;
            self.request(Depth::Everything);
        }
    }

    /// Parcels wait for this check. Only a room tells us when it is opened or gone, and even that
    /// may be on its way.
    pub(super) fn handle_parcels(&mut self) {
        if self.readership.holds_while_open || self.remote.node.is_some() {
            self.request(Depth::Description);
        }
    }

    pub(super) fn handle_stanza(&mut self, stanza: &Element) {
        match requests::notification_in(&self.remote, stanza) {
            Some(Notification::Changed) => self.request(Depth::Everything),
            Some(Notification::Destroyed) => self.record.ownership = Ownership::Destroyed,
            None => {}
        }
    }

    pub(super) fn handle_tick(&mut self, exchange: &mut Exchange) {
        if !self.is_due(exchange.now.instant) {
            return;
        }
        if self.question.is_some() {
            self.handle_answer(Err(StanzaError::timeout()), exchange);
        } else {
            self.next_check = None;
            self.request(Depth::Everything);
        }
    }

    /// The machine has left, and will start again.
    pub(super) fn reset(&mut self) {
        self.step = Step::Outside;
        self.question = None;
        self.next_check = None;
        self.result = None;
    }

    /// Asks whether the remote is there. If the machine may enter, its timer fires at once.
    pub(super) fn probe(&mut self, exchange: &mut Exchange) {
        self.ask(
            Step::Probing,
            "get",
            requests::description_request(&self.remote),
            exchange,
        );
        exchange.expect_answer();
    }

    /// Starts the check that is due. Call it after anything has happened.
    pub(super) fn advance(&mut self, exchange: &mut Exchange) {
        if matches!(self.step, Step::Entering) && exchange.health.can_send() {
            self.step = Step::Idle;
            self.request(Depth::Everything);
        }
        if matches!(self.step, Step::Idle)
            && let Some(depth) = self.due.take()
        {
            self.rounds = 0;
            self.describe(depth, exchange);
        }
    }

    pub(super) fn handle_answer(
        &mut self,
        answer: Result<&Element, StanzaError>,
        exchange: &mut Exchange,
    ) {
        self.question = None;
        let noun = self.remote.noun();
        match (std::mem::replace(&mut self.step, Step::Idle), answer) {
            (_, Err(failure)) if failure.is_temporary() => {
                exchange.give_up(format!(
                    "cannot reach the {noun}: {failure}; check `remote`"
                ));
            }
            (Step::Probing, answer) => self.handle_probe(answer, exchange),
            (Step::Describing(_), Err(failure)) if failure.is_missing() => {
                exchange.give_up(format!("the {noun} is gone"));
            }
            (Step::Describing(depth), answer) => {
                self.handle_description(depth, answer.ok(), exchange)
            }
            (Step::ReadingConfiguration, Ok(answer)) => {
                let view = OwnerView {
                    configuration: configuration_in(answer),
                    ..OwnerView::default()
                };
                self.continue_listing(view, requests::list_requests(&self.remote).into(), exchange);
            }
            (Step::Listing(mut view, rest), Ok(answer)) => {
                view.affiliations.extend(affiliations_in(answer));
                view.subscribers.extend(subscribers_in(answer));
                self.continue_listing(view, rest, exchange);
            }
            (Step::Listing(view, _), Err(failure)) if self.is_owner_in(&view) => {
                let hold =
                    format!("cannot list who is in the {noun}: {failure}; see the server's log");
                self.finish_check(
                    self.readership.holds_while_open.then_some(hold),
                    Vec::new(),
                    exchange,
                );
            }
            (Step::ReadingConfiguration | Step::Listing(..), Err(_)) => {
                self.finish_as_theirs(exchange)
            }
            (Step::Changing(rest), _) => self.continue_changing(rest, exchange),
            (step @ (Step::Outside | Step::Entering | Step::Idle), _) => self.step = step,
        }
    }

    fn request(&mut self, depth: Depth) {
        self.due = self.due.max(Some(depth));
    }

    fn ask(&mut self, step: Step, kind: &str, request: Element, exchange: &mut Exchange) {
        let id = exchange.request(kind, self.remote.jid.as_str(), request);
        self.question = Some((id, exchange.now.instant + ANSWER_TIMEOUT));
        self.step = step;
    }

    fn handle_probe(&mut self, answer: Result<&Element, StanzaError>, exchange: &mut Exchange) {
        exchange.existence = match answer {
            Err(failure) if failure.is_missing() => {
                if failure.condition == Condition::Gone {
                    self.record.ownership = Ownership::Destroyed;
                }
                if let Err(error) = self.prepare_creation(exchange) {
                    let noun = self.remote.noun();
                    return exchange.give_up(format!("the {noun} {error}"));
                }
                Existence::Missing
            }
            answer => {
                self.note_presence();
                let is_closed = answer.is_ok_and(|description| {
                    requests::is_described_as_closed(&self.remote, description)
                });
                Existence::Present {
                    can_shut_us_out: is_closed && self.record.ownership == Ownership::Theirs,
                }
            }
        };
        self.step = Step::Entering;
        exchange.wake_in(Duration::ZERO);
    }

    fn note_presence(&mut self) {
        self.was_seen_in_session = true;
        if matches!(
            self.record.ownership,
            Ownership::Unknown | Ownership::Destroyed
        ) {
            self.record.become_theirs();
        }
    }

    fn prepare_creation(&mut self, exchange: &mut Exchange) -> Result<(), MustNotCreate> {
        let has_other_owners = self
            .record
            .affiliations
            .values()
            .any(|affiliation| *affiliation == Affiliation::Owner);
        if self.record.ownership == Ownership::Ours
            && (self.was_seen_in_session || has_other_owners)
        {
            self.record.ownership = Ownership::Destroyed;
        }
        match self.record.ownership {
            Ownership::Unknown if self.creation == Creation::LeftToOthers => {
                // All that the node will hold is newer than the link.
                exchange.is_first_visit = false;
                return Err(MustNotCreate::OnlyRead);
            }
            // Release 0.1 kept no record, and the rooms that it made vanish when it leaves them.
            Ownership::Unknown if exchange.is_first_visit || self.remote.node.is_none() => {
                self.record.configuration = requests::creating_fields(&self.remote);
            }
            Ownership::Creating | Ownership::Ours => {}
            Ownership::Unknown | Ownership::Theirs => return Err(MustNotCreate::NotOurs),
            Ownership::Destroyed => return Err(MustNotCreate::Destroyed),
        }
        self.record.ownership = Ownership::Creating;
        self.record.gates.clear();
        // After a crash, nothing else would tell that the remote still lacks its configuration.
        exchange.must_save_first = true;
        Ok(())
    }

    fn describe(&mut self, depth: Depth, exchange: &mut Exchange) {
        self.ask(
            Step::Describing(depth),
            "get",
            requests::description_request(&self.remote),
            exchange,
        );
    }

    fn handle_description(
        &mut self,
        depth: Depth,
        description: Option<&Element>,
        exchange: &mut Exchange,
    ) {
        self.note_presence();
        let is_closed = description
            .is_some_and(|description| requests::is_described_as_closed(&self.remote, description));
        let has_changed = self.is_closed != is_closed;
        self.is_closed = is_closed;
        if depth == Depth::Everything || has_changed {
            self.ask(
                Step::ReadingConfiguration,
                "get",
                requests::configuration_request(&self.remote),
                exchange,
            );
        }
    }

    fn is_owner_in(&self, view: &OwnerView) -> bool {
        view.affiliations.get(&self.account) == Some(&Affiliation::Owner)
    }

    fn continue_listing(
        &mut self,
        view: OwnerView,
        mut requests: VecDeque<Element>,
        exchange: &mut Exchange,
    ) {
        match requests.pop_front() {
            Some(request) => self.ask(Step::Listing(view, requests), "get", request, exchange),
            None if self.is_owner_in(&view) => self.handle_view(&view, exchange),
            None => self.finish_as_theirs(exchange),
        }
    }

    fn handle_view(&mut self, view: &OwnerView, exchange: &mut Exchange) {
        let planner = Planner::new(
            &self.remote,
            &self.account,
            view,
            &self.record,
            &self.readership,
        );
        let requests = planner.requests(self.rounds > 0);
        if !requests.is_empty() && self.rounds < MAX_ROUNDS {
            self.record.bans = planner.bans();
            self.rounds += 1;
            return self.continue_changing(requests.into(), exchange);
        }
        let noun = self.remote.noun();
        let mut warnings = reasons::warnings(&self.remote, &self.readership, &planner);
        if !requests.is_empty() {
            warnings.push(format!(
                "the server refuses some of the gateway's changes to the {noun}; see its log"
            ));
        }
        let is_restricted = planner.is_restricted();
        let hold = (!is_restricted).then(|| {
            format!(
                "the server does not let the gateway close the {noun} to others, so events are held; see its log"
            )
        });
        if is_restricted {
            self.record = planner.snapshot();
        }
        self.finish_check(hold, warnings, exchange);
    }

    fn continue_changing(&mut self, mut requests: VecDeque<Element>, exchange: &mut Exchange) {
        match requests.pop_front() {
            Some(request) => self.ask(Step::Changing(requests), "set", request, exchange),
            None => self.describe(Depth::Everything, exchange),
        }
    }

    fn finish_as_theirs(&mut self, exchange: &mut Exchange) {
        self.record.become_theirs();
        let hold = if !self.readership.holds_while_open {
            None
        } else if self.record.was_ours {
            Some(reasons::taken_over(&self.remote))
        } else if !self.is_closed {
            Some(too_open(&self.remote))
        } else {
            None
        };
        self.finish_check(hold, Vec::new(), exchange);
    }

    fn finish_check(&mut self, hold: Option<String>, warnings: Vec<String>, exchange: &Exchange) {
        let wait = if hold.is_some() {
            Some(self.while_held.next_wait())
        } else {
            self.while_held.reset();
            self.readership.is_narrow.then_some(exchange.check_every)
        };
        self.next_check = wait.map(|wait| exchange.now.instant + wait);
        self.result = Some(CheckResult { hold, warnings });
    }
}
