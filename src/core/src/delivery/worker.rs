//! The task that moves one destination's cursor along the log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::breaker::{Breaker, Suspicion};
use super::context::WorkerContext;
use super::dead_letters::{DeadLetterState, DeadLetters};
use super::destination::{DeliveryFailure, Destination};
use super::digest_period::Period;
use super::history::{LinkTerms, open_link_terms};
use super::omissions::{Omissions, PassReason};
use super::parcel::{Outcome, Parcel, Window};
use super::saved_cursor::SavedCursor;
use super::unread::UnreadSpans;
use crate::log::store::{Expect, Lookup, Page, StoreError};
use crate::model::{Content, Cursor, Entry, Event, EventId, Scope};
use crate::monitoring::LegHealth;
use crate::policy::Due;
use crate::runtime::Backoff;

/// Longer than any adapter waits for its peer.
const REPORT_WITHIN: Duration = Duration::from_secs(300);
const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
/// A cursor that passed only events for others is saved when things are quiet.
const QUIET: Duration = Duration::from_secs(1);
/// A cursor is saved after each window. But endpoints are many, so one that stays busy is held to this pace,
const SAVE_EVERY: Duration = Duration::from_millis(100);
/// once it has got this far ahead of it.
const SAVE_AHEAD: Duration = Duration::from_secs(1);
/// Looking again while a peer is down lets events expire, and keeps the backlog's age true.
const LOOK_AGAIN: Duration = Duration::from_secs(30);

/// What to do before reading the log again.
enum Next {
    Read,
    AwaitEvents,
    AwaitLink,
    AwaitPeriodEnd(Duration),
    BackOff,
    /// Starve a possible loop, to see whether it goes on without us.
    ProbeLoop(Entry, Duration),
    /// End the task. Most endpoints are quiet most of the time, and then cost no task.
    Rest,
}

/// Moves one destination's cursor along the log.
///
/// - A destination has at most one worker, which has at most one window under way.
/// - The cursor passes an event only once that is settled: delivered, kept as a dead letter or as unread, or not due.
/// - Whatever explains a passed event is stored before the cursor is, so a crash repeats events and never skips one.
/// - The rules are asked each time that an event is about to go, so a revocation holds for a backlog too.
pub(super) struct DeliveryWorker {
    context: Arc<WorkerContext>,
    destination: Arc<Destination>,
    health: watch::Receiver<LegHealth>,
    /// Set if it takes digests.
    period: Option<Period>,
    /// What it reads, as of this revision of the destination.
    scopes: Option<(u64, Arc<[Scope]>)>,
    cursor: Cursor,
    cursor_is_saved: bool,
    /// When the saves so far would have ended at that pace.
    paced_until: Instant,
    /// Something has gone out since, which a crash would repeat.
    has_sent: bool,
    /// Settled events behind one that is not.
    settled: BTreeMap<Cursor, PassReason>,
    /// Not yet saved as unread, each with whether it follows another that is.
    unread: Vec<(Cursor, bool)>,
    /// Shrinks to one after a failure, which keeps the order and singles out a bad event.
    width: usize,
    backoff: Backoff,
    /// As the peer has asked.
    not_before: Instant,
    breaker: Breaker,
}

impl DeliveryWorker {
    pub(crate) fn new(context: Arc<WorkerContext>, destination: Arc<Destination>) -> Self {
        let health = destination.adapter.monitor.health.watch(&destination.target);
        let (cursor, width) = (destination.progress.lock().cursor, destination.adapter.info.window);
        Self {
            period: Period::of(&destination),
            context,
            destination,
            health,
            scopes: None,
            cursor,
            cursor_is_saved: true,
            paced_until: Instant::now(),
            has_sent: false,
            settled: BTreeMap::new(),
            unread: Vec::new(),
            width,
            backoff: RETRY,
            not_before: Instant::now(),
            breaker: Breaker::default(),
        }
    }

    /// Runs until it may rest, or the gateway stops. A window that is under way is seen to its end.
    pub(crate) async fn run(mut self) {
        let stop = self.destination.tasks.stop.clone();
        while !stop.is_cancelled() && !self.destination.progress.lock().is_retired {
            if stop.run_until_cancelled(self.context.log.await_current()).await.is_none() {
                break;
            }
            let next = self.carry().await.unwrap_or_else(|error| self.store_failed(&error));
            match stop.run_until_cancelled(self.wait(next)).await {
                Some(Ok(Next::Rest)) if self.destination.try_to_rest() => return,
                Some(Err(error)) => drop(self.store_failed(&error)),
                _ => {}
            }
        }
        if let Err(error) = self.save_cursor().await {
            self.store_failed(&error);
        }
    }

    /// Reads the next events and sends what can be sent.
    async fn carry(&mut self) -> Result<Next, StoreError> {
        let replay = self.destination.begin_round();
        self.load_history().await?;
        if let Some(event) = replay {
            return self.replay(event).await;
        }
        let (revision, scopes) = self.scopes();
        let (page, period_left) = match self.period {
            Some(period) => {
                period.gather(&self.context.log, &self.context.policy, &self.destination, &scopes, self.cursor).await?
            }
            None => (self.context.log.read(&scopes, self.cursor, self.destination.adapter.info.window).await?, None),
        };
        let Some(mut due) = self.select(&page, revision) else { return Ok(Next::Read) };
        self.drop_expired(&mut due).await?;
        self.advance(&page).await?;
        let due_since = |time| self.period.map_or(time, |period| period.end_after(time));
        self.destination.progress.lock().waiting_since = due.first().map(|due| due_since(due.entry.event.time));

        let Some(Due { entry: first, .. }) = due.first() else {
            let idle = period_left.map_or(Next::AwaitEvents, Next::AwaitPeriodEnd);
            return Ok(match page.entries.last() {
                None => idle,
                Some(last) if last.cursor > self.cursor => Next::BackOff,
                Some(_) => Next::Read,
            });
        };
        if self.is_held_up() {
            return Ok(Next::AwaitLink);
        }
        let next = match self.breaker.judge(&first.event) {
            Suspicion::None => self.send(&due).await?,
            Suspicion::Possible(hold) => Next::ProbeLoop(first.clone(), hold),
            Suspicion::Certain => self.break_loop(first).await.map(|()| Next::Read)?,
        };
        self.advance(&page).await?;
        self.has_sent = true;
        let may_put_off = self.destination.leg.is_none() && matches!(next, Next::Read);
        if !(may_put_off && self.paced_until > Instant::now() + SAVE_AHEAD) {
            self.save_cursor().await?;
        }
        Ok(next)
    }

    fn is_held_up(&mut self) -> bool {
        let is_paused = self.context.policy.read().is_paused(&self.destination.target);
        self.destination.show_pause(is_paused);
        let is_down = !self.health.borrow_and_update().can_send();
        // An administrator who pauses and resumes it wants it tried at once.
        if is_paused {
            self.not_before = Instant::now();
        }
        is_paused || is_down || Instant::now() < self.not_before
    }

    fn scopes(&mut self) -> (u64, Arc<[Scope]>) {
        let state = self.context.policy.read();
        let revision = self.destination.progress.lock().revision;
        self.scopes.take_if(|(known, _)| *known != revision);
        self.scopes.get_or_insert_with(|| (revision, state.scopes_of(&self.destination.target))).clone()
    }

    /// The events of `page` that are still to go, by the rules of this moment. The others are
    /// settled. There is no answer if a subscription that came meanwhile may be missing from the page.
    fn select(&mut self, page: &Page, revision: u64) -> Option<Vec<Due>> {
        let state = self.context.policy.read();
        if self.destination.progress.lock().revision != revision {
            return None;
        }
        let mut due = Vec::new();
        for entry in &page.entries {
            if self.settled.contains_key(&entry.cursor) {
                continue;
            }
            if let Some(wanted) = state.due_at(&self.destination.target, entry) {
                due.push(wanted);
            } else if let Some(reason) =
                PassReason::of_undue(&state, &self.destination.target, entry, &self.context.log.clock)
            {
                self.settled.insert(entry.cursor, reason);
            } else {
                break;
            }
        }
        Some(due)
    }

    async fn drop_expired(&mut self, due: &mut Vec<Due>) -> Result<(), StoreError> {
        let now = self.context.log.clock.earliest();
        let is_counted = |event: &Event| self.period.is_some() && !event.is_notice();
        let expired = due.extract_if(.., |due| due.entry.event.has_expired(now) && !is_counted(&due.entry.event));
        let expired: Vec<Entry> = expired.map(|due| due.entry).collect();
        self.note_expired(&expired).await
    }

    async fn note_expired(&mut self, expired: &[Entry]) -> Result<(), StoreError> {
        let letters = DeadLetters(&self.context.log.records);
        let note =
            |entry| letters.add(&self.destination, entry, DeadLetterState::Expired, "its `ttl` ended first".into());
        try_join_all(expired.iter().map(note)).await?;
        self.destination.adapter.monitor.metrics.deliveries.expired.increment(expired.len() as u64);
        self.settled.extend(expired.iter().map(|entry| (entry.cursor, PassReason::Handled)));
        Ok(())
    }

    /// Sends a dead letter again, if the rules still let it go there.
    async fn replay(&mut self, event: EventId) -> Result<Next, StoreError> {
        if let Some(entry) = self.context.log.store.find(Lookup::Id(event)).await? {
            let due = self.context.policy.read().due_at(&self.destination.target, &entry);
            if due.is_none() || entry.event.has_expired(self.context.log.clock.earliest()) {
                self.context
                    .add_dead_letter(&self.destination, &entry, "it has expired, or may no longer go there".into())
                    .await?;
            } else if self.is_held_up() {
                return Ok(Next::AwaitLink);
            } else if let Next::BackOff = self.send(due.as_slice()).await? {
                return Ok(Next::BackOff);
            }
            DeadLetters(&self.context.log.records).end_replay(&self.destination.target, entry.cursor).await?;
        }
        self.destination.cancel_replay(event);
        Ok(Next::Read)
    }

    /// Moves the cursor past the settled events at the front of `page`.
    async fn advance(&mut self, page: &Page) -> Result<(), StoreError> {
        let ahead: Vec<&Entry> = page.entries.iter().filter(|entry| entry.cursor > self.cursor).collect();
        let passed: Vec<(&Entry, &PassReason)> =
            ahead.iter().map_while(|entry| Some((*entry, self.settled.get(&entry.cursor)?))).collect();
        self.save_omissions(&passed).await?;
        if let Some((last, _)) = passed.last() {
            self.cursor = last.cursor;
            self.cursor_is_saved = false;
        }
        if passed.len() == ahead.len() {
            self.cursor = page.next;
        }
        self.settled.retain(|cursor, _| *cursor > self.cursor);
        self.destination.progress.lock().cursor = self.cursor;
        Ok(())
    }

    async fn load_history(&self) -> Result<(), StoreError> {
        if self.destination.omissions.lock().is_none() {
            let route = self.destination.target.leg().and_then(|leg| self.context.policy.read().legs.get(leg).cloned());
            if let Some(route) = route {
                open_link_terms(&self.context.log.records, LinkTerms::of(&route, &self.destination.adapter.id)).await?;
            }
            let stored: Option<Omissions> =
                self.context.log.records.get(&Omissions::key(&self.destination.target)).await?;
            *self.destination.omissions.lock() = Some(stored.unwrap_or_default());
        }
        Ok(())
    }

    /// They are stored before the cursor passes their events, or a trace would call those delivered.
    async fn save_omissions(&self, passed: &[(&Entry, &PassReason)]) -> Result<(), StoreError> {
        // If the write fails they stay taken, so that the next round reads them again.
        let mut omissions = self.destination.omissions.lock().take().unwrap_or_default();
        let mut has_changed = false;
        for (entry, verdict) in passed {
            has_changed |= omissions.note(&entry.event.channel, entry.cursor, verdict);
        }
        if has_changed {
            self.context
                .log
                .records
                .put(&Omissions::key(&self.destination.target), Expect::Anything, &omissions)
                .await?;
        }
        *self.destination.omissions.lock() = Some(omissions);
        Ok(())
    }

    async fn send(&mut self, due: &[Due]) -> Result<Next, StoreError> {
        let Destination { target, leg, adapter, .. } = &*Arc::clone(&self.destination);
        let now = self.context.log.clock.earliest();
        let (mut parcels, mut reports) = (Vec::new(), Vec::new());
        self.unread.clear();
        let width = if self.period.is_some() { due.len() } else { self.width };
        for Due { entry, interest } in due.iter().take(width) {
            if !parcels.is_empty() && self.breaker.judge(&entry.event) != Suspicion::None {
                break;
            }
            let mut path = entry.event.channel.clone();
            if let Some(leg) = leg {
                self.breaker.sending(&entry.event, now);
                path = path.below(&leg.base).unwrap_or_default();
            }
            let (mut parcel, report) = Parcel::new(Arc::clone(&entry.event), path);
            parcel.cursor = entry.cursor;
            parcel.interest.clone_from(interest);
            if self.period.is_some() && entry.event.has_expired(now) {
                parcel.has_expired = true;
                Arc::make_mut(&mut parcel.event).content = Content::default();
            }
            reports.push((entry, parcel.has_expired, report));
            parcels.push(parcel);
        }
        let deadline = Instant::now() + REPORT_WITHIN;
        // A window that the adapter does not take is dropped, which asks for a retry.
        drop(timeout_at(deadline, adapter.outbox.send(Window { to: target.clone(), parcels })).await);

        let mut all_settled = true;
        let mut expired = Vec::new();
        for (entry, has_expired, report) in reports {
            match timeout_at(deadline, report).await.ok().and_then(Result::ok) {
                Some(Outcome::Done) if has_expired => expired.push(entry.clone()),
                outcome => all_settled &= self.settle(entry, outcome).await?,
            }
        }
        self.note_expired(&expired).await?;
        self.save_unread().await?;
        if all_settled {
            self.width = (self.width * 2).min(adapter.info.window);
            self.backoff.reset();
            Ok(Next::Read)
        } else {
            self.width = 1;
            Ok(Next::BackOff)
        }
    }

    /// Acts on an outcome, and tells whether the event is finished with.
    async fn settle(&mut self, entry: &Entry, outcome: Option<Outcome>) -> Result<bool, StoreError> {
        let Destination { adapter, leg, progress, .. } = &*self.destination;
        let counts = &adapter.monitor.metrics.deliveries;
        match outcome {
            Some(Outcome::Done) => {
                counts.delivered.increment(1);
                adapter.monitor.traffic.count_out();
                leg.iter().filter_map(|leg| adapter.monitor.health.traffic_of(&leg.id)).for_each(|leg| leg.count_out());
                let took = Timestamp::now().duration_since(entry.event.time);
                adapter.monitor.metrics.delivery_seconds.record(took.as_secs_f64().max(0.0));
                let mut progress = progress.lock();
                progress.failure = None;
                progress.is_away &= !entry.event.is_broadcast();
            }
            Some(Outcome::Unread) => {
                counts.unread.increment(1);
                self.unread.push((entry.cursor, std::mem::replace(&mut progress.lock().is_away, true)));
                return Ok(true);
            }
            Some(Outcome::Undeliverable(reason)) => self.context.give_up(&self.destination, entry, reason).await?,
            Some(Outcome::Broken(reason)) => {
                counts.broken.increment(1);
                self.destination.note_failure(DeliveryFailure::Broken(reason));
                return Ok(false);
            }
            Some(Outcome::Retry(reason)) => {
                counts.retry.increment(1);
                self.destination.note_failure(DeliveryFailure::Passing(reason));
                return Ok(false);
            }
            Some(Outcome::RetryAfter(wait, reason)) => {
                counts.retry.increment(1);
                self.destination.note_failure(DeliveryFailure::Passing(reason));
                self.not_before = Instant::now() + wait;
                return Ok(false);
            }
            None => {
                counts.retry.increment(1);
                return Ok(false);
            }
        }
        self.settled.insert(entry.cursor, PassReason::Handled);
        Ok(true)
    }

    async fn break_loop(&mut self, entry: &Entry) -> Result<(), StoreError> {
        let reason = "it keeps coming back; look for another bridge between the same places";
        self.context.add_dead_letter(&self.destination, entry, reason.into()).await?;
        self.destination.adapter.monitor.metrics.loop_breaks.increment(1);
        self.breaker.acquit(&entry.event);
        self.settled.insert(entry.cursor, PassReason::Handled);
        Ok(())
    }

    async fn wait(&mut self, next: Next) -> Result<Next, StoreError> {
        match next {
            Next::Read | Next::Rest => tokio::task::coop::consume_budget().await,
            // A leg's worker stays, since its breaker must remember.
            Next::AwaitEvents if self.cursor_is_saved && self.destination.leg.is_some() => {
                self.destination.wake.notified().await
            }
            Next::AwaitEvents => {
                if timeout(if self.has_sent { SAVE_EVERY } else { QUIET }, self.destination.wake.notified())
                    .await
                    .is_err()
                {
                    self.save_cursor().await?;
                    return Ok(if self.destination.leg.is_some() { Next::Read } else { Next::Rest });
                }
            }
            Next::AwaitLink => {
                let asked = self.not_before.checked_duration_since(Instant::now());
                self.wait_for_change(asked.map_or(LOOK_AGAIN, |asked| asked.min(LOOK_AGAIN))).await;
            }
            Next::AwaitPeriodEnd(left) => {
                self.destination.progress.lock().failure =
                    Some(DeliveryFailure::Passing("it waits for the next digest".into()));
                self.save_cursor().await?;
                self.wait_for_change(left).await;
            }
            Next::BackOff => {
                let wait = self.backoff.next_wait();
                self.wait_for_change(wait).await
            }
            Next::ProbeLoop(held, hold) => {
                sleep(hold).await;
                let (_, scopes) = self.scopes();
                let behind = self.context.log.read(&scopes, held.cursor, self.destination.adapter.info.window).await?;
                if behind.entries.iter().any(|later| Breaker::resembles(&later.event, &held.event)) {
                    self.breaker.acquit(&held.event);
                } else {
                    self.breaker.probed(&held.event);
                }
            }
        }
        Ok(Next::Read)
    }

    /// New events do not end it, but a change that may let some go does.
    async fn wait_for_change(&mut self, longest: Duration) {
        tokio::select! {
            () = sleep(longest) => {}
            Ok(()) = self.health.changed() => {}
            () = self.destination.backlog_changed.notified() => {}
        }
    }

    /// Before the cursor passes them.
    async fn save_unread(&mut self) -> Result<(), StoreError> {
        if !self.unread.is_empty() {
            let add =
                |spans: &mut UnreadSpans| self.unread.iter().for_each(|(cursor, joins)| spans.add(*cursor, *joins));
            self.context.log.records.update(&UnreadSpans::key(&self.destination.target), add).await?;
            self.settled.extend(self.unread.drain(..).map(|(cursor, _)| (cursor, PassReason::Handled)));
        }
        Ok(())
    }

    async fn save_cursor(&mut self) -> Result<(), StoreError> {
        if !self.cursor_is_saved {
            SavedCursor(self.destination.target.clone(), self.cursor).save(&self.context.log).await?;
            self.cursor_is_saved = true;
            self.paced_until = self.paced_until.max(Instant::now()) + SAVE_EVERY;
        }
        self.has_sent = false;
        Ok(())
    }

    fn store_failed(&self, error: &StoreError) -> Next {
        // That is logged once for all.
        if self.context.log.require_current().is_ok() && !matches!(error, StoreError::CutOff(_)) {
            tracing::error!(to = %self.destination, %error, "delivery waits for the store");
        }
        Next::BackOff
    }
}
