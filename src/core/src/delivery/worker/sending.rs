//! Handing a window to the adapter, and acting on each parcel's outcome.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::DeliveryWorker;
use super::state::WindowEnd;
use crate::delivery::breaker::Suspicion;
use crate::delivery::destination::DeliveryFailure;
use crate::delivery::parcel::{Outcome, Parcel, Window};
use crate::log::store::StoreError;
use crate::log::stored::tables::UNREAD;
use crate::log::stored::{PassReason, UnreadSpans};
use crate::model::{Content, Entry};
use crate::policy::Due;

/// How long a worker waits for a window's outcomes. It is longer than any adapter waits for its
/// peer.
const REPORT_WITHIN: Duration = Duration::from_secs(300);

/// A parcel that the adapter has been handed.
struct InFlight<'a> {
    entry: &'a Entry,
    has_expired: bool,
    outcome: oneshot::Receiver<Outcome>,
}

impl DeliveryWorker {
    pub(super) async fn send(&mut self, due: &[Due]) -> Result<WindowEnd, StoreError> {
        self.unread.clear();
        let (window, in_flight) = self.pack(due);
        let deadline = Instant::now() + REPORT_WITHIN;
        // A window that the adapter does not take is dropped, which asks for a retry.
        let _ = timeout_at(deadline, self.destination.adapter.outbox.send(window)).await;

        let mut end = WindowEnd::AllSettled;
        let mut expired = Vec::new();
        for parcel in in_flight {
            let entry = parcel.entry;
            let outcome = match timeout_at(deadline, parcel.outcome).await {
                Ok(Ok(outcome)) => Some(outcome),
                Ok(Err(_)) | Err(_) => None,
            };
            if parcel.has_expired && outcome == Some(Outcome::Done) {
                expired.push(entry.clone());
            } else if !self.handle_outcome(entry, outcome).await? {
                end = WindowEnd::MustRetry;
            }
        }
        self.settle_expired(&expired).await?;
        self.save_unread().await?;
        self.state.handle_window_end(end);
        Ok(end)
    }

    /// Makes a window of the first events that are due.
    fn pack<'a>(&mut self, due: &'a [Due]) -> (Window, Vec<InFlight<'a>>) {
        let now = self.context.log.clock.earliest();
        let width = if self.period.is_some() {
            due.len()
        } else {
            self.state.width()
        };
        let mut parcels = Vec::new();
        let mut in_flight = Vec::new();
        for Due { entry, interest } in due.iter().take(width) {
            if !parcels.is_empty() && self.breaker.judge(&entry.event) != Suspicion::None {
                break;
            }
            let mut path = entry.event.channel.clone();
            if let Some(leg) = &self.destination.leg {
                self.breaker.sending(&entry.event, now);
                path = path.below(&leg.base).unwrap_or_default();
            }
            let (mut parcel, outcome) = Parcel::new(Arc::clone(&entry.event), path);
            parcel.cursor = entry.cursor;
            parcel.interest.clone_from(interest);
            if self.period.is_some() && entry.event.has_expired(now) {
                parcel.has_expired = true;
                Arc::make_mut(&mut parcel.event).content = Content::default();
            }
            in_flight.push(InFlight {
                entry,
                has_expired: parcel.has_expired,
                outcome,
            });
            parcels.push(parcel);
        }
        let to = self.destination.target.clone();
        (Window { to, parcels }, in_flight)
    }

    /// Tells whether the event is finished with. Silence asks for a retry.
    async fn handle_outcome(
        &mut self,
        entry: &Entry,
        outcome: Option<Outcome>,
    ) -> Result<bool, StoreError> {
        let counts = &self.destination.adapter.monitor.metrics.deliveries;
        match outcome {
            Some(Outcome::Done) => {
                self.destination.note_delivered(&entry.event);
                self.state.settle(entry.cursor, PassReason::Handled);
                return Ok(true);
            }
            Some(Outcome::Unread) => {
                counts.unread.increment(1);
                let was_away =
                    std::mem::replace(&mut self.destination.progress.lock().is_away, true);
                self.unread.push((entry.cursor, was_away));
                return Ok(true);
            }
            Some(Outcome::Undeliverable(reason)) => {
                self.context
                    .give_up(&self.destination, entry, reason)
                    .await?;
                self.state.settle(entry.cursor, PassReason::Handled);
                return Ok(true);
            }
            Some(Outcome::Broken(reason)) => {
                counts.broken.increment(1);
                self.destination
                    .note_failure(DeliveryFailure::Broken(reason));
            }
            Some(Outcome::Retry(reason)) => {
                counts.retry.increment(1);
                self.destination
                    .note_failure(DeliveryFailure::Passing(reason));
            }
            Some(Outcome::RetryAfter(wait, reason)) => {
                counts.retry.increment(1);
                self.destination
                    .note_failure(DeliveryFailure::Passing(reason));
                self.state.handle_retry_after(Instant::now(), wait);
            }
            None => counts.retry.increment(1),
        }
        Ok(false)
    }

    async fn save_unread(&mut self) -> Result<(), StoreError> {
        if self.unread.is_empty() {
            return Ok(());
        }
        let add = |spans: &mut UnreadSpans| {
            for (cursor, joins) in &self.unread {
                spans.add(*cursor, *joins);
            }
        };
        let key = UNREAD.key(&self.destination.target);
        self.context.log.records.update(&key, add).await?;
        for (cursor, _) in self.unread.drain(..) {
            self.state.settle(cursor, PassReason::Handled);
        }
        Ok(())
    }
}
