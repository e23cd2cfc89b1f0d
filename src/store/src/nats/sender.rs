//! The task that publishes events, with several rounds under way.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use async_nats::{HeaderMap, StatusCode, Subscriber};
use bytes::Bytes;
use futures::StreamExt;
use futures::future::join_all;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout_at};
use windrose_core::log::store::{Appended, StoreError};
use windrose_core::runtime::sleep_until;

use super::format::body_of;
use super::jetstream::{JetStreamError, PAUSE, decode};
use super::log::Log;
use super::outgoing::Outgoing;
use super::reserve;
use super::round::{NextRound, Round};
use crate::store_metrics;

const MAX_ROUNDS: usize = 3;

/// - Rounds are sent in their order on one connection, and answered in that order.
/// - After a failure no new round begins until the failed messages are stored or given up.
pub(super) struct Sender {
    log: Arc<Log>,
    inbox: String,
    acks: Subscriber,
    /// How many messages have been sent.
    sent: u64,
    rounds: VecDeque<Round>,
}

/// What has to go again, or waits behind that.
#[derive(Default)]
struct Unfinished {
    has_failed: bool,
    messages: Vec<Outgoing>,
    flushes: Vec<Outgoing>,
}

impl Sender {
    pub(super) async fn open(log: Arc<Log>) -> Result<Self, StoreError> {
        let inbox = log.stream.client.new_inbox();
        let subscribing = log.stream.client.subscribe(format!("{inbox}.*"));
        let acks = subscribing.await.map_err(StoreError::failed)?;
        Ok(Self {
            log,
            inbox,
            acks,
            sent: 0,
            rounds: VecDeque::new(),
        })
    }

    pub(super) async fn run(mut self, mut queue: mpsc::UnboundedReceiver<Outgoing>) {
        let mut next = NextRound::default();
        let mut last_size = 0;
        loop {
            tokio::select! {
                biased;
                () = self.take_answer() => {}
                first = queue.recv(), if !next.is_full() => match first {
                    Some(first) => next.add(first),
                    None => return,
                },
            }
            let mut unfinished = Unfinished::default();
            self.settle_complete_rounds(&mut unfinished);
            if unfinished.has_failed {
                self.recover(unfinished).await;
            }
            while !next.is_full()
                && let Ok(batch) = queue.try_recv()
            {
                next.add(batch);
            }
            // The cluster spends most on a round, whatever its size. So one joins those under way only if it is as large as the last.
            let is_large = next.size >= last_size || next.is_full();
            if next.size > 0 && (self.rounds.is_empty() || (is_large && self.may_join())) {
                let NextRound {
                    messages,
                    flushes,
                    size,
                    ..
                } = std::mem::take(&mut next);
                last_size = size;
                self.begin_round(messages, flushes).await;
            }
        }
    }

    /// A message with a key goes again if a lost connection takes it. No later one may be stored meanwhile.
    fn may_join(&self) -> bool {
        self.rounds.len() < MAX_ROUNDS && !self.rounds.iter().any(Round::has_keys)
    }

    /// Waits for one answer, or for the oldest round's deadline.
    async fn take_answer(&mut self) {
        // A round may have had nothing to send.
        if self.rounds.front().is_some_and(Round::is_complete) {
            return;
        }
        tokio::select! {
            biased;
            Some(ack) = self.acks.next() => {
                let number = ack.subject.rsplit('.').next().and_then(|number| number.parse().ok());
                let outcome = match ack.status {
                    Some(StatusCode::NO_RESPONDERS) => Err(JetStreamError::NoLeader),
                    _ => decode(&ack.payload),
                };
                for round in &mut self.rounds {
                    round.handle_answer(number.unwrap_or(u64::MAX), &outcome);
                }
            }
            () = sleep_until(self.rounds.front().map(Round::deadline)) => {
                if let Some(oldest) = self.rounds.front_mut() {
                    oldest.fail_unanswered(&JetStreamError::Silence);
                }
            }
        }
    }

    async fn begin_round(&mut self, mut messages: Vec<Outgoing>, flushes: Vec<Outgoing>) {
        // What was queued before must not take the space that the reserve has left.
        if reserve::is_full(&self.log.bucket) {
            for message in messages.drain(..) {
                message.fail(&StoreError::Full);
            }
        }
        let pointers_stored = self.store_pointers(&mut messages).await;
        let first = self.sent;
        self.sent += messages.len() as u64;
        let mut round = Round::new(first, messages, flushes, Instant::now());
        match pointers_stored {
            Ok(()) => {
                // What could not be sent in time gets no answer.
                let _ = timeout_at(round.deadline().into(), self.publish(&round)).await;
            }
            // No event has been sent, so all may be tried again.
            Err(error) if error.may_pass() => round.fail_unanswered(&JetStreamError::NoLeader),
            Err(error) => round.fail_unanswered(&error),
        }
        self.rounds.push_back(round);
    }

    /// Leaves each message with the pointers that could not be stored.
    async fn store_pointers(&self, messages: &mut [Outgoing]) -> Result<(), JetStreamError> {
        let pointers = messages.iter().flat_map(|message| &message.pointers);
        let outcomes =
            join_all(pointers.map(|(key, pointer)| self.log.index.add(*key, pointer))).await;
        let mut each = outcomes.iter();
        for message in messages {
            let unstored = std::mem::take(&mut message.pointers);
            for (pointer, outcome) in unstored.into_iter().zip(&mut each) {
                match outcome {
                    Ok(seq) => message.stored_pointers.push(*seq),
                    Err(_) => message.pointers.push(pointer),
                }
            }
        }
        outcomes
            .into_iter()
            .try_for_each(|outcome| outcome.map(drop))
    }

    async fn publish(&self, round: &Round) {
        let client = &self.log.stream.client;
        for (number, message) in round.numbered() {
            let subject = message.subject.clone();
            let reply = format!("{}.{number}", self.inbox);
            let body = body_of(&message.events, message.cursor, message.fingerprint);
            let mut headers = HeaderMap::new();
            if let Some(key) = message.dedupe {
                headers.insert("Nats-Msg-Id", key.to_string());
            }
            let sent =
                client.publish_with_reply_and_headers(subject, reply, headers, Bytes::from(body));
            if sent.await.is_err() {
                return;
            }
        }
    }

    fn settle_complete_rounds(&mut self, unfinished: &mut Unfinished) {
        while let Some(mut round) = self.rounds.pop_front_if(|round| round.is_complete()) {
            let mut outcomes = round.take_outcomes().peekable();
            let is_write = outcomes.peek().is_some();
            let mut has_succeeded = true;
            for (message, outcome) in outcomes {
                has_succeeded &= outcome.is_ok();
                match outcome {
                    Ok(ack) => message.answer(&self.log, ack),
                    Err(error) if message.may_retry_after(&error) => {
                        unfinished.messages.push(message)
                    }
                    Err(error) => {
                        self.log.bucket.note_error(&error);
                        message.fail(&error.into());
                    }
                }
            }
            if is_write {
                store_metrics::note_commit(round.began.elapsed(), has_succeeded);
            }
            unfinished.has_failed |= !has_succeeded;
            unfinished.flushes.append(&mut round.flushes);
            if !unfinished.has_failed {
                answer_flushes(&mut unfinished.flushes);
            }
        }
    }

    async fn settle_all_rounds(&mut self, unfinished: &mut Unfinished) {
        self.settle_complete_rounds(unfinished);
        while !self.rounds.is_empty() {
            self.take_answer().await;
            self.settle_complete_rounds(unfinished);
        }
    }

    /// Messages go one at a time until there is a leader, or later ones would reach it before earlier ones.
    async fn recover(&mut self, mut unfinished: Unfinished) {
        self.settle_all_rounds(&mut unfinished).await;
        let Unfinished {
            mut has_failed,
            mut messages,
            mut flushes,
        } = unfinished;
        while !messages.is_empty() {
            let mut width = messages.len();
            if has_failed {
                let is_overdue =
                    |message: &mut Outgoing| !message.may_retry_after(&JetStreamError::NoLeader);
                for message in messages.extract_if(.., is_overdue) {
                    message.fail(&JetStreamError::Silence.into());
                }
                sleep(PAUSE).await;
                width = messages.len().min(1);
            }
            let rest = messages.split_off(width);
            self.begin_round(messages, Vec::new()).await;
            let mut again = Unfinished::default();
            self.settle_all_rounds(&mut again).await;
            has_failed = again.has_failed;
            messages = again.messages.into_iter().chain(rest).collect();
        }
        answer_flushes(&mut flushes);
    }
}

fn answer_flushes(flushes: &mut Vec<Outgoing>) {
    for job in flushes.drain(..).flat_map(|flush| flush.jobs) {
        let _ = job.answer.send(Ok(Appended::new(Vec::new())));
    }
}
