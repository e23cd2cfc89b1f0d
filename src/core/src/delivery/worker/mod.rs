//! The task that moves one destination's cursor along the log.

mod state;

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use self::state::{DeliveryState, DestinationKind, Idle, WindowEnd};
use super::breaker::{Breaker, Suspicion};
use super::context::WorkerContext;
use super::dead_letters::DeadLetters;
use super::destination::{DeliveryFailure, Destination};
use super::digest_period::Period;
use super::parcel::{Outcome, Parcel, Window};
use super::saved_cursor::save_cursor;
use crate::log::store::{Lookup, Page, StoreError};
use crate::log::stored::tables::UNREAD;
use crate::log::stored::{DeadLetterState, PassReason, UnreadSpans};
use crate::model::{Content, Cursor, Entry, Event, EventId, Scope, Target};
use crate::monitoring::LegHealth;
use crate::policy::Due;

/// It is longer than any adapter waits for its peer.
const REPORT_WITHIN: Duration = Duration::from_secs(300);

/// What to do before reading the log again.
enum Next {
    Read,
    AwaitEvents,
    AwaitLink,
    AwaitPeriodEnd(Duration),
    BackOff,
    /// The worker holds an event back, to see whether a possible loop goes on without it.
    ProbeLoop(Entry, Duration),
    /// The task ends. Most endpoints are quiet most of the time, and then cost no task.
    Rest,
}

/// A parcel that the adapter has been handed.
struct InFlight<'a> {
    entry: &'a Entry,
    has_expired: bool,
    outcome: oneshot::Receiver<Outcome>,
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
pub(super) struct DeliveryWorker {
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
}

impl DeliveryWorker {
    pub(super) fn new(context: Arc<WorkerContext>, destination: Arc<Destination>) -> Self {
        let kind = match destination.target {
            Target::Leg(_) => DestinationKind::Leg,
            Target::Endpoint(_) => DestinationKind::Endpoint,
        };
        let cursor = destination.progress.lock().cursor;
        Self {
            state: DeliveryState::new(
                Instant::now(),
                kind,
                cursor,
                destination.adapter.info.window,
            ),
            health: destination
                .adapter
                .monitor
                .health
                .watch(&destination.target),
            period: Period::of(&destination),
            context,
            destination,
            scopes: None,
            unread: Vec::new(),
            breaker: Breaker::default(),
        }
    }

    /// Runs until it may rest, or the gateway stops. A window that is under way is seen to its end.
    pub(super) async fn run(mut self) {
        let stop = self.destination.tasks.stop.clone();
        while !stop.is_cancelled() && !self.destination.progress.lock().is_retired {
            if stop
                .run_until_cancelled(self.context.log.await_current())
                .await
                .is_none()
            {
                break;
            }
            let next = self.deliver_next().await.unwrap_or_else(|error| {
                self.log_store_failure(&error);
                Next::BackOff
            });
            match stop.run_until_cancelled(self.wait(next)).await {
                Some(Ok(Next::Rest)) if self.destination.try_to_rest() => return,
                Some(Err(error)) => self.log_store_failure(&error),
                _ => {}
            }
        }
        if let Err(error) = self.save_cursor().await {
            self.log_store_failure(&error);
        }
    }

    /// Reads the next events and sends what can be sent.
    async fn deliver_next(&mut self) -> Result<Next, StoreError> {
        let replay = self.destination.begin_round();
        self.context.load_history(&self.destination).await?;
        if let Some(event) = replay {
            return self.replay(event).await;
        }
        let (revision, scopes) = self.scopes();
        let (page, period_left) = self.read(&scopes).await?;
        let Some(mut due) = self.select(&page, revision) else {
            return Ok(Next::Read);
        };
        self.drop_expired(&mut due).await?;
        self.advance(&page).await?;
        let due_since = |time| self.period.map_or(time, |period| period.end_after(time));
        self.destination.progress.lock().waiting_since =
            due.first().map(|due| due_since(due.entry.event.time));

        let Some(Due { entry: first, .. }) = due.first() else {
            return Ok(match page.entries.last() {
                None => period_left.map_or(Next::AwaitEvents, Next::AwaitPeriodEnd),
                Some(last) if last.cursor > self.state.cursor() => Next::BackOff,
                Some(_) => Next::Read,
            });
        };
        if self.is_held_up() {
            return Ok(Next::AwaitLink);
        }
        let next = match self.breaker.judge(&first.event) {
            Suspicion::None => match self.send(&due).await? {
                WindowEnd::AllSettled => Next::Read,
                WindowEnd::MustRetry => Next::BackOff,
            },
            Suspicion::Possible(hold) => Next::ProbeLoop(first.clone(), hold),
            Suspicion::Certain => {
                self.break_loop(first).await?;
                Next::Read
            }
        };
        self.advance(&page).await?;
        self.state.handle_sent();
        if !(matches!(next, Next::Read) && self.state.may_put_off_save(Instant::now())) {
            self.save_cursor().await?;
        }
        Ok(next)
    }

    /// For a digest that is not yet due, it also tells how long its period still lasts.
    async fn read(&self, scopes: &Arc<[Scope]>) -> Result<(Page, Option<Duration>), StoreError> {
        let WorkerContext { log, policy, .. } = &*self.context;
        let after = self.state.cursor();
        match self.period {
            Some(period) => {
                period
                    .gather(log, policy, &self.destination, scopes, after)
                    .await
            }
            None => Ok((
                log.read(scopes, after, self.destination.adapter.info.window)
                    .await?,
                None,
            )),
        }
    }

    fn is_held_up(&mut self) -> bool {
        let now = Instant::now();
        let is_paused = self
            .context
            .policy
            .read()
            .is_paused(&self.destination.target);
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
        if self.destination.progress.lock().revision != revision {
            return None;
        }
        let target = &self.destination.target;
        let mut due = Vec::new();
        for entry in &page.entries {
            if self.state.is_settled(entry.cursor) {
                continue;
            }
            if let Some(wanted) = policy.due_at(target, entry) {
                due.push(wanted);
            } else if let Some(reason) = crate::delivery::omissions::reason_to_pass(
                &policy,
                target,
                entry,
                &self.context.log.clock,
            ) {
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
        self.destination
            .adapter
            .monitor
            .metrics
            .deliveries
            .expired
            .increment(expired.len() as u64);
        for entry in expired {
            self.state.settle(entry.cursor, PassReason::Handled);
        }
        Ok(())
    }

    /// Sends a dead letter again, if the rules still let it go there.
    async fn replay(&mut self, event: EventId) -> Result<Next, StoreError> {
        if let Some(entry) = self.context.log.store.find(Lookup::Id(event)).await? {
            let due = self
                .context
                .policy
                .read()
                .due_at(&self.destination.target, &entry);
            if due.is_none() || entry.event.has_expired(self.context.log.clock.earliest()) {
                let reason = "it has expired, or may no longer go there";
                self.context
                    .add_dead_letter(&self.destination, &entry, reason.into())
                    .await?;
            } else if self.is_held_up() {
                return Ok(Next::AwaitLink);
            } else if self.send(due.as_slice()).await? == WindowEnd::MustRetry {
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
        let passed: Vec<(&Entry, &PassReason)> = self.state.passable(page).collect();
        self.context
            .save_omissions(&self.destination, &passed)
            .await?;
        self.state.advance(page);
        self.destination.progress.lock().cursor = self.state.cursor();
        Ok(())
    }

    async fn send(&mut self, due: &[Due]) -> Result<WindowEnd, StoreError> {
        self.unread.clear();
        let (window, in_flight) = self.pack(due);
        let deadline = Instant::now() + REPORT_WITHIN;
        // A window that the adapter does not take is dropped, which asks for a retry.
        let _ = timeout_at(deadline, self.destination.adapter.outbox.send(window)).await;

        let mut end = WindowEnd::AllSettled;
        let mut expired = Vec::new();
        for InFlight {
            entry,
            has_expired,
            outcome,
        } in in_flight
        {
            let outcome = timeout_at(deadline, outcome)
                .await
                .ok()
                .and_then(Result::ok);
            if has_expired && outcome == Some(Outcome::Done) {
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
        (
            Window {
                to: self.destination.target.clone(),
                parcels,
            },
            in_flight,
        )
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

    async fn break_loop(&mut self, entry: &Entry) -> Result<(), StoreError> {
        let reason = "it keeps coming back; look for another bridge between the same places";
        self.context
            .add_dead_letter(&self.destination, entry, reason.into())
            .await?;
        self.destination
            .adapter
            .monitor
            .metrics
            .loop_breaks
            .increment(1);
        self.breaker.acquit(&entry.event);
        self.state.settle(entry.cursor, PassReason::Handled);
        Ok(())
    }

    async fn wait(&mut self, next: Next) -> Result<Next, StoreError> {
        match next {
            Next::Read | Next::Rest => tokio::task::coop::consume_budget().await,
            Next::AwaitEvents => return self.wait_for_events().await,
            Next::AwaitLink => {
                self.wait_for_change(self.state.held_up_wait(Instant::now()))
                    .await
            }
            Next::AwaitPeriodEnd(left) => {
                let failure = DeliveryFailure::Passing("it waits for the next digest".into());
                self.destination.progress.lock().failure = Some(failure);
                self.save_cursor().await?;
                self.wait_for_change(left).await;
            }
            Next::BackOff => {
                let wait = self.state.next_retry_wait();
                self.wait_for_change(wait).await;
            }
            Next::ProbeLoop(held, hold) => self.probe_loop(&held, hold).await?,
        }
        Ok(Next::Read)
    }

    async fn wait_for_events(&mut self) -> Result<Next, StoreError> {
        let Idle::SaveAfter(quiet) = self.state.idle() else {
            self.destination.wake.notified().await;
            return Ok(Next::Read);
        };
        if timeout(quiet, self.destination.wake.notified())
            .await
            .is_ok()
        {
            return Ok(Next::Read);
        }
        self.save_cursor().await?;
        Ok(if self.state.may_rest() {
            Next::Rest
        } else {
            Next::Read
        })
    }

    /// New events do not end it, but a change that may let some go does.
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
        let behind = self
            .context
            .log
            .read(&scopes, held.cursor, self.destination.adapter.info.window)
            .await?;
        if behind
            .entries
            .iter()
            .any(|later| Breaker::resembles(&later.event, &held.event))
        {
            self.breaker.acquit(&held.event);
        } else {
            self.breaker.probed(&held.event);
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
        self.context
            .log
            .records
            .update(&UNREAD.key(&self.destination.target), add)
            .await?;
        for (cursor, _) in self.unread.drain(..) {
            self.state.settle(cursor, PassReason::Handled);
        }
        Ok(())
    }

    async fn save_cursor(&mut self) -> Result<(), StoreError> {
        if let Some(cursor) = self.state.unsaved_cursor() {
            save_cursor(&self.context.log, self.destination.target.clone(), cursor).await?;
        }
        self.state.handle_saved(Instant::now());
        Ok(())
    }

    fn log_store_failure(&self, error: &StoreError) {
        // Being cut off from the store is logged once for all workers.
        if self.context.log.require_current().is_ok() && !matches!(error, StoreError::CutOff(_)) {
            tracing::error!(to = %self.destination, %error, "delivery waits for the store");
        }
    }
}
