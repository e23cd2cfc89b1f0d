//! How a worker waits between two reads of the log.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::{DeliveryWorker, Next};
use crate::delivery::breaker::Breaker;
use crate::delivery::destination::DeliveryFailure;
use crate::log::store::StoreError;
use crate::model::Entry;

/// A worker that has read the record of flood control stays this long, in case more comes.
const KEEP_FLOOD_FOR: Duration = Duration::from_secs(1);

impl DeliveryWorker {
    pub(super) async fn wait(&mut self, next: Next) -> Result<Next, StoreError> {
        match next {
            Next::Read | Next::Rest => tokio::task::coop::consume_budget().await,
            Next::AwaitEvents => return Ok(self.wait_for_events().await),
            Next::AwaitMemory(bytes) => self.wait_for_memory(bytes).await,
            Next::AwaitLink => {
                self.tell_senders().await?;
                let wait = self.state.held_up_wait(Instant::now());
                self.wait_for_change(wait).await;
            }
            Next::AwaitPeriodEnd(left) => {
                let failure = DeliveryFailure::Passing("it waits for the next digest".into());
                self.destination.progress.lock().failure = Some(failure);
                self.wait_for_change(left).await;
            }
            Next::AwaitSummary(left) => {
                // Running out of time is one of the two things awaited.
                let _ = timeout(left, self.destination.wake.notified()).await;
            }
            Next::BackOff => {
                self.tell_senders().await?;
                let wait = self.state.next_retry_wait();
                self.wait_for_change(wait).await;
            }
            Next::ProbeLoop(held, hold) => self.probe_loop(&held, hold).await?,
        }
        Ok(Next::Read)
    }

    async fn wait_for_events(&self) -> Next {
        let woken = self.destination.wake.notified();
        // A leg's worker stays, since its breaker must remember.
        if self.destination.leg.is_some() {
            woken.await;
            return Next::Read;
        }
        if self.flood.is_some() && timeout(KEEP_FLOOD_FOR, woken).await.is_ok() {
            return Next::Read;
        }
        Next::Rest
    }

    /// Tells the senders of the personal events that are held up. A fault is the operator's to read, and not theirs.
    async fn tell_senders(&self) -> Result<(), StoreError> {
        let to = &self.destination;
        let failure = to.progress.lock().failure.clone();
        let is_down = to.adapter.monitor.health.obstacle(&to.target).is_some();
        let shows_presence = matches!(failure, Some(DeliveryFailure::Absent(_)));
        let reason = match failure {
            Some(DeliveryFailure::Passing(reason) | DeliveryFailure::Absent(reason))
                if !is_down =>
            {
                reason
            }
            None if !is_down => return Ok(()),
            _ => "the gateway cannot deliver there just now".into(),
        };
        for cursor in to.take_untold() {
            if cursor > self.state.cursor()
                && !self.state.is_settled(cursor)
                && let Some(entry) = self.context.log.records.event_at(cursor).await?
                && (entry.event.sender.principal.is_some() || !shows_presence)
                && self.context.policy.read().is_wanted(&to.target, &entry)
            {
                self.context
                    .notifier
                    .notify_of_wait(&entry.event, to.adapter.info.protocol, &reason)
                    .await?;
            }
        }
        Ok(())
    }

    /// Waits for a change that may let some events go. New events do not end the wait.
    async fn wait_for_change(&mut self, longest: Duration) {
        tokio::select! {
            () = sleep(longest) => {}
            Ok(()) = self.health.changed() => {}
            () = self.destination.backlog_changed.notified() => {}
        }
    }

    /// A text that comes again while we hold it back is no echo of ours.
    async fn probe_loop(&mut self, held: &Entry, hold: Duration) -> Result<(), StoreError> {
        sleep(hold).await;
        let (_, scopes) = self.scopes();
        let window = self.destination.adapter.info.window;
        let behind = self.context.log.read(&scopes, held.cursor, window).await?;
        let is_repeat = |later: &Entry| Breaker::resembles(&later.event, &held.event);
        if behind.entries.iter().any(is_repeat) {
            self.breaker.acquit(&held.event);
        } else {
            self.breaker.probed(&held.event);
        }
        Ok(())
    }
}
