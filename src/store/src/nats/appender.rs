//! Queueing batches of events for the stream.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{Semaphore, mpsc, oneshot};
use windrose_core::log::store::{Appended, Batch, StoreError, StoreFuture};
use windrose_core::log::stored::encode_event;
use windrose_core::model::Cursor;

use super::format::{MAX_EVENTS, cursors_up_to, subject_of};
use super::index::pointers_to;
use super::log::Log;
use super::outgoing::{Job, Outgoing};
use super::sender::Sender;

/// The size of the queue. Each batch holds its share until it is answered.
const QUEUE_BYTES: usize = 64 << 20;
/// What a batch takes beside its own bytes, here and in its message.
const OVERHEAD_BYTES: usize = 1024;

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
        let sender = Sender::open(Arc::clone(&log)).await?;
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
