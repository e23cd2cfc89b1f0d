//! Holding back what flood control does not let through, and sending its summaries.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use super::sending::REPORT_WITHIN;
use super::{DeliveryWorker, Next};
use crate::delivery::destination::Destination;
use crate::delivery::flood::{Place, Summary, Verdict};
use crate::delivery::layout::Wording;
use crate::delivery::parcel::{Outcome, Parcel, Window};
use crate::format::fallback;
use crate::log::store::StoreError;
use crate::log::stored::tables::FLOODS;
use crate::log::stored::{Cause, FloodRecord, FlowId, MessageMarks, PassReason};
use crate::model::{Content, EventKind, FloodControl, Leg, Sender};
use crate::policy::Due;

const SUMMARY_TAG: &str = "summary";

/// A worker's copy of its destination's record.
pub(super) struct Flood {
    record: FloodRecord,
    is_saved: bool,
    /// The messages of this round that may go. Each counts once it has.
    admitted: Vec<Due>,
}

fn flow_of(destination: &Destination, due: &Due) -> FlowId {
    // Each class is a place of its own, also where one leg stands for any.
    let top_of = |leg: &Leg| {
        if leg.is_on_demand {
            due.entry.event.channel.truncated(1)
        } else {
            leg.base.clone()
        }
    };
    let of_leg = || destination.leg.as_deref().map(top_of);
    let interest = due.interest.as_ref();
    FlowId {
        subscription: interest.map(|interest| interest.subscription),
        top: interest
            .map(|interest| interest.channel.clone())
            .or_else(of_leg)
            .unwrap_or_default(),
    }
}

/// Gives the limits that may hold an event back. A change is never held, since its message has gone.
fn limits_on<'a>(destination: &'a Destination, due: &'a Due) -> Option<&'a FloodControl> {
    let event = &due.entry.event;
    let is_news = event.kind == EventKind::Message && event.is_broadcast();
    destination
        .flood_control_for(due)
        .filter(|control| is_news && control.may_hold())
}

impl DeliveryWorker {
    async fn load_flood(&mut self) -> Result<(), StoreError> {
        if self.flood.is_none() {
            let target = &self.destination.target;
            let stored = self.context.log.records.get(&FLOODS.key(target)).await?;
            self.flood = Some(Box::new(Flood {
                record: stored.unwrap_or_else(|| FloodRecord::new(target.clone())),
                is_saved: true,
                admitted: Vec::new(),
            }));
        }
        Ok(())
    }

    /// Takes out of `due` what is held back, and what cannot be judged yet.
    pub(super) async fn hold_back(&mut self, due: &mut Vec<Due>) -> Result<(), StoreError> {
        // A digest is a summary already.
        if self.period.is_some()
            || due
                .iter()
                .all(|due| limits_on(&self.destination, due).is_none())
        {
            return Ok(());
        }
        self.load_flood().await?;
        let Some(flood) = &mut self.flood else {
            return Ok(());
        };
        flood.is_saved = false;
        flood.admitted.clear();
        let now = Timestamp::now();
        // This is the record as it will be if all that is admitted arrives.
        let mut expected: Option<FloodRecord> = None;
        for next in std::mem::take(due) {
            let Some(control) = limits_on(&self.destination, &next) else {
                due.push(next);
                continue;
            };
            let flow = flow_of(&self.destination, &next);
            let place = if due.is_empty() {
                Place::First
            } else {
                Place::Behind
            };
            let cursor = next.entry.cursor;
            let record = expected.as_mut().unwrap_or(&mut flood.record);
            match record.judge(flow.clone(), control, &next.entry, place, now) {
                Verdict::Send => {
                    expected
                        .get_or_insert_with(|| flood.record.clone())
                        .handle_sent(flow, control, &next.entry, now);
                    flood.admitted.push(next.clone());
                    due.push(next);
                }
                Verdict::Hold => self
                    .state
                    .settle(cursor, PassReason::Omitted(Cause::Flood, flow.top)),
                // The omissions have it already.
                Verdict::Settled => self.state.settle(cursor, PassReason::NotAskedFor),
                Verdict::Later => break,
            }
        }
        Ok(())
    }

    /// Call this before the cursor passes them.
    pub(super) fn count_admitted(&mut self) {
        let Some(flood) = &mut self.flood else {
            return;
        };
        let now = Timestamp::now();
        for due in std::mem::take(&mut flood.admitted) {
            if self.state.is_settled(due.entry.cursor)
                && let Some(control) = limits_on(&self.destination, &due)
            {
                flood.record.handle_sent(
                    flow_of(&self.destination, &due),
                    control,
                    &due.entry,
                    now,
                );
                flood.is_saved = false;
            }
        }
    }

    /// Call this after the omissions are saved, since an event that the record has held is not noted in them again.
    pub(super) async fn save_flood(&mut self) -> Result<(), StoreError> {
        if let Some(flood) = self.flood.as_mut().filter(|flood| !flood.is_saved) {
            let key = FLOODS.key(&self.destination.target);
            self.context.log.records.put(&key, &flood.record).await?;
            flood.is_saved = true;
        }
        Ok(())
    }

    /// How long it is until a summary may be due.
    pub(super) fn flood_wait(&self) -> Option<Duration> {
        let end = self.flood.as_ref()?.record.next_end()?;
        Some(
            Timestamp::now()
                .duration_until(end)
                .try_into()
                .unwrap_or_default(),
        )
    }

    /// Sends one summary. It gives nothing if none is due.
    pub(super) async fn summarize(&mut self) -> Result<Option<Next>, StoreError> {
        if self.destination.progress.lock().may_owe_summary {
            self.load_flood().await?;
        }
        let Some(flood) = &mut self.flood else {
            return Ok(None);
        };
        let now = Timestamp::now();
        flood.is_saved &= !flood.record.expire(now);
        let Some(summary) = flood.record.due_summary(now) else {
            return Ok(None);
        };
        if let Some(example) = self.example_of(&summary).await? {
            if self.is_held_up() {
                let waiting_since = &mut self.destination.progress.lock().waiting_since;
                waiting_since.get_or_insert(now);
                return Ok(Some(Next::AwaitLink));
            }
            if !self.send_summary(&summary, example).await {
                self.destination
                    .progress
                    .lock()
                    .waiting_since
                    .get_or_insert(now);
                return Ok(Some(Next::BackOff));
            }
        }
        if let Some(flood) = &mut self.flood {
            flood.record.handle_summary_sent(summary.held.summary);
            flood.is_saved = false;
        }
        self.save_flood().await?;
        Ok(Some(Next::Read))
    }

    /// Finds one of the held messages that may still go to the destination. Without one, it is not told of them.
    async fn example_of(&mut self, summary: &Summary) -> Result<Option<Due>, StoreError> {
        let (_, scopes) = self.scopes();
        let log = &self.context.log;
        let held = &summary.held;
        let mut scan = log
            .scan(scopes, held.first.just_before(), held.last)
            .starting_with(1);
        while let Some(page) = scan.next_page().await? {
            let is_counted = |due: &Due| {
                let event = &due.entry.event;
                flow_of(&self.destination, due) == summary.flow
                    && summary
                        .repeated
                        .is_none_or(|marks| marks.content == MessageMarks::of(event).content)
            };
            let state = self.context.policy.read();
            let mut due = page
                .iter()
                .filter_map(|entry| state.due_at(&self.destination.target, entry));
            if let Some(example) = due.find(is_counted) {
                return Ok(Some(example));
            }
        }
        Ok(None)
    }

    /// Tells whether the summary is finished with.
    async fn send_summary(&mut self, summary: &Summary, example: Due) -> bool {
        let (parcel, report) = self.parcel_of(summary, example);
        let window = Window {
            to: self.destination.target.clone(),
            parcels: vec![parcel],
        };
        let deadline = Instant::now() + REPORT_WITHIN;
        // A window that the adapter does not take is dropped, which asks for a retry.
        let _ = timeout_at(deadline, self.destination.adapter.outbox.send(window)).await;
        match timeout_at(deadline, report).await {
            Ok(Ok(Outcome::Done | Outcome::Unread)) => {
                self.destination.progress.lock().failure = None
            }
            Ok(Ok(Outcome::Undeliverable(reason))) => {
                tracing::warn!(to = %self.destination, reason, "a summary is refused");
                let reason = format!(
                    "the summary of {} messages was refused: {reason}",
                    summary.held.count
                );
                let health = &self.destination.adapter.monitor.health;
                health.note_error(self.destination.target.leg(), reason);
            }
            Ok(Ok(failure)) => {
                self.handle_failure(failure);
                return false;
            }
            Ok(Err(_)) | Err(_) => return false,
        }
        true
    }

    fn parcel_of(&self, summary: &Summary, example: Due) -> (Parcel, oneshot::Receiver<Outcome>) {
        let held = &summary.held;
        let subject = self.subject_of(summary, &example);
        let url =
            self.context
                .policy
                .setup()
                .pages
                .of_stretch(&held.channel, held.first, held.last);
        let content = Content {
            text: format!("{subject}: {url}"),
            subject: Some(subject),
            tags: vec![SUMMARY_TAG.into()],
            ..Content::default()
        };
        // The destination may take nothing on a channel above theirs.
        let channel = &example.entry.event.channel;
        let mut event = self.context.log.own_event(
            EventKind::Message,
            &Sender::gateway(),
            channel.clone(),
            content,
        );
        event.id = held.summary;
        let path = match &self.destination.leg {
            Some(leg) => channel.below(&leg.base).unwrap_or_default(),
            None => channel.clone(),
        };
        let (mut parcel, report) = Parcel::new(Arc::new(event), path);
        parcel.cursor = held.last;
        parcel.interest = example.interest;
        parcel.wording = Wording::Adapted;
        (parcel, report)
    }

    fn subject_of(&self, summary: &Summary, example: &Due) -> String {
        let count = summary.held.count;
        let plural = if count == 1 { "" } else { "s" };
        let event = &example.entry.event;
        let may_quote = self.layout_for(example).shows_words()
            && !event.has_expired(Timestamp::now())
            && !self
                .context
                .log
                .recent_changes
                .lock()
                .may_have_changed(&example.entry);
        match summary.repeated {
            None => format!("{count} more message{plural} came too fast to be sent"),
            Some(_) if may_quote => {
                let quotation = fallback::quotation(event);
                format!(
                    "Repeated {count} more time{plural} ({})",
                    quotation.trim_start_matches("> ")
                )
            }
            Some(_) => format!("A message was repeated {count} more time{plural}"),
        }
    }
}
