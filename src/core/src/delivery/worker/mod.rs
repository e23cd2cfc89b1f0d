//! The task that moves one destination's cursor along the log.

mod changes;
mod holding;
mod preparing;
mod reserving;
mod sending;
mod state;
mod waiting;

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::sync::watch;
use tokio::time::Instant;

use self::holding::Flood;
use self::reserving::Room;
pub(super) use self::sending::{REPORT_WITHIN, Report};
use self::state::{DeliveryState, WindowEnd};
use super::breaker::{Breaker, Suspicion};
use super::budget::Reservation;
use super::context::WorkerContext;
use super::dead_letters::DeadLetters;
use super::destination::Destination;
use super::digest_period::Period;
use super::omissions::reason_to_pass;
use crate::log::store::{Lookup, Page, StoreError};
use crate::log::stored::{DeadLetterState, PassReason};
use crate::model::{Cursor, Entry, Event, EventId, Scope};
use crate::monitoring::LegHealth;
use crate::policy::{Due, Erasure, Support};

/// What to do before reading the log again.
enum Next {
    Read,
    AwaitEvents,
    AwaitLink,
    /// It waits for room for events of this size.
    AwaitMemory(usize),
    AwaitPeriodEnd(Duration),
    /// It waits for events, but no longer than until a summary may be due.
    AwaitSummary(Duration),
    BackOff,
    /// The worker holds an event back, to see whether a possible loop goes on without it.
    ProbeLoop(Entry, Duration),
    /// The task ends. An endpoint that has caught up costs no task.
    Rest,
}

impl Next {
    fn after(window: WindowEnd) -> Self {
        match window {
            WindowEnd::AllSettled => Self::Read,
            WindowEnd::MustRetry => Self::BackOff,
        }
    }
}

/// Has a worker look at the log. `news` is the event that was just announced, if that is why.
pub(super) fn wake(
    context: &Arc<WorkerContext>,
    destination: &Arc<Destination>,
    news: Option<Cursor>,
) {
    if destination.call(news) {
        DeliveryWorker::new(context, destination).spawn(Ok(Next::Read));
    }
}

/// Puts a worker in the fan-out's place.
pub(super) fn start_worker(context: &Arc<WorkerContext>, destination: &Arc<Destination>) {
    destination.leave_to_worker();
    DeliveryWorker::new(context, destination).spawn(Ok(Next::Read));
}

/// The same after a window that did not all go through. `reports` are its rest, from the first that is not done.
///
/// The window is finished in the caller's task, since no other starts once the gateway is stopping.
pub(super) async fn hand_over_window(
    context: &Arc<WorkerContext>,
    destination: &Arc<Destination>,
    reports: Vec<Report>,
    sent: Instant,
) {
    destination.leave_to_worker();
    let mut worker = DeliveryWorker::new(context, destination);
    let end = worker.finish_window(reports, sent).await;
    worker.spawn(end.map(Next::after));
}

/// Does the reading, sending and storing for one destination. [`DeliveryState`] keeps its place and
/// its pace.
///
/// - A destination has at most one worker, which has at most one window under way.
/// - An event is settled once it is delivered, kept as a dead letter or as unread, or found not to
///   be due.
/// - Whatever explains a passed event is stored before the cursor is, so a crash repeats events and
///   never skips one.
/// - The rules are asked each time that an event is about to go, so a revocation holds for a
///   backlog too.
struct DeliveryWorker {
    context: Arc<WorkerContext>,
    destination: Arc<Destination>,
    state: DeliveryState,
    health: watch::Receiver<LegHealth>,
    /// It is set if the destination takes digests.
    period: Option<Period>,
    /// What it reads, as of this revision of the destination.
    scopes: Option<(u64, Arc<[Scope]>)>,
    /// The events that are not yet saved as unread, each with whether it follows another that is.
    unread: Vec<(Cursor, bool)>,
    breaker: Breaker,
    /// The messages that have gone with a correction's text, and are not yet saved as such.
    spared: Vec<(EventId, Cursor)>,
    /// It is read when flood control first needs it.
    flood: Option<Box<Flood>>,
    /// The room that it has waited for, until its next round.
    reserved: Option<Reservation>,
}

impl DeliveryWorker {
    fn new(context: &Arc<WorkerContext>, destination: &Arc<Destination>) -> Self {
        let cursor = destination.progress.lock().cursor;
        let adapter = &destination.adapter;
        Self {
            state: DeliveryState::new(Instant::now(), cursor, adapter.info.window),
            health: adapter.monitor.health.watch(&destination.target),
            period: Period::of(destination),
            context: Arc::clone(context),
            destination: Arc::clone(destination),
            scopes: None,
            unread: Vec::new(),
            breaker: Breaker::default(),
            spared: Vec::new(),
            flood: None,
            reserved: None,
        }
    }

    fn spawn(self, first: Result<Next, StoreError>) {
        let destination = Arc::clone(&self.destination);
        destination.tasks.spawn(self.run(first));
    }

    /// Runs until it may rest, or the gateway stops. A window that is under way is seen to its end.
    async fn run(mut self, mut outcome: Result<Next, StoreError>) {
        let stop = self.destination.tasks.stop.clone();
        loop {
            let next = outcome.unwrap_or_else(|error| {
                self.log_store_failure(&error);
                Next::BackOff
            });
            match stop.run_until_cancelled(self.wait(next)).await {
                Some(Ok(Next::Rest)) if self.destination.try_to_rest() => return,
                Some(Err(error)) => self.log_store_failure(&error),
                _ => {}
            }
            let current = async {
                self.context.policy.await_directory().await;
                self.context.log.await_current().await;
                self.context.checkpointer.await_working().await;
            };
            if stop.run_until_cancelled(current).await.is_none()
                || self.destination.progress.lock().is_retired
            {
                return;
            }
            outcome = self.deliver_next().await;
        }
    }

    /// Reads the next events and sends what can be sent.
    async fn deliver_next(&mut self) -> Result<Next, StoreError> {
        let replay = self.destination.begin_round();
        let reserved = self.reserved.take();
        self.context.load_history(&self.destination).await?;
        self.allow_for_earlier_run();
        if let Some(event) = replay {
            return self.replay(event).await;
        }
        if let Some(next) = self.summarize().await? {
            return Ok(next);
        }
        let (revision, scopes) = self.scopes();
        let (mut page, period_left) = self.read(&scopes).await?;
        let Some(mut due) = self.select(&page, revision) else {
            return Ok(Next::Read);
        };
        self.drop_expired(&mut due).await?;
        self.advance(&page).await?;
        let due_since = |time| self.period.map_or(time, |period| period.end_after(time));
        let waiting_since = due.first().map(|due| due_since(due.entry.event.time));
        self.destination.progress.lock().waiting_since = waiting_since;

        if due.is_empty() {
            return Ok(match page.entries.last() {
                None => period_left
                    .map(Next::AwaitPeriodEnd)
                    .or(self.flood_wait().map(Next::AwaitSummary))
                    .unwrap_or(Next::AwaitEvents),
                Some(last) if last.cursor > self.state.cursor() => Next::BackOff,
                Some(_) => Next::Read,
            });
        }
        if self.is_held_up() {
            let held_after = Some(self.state.sent_through());
            self.context
                .save_held_after(&self.destination, held_after)
                .await?;
            return Ok(Next::AwaitLink);
        }
        let _reservation = match self.make_room(&mut page, &mut due, reserved) {
            Room::Enough(reservation) => reservation,
            Room::Lacking(bytes) => return Ok(Next::AwaitMemory(bytes)),
        };
        self.hold_back(&mut due).await?;
        let Some(first) = due.first().map(|due| due.entry.clone()) else {
            self.advance(&page).await?;
            return Ok(Next::Read);
        };
        let next = match self.breaker.judge(&first.event) {
            Suspicion::None => Next::after(self.send(due).await?),
            Suspicion::Possible(hold) => Next::ProbeLoop(first, hold),
            Suspicion::Certain => {
                self.break_loop(&first).await?;
                Next::Read
            }
        };
        self.advance(&page).await?;
        Ok(next)
    }

    /// A crash may have come between a delivery and the saving of its cursor. A linked place that gives out ids shows by
    /// them what it has, and a digest is a new mail each time.
    fn allow_for_earlier_run(&mut self) {
        let Some(through) = self.destination.progress.lock().may_have_sent_through else {
            return;
        };
        if through <= self.state.cursor() || self.period.is_some() {
            return;
        }
        let abilities = self
            .context
            .policy
            .read()
            .abilities_of(&self.destination.target);
        let gives_ids = self.destination.leg.is_some() && abilities.deletions == Support::Native;
        if !gives_ids {
            self.state.handle_uncertainty(through);
        }
    }

    /// Reads the next page. For a digest that is not yet due, it also tells how long its period
    /// still lasts.
    async fn read(&self, scopes: &Arc<[Scope]>) -> Result<(Page, Option<Duration>), StoreError> {
        let WorkerContext { log, policy, .. } = &*self.context;
        let after = self.state.cursor();
        let destination = &self.destination;
        if let Some(period) = self.period {
            return period.gather(log, policy, destination, scopes, after).await;
        }
        let window = destination.adapter.info.window;
        let page = log.read(scopes, after, window).await?;
        Ok((page, None))
    }

    fn is_held_up(&mut self) -> bool {
        let now = Instant::now();
        let target = &self.destination.target;
        let is_paused = self.context.policy.read().is_paused(target);
        self.destination.show_pause(is_paused);
        if is_paused {
            self.state.handle_pause(now);
        }
        let is_down = !self.health.borrow_and_update().can_send();
        is_paused || is_down || self.state.is_deferred(now)
    }

    fn scopes(&mut self) -> (u64, Arc<[Scope]>) {
        let policy = self.context.policy.read();
        let revision = self.destination.progress.lock().revision;
        self.scopes.take_if(|(known, _)| *known != revision);
        self.scopes
            .get_or_insert_with(|| (revision, policy.scopes_of(&self.destination.target)))
            .clone()
    }

    /// The events of `page` that are still to go, by the rules of this moment. The others are
    /// settled. There is no answer if a subscription that came meanwhile may be missing from the
    /// page.
    fn select(&mut self, page: &Page, revision: u64) -> Option<Vec<Due>> {
        let policy = self.context.policy.read();
        if self.destination.progress.lock().revision != revision || policy.directory.awaits_copy() {
            return None;
        }
        let target = &self.destination.target;
        let clock = &self.context.log.clock;
        let mut due = Vec::new();
        for entry in &page.entries {
            if self.state.is_settled(entry.cursor) {
                continue;
            }
            if let Some(wanted) = policy.due_at(target, entry) {
                due.push(wanted);
            } else if let Some(reason) = reason_to_pass(&policy, target, entry, clock) {
                self.state.settle(entry.cursor, reason);
            } else {
                break;
            }
        }
        Some(due)
    }

    async fn drop_expired(&mut self, due: &mut Vec<Due>) -> Result<(), StoreError> {
        let now = self.context.log.clock.earliest();
        // A digest says how many of its events have expired.
        let is_counted = |event: &Event| self.period.is_some() && !event.is_notice();
        let expired = due.extract_if(.., |due| {
            due.entry.event.has_expired(now) && !is_counted(&due.entry.event)
        });
        let expired: Vec<Entry> = expired.map(|due| due.entry).collect();
        self.settle_expired(&expired).await
    }

    async fn settle_expired(&mut self, expired: &[Entry]) -> Result<(), StoreError> {
        let letters = DeadLetters(&self.context.log.records);
        let reason = "its `ttl` ended first";
        let add = |entry| {
            letters.add(
                &self.destination,
                entry,
                DeadLetterState::Expired,
                reason.into(),
            )
        };
        try_join_all(expired.iter().map(add)).await?;
        let counts = &self.destination.adapter.monitor.metrics.deliveries;
        counts.expired.increment(expired.len() as u64);
        for entry in expired {
            self.state.settle(entry.cursor, PassReason::Handled);
        }
        Ok(())
    }

    /// Sends a dead letter again, if the rules still let it go there.
    async fn replay(&mut self, event: EventId) -> Result<Next, StoreError> {
        if let Some(entry) = self.context.log.store.find(Lookup::Id(event)).await? {
            let target = &self.destination.target;
            let due = self.context.policy.read().due_at(target, &entry);
            if due.is_none() || entry.event.has_expired(self.context.log.clock.earliest()) {
                let reason = "it has expired, or may no longer go there";
                self.context
                    .add_dead_letter(&self.destination, &entry, reason.into())
                    .await?;
            } else if self.is_held_up() {
                return Ok(Next::AwaitLink);
            } else if self.send(Vec::from_iter(due)).await? == WindowEnd::MustRetry {
                return Ok(Next::BackOff);
            }
            DeadLetters(&self.context.log.records)
                .end_replay(&self.destination.target, entry.cursor)
                .await?;
        }
        self.destination.cancel_replay(event);
        Ok(Next::Read)
    }

    /// Moves the cursor past the settled events at the front of `page`.
    async fn advance(&mut self, page: &Page) -> Result<(), StoreError> {
        self.count_admitted();
        let passed: Vec<(&Entry, &PassReason)> = self.state.passable(page).collect();
        // Passing only other channels' events calls for no save, or every event would cost each destination a write.
        let must_save = !passed.is_empty();
        let mut spared = std::mem::take(&mut self.spared);
        spared.extend(self.cancelled_through(self.state.cursor_after(page)));
        self.context
            .save_omissions(&self.destination, &passed, &spared)
            .await?;
        self.save_flood().await?;
        self.state.advance(page);
        self.destination.progress.lock().cursor = self.state.cursor();
        if must_save {
            self.context.checkpointer.note_moved(&self.destination);
        }
        Ok(())
    }

    /// The messages up to a cursor that were deleted while they waited, so that their deletion need not be told.
    fn cancelled_through(&self, through: Cursor) -> Vec<(EventId, Cursor)> {
        let state = self.context.policy.read();
        let scopes = self.scopes.iter().flat_map(|(_, scopes)| scopes.iter());
        let is_cancelled = |erasure: &&Erasure| {
            self.state.has_never_sent(erasure.cursor)
                && scopes.clone().any(|scope| scope.covers(&erasure.channel))
                && state.abilities_of(&self.destination.target).deletions != Support::None
        };
        let erasures = state.erasures.between(self.state.cursor(), through);
        erasures
            .filter(is_cancelled)
            .map(|erasure| (erasure.message, Cursor::END))
            .collect()
    }

    async fn break_loop(&mut self, entry: &Entry) -> Result<(), StoreError> {
        let reason = "it keeps coming back; look for another bridge between the same places";
        self.context
            .add_dead_letter(&self.destination, entry, reason.into())
            .await?;
        let metrics = &self.destination.adapter.monitor.metrics;
        metrics.loop_breaks.increment(1);
        self.breaker.acquit(&entry.event);
        self.state.settle(entry.cursor, PassReason::Handled);
        Ok(())
    }

    fn log_store_failure(&self, error: &StoreError) {
        // Being cut off from the store is logged once for all workers.
        if self.context.log.require_current().is_ok() && !matches!(error, StoreError::CutOff(_)) {
            tracing::error!(to = %self.destination, %error, "delivery waits for the store");
        }
    }
}
