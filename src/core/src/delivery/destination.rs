//! One place that events go to, and how far they have got.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Courier, Target};
use crate::adapter_state::AdapterState;
use crate::gateway::Core;
use crate::store::Cursor;
use crate::{Address, EventId, Leg};

/// A link's leg, or an endpoint with all its subscriptions.
pub(crate) struct Destination {
    pub(crate) target: Target,
    pub(crate) leg: Option<Arc<Leg>>,
    pub(crate) adapter: Arc<AdapterState>,
    /// Its cursor when it first appeared.
    pub(crate) start: Cursor,
    pub(super) wake: Notify,
    pub(crate) progress: Mutex<Progress>,
}

#[derive(Debug, Default)]
pub(crate) struct Progress {
    /// Every event up to here is settled.
    pub(crate) cursor: Cursor,
    /// When the oldest event that waits was accepted.
    pub(crate) waiting_since: Option<Timestamp>,
    pub(crate) setback: Option<Setback>,
    /// Counts the changes to what it wants.
    pub(crate) revision: u64,
    /// The last broadcast was kept as unread, so the next one that is can share its span.
    pub(super) is_away: bool,
    /// Dead letters to send again.
    replays: VecDeque<EventId>,
    shift: Shift,
}

/// Why the last attempt failed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Setback {
    Passing(String),
    Broken(String),
}

/// What its courier is doing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Shift {
    /// None has run since the gateway started, so the log may hold anything for it.
    #[default]
    Unstarted,
    Working,
    /// Something has happened since the courier began its round.
    Called,
    /// Nothing that was announced since its courier ended is for it.
    Resting,
}

impl Destination {
    pub(crate) fn of_leg(leg: Arc<Leg>, adapter: Arc<AdapterState>, start: Cursor, cursor: Cursor) -> Arc<Self> {
        Self::new(Target::Leg(leg.id.clone()), Some(leg), adapter, start, cursor)
    }

    pub(crate) fn of_endpoint(address: Address, adapter: Arc<AdapterState>, start: Cursor) -> Arc<Self> {
        Self::new(Target::Endpoint(address), None, adapter, start, start)
    }

    fn new(
        target: Target,
        leg: Option<Arc<Leg>>,
        adapter: Arc<AdapterState>,
        start: Cursor,
        cursor: Cursor,
    ) -> Arc<Self> {
        let progress = Mutex::new(Progress { cursor, ..Progress::default() });
        Arc::new(Self { target, leg, adapter, start, wake: Notify::new(), progress })
    }

    pub(crate) fn cursor_key(target: &Target) -> String {
        format!("{}/cursor", target.key())
    }

    /// Has a courier look at the log. `news` is the event that was just announced, if that is why.
    pub(crate) fn call(self: &Arc<Self>, core: &Arc<Core>, news: Option<Cursor>) {
        let mut progress = self.progress.lock();
        match std::mem::replace(&mut progress.shift, Shift::Called) {
            Shift::Working | Shift::Called => return self.wake.notify_one(),
            Shift::Resting => progress.cursor = progress.cursor.max(news.map_or(Cursor::START, Cursor::just_before)),
            Shift::Unstarted => {}
        }
        drop(progress);
        core.couriers.spawn(Courier::new(Arc::clone(core), Arc::clone(self)).run());
    }

    pub(crate) fn replay(self: &Arc<Self>, core: &Arc<Core>, event: EventId) {
        self.progress.lock().replays.push_back(event);
        self.call(core, None);
    }

    pub(crate) fn cancel_replay(&self, event: EventId) {
        self.progress.lock().replays.retain(|queued| *queued != event);
    }

    pub(crate) fn has_courier(&self) -> bool {
        matches!(self.progress.lock().shift, Shift::Working | Shift::Called)
    }

    /// Why events wait, if it is more than that they are on their way.
    pub(crate) fn obstacle(&self) -> Option<String> {
        let setback = || self.progress.lock().setback.clone().map(|(Setback::Passing(why) | Setback::Broken(why))| why);
        self.adapter.health.obstacle(&self.target).or_else(setback)
    }

    /// Notes that the courier is about to look, and gives it any dead letter to send first.
    pub(super) fn begin_round(&self) -> Option<EventId> {
        let mut progress = self.progress.lock();
        progress.shift = Shift::Working;
        progress.replays.front().copied()
    }

    pub(super) fn try_to_rest(&self) -> bool {
        let mut progress = self.progress.lock();
        let may_rest = progress.shift == Shift::Working;
        if may_rest {
            progress.shift = Shift::Resting;
        }
        may_rest
    }

    /// A lasting fault is one line in the log.
    pub(super) fn set_back(&self, setback: Setback) {
        if self.progress.lock().setback.replace(setback.clone()).as_ref() == Some(&setback) {
            return;
        }
        let (Setback::Passing(reason) | Setback::Broken(reason)) = &setback;
        match setback {
            Setback::Passing(_) => tracing::info!(to = %self, reason, "delivery will be tried again"),
            Setback::Broken(_) => tracing::warn!(to = %self, reason, "destination refuses events; they are held"),
        }
        self.adapter.health.note_error(self.target.leg(), reason.clone());
    }
}

impl Progress {
    /// By the oldest event that waits.
    pub(crate) fn waited(&self) -> Duration {
        self.waiting_since.and_then(|since| Timestamp::now().duration_since(since).try_into().ok()).unwrap_or_default()
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.waiting_since.is_some() && matches!(self.setback, Some(Setback::Broken(_)))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.leg, &self.target) {
            (Some(leg), _) => leg.fmt(f),
            (None, Target::Endpoint(address)) => address.without_secrets().escape_debug().fmt(f),
            (None, Target::Leg(leg)) => leg.fmt(f),
        }
    }
}
