//! One message on its way to the stream of events, and the callers who wait for it.

use std::sync::Arc;
use std::time::Instant;

use futures::future::join_all;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use windrose_core::log::store::{Appended, StoreError};
use windrose_core::model::{Cursor, Digest, EventId, IndexKey, Receipt};

use super::format::{MAX_EVENTS, cursors_up_to, fingerprint_in};
use super::index::Pointer;
use super::jetstream::{Ack, JetStreamError, PATIENCE};
use super::log::Log;

/// The largest message that is made by joining batches.
const JOINED_BYTES: usize = 64 << 10;

/// One caller's batch, which waits for its answer.
pub(super) struct Job {
    pub(super) ids: Vec<EventId>,
    pub(super) queued: Instant,
    pub(super) answer: oneshot::Sender<Result<Appended, StoreError>>,
    pub(super) _share: OwnedSemaphorePermit,
}

/// One message. Batches of one channel that follow each other and have no key share it.
pub(super) struct Outgoing {
    pub(super) subject: String,
    pub(super) events: String,
    pub(super) dedupe: Option<Digest>,
    pub(super) fingerprint: Option<Digest>,
    /// The cursor of the last event, if the events are imported.
    pub(super) cursor: Option<Cursor>,
    /// The pointers to its events that the index does not have yet.
    pub(super) pointers: Vec<(IndexKey, Pointer)>,
    /// The numbers of those that it has.
    pub(super) stored_pointers: Vec<u64>,
    pub(super) jobs: Vec<Job>,
}

impl Outgoing {
    pub(super) fn count(&self) -> usize {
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

    /// Gives `next` back if it needs a message of its own.
    pub(super) fn join(&mut self, next: Self) -> Option<Self> {
        if !self.can_join(&next) {
            return Some(next);
        }
        self.events.extend([",", &next.events]);
        self.jobs.extend(next.jobs);
        self.pointers.extend(next.pointers);
        None
    }

    /// A message that may have been stored can be sent again only if it has a dedupe key.
    pub(super) fn may_retry_after(&self, error: &JetStreamError) -> bool {
        let is_safe = matches!(error, JetStreamError::NoLeader)
            || (error.may_pass() && self.dedupe.is_some());
        is_safe && self.jobs.iter().all(|job| job.queued.elapsed() < PATIENCE)
    }

    pub(super) fn fail(self, error: &StoreError) {
        for job in self.jobs {
            let _ = job.answer.send(Err(error.clone()));
        }
    }

    pub(super) fn answer(self, log: &Arc<Log>, Ack { seq, duplicate }: Ack) {
        let last = self.cursor.unwrap_or(log.numbering.cursor_of(seq));
        log.announce(last);
        let mut cursors = cursors_up_to(last, self.count());
        for Job { ids, answer, .. } in self.jobs {
            let receipts = ids
                .into_iter()
                .zip(&mut cursors)
                .map(|(id, cursor)| Receipt { id, cursor })
                .collect();
            if duplicate {
                let log = Arc::clone(log);
                let pointers = self.stored_pointers.clone();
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
