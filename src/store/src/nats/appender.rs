//! Publishing events. The batches that queue up during one round trip all go in the next.

use std::sync::Arc;
use std::time::Instant;

use async_nats::{HeaderMap, StatusCode, Subscriber};
use bytes::Bytes;
use futures::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{sleep, timeout};
use windrose_core::log::store::{Appended, Batch, StoreError, StoreFuture};
use windrose_core::log::stored::encode_event;
use windrose_core::model::{Cursor, Digest, EventId, Receipt};

use super::format::{MAX_EVENTS, body_of, cursors_up_to, fingerprint_in, subject_of};
use super::jetstream::{ANSWER_WITHIN, Ack, JetStreamError, PATIENCE, PAUSE, decode};
use super::log::Log;
use super::reserve;
use crate::store_metrics;

/// Bounds the queue. Each batch holds its share until it is answered.
const QUEUE_BYTES: usize = 64 << 20;
/// What a batch takes beside its own bytes, here and in its message.
const OVERHEAD_BYTES: usize = 1024;
const GROUP: usize = 1024;
const JOINED_BYTES: usize = 64 << 10;
/// Must be stored well within the time that an answer is waited for.
const ROUND_BYTES: usize = 4 << 20;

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
    /// Set for an event that is imported.
    cursor: Option<Cursor>,
    jobs: Vec<Job>,
}

pub(super) struct Appender {
    log: Arc<Log>,
    queue: mpsc::UnboundedSender<Outgoing>,
    room: Arc<Semaphore>,
}

impl Appender {
    /// Also returns the work of sending.
    pub(super) async fn open(
        log: Arc<Log>,
    ) -> Result<(Self, impl Future<Output = ()> + Send), StoreError> {
        let ((queue, messages), inbox) = (mpsc::unbounded_channel(), log.stream.client.new_inbox());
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
        Ok((
            Self {
                log,
                queue,
                room: Arc::new(Semaphore::new(QUEUE_BYTES)),
            },
            sender.run(messages),
        ))
    }

    pub(super) fn append(
        &self,
        Batch {
            events,
            dedupe,
            fingerprint,
        }: Batch,
        cursor: Option<Cursor>,
    ) -> Result<StoreFuture<Appended>, StoreError> {
        let channel = events
            .first()
            .map(|event| event.channel.clone())
            .unwrap_or_default();
        if events.len() as u64 > MAX_EVENTS || events.iter().any(|event| event.channel != channel) {
            return Err(StoreError::failed(format!(
                "a batch holds up to {MAX_EVENTS} events of one channel"
            )));
        }
        let written: Vec<String> = events
            .iter()
            .map(|event| encode_event(event))
            .collect::<Result<_, _>>()?;
        let (written, most) = (written.join(","), self.log.stream.client.max_payload());
        if written.len() + OVERHEAD_BYTES > most {
            return Err(StoreError::TooLarge(most));
        }
        let share = u32::try_from(written.len() + OVERHEAD_BYTES).unwrap_or(u32::MAX);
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
        drop(self.queue.send(Outgoing {
            subject,
            events: written,
            dedupe,
            fingerprint,
            cursor,
            jobs: vec![job],
        }));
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

    fn can_take(&self, next: &Self) -> bool {
        let is_plain =
            |it: &Self| it.dedupe.is_none() && it.cursor.is_none() && !it.events.is_empty();
        (is_plain(self) && is_plain(next) && self.subject == next.subject)
            && self.events.len() + next.events.len() <= JOINED_BYTES
            && (self.count() + next.count()) as u64 <= MAX_EVENTS
    }

    /// Without a key, one that may have been stored cannot be sent again.
    fn may_go_again_after(&self, error: &JetStreamError) -> bool {
        let is_safe = matches!(error, JetStreamError::NoLeader)
            || (error.may_pass() && self.dedupe.is_some());
        is_safe && self.jobs.iter().all(|job| job.queued.elapsed() < PATIENCE)
    }

    fn fail(self, error: &StoreError) {
        self.jobs
            .into_iter()
            .for_each(|job| drop(job.answer.send(Err(error.clone()))));
    }
}

struct Sender {
    log: Arc<Log>,
    inbox: String,
    acks: Subscriber,
    /// Numbers each message, so that a late answer is not taken for another's.
    sent: u64,
}

impl Sender {
    async fn run(mut self, mut queue: mpsc::UnboundedReceiver<Outgoing>) {
        while let Some(first) = queue.recv().await {
            let (mut bytes, mut round) = (first.events.len(), vec![first]);
            for next in std::iter::from_fn(|| queue.try_recv().ok()).take(GROUP) {
                bytes += next.events.len();
                match round.last_mut() {
                    Some(last) if last.can_take(&next) => {
                        last.events.extend([",", &next.events]);
                        last.jobs.extend(next.jobs);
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
                drop(job.answer.send(Ok(Appended::new(Vec::new()))));
            }
        }
    }

    async fn store(&mut self, mut messages: Vec<Outgoing>) {
        let mut width = messages.len();
        while !messages.is_empty() {
            // What was queued before must not take the space that the reserve has left.
            if reserve::is_full(&self.log.bucket) {
                return messages
                    .into_iter()
                    .for_each(|message| message.fail(&StoreError::Full));
            }
            let (began, rest) = (
                Instant::now(),
                messages.split_off(width.min(messages.len())),
            );
            let outcomes = self.publish(&messages).await;
            let has_succeeded = outcomes.iter().all(Result::is_ok);
            store_metrics::note_commit(began.elapsed(), has_succeeded);
            let mut again = Vec::new();
            for (message, outcome) in messages.into_iter().zip(outcomes) {
                match outcome {
                    Ok(ack) => self.answer(message, ack),
                    Err(error) if message.may_go_again_after(&error) => again.push(message),
                    Err(error) => {
                        self.log.bucket.note_error(&error);
                        message.fail(&error.into());
                    }
                }
            }
            messages = again.into_iter().chain(rest).collect();
            // One at a time until there is a leader, or later ones would reach it before earlier
            // ones.
            width = if has_succeeded { messages.len() } else { 1 };
            if !has_succeeded {
                let overdue = messages.extract_if(.., |message| {
                    !message.may_go_again_after(&JetStreamError::NoLeader)
                });
                overdue.for_each(|message| message.fail(&JetStreamError::Silence.into()));
                sleep(PAUSE).await;
            }
        }
    }

    async fn publish(&mut self, messages: &[Outgoing]) -> Vec<Result<Ack, JetStreamError>> {
        let (first, mut outcomes) = (
            self.sent,
            Vec::from_iter(messages.iter().map(|_| Err(JetStreamError::Silence))),
        );
        self.sent += messages.len() as u64;
        let exchange = async {
            for (
                number,
                Outgoing {
                    subject,
                    events,
                    dedupe,
                    fingerprint,
                    cursor,
                    ..
                },
            ) in (first..).zip(messages)
            {
                let (client, reply) = (&self.log.stream.client, format!("{}.{number}", self.inbox));
                let (mut headers, body) = (
                    HeaderMap::new(),
                    Bytes::from(body_of(events, *cursor, *fingerprint)),
                );
                dedupe
                    .iter()
                    .for_each(|key| headers.insert("Nats-Msg-Id", key.to_string()));
                client
                    .publish_with_reply_and_headers(subject.clone(), reply, headers, body)
                    .await
                    .ok()?;
            }
            let mut awaited = messages.len();
            while awaited > 0 {
                let ack = self.acks.next().await?;
                let place = ack
                    .subject
                    .rsplit('.')
                    .next()
                    .and_then(|number| number.parse::<u64>().ok()?.checked_sub(first));
                if let Some(outcome) = place.and_then(|place| outcomes.get_mut(place as usize)) {
                    *outcome = if ack.status == Some(StatusCode::NO_RESPONDERS) {
                        Err(JetStreamError::NoLeader)
                    } else {
                        decode(&ack.payload)
                    };
                    awaited -= 1;
                }
            }
            Some(())
        };
        drop(timeout(ANSWER_WITHIN, exchange).await);
        outcomes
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
                tokio::spawn(async move {
                    drop(answer.send(as_first_stored(&log, seq, receipts).await))
                });
            } else {
                drop(answer.send(Ok(Appended::new(receipts))));
            }
        }
    }
}

/// `ours` stand in for receipts whose events have been trimmed.
async fn as_first_stored(log: &Log, seq: u64, ours: Vec<Receipt>) -> Result<Appended, StoreError> {
    let Some(first) = log.messages.at(&log.stream.everything(), seq).await? else {
        return Ok(Appended {
            receipts: ours,
            repeat: true,
            first_fingerprint: None,
        });
    };
    let first_fingerprint = fingerprint_in(&first);
    let receipts = Vec::from_iter(log.entries_in(&[first])?.iter().map(|it| Receipt {
        id: it.event.id,
        cursor: it.cursor,
    }));
    // If they are the same, it was our own first try whose answer was lost.
    Ok(Appended {
        repeat: receipts != ours,
        receipts,
        first_fingerprint,
    })
}
