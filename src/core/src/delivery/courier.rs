//! The task that moves one destination's cursor along the log.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{DeadLetters, Destination, Outcome, Parcel, Window};
use crate::gateway::Core;
use crate::loops::{Breaker, Suspicion};
use crate::store::{Cursor, Entry, Expect, Page, StoreError};
use crate::{Backoff, LegHealth, Scope};

/// Also the most that a crash can repeat, since the cursor is saved after each window.
const WINDOW: usize = 32;
/// Longer than any adapter waits for its peer.
const REPORT_WITHIN: Duration = Duration::from_secs(300);
const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
/// How long a possible loop is starved, to see whether it goes on without us.
const LOOP_PROBE: Duration = Duration::from_secs(3);
/// A cursor that passed only events for others is saved when things are quiet.
const QUIET: Duration = Duration::from_secs(1);

/// What to do before reading the log again.
enum Next {
    Read,
    AwaitEvents,
    AwaitLink,
    BackOff,
    ProbeLoop(Entry),
}

pub(crate) struct Courier {
    core: Arc<Core>,
    destination: Arc<Destination>,
    health: watch::Receiver<LegHealth>,
    scopes: Arc<[Scope]>,
    cursor: Cursor,
    cursor_is_saved: bool,
    /// Settled events behind one that is not.
    settled: BTreeSet<Cursor>,
    /// Shrinks to one after a failure, which keeps the order and singles out a bad event.
    width: usize,
    backoff: Backoff,
    breaker: Breaker,
}

impl Courier {
    pub(crate) fn new(core: Arc<Core>, destination: Arc<Destination>, health: watch::Receiver<LegHealth>) -> Self {
        let scopes = destination.leg.channels.iter().cloned().map(Scope::tree).collect();
        let cursor = destination.progress.lock().cursor;
        Self {
            core,
            destination,
            health,
            scopes,
            cursor,
            cursor_is_saved: true,
            settled: BTreeSet::new(),
            width: WINDOW,
            backoff: RETRY,
            breaker: Breaker::default(),
        }
    }

    /// Runs until the gateway stops. A window that is under way is seen to its end.
    pub(crate) async fn run(mut self) {
        let stop = self.core.couriers_stop.clone();
        while !stop.is_cancelled() {
            let next = self.carry().await.unwrap_or_else(|error| self.store_failed(&error));
            if let Some(Err(error)) = stop.run_until_cancelled(self.wait(next)).await {
                self.store_failed(&error);
            }
        }
        if let Err(error) = self.save_cursor().await {
            self.store_failed(&error);
        }
    }

    /// Reads the next events and sends what can be sent.
    async fn carry(&mut self) -> Result<Next, StoreError> {
        let page = self.core.log.read(&self.scopes, self.cursor, WINDOW).await?;
        let due = self.select(&page);
        self.advance(&page);
        self.destination.progress.lock().waiting_since = due.first().map(|entry| entry.event.time);

        let Some(first) = due.first() else {
            return Ok(if page.entries.is_empty() { Next::AwaitEvents } else { Next::Read });
        };
        if !self.health.borrow_and_update().can_send() {
            return Ok(Next::AwaitLink);
        }
        let next = match self.breaker.judge(&first.event) {
            Suspicion::None => self.send(&due).await?,
            Suspicion::Possible => Next::ProbeLoop(first.clone()),
            Suspicion::Certain => self.break_loop(first).await.map(|()| Next::Read)?,
        };
        self.advance(&page);
        self.save_cursor().await?;
        Ok(next)
    }

    /// The events of `page` that are still to go. The others are settled.
    fn select(&mut self, page: &Page) -> Vec<Entry> {
        let now = Timestamp::now();
        let mut due = Vec::new();
        for entry in &page.entries {
            if self.settled.contains(&entry.cursor) {
                continue;
            }
            if !self.destination.wants(&entry.event, &self.core.rules) {
                self.settled.insert(entry.cursor);
            } else if entry.event.has_expired(now) {
                self.destination.adapter.meters.deliveries.expired.increment(1);
                self.settled.insert(entry.cursor);
            } else {
                due.push(entry.clone());
            }
        }
        due
    }

    /// Moves the cursor past the settled events at the front of `page`.
    fn advance(&mut self, page: &Page) {
        let from = self.cursor;
        let mut ahead = page.entries.iter().map(|entry| entry.cursor).filter(|cursor| *cursor > from);
        self.cursor = loop {
            match ahead.next() {
                Some(cursor) if self.settled.contains(&cursor) => {
                    self.cursor = cursor;
                    self.cursor_is_saved = false;
                }
                Some(_) => break self.cursor,
                None => break page.next,
            }
        };
        self.settled.retain(|cursor| *cursor > self.cursor);
        self.destination.progress.lock().cursor = self.cursor;
    }

    async fn send(&mut self, due: &[Entry]) -> Result<Next, StoreError> {
        let Destination { leg, adapter, .. } = &*Arc::clone(&self.destination);
        let now = Timestamp::now();
        let (mut parcels, mut reports) = (Vec::new(), Vec::new());
        for entry in due.iter().take(self.width) {
            if !parcels.is_empty() && self.breaker.judge(&entry.event) != Suspicion::None {
                break;
            }
            self.breaker.sending(&entry.event, now);
            let path = entry.event.channel.below(&leg.base).unwrap_or_default();
            let (parcel, report) = Parcel::new(Arc::clone(&entry.event), path);
            parcels.push(parcel);
            reports.push((entry, report));
        }
        let deadline = Instant::now() + REPORT_WITHIN;
        // A window that the adapter does not take is dropped, which asks for a retry.
        drop(timeout_at(deadline, adapter.outbox.send(Window { leg: leg.id.clone(), parcels })).await);

        let mut all_settled = true;
        for (entry, report) in reports {
            let outcome = timeout_at(deadline, report).await.ok().and_then(Result::ok);
            all_settled &= self.settle(entry, outcome).await?;
        }
        if all_settled {
            self.width = (self.width * 2).min(WINDOW);
            self.backoff.reset();
            Ok(Next::Read)
        } else {
            self.width = 1;
            Ok(Next::BackOff)
        }
    }

    /// Acts on an outcome, and tells whether the event is finished with.
    async fn settle(&mut self, entry: &Entry, outcome: Option<Outcome>) -> Result<bool, StoreError> {
        let Destination { leg, adapter, progress, .. } = &*self.destination;
        let counts = &adapter.meters.deliveries;
        match outcome {
            Some(Outcome::Done) => {
                counts.delivered.increment(1);
                let took = Timestamp::now().duration_since(entry.event.time);
                adapter.meters.delivery_seconds.record(took.as_secs_f64().max(0.0));
                progress.lock().broken = false;
            }
            Some(Outcome::Undeliverable(reason)) => self.bury(entry, reason).await?,
            Some(Outcome::Broken(reason)) => {
                counts.broken.increment(1);
                if !std::mem::replace(&mut progress.lock().broken, true) {
                    tracing::warn!(link = %leg, reason, "destination refuses events; they are held");
                }
                return Ok(false);
            }
            Some(Outcome::Retry(reason)) => {
                counts.retry.increment(1);
                tracing::info!(link = %leg, event = %entry.event.id, reason, "delivery will be tried again");
                return Ok(false);
            }
            None => {
                counts.retry.increment(1);
                return Ok(false);
            }
        }
        self.settled.insert(entry.cursor);
        Ok(true)
    }

    async fn bury(&self, entry: &Entry, reason: String) -> Result<(), StoreError> {
        DeadLetters(&self.core.records).add(&self.destination.leg, entry, reason).await?;
        self.destination.adapter.meters.deliveries.dead.increment(1);
        Ok(())
    }

    async fn break_loop(&mut self, entry: &Entry) -> Result<(), StoreError> {
        let reason = "it keeps coming back; look for another bridge between the same places";
        self.bury(entry, reason.into()).await?;
        self.destination.adapter.meters.loop_breaks.increment(1);
        self.breaker.acquit(&entry.event);
        self.settled.insert(entry.cursor);
        Ok(())
    }

    async fn wait(&mut self, next: Next) -> Result<(), StoreError> {
        match next {
            Next::Read => tokio::task::coop::consume_budget().await,
            Next::AwaitEvents if self.cursor_is_saved => self.destination.wake.notified().await,
            Next::AwaitEvents => {
                if timeout(QUIET, self.destination.wake.notified()).await.is_err() {
                    self.save_cursor().await?;
                }
            }
            // Looking again now and then lets events expire, and keeps the backlog's age true.
            Next::AwaitLink => drop(timeout(QUIET * 10, self.health.changed()).await),
            Next::BackOff => drop(timeout(self.backoff.next_wait(), self.health.changed()).await),
            Next::ProbeLoop(held) => {
                sleep(LOOP_PROBE).await;
                let behind = self.core.log.read(&self.scopes, held.cursor, WINDOW).await?;
                if behind.entries.iter().any(|later| Breaker::resembles(&later.event, &held.event)) {
                    self.breaker.acquit(&held.event);
                } else {
                    self.break_loop(&held).await?;
                }
            }
        }
        Ok(())
    }

    async fn save_cursor(&mut self) -> Result<(), StoreError> {
        if !self.cursor_is_saved {
            let key = Destination::cursor_key(&self.destination.leg);
            self.core.records.put(&key, Expect::Anything, &self.cursor).await?;
            self.cursor_is_saved = true;
        }
        Ok(())
    }

    fn store_failed(&self, error: &StoreError) -> Next {
        tracing::error!(link = %self.destination.leg, %error, "delivery waits for the store");
        Next::BackOff
    }
}
