//! Messages that were sent together, and their answers.

use std::time::Instant;

use super::jetstream::{ANSWER_WITHIN, Ack, JetStreamError};
use super::outgoing::Outgoing;

pub(super) type Outcome = Result<Ack, JetStreamError>;

/// The most batches in one round.
const MAX_BATCHES: usize = 1024;
/// The cluster must store all rounds that are under way well before their deadline.
const MAX_BYTES: usize = 2 << 20;

/// The batches that wait to be sent together.
#[derive(Default)]
pub(super) struct NextRound {
    pub(super) messages: Vec<Outgoing>,
    pub(super) flushes: Vec<Outgoing>,
    /// How many batches it has.
    pub(super) size: usize,
    bytes: usize,
}

impl NextRound {
    pub(super) fn is_full(&self) -> bool {
        self.size >= MAX_BATCHES || self.bytes >= MAX_BYTES
    }

    pub(super) fn add(&mut self, batch: Outgoing) {
        self.size += 1;
        self.bytes += batch.events.len();
        if batch.events.is_empty() {
            return self.flushes.push(batch);
        }
        let apart = match self.messages.last_mut() {
            Some(last) => last.join(batch),
            None => Some(batch),
        };
        self.messages.extend(apart);
    }
}

pub(super) struct Round {
    /// The number of its first message. A late answer is thus not taken for another's.
    first: u64,
    messages: Vec<(Outgoing, Option<Outcome>)>,
    unanswered: usize,
    has_keys: bool,
    /// The empty batches, which only wait for all before them.
    pub(super) flushes: Vec<Outgoing>,
    pub(super) began: Instant,
}

impl Round {
    pub(super) fn new(
        first: u64,
        messages: Vec<Outgoing>,
        flushes: Vec<Outgoing>,
        now: Instant,
    ) -> Self {
        Self {
            first,
            unanswered: messages.len(),
            has_keys: messages.iter().any(|message| message.dedupe.is_some()),
            messages: messages
                .into_iter()
                .map(|message| (message, None))
                .collect(),
            flushes,
            began: now,
        }
    }

    pub(super) fn numbered(&self) -> impl Iterator<Item = (u64, &Outgoing)> {
        (self.first..).zip(self.messages.iter().map(|(message, _)| message))
    }

    pub(super) fn deadline(&self) -> Instant {
        self.began + ANSWER_WITHIN
    }

    pub(super) fn has_keys(&self) -> bool {
        self.has_keys
    }

    pub(super) fn is_complete(&self) -> bool {
        self.unanswered == 0
    }

    /// An answer to another round's message changes nothing.
    pub(super) fn handle_answer(&mut self, number: u64, outcome: &Outcome) {
        let index = number.checked_sub(self.first);
        if let Some((_, unknown @ None)) =
            index.and_then(|index| self.messages.get_mut(index as usize))
        {
            *unknown = Some(outcome.clone());
            self.unanswered -= 1;
        }
    }

    pub(super) fn fail_unanswered(&mut self, error: &JetStreamError) {
        for (_, outcome) in &mut self.messages {
            outcome.get_or_insert_with(|| Err(error.clone()));
        }
        self.unanswered = 0;
    }

    pub(super) fn take_outcomes(&mut self) -> impl Iterator<Item = (Outgoing, Outcome)> + use<> {
        let messages = std::mem::take(&mut self.messages).into_iter();
        messages
            .map(|(message, outcome)| (message, outcome.unwrap_or(Err(JetStreamError::Silence))))
    }
}
