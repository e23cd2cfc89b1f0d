//! Handing a window to the adapter, and acting on each parcel's outcome.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::DeliveryWorker;
use super::preparing::Outgoing;
use super::state::WindowEnd;
use crate::delivery::breaker::Suspicion;
use crate::delivery::destination::DeliveryFailure;
use crate::delivery::parcel::{Outcome, Parcel, Window};
use crate::log::store::{Page, StoreError};
use crate::log::stored::{PassReason, UnreadSpans};
use crate::model::{Content, Entry};
use crate::policy::{Due, Support};

/// How long a worker waits for a window's outcomes. It is longer than any adapter waits for its
/// peer.
pub(crate) const REPORT_WITHIN: Duration = Duration::from_secs(300);

/// What has become of a parcel that the fan-out has sent. Silence has no outcome.
pub(crate) struct Report {
    pub(crate) due: Due,
    pub(crate) outcome: Option<Outcome>,
}

/// A parcel that the adapter has been handed.
struct InFlight<'a> {
    outgoing: &'a Outgoing,
    has_expired: bool,
    outcome: oneshot::Receiver<Outcome>,
}

impl DeliveryWorker {
    pub(super) async fn send(&mut self, due: Vec<Due>) -> Result<WindowEnd, StoreError> {
        self.unread.clear();
        let prepared = self.prepare(due).await?;
        if prepared.is_empty() {
            return Ok(WindowEnd::AllSettled);
        }
        self.context
            .save_held_after(&self.destination, None)
            .await?;
        let (window, in_flight) = self.pack(&prepared);
        let deadline = Instant::now() + REPORT_WITHIN;
        // A window that the adapter does not take is dropped, which asks for a retry.
        let _ = timeout_at(deadline, self.destination.adapter.outbox.send(window)).await;
        let sent = Instant::now();

        let mut end = WindowEnd::AllSettled;
        let mut expired = Vec::new();
        for parcel in in_flight {
            let entry = &parcel.outgoing.entry;
            let outcome = match timeout_at(deadline, parcel.outcome).await {
                Ok(Ok(outcome)) => Some(self.without_file_urls(outcome)),
                Ok(Err(_)) | Err(_) => None,
            };
            if parcel.has_expired && outcome == Some(Outcome::Done) {
                expired.push(entry.clone());
            } else if !self.handle_outcome(parcel.outgoing, outcome, sent).await? {
                end = WindowEnd::MustRetry;
            }
        }
        self.settle_expired(&expired).await?;
        self.save_unread().await?;
        self.state.handle_window_end(end);
        Ok(end)
    }

    /// Finishes a window that the fan-out has sent. `reports` are in the order of the log.
    pub(super) async fn finish_window(
        &mut self,
        reports: Vec<Report>,
        sent: Instant,
    ) -> Result<WindowEnd, StoreError> {
        let entries: Vec<Entry> = reports.iter().map(|it| it.due.entry.clone()).collect();
        let next = entries.last().map_or(self.state.cursor(), |it| it.cursor);
        let mut end = WindowEnd::AllSettled;
        for Report { due, outcome } in reports {
            let outcome = outcome.map(|outcome| self.without_file_urls(outcome));
            let outgoing = Outgoing::verbatim(due);
            if !self.handle_outcome(&outgoing, outcome, sent).await? {
                end = WindowEnd::MustRetry;
            }
        }
        self.save_unread().await?;
        self.state.handle_window_end(end);
        self.advance(&Page { entries, next }).await?;
        Ok(end)
    }

    /// A peer's reason may repeat what it was sent, and is logged.
    fn without_file_urls(&self, mut outcome: Outcome) -> Outcome {
        match &mut outcome {
            Outcome::Done | Outcome::Unread => {}
            Outcome::Retry(reason)
            | Outcome::Absent(reason)
            | Outcome::RetryAfter(_, reason)
            | Outcome::Undeliverable(reason)
            | Outcome::Broken(reason) => {
                self.context.log.file_urls.redact(reason);
            }
        }
        outcome
    }

    /// Makes a window, which ends before an event that may be part of a loop.
    fn pack<'a>(&mut self, prepared: &'a [Outgoing]) -> (Window, Vec<InFlight<'a>>) {
        let now = self.context.log.clock.earliest();

        let mut parcels = Vec::new();
        let mut in_flight = Vec::new();
        for outgoing in prepared {
            let Outgoing {
                entry,
                interest,
                rendition,
                ..
            } = outgoing;
            if !parcels.is_empty() && self.breaker.judge(&entry.event) != Suspicion::None {
                break;
            }
            let mut path = entry.event.channel.clone();
            if let Some(leg) = &self.destination.leg {
                self.breaker.sending(&entry.event, now);
                path = path.below(&leg.base).unwrap_or_default();
            }
            let (mut parcel, outcome) = Parcel::of(rendition.clone(), path);
            parcel.cursor = entry.cursor;
            parcel.interest.clone_from(interest);
            parcel.wording = outgoing.wording;
            parcel.accepted = (parcel.version == entry.event.id).then(|| Arc::clone(&entry.event));
            if self.period.is_some() && entry.event.has_expired(now) {
                parcel.has_expired = true;
                Arc::make_mut(&mut parcel.event).content = Content::default();
            }
            in_flight.push(InFlight {
                outgoing,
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
        outgoing: &Outgoing,
        outcome: Option<Outcome>,
        sent: Instant,
    ) -> Result<bool, StoreError> {
        let entry = &outgoing.entry;
        let counts = &self.destination.adapter.monitor.metrics.deliveries;
        match outcome {
            Some(Outcome::Done) => {
                self.handle_done(outgoing).await?;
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
            Some(failure) => self.handle_failure(failure),
            None => {
                counts.retry.increment(1);
                self.state.handle_uncertainty(entry.cursor);
            }
        }
        let standing = &mut self.destination.progress.lock().standing;
        *standing = standing.after_failure(sent.elapsed());
        Ok(false)
    }

    /// Notes an outcome after which the parcel goes again.
    pub(super) fn handle_failure(&mut self, outcome: Outcome) {
        let counts = &self.destination.adapter.monitor.metrics.deliveries;
        match outcome {
            Outcome::Done | Outcome::Unread | Outcome::Undeliverable(_) => {}
            Outcome::Absent(reason) => {
                counts.retry.increment(1);
                self.destination.progress.lock().failure = Some(DeliveryFailure::Absent(reason));
            }
            Outcome::Broken(reason) => {
                counts.broken.increment(1);
                self.destination
                    .note_failure(DeliveryFailure::Broken(reason));
            }
            Outcome::Retry(reason) => {
                counts.retry.increment(1);
                self.destination
                    .note_failure(DeliveryFailure::Passing(reason));
            }
            Outcome::RetryAfter(wait, reason) => {
                counts.retry.increment(1);
                self.destination
                    .note_failure(DeliveryFailure::Passing(reason));
                self.state.handle_retry_after(Instant::now(), wait);
            }
        }
    }

    async fn handle_done(&mut self, outgoing: &Outgoing) -> Result<(), StoreError> {
        let Entry { cursor, event } = &outgoing.entry;
        self.destination.note_delivered(event);
        self.state.settle(*cursor, PassReason::Handled);
        // If the first text has arrived after all, the destination may have taken this for a repeat.
        if let Some(correction) = outgoing.includes
            && !self.state.may_have_arrived(*cursor)
        {
            self.spared.push((event.id, correction));
        }
        if event.wants_receipt() {
            let abilities = self
                .context
                .policy
                .read()
                .abilities_of(&self.destination.target);
            // It shows that the reader is there, which outsiders may not know.
            if abilities.receipts == Support::Fallback && event.sender.principal.is_some() {
                self.context.notifier.notify_of_receipt(event).await?;
            }
        }
        Ok(())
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
        let target = &self.destination.target;
        self.context.log.update_unread(target, add).await?;
        for (cursor, _) in self.unread.drain(..) {
            self.state.settle(cursor, PassReason::Handled);
        }
        Ok(())
    }
}
