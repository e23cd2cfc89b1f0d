//! Publishing events. The batches that queue up during one round trip all go in the next.

use std::sync::Arc;
use std::time::Instant;

use async_nats::{HeaderMap, StatusCode, Subscriber};
use bytes::Bytes;
use futures::StreamExt;
use futures::future::join_all;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{sleep, timeout};
use windrose_core::log::store::{Appended, Batch, StoreError, StoreFuture};
use windrose_core::log::stored::encode_event;
use windrose_core::model::{Cursor, Digest, EventId, IndexKey, Receipt};

use super::format::{MAX_EVENTS, body_of, cursors_up_to, fingerprint_in, subject_of};
use super::index::{Pointer, pointers_to};
use super::jetstream::{ANSWER_WITHIN, Ack, JetStreamError, PATIENCE, PAUSE, decode};
use super::log::Log;
use super::reserve;
use crate::store_metrics;

/// The size of the queue. Each batch holds its share until it is answered.
const QUEUE_BYTES: usize = 64 << 20;
/// What a batch takes beside its own bytes, here and in its message.
const OVERHEAD_BYTES: usize = 1024;
/// The most batches that join the first one in a round.
const GROUP: usize = 1024;
/// The largest message that is made by joining batches.
const JOINED_BYTES: usize = 64 << 10;
/// The most that one round sends. The cluster must store it well within [`ANSWER_WITHIN`].
const ROUND_BYTES: usize = 4 << 20;

/// One caller's batch, which waits for its answer.
struct Job {
    ids: Vec<EventId>,
    queued: Instant,
    answer: oneshot::Sender<Result<Appended, StoreError>>,
    _share: OwnedSemaphorePermit,
}

/// One message. Batches of one channel that follow each other and have no key share it.
struct Outgoing {
    subject: String,
    events: String,
    dedupe: Option<Digest>,
    fingerprint: Option<Digest>,
    /// The cursor of the last event, if the events are imported.
    cursor: Option<Cursor>,
    /// The pointers to its events that the index does not have yet.
    pointers: Vec<(IndexKey, Pointer)>,
    /// The numbers of those that it has.
    stored_pointers: Vec<u64>,
    jobs: Vec<Job>,
}

/// The queue of batches on their way to the stream.
///
/// - Batches are first sent in the order of the calls.
/// - A batch that may have been stored is sent again only if it has a dedupe key.
/// - A full queue refuses a batch at once, and never makes the caller wait.
pub(super) struct Appender {
    log: Arc<Log>,
    queue: mpsc::UnboundedSender<Outgoing>,
    room: Arc<Semaphore>,
}

impl Appender {
    /// Returns the appender and the future that sends its queue, which the caller must spawn.
    pub(super) async fn open(
        log: Arc<Log>,
    ) -> Result<(Self, impl Future<Output = ()> + Send), StoreError> {
        let (queue, messages) = mpsc::unbounded_channel();
        let inbox = log.stream.client.new_inbox();
        let acks = log
            .stream
            .client
            .subscribe(format!("{inbox}.*"))
            .await
            .map_err(StoreError::failed)?;
        let sender = Sender {
            log: Arc::clone(&log),
            inbox,
            acks,
            sent: 0,
        };
        let appender = Self {
            log,
            queue,
            room: Arc::new(Semaphore::new(QUEUE_BYTES)),
        };
        Ok((appender, sender.run(messages)))
    }

    pub(super) fn append(
        &self,
        batch: Batch,
        cursor: Option<Cursor>,
    ) -> Result<StoreFuture<Appended>, StoreError> {
        let Batch {
            events,
            dedupe,
            fingerprint,
        } = batch;
        let channel = events
            .first()
            .map(|event| event.channel.clone())
            .unwrap_or_default();
        if events.len() as u64 > MAX_EVENTS || events.iter().any(|event| event.channel != channel) {
            return Err(StoreError::failed(format!(
                "a batch holds up to {MAX_EVENTS} events of one channel"
            )));
        }
        let encoded: Vec<String> = events
            .iter()
            .map(|event| encode_event(event))
            .collect::<Result<_, _>>()?;
        let joined = encoded.join(",");
        let size = joined.len() + OVERHEAD_BYTES;
        let max_payload = self.log.stream.client.max_payload();
        if size > max_payload {
            return Err(StoreError::TooLarge(max_payload));
        }
        let share = u32::try_from(size).unwrap_or(u32::MAX);
        let share = Arc::clone(&self.room)
            .try_acquire_many_owned(share)
            .map_err(|_| StoreError::Busy)?;
        let (answer, answered) = oneshot::channel();
        let job = Job {
            ids: events.iter().map(|event| event.id).collect(),
            queued: Instant::now(),
            answer,
            _share: share,
        };
        let subject = subject_of(&self.log.stream.prefix, &channel);
        let after = match cursor {
            Some(last) => cursors_up_to(last, events.len())
                .next()
                .unwrap_or(last)
                .just_before(),
            None => *self.log.head().borrow(),
        };
        let pointers = events
            .iter()
            .flat_map(|event| pointers_to(event, after))
            .collect();
        let _ = self.queue.send(Outgoing {
            pointers,
            stored_pointers: Vec::new(),
            subject,
            events: joined,
            dedupe,
            fingerprint,
            cursor,
            jobs: vec![job],
        });
        Ok(Box::pin(async {
            answered
                .await
                .map_err(|_| StoreError::failed("it is closed"))?
        }))
    }
}

impl Outgoing {
    fn count(&self) -> usize {
        self.jobs.iter().map(|job| job.ids.len()).sum()
    }

    fn is_joinable(&self) -> bool {
        self.dedupe.is_none() && self.cursor.is_none() && !self.events.is_empty()
    }

    fn can_join(&self, next: &Self) -> bool {
        self.is_joinable()
            && next.is_joinable()
            && self.subject == next.subject
            && self.events.len() + next.events.len() <= JOINED_BYTES
            && (self.count() + next.count()) as u64 <= MAX_EVENTS
    }

    /// A message that may have been stored can be sent again only if it has a dedupe key.
    fn may_retry_after(&self, error: &JetStreamError) -> bool {
        let is_safe = matches!(error, JetStreamError::NoLeader)
            || (error.may_pass() && self.dedupe.is_some());
        is_safe && self.jobs.iter().all(|job| job.queued.elapsed() < PATIENCE)
    }

    fn fail(self, error: &StoreError) {
        for job in self.jobs {
            let _ = job.answer.send(Err(error.clone()));
        }
    }
}

struct Sender {
    log: Arc<Log>,
    inbox: String,
    acks: Subscriber,
    /// The number of messages sent. Each is numbered, so that a late answer is not taken for
    /// another's.
    sent: u64,
}

impl Sender {
    async fn run(mut self, mut queue: mpsc::UnboundedReceiver<Outgoing>) {
        while let Some(first) = queue.recv().await {
            let mut bytes = first.events.len();
            let mut round = vec![first];
            for next in std::iter::from_fn(|| queue.try_recv().ok()).take(GROUP) {
                bytes += next.events.len();
                match round.last_mut() {
                    Some(last) if last.can_join(&next) => {
                        last.events.extend([",", &next.events]);
                        last.jobs.extend(next.jobs);
                        last.pointers.extend(next.pointers);
                    }
                    _ => round.push(next),
                }
                if bytes >= ROUND_BYTES {
                    break;
                }
            }
            // An empty batch only waits for those before it.
            let (waiting, messages): (Vec<_>, Vec<_>) = round
                .into_iter()
                .partition(|message| message.events.is_empty());
            self.store(messages).await;
            for job in waiting.into_iter().flat_map(|message| message.jobs) {
                let _ = job.answer.send(Ok(Appended::new(Vec::new())));
            }
        }
    }

    async fn store(&mut self, mut messages: Vec<Outgoing>) {
        let mut width = messages.len();
        while !messages.is_empty() {
            // What was queued before must not take the space that the reserve has left.
            if reserve::is_full(&self.log.bucket) {
                for message in messages {
                    message.fail(&StoreError::Full);
                }
                return;
            }
            let began = Instant::now();
            let rest = messages.split_off(width.min(messages.len()));
            let outcomes = match self.store_pointers(&mut messages).await {
                Ok(()) => self.publish(&messages).await,
                // No event has been sent, so all may be tried again.
                Err(error) if error.may_pass() => messages
                    .iter()
                    .map(|_| Err(JetStreamError::NoLeader))
                    .collect(),
                Err(error) => messages.iter().map(|_| Err(error.clone())).collect(),
            };
            let has_succeeded = outcomes.iter().all(Result::is_ok);
            store_metrics::note_commit(began.elapsed(), has_succeeded);
            let mut again = Vec::new();
            for (message, outcome) in messages.into_iter().zip(outcomes) {
                match outcome {
                    Ok(ack) => self.answer(message, ack),
                    Err(error) if message.may_retry_after(&error) => again.push(message),
                    Err(error) => {
                        self.log.bucket.note_error(&error);
                        message.fail(&error.into());
                    }
                }
            }
            messages = again.into_iter().chain(rest).collect();
            // Messages go one at a time until there is a leader, or later ones would reach it
            // before earlier ones.
            width = if has_succeeded { messages.len() } else { 1 };
            if !has_succeeded {
                let overdue = messages.extract_if(.., |message| {
                    !message.may_retry_after(&JetStreamError::NoLeader)
                });
                for message in overdue {
                    message.fail(&JetStreamError::Silence.into());
                }
                sleep(PAUSE).await;
            }
        }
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

    /// Returns an outcome for each message. One that is not answered in time counts as silence.
    async fn publish(&mut self, messages: &[Outgoing]) -> Vec<Result<Ack, JetStreamError>> {
        let first = self.sent;
        self.sent += messages.len() as u64;
        let mut outcomes: Vec<_> = messages
            .iter()
            .map(|_| Err(JetStreamError::Silence))
            .collect();
        let _ = timeout(ANSWER_WITHIN, self.exchange(first, messages, &mut outcomes)).await;
        outcomes
    }

    /// Sends the messages, numbered from `first`, and fills in each outcome as its answer arrives.
    async fn exchange(
        &mut self,
        first: u64,
        messages: &[Outgoing],
        outcomes: &mut [Result<Ack, JetStreamError>],
    ) {
        let client = &self.log.stream.client;
        for (number, message) in (first..).zip(messages) {
            let subject = message.subject.clone();
            let reply = format!("{}.{number}", self.inbox);
            let body = body_of(&message.events, message.cursor, message.fingerprint);
            let mut headers = HeaderMap::new();
            if let Some(key) = message.dedupe {
                headers.insert("Nats-Msg-Id", key.to_string());
            }
            let sent = client
                .publish_with_reply_and_headers(subject, reply, headers, Bytes::from(body))
                .await;
            if sent.is_err() {
                return;
            }
        }
        let mut awaited = messages.len();
        while awaited > 0
            && let Some(ack) = self.acks.next().await
        {
            if let Some(index) = index_of_reply(&ack.subject, first)
                && let Some(outcome) = outcomes.get_mut(index)
            {
                *outcome = if ack.status == Some(StatusCode::NO_RESPONDERS) {
                    Err(JetStreamError::NoLeader)
                } else {
                    decode(&ack.payload)
                };
                awaited -= 1;
            }
        }
    }

    fn answer(&self, message: Outgoing, Ack { seq, duplicate }: Ack) {
        let last = message.cursor.unwrap_or(self.log.numbering.cursor_of(seq));
        self.log.announce(last);
        let mut cursors = cursors_up_to(last, message.count());
        for Job { ids, answer, .. } in message.jobs {
            let receipts = ids
                .into_iter()
                .zip(&mut cursors)
                .map(|(id, cursor)| Receipt { id, cursor })
                .collect();
            if duplicate {
                let log = Arc::clone(&self.log);
                let pointers = message.stored_pointers.clone();
                tokio::spawn(async move {
                    let appended = as_first_stored(&log, seq, receipts).await;
                    // The events of a repeat were never stored, so no trimming would remove their pointers.
                    if appended.as_ref().is_ok_and(|appended| appended.repeat) {
                        join_all(pointers.into_iter().map(|seq| log.index.remove_at(seq))).await;
                    }
                    let _ = answer.send(appended);
                });
            } else {
                let _ = answer.send(Ok(Appended::new(receipts)));
            }
        }
    }
}

/// Returns which message of a round a reply answers, or `None` if it is from an earlier round.
fn index_of_reply(subject: &str, first: u64) -> Option<usize> {
    let number: u64 = subject.rsplit('.').next()?.parse().ok()?;
    let index = number.checked_sub(first)?;
    Some(index as usize)
}

/// Answers a duplicate with the first message's receipts, or with `ours` if that was trimmed.
async fn as_first_stored(log: &Log, seq: u64, ours: Vec<Receipt>) -> Result<Appended, StoreError> {
    let Some(first) = log.messages.at(&log.stream.everything(), seq).await? else {
        return Ok(Appended {
            receipts: ours,
            repeat: true,
            first_fingerprint: None,
        });
    };
    let first_fingerprint = fingerprint_in(&first);
    let entries = log.entries_in(&[first])?;
    let receipts: Vec<Receipt> = entries
        .iter()
        .map(|entry| Receipt {
            id: entry.event.id,
            cursor: entry.cursor,
        })
        .collect();
    // Equal receipts mean that this gateway's first try was stored, and only its answer was lost.
    Ok(Appended {
        repeat: receipts != ours,
        receipts,
        first_fingerprint,
    })
}
