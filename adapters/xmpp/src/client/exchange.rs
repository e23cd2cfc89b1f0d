//! The state that rooms and nodes have in common: one question at a time, a timer, and unconfirmed
//! parcels.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use windrose_core::delivery::{Outcome, Parcel};
use windrose_core::ingest::{Inbound, InboundChangeKind};
use windrose_core::model::{Address, Alias, Channel, Digest, EventId, MessageName, Target, Trail};
use windrose_core::monitoring::LegHealth;
use windrose_core::policy::Claim;
use windrose_core::runtime::Backoff;

use super::bookmark::Bookmark;
use super::chat_message::ChatMessage;
use super::unconfirmed::{self, Unconfirmed};
use crate::peer::Peer;
use crate::stanza::iq;
use crate::stanza_error::{Condition, ErrorType, StanzaError};
use crate::xml::{Build, Element, serialize};

/// Some servers never answer some requests.
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(15));

#[derive(Debug, Clone, Copy)]
pub(super) struct CurrentTime {
    pub(super) instant: Instant,
    pub(super) time: Timestamp,
}

/// A state machine speaks the protocol of one room or node. It touches no socket and no clock.
pub(super) trait StateMachine: Send {
    /// This is called when the timer fires, which it also does once at the start.
    fn handle_timer(&mut self, exchange: &mut Exchange);

    /// Handles a message or presence from the room or node.
    fn handle_stanza(&mut self, stanza: &Element, exchange: &mut Exchange);

    /// Handles the answer to the question that [`Exchange::ask`] sent.
    fn handle_answer(&mut self, answer: Result<&Element, StanzaError>, exchange: &mut Exchange);

    /// Returns the stanzas that carry a parcel. Each needs an id that is the same on a repeat.
    fn compose(&mut self, to: &Target, parcel: &Parcel, exchange: &mut Exchange) -> Vec<Element>;

    /// This is like [`Self::compose`], for an amendment that says that an item is gone.
    fn compose_retraction(&mut self, _: &Parcel, _: &mut Exchange) -> Option<Element> {
        None
    }

    /// Returns whether a parcel is done only once all that came in before its arrival is stored, its alias included.
    fn keeps_aliases(&self) -> bool {
        false
    }

    /// Returns how many composed stanzas may be in flight at once.
    fn window(&self) -> usize {
        usize::MAX
    }

    /// One of those stanzas was refused, or never arrived.
    fn handle_refusal(&mut self, id: &str, failure: &StanzaError, exchange: &mut Exchange);

    /// Forgets all that it knows of the other side. The timer starts it again.
    fn reset(&mut self);
}

/// A room, a node or a chat brings these, and the journal stores them in order.
#[derive(Debug, Clone)]
pub(super) enum Incoming {
    Message(Box<Inbound>),
    /// `tell` is the occupant who is to hear of a refusal.
    Correction {
        inbound: Box<Inbound>,
        tell: Option<Peer>,
    },
    Change(Box<RoomChange>),
    /// This occupant is to be told that their words cannot be relayed.
    Encrypted(Peer),
    /// This occupant has written to the gateway in private, and is to be told that nobody reads that.
    Private(Peer),
    /// A message had nothing but a fallback, and so is refused.
    OnlyFallback {
        tell: Option<Peer>,
    },
    /// A room has given an id to one of our lines.
    Alias {
        event: EventId,
        alias: Alias,
    },
    Chat(Box<ChatMessage>),
    /// Without an item, all items are retracted.
    Retraction {
        path: Channel,
        item: Option<String>,
    },
    /// A chat message bounced after it had been reported as done.
    LateBounce {
        person: Address,
        event: EventId,
        reason: String,
    },
}

/// A reaction or a deletion in a room.
#[derive(Debug, Clone)]
pub(super) struct RoomChange {
    /// It concerns the first of these that is known.
    pub(super) targets: Vec<MessageName>,
    pub(super) kind: InboundChangeKind,
    pub(super) author: Option<Claim>,
    pub(super) occupant: Option<Digest>,
    pub(super) native_id: Option<Digest>,
    pub(super) trail: Option<Trail>,
    /// This occupant is to hear of a refusal.
    pub(super) tell: Option<Peer>,
}

/// The last probe of a room or node showed this.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Existence {
    /// It is not there, and the machine is to make it.
    Missing,
    Present {
        /// It is somebody else's, and only for those whom they let in.
        can_shut_us_out: bool,
    },
}

/// All exchanges of a session keep to these limits.
#[derive(Debug, Clone, Copy)]
pub(super) struct Limits {
    pub(super) max_stanza_bytes: usize,
    /// A room or node can forget us without a word, so we ask this often.
    pub(super) check_every: Duration,
}

/// An exchange holds what a state machine is told, and what it wants done.
///
/// At most one question is open, and setting the timer closes it. The session sets `now` before
/// each call and drains the outputs after it. While `must_save_first` is set, nothing in `to_send`
/// may leave before the bookmark is on disk.
pub(super) struct Exchange {
    pub(super) now: CurrentTime,
    pub(super) bookmark: Bookmark,
    /// Until the link's first catching up is over, all that the other side holds is old.
    pub(super) is_first_visit: bool,
    pub(super) existence: Existence,
    pub(super) unconfirmed: Unconfirmed,
    pub(super) health: LegHealth,
    pub(super) to_send: Vec<Vec<u8>>,
    /// What is to be sent must wait until the bookmark is on disk.
    pub(super) must_save_first: bool,
    pub(super) to_take_in: Vec<Incoming>,
    /// The other side no longer had all that we missed.
    pub(super) found_gap: bool,
    pub(super) max_stanza_bytes: usize,
    pub(super) check_every: Duration,
    /// This ends each of our IQs' ids, so that the answer finds its way here.
    index: usize,
    question: Option<String>,
    questions_asked: u64,
    timer: Instant,
    /// The timer is for an answer that has not come.
    is_expecting: bool,
    retry: Backoff,
    must_reset: bool,
}

impl Exchange {
    pub(super) fn new(
        index: usize,
        bookmark: Option<Bookmark>,
        limits: Limits,
        now: CurrentTime,
    ) -> Self {
        Self {
            now,
            is_first_visit: bookmark.is_none(),
            bookmark: bookmark.unwrap_or_else(|| Bookmark::starting_at(now.time)),
            existence: Existence::Missing,
            unconfirmed: Unconfirmed::default(),
            health: LegHealth::Waiting,
            to_send: Vec::new(),
            must_save_first: false,
            to_take_in: Vec::new(),
            found_gap: false,
            max_stanza_bytes: limits.max_stanza_bytes,
            check_every: limits.check_every,
            index,
            question: None,
            // An answer to an earlier session must not pass for one to this.
            questions_asked: now.time.as_microsecond().cast_unsigned(),
            timer: now.instant,
            is_expecting: false,
            retry: RETRY,
            must_reset: false,
        }
    }

    /// Returns the index of the exchange that an IQ's id belongs to.
    pub(super) fn index_in(id: &str) -> Option<usize> {
        id.rsplit_once('@')?.1.parse().ok()
    }

    pub(super) fn iq_id(&self, name: impl std::fmt::Display) -> String {
        format!("{name}@{}", self.index)
    }

    pub(super) fn take_in(&mut self, inbound: Inbound) {
        self.to_take_in.push(Incoming::Message(inbound.into()));
    }

    pub(super) fn send(&mut self, stanza: &Element) {
        self.to_send.push(serialize(stanza));
    }

    /// Replaces any earlier question, and the timer.
    pub(super) fn ask(&mut self, kind: &str, to: &str, question: Element) {
        let id = self.request(kind, to, question);
        self.expect_answer();
        self.question = Some(id);
    }

    /// Sends an IQ and gives its id. Whoever awaits the answer must keep their own time.
    pub(super) fn request(&mut self, kind: &str, to: &str, request: Element) -> String {
        self.questions_asked += 1;
        let id = self.iq_id(self.questions_asked);
        self.send(&iq(kind, to, &id).with_child(request));
        id
    }

    /// Returns whether `id` answers the machine's question, which is then closed.
    pub(super) fn take_question(&mut self, id: &str) -> bool {
        self.question.take_if(|asked| asked == id).is_some()
    }

    pub(super) fn is_timer_due(&self, now: Instant) -> bool {
        self.timer <= now
    }

    /// Returns whether the timer was for an answer. The question is then closed.
    pub(super) fn take_unanswered(&mut self) -> bool {
        self.question.take().is_some()
    }

    /// Returns whether [`Self::give_up`] has been called since the last call of this.
    pub(super) fn take_reset(&mut self) -> bool {
        std::mem::take(&mut self.must_reset)
    }

    /// Returns whether all that the other side holds is to be passed over: it is older than the
    /// link, or was not for us.
    pub(super) fn skips_backlog(&self) -> bool {
        self.is_first_visit || self.bookmark.was_shut_out
    }

    /// Sets the timer for when an answer is overdue.
    pub(super) fn expect_answer(&mut self) {
        self.wake_in(ANSWER_TIMEOUT);
        self.is_expecting = true;
    }

    pub(super) fn check_later(&mut self) {
        self.wake_in(self.check_every);
    }

    /// Time in which the server was behind, or away, does not count against the other side.
    pub(super) fn extend_deadlines(&mut self, delay: Duration) {
        self.unconfirmed.extend_deadlines(delay);
        if self.is_expecting {
            self.timer += delay;
        }
    }

    pub(super) fn wake_in(&mut self, wait: Duration) {
        self.question = None;
        self.is_expecting = false;
        self.timer = self.now.instant + wait;
    }

    pub(super) fn confirm(&mut self, id: &str) {
        self.unconfirmed
            .confirm(self.now.instant, id, &mut self.bookmark.arrived);
    }

    pub(super) fn has_arrived(&self, id: &str) -> bool {
        self.bookmark.arrived.contains(&unconfirmed::short(id))
    }

    /// Reports a refused stanza with the outcome that its error type calls for.
    pub(super) fn refuse(&mut self, id: &str, failure: &StanzaError, if_forbidden: &str) {
        let outcome = match (failure.condition, failure.error_type) {
            _ if failure.is_temporary() => Outcome::Retry(failure.to_string()),
            (Condition::Forbidden, _) | (_, ErrorType::Authenticate) => {
                Outcome::Broken(format!("{failure}; {if_forbidden}"))
            }
            (Condition::NotAcceptable, _) | (_, ErrorType::Modify) => {
                Outcome::Undeliverable(format!("refused: {failure}"))
            }
            _ => Outcome::Broken(format!("refused: {failure}; see the server's log")),
        };
        self.unconfirmed.fail(self.now.instant, id, &outcome);
    }

    /// The machine has caught up.
    pub(super) fn settle(&mut self, health: LegHealth) {
        self.health = health;
        self.is_first_visit = false;
        self.retry.reset();
        self.check_later();
    }

    /// Gives the parcels back, and has the machine start again in a while.
    pub(super) fn give_up(&mut self, reason: String) {
        self.unconfirmed.clear();
        self.health = LegHealth::Down(reason);
        self.must_reset = true;
        let wait = self.retry.next_wait();
        self.wake_in(wait);
    }
}
