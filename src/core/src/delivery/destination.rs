//! One place that events go to, and how far they have got.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use hashlink::LinkedHashSet;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::adapter::AdapterState;
use super::budget::Standing;
use super::queue::{Matched, Queue, SharedEvent};
use crate::log::stored::Omissions;
use crate::model::{Address, Cursor, Entry, Event, EventId, FloodControl, Leg, Target};
use crate::policy::{Due, LinkRoute, Subscription};
use crate::runtime::TaskGroup;

/// A link's leg, or an endpoint with all its subscriptions.
///
/// - It is served by the fan-out or by one worker, never by both. Its [`Activity`] says which.
/// - A worker is started only when [`Self::call`] says so, or by the fan-out in its own place.
/// - Either may rest only if no call came meanwhile, so no event is left waiting.
pub(crate) struct Destination {
    pub(crate) target: Target,
    pub(crate) leg: Option<Arc<Leg>>,
    pub(crate) adapter: Arc<AdapterState>,
    /// Its cursor when it first appeared.
    pub(crate) start: Cursor,
    /// Its stored omissions. They are read when a worker first needs them.
    pub(crate) omissions: Mutex<Option<Omissions>>,
    /// The group that its worker runs in. A leg has its own, so that it can be retired alone.
    pub(crate) tasks: TaskGroup,
    pub(crate) wake: Notify,
    pub(crate) backlog_changed: Notify,
    pub(crate) progress: Mutex<Progress>,
}

#[derive(Debug, Default)]
pub(crate) struct Progress {
    /// Every event up to here is settled.
    pub(crate) cursor: Cursor,
    /// The checkpointer has it among those whose cursors have moved.
    pub(super) is_unsaved: bool,
    pub(super) standing: Standing,
    /// When the oldest event that waits was accepted.
    pub(crate) waiting_since: Option<Timestamp>,
    pub(crate) failure: Option<DeliveryFailure>,
    /// Counts the changes to what it wants.
    pub(crate) revision: u64,
    /// The last broadcast was kept as unread, so the next one that is can share its span.
    pub(crate) is_away: bool,
    pub(crate) is_retired: bool,
    /// An earlier run may have held messages back, and not yet sent their summary.
    pub(super) may_owe_summary: bool,
    /// An earlier run may have sent the events up to here. It is set when the history is first read.
    pub(super) may_have_sent_through: Option<Cursor>,
    /// The personal events whose senders are to be told if they have to wait.
    untold: Vec<Cursor>,
    /// Dead letters to send again.
    replays: LinkedHashSet<EventId>,
    activity: Activity,
}

/// Why the last attempt failed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum DeliveryFailure {
    Passing(String),
    /// The reader is not there.
    Absent(String),
    Broken(String),
}

/// Who serves it just now.
#[derive(Debug, Default)]
enum Activity {
    /// No worker has run since the gateway started, so the log may hold anything for it.
    #[default]
    Unstarted,
    Working,
    /// Something has happened since the worker began its round.
    Called,
    /// Nothing that has been announced waits for it.
    Resting,
    /// The fan-out has a window under way or is about to, and these events follow. Nothing else waits for it.
    Fed(Box<Queue>),
    /// The same, but something else waits behind those. A worker takes over once they have gone.
    FedAndCalled(Box<Queue>),
}

/// How a destination takes an event from the fan-out.
pub(super) enum Offer {
    /// It was at rest, so the fan-out must begin a window.
    First,
    /// The event is queued, or has been delivered already.
    Taken,
    /// Its worker must be called.
    Declined,
}

/// What the fan-out does once all of a window is delivered.
pub(super) enum AfterWindow {
    Rest,
    SendNext,
    StartWorker,
}

impl Destination {
    pub(super) fn of_leg(
        route: &LinkRoute,
        adapter: Arc<AdapterState>,
        cursor: Option<Cursor>,
    ) -> Arc<Self> {
        let starts = route.starts.iter().map(|(_, start)| *start);
        let start = starts.min().unwrap_or_default();
        let mut new = Self::new(route.target.clone(), adapter, start);
        new.progress.get_mut().cursor = cursor.unwrap_or(start);
        Arc::new(Self {
            leg: Some(Arc::clone(&route.leg)),
            tasks: TaskGroup::under(new.adapter.ownership.clone()),
            ..new
        })
    }

    /// Tells its worker to look at the log, and says whether one must be started for that.
    /// `news` is the event that was just announced, if that is why.
    pub(super) fn call(&self, news: Option<Cursor>) -> bool {
        if !self.adapter.ownership.is_ours() {
            return false;
        }
        let mut progress = self.progress.lock();
        match std::mem::replace(&mut progress.activity, Activity::Called) {
            Activity::Working | Activity::Called => {
                self.wake.notify_one();
                return false;
            }
            Activity::Fed(queue) | Activity::FedAndCalled(queue) => {
                progress.activity = Activity::FedAndCalled(queue);
                return false;
            }
            Activity::Resting => {
                if let Some(news) = news {
                    progress.cursor = progress.cursor.max(news.just_before());
                }
            }
            Activity::Unstarted => {}
        }
        true
    }

    pub(super) fn offer(
        &self,
        event: &Arc<SharedEvent>,
        subscription: &Arc<Subscription>,
    ) -> Offer {
        let matched = || (Arc::clone(event), Arc::clone(subscription));
        let progress = &mut *self.progress.lock();
        match &mut progress.activity {
            // A worker has read ahead of the announcements.
            Activity::Resting if event.entry.cursor <= progress.cursor => Offer::Taken,
            Activity::Resting => {
                let mut queue = Box::<Queue>::default();
                queue.push(matched());
                progress.activity = Activity::Fed(queue);
                progress.cursor = event.entry.cursor.just_before();
                progress.waiting_since = Some(event.entry.event.time);
                Offer::First
            }
            Activity::Fed(queue) if queue.has_room_for(event) => {
                queue.push(matched());
                Offer::Taken
            }
            _ => Offer::Declined,
        }
    }

    /// Moves the cursor past an event that it has not asked for, and tells whether it could.
    pub(super) fn pass_if_resting(&self, event: Cursor) -> bool {
        let mut progress = self.progress.lock();
        let is_resting = matches!(progress.activity, Activity::Resting);
        if is_resting {
            progress.cursor = progress.cursor.max(event);
        }
        is_resting
    }

    pub(super) fn is_answering(&self) -> bool {
        self.progress.lock().standing == Standing::Answering
    }

    pub(super) fn is_fed_by_fanout(&self) -> bool {
        matches!(self.progress.lock().activity, Activity::Fed(_))
    }

    /// Whether its history must be changed before an event goes, or has not been read.
    pub(super) fn is_in_omission(&self, entry: &Entry) -> bool {
        self.omissions.lock().as_ref().is_none_or(|omissions| {
            let cause = omissions.cause_for(&entry.event.channel, entry.cursor);
            cause.is_some() || omissions.held_after.is_some()
        })
    }

    /// Gives the fan-out's next window.
    pub(super) fn take_window(&self) -> Vec<Matched> {
        let progress = &mut *self.progress.lock();
        let (Activity::Fed(queue) | Activity::FedAndCalled(queue)) = &mut progress.activity else {
            return Vec::new();
        };
        let window = queue.take(self.adapter.info.window);
        progress.waiting_since = window.first().map(|(first, _)| first.entry.event.time);
        window
    }

    pub(super) fn end_window(&self) -> AfterWindow {
        let mut progress = self.progress.lock();
        match &progress.activity {
            Activity::Fed(queue) if queue.is_empty() => {
                progress.activity = Activity::Resting;
                progress.waiting_since = None;
                AfterWindow::Rest
            }
            Activity::Fed(queue) | Activity::FedAndCalled(queue) if !queue.is_empty() => {
                AfterWindow::SendNext
            }
            _ => AfterWindow::StartWorker,
        }
    }

    /// Drops what the fan-out has queued. The worker finds it in the log.
    pub(super) fn leave_to_worker(&self) {
        self.progress.lock().activity = Activity::Called;
    }

    pub(super) fn take_unsaved_cursor(&self) -> Cursor {
        let mut progress = self.progress.lock();
        progress.is_unsaved = false;
        progress.cursor
    }

    /// Notes a new personal event. A worker that is held up wakes for it, so that its sender hears at once.
    pub(super) fn add_personal(&self, event: Cursor) {
        const MAX_UNTOLD: usize = 1024;
        if !self.adapter.ownership.is_ours() {
            return;
        }
        let Progress { cursor, untold, .. } = &mut *self.progress.lock();
        untold.retain(|earlier| earlier > cursor && *earlier != event);
        if untold.len() < MAX_UNTOLD {
            untold.push(event);
        }
        self.backlog_changed.notify_one();
    }

    pub(super) fn take_untold(&self) -> Vec<Cursor> {
        std::mem::take(&mut self.progress.lock().untold)
    }

    /// The limits of its link, or of the subscription that an event is due by.
    pub(super) fn flood_control_for<'a>(&'a self, due: &'a Due) -> Option<&'a FloodControl> {
        match &self.leg {
            Some(leg) => leg.flood_control.as_deref(),
            None => due
                .interest
                .as_ref()?
                .delivery_options
                .flood_control
                .as_deref(),
        }
    }

    pub(super) fn add_replay(&self, event: EventId) {
        self.progress.lock().replays.get_or_insert(event);
    }

    pub(crate) fn of_endpoint(
        address: Address,
        adapter: Arc<AdapterState>,
        start: Cursor,
    ) -> Arc<Self> {
        Arc::new(Self::new(Target::Endpoint(address), adapter, start))
    }

    fn new(target: Target, adapter: Arc<AdapterState>, start: Cursor) -> Self {
        let progress = Mutex::new(Progress {
            cursor: start,
            ..Progress::default()
        });
        let tasks = adapter.workers.clone();
        Self {
            target,
            leg: None,
            adapter,
            start,
            omissions: Mutex::default(),
            tasks,
            wake: Notify::new(),
            backlog_changed: Notify::new(),
            progress,
        }
    }

    pub(crate) fn start_from(&self, saved: Cursor) {
        self.progress.lock().cursor = self.start.max(saved);
    }

    /// Ends the worker of an endpoint that has gone to another adapter, while its old one runs on.
    pub(crate) fn retire(&self) {
        self.progress.lock().is_retired = true;
        self.backlog_changed.notify_one();
    }

    pub(crate) fn is_served_by(&self, adapter: &Arc<AdapterState>) -> bool {
        Arc::ptr_eq(&self.adapter, adapter) && !self.tasks.stop.is_cancelled()
    }

    pub(crate) fn cancel_replay(&self, event: EventId) {
        self.progress.lock().replays.remove(&event);
    }

    pub(crate) fn is_busy(&self) -> bool {
        !matches!(
            self.progress.lock().activity,
            Activity::Unstarted | Activity::Resting
        )
    }

    /// Why events wait, if it is more than that they are on their way.
    pub(crate) fn obstacle(&self) -> Option<String> {
        if let Some(obstacle) = self.adapter.monitor.health.obstacle(&self.target) {
            return Some(obstacle);
        }
        let failure = self.progress.lock().failure.clone()?;
        let (DeliveryFailure::Passing(why)
        | DeliveryFailure::Absent(why)
        | DeliveryFailure::Broken(why)) = failure;
        Some(why)
    }

    /// Why events wait, if that is a fault. A reader who is away is none.
    pub(crate) fn failure(&self) -> Option<String> {
        let is_held_up = {
            let progress = self.progress.lock();
            let has_work = progress.waiting_since.is_some() || !progress.replays.is_empty();
            has_work && !matches!(progress.failure, Some(DeliveryFailure::Absent(_)))
        };
        is_held_up.then(|| self.obstacle()).flatten()
    }

    /// Notes that the worker is about to look, and gives it any dead letter to send first.
    pub(crate) fn begin_round(&self) -> Option<EventId> {
        let mut progress = self.progress.lock();
        progress.activity = Activity::Working;
        progress.replays.front().copied()
    }

    pub(crate) fn try_to_rest(&self) -> bool {
        let mut progress = self.progress.lock();
        let may_rest = matches!(progress.activity, Activity::Working);
        if may_rest {
            progress.activity = Activity::Resting;
        }
        may_rest
    }

    pub(crate) fn show_pause(&self, is_paused: bool) {
        let paused = DeliveryFailure::Passing("an administrator has paused it".into());
        let failure = &mut self.progress.lock().failure;
        if is_paused {
            *failure = Some(paused);
        } else {
            failure.take_if(|failure| *failure == paused);
        }
    }

    /// A lasting fault is one line in the log.
    pub(crate) fn note_failure(&self, failure: DeliveryFailure) {
        let earlier = self.progress.lock().failure.replace(failure.clone());
        if earlier.as_ref() == Some(&failure) {
            return;
        }
        let (DeliveryFailure::Passing(reason)
        | DeliveryFailure::Absent(reason)
        | DeliveryFailure::Broken(reason)) = &failure;
        match failure {
            DeliveryFailure::Passing(_) | DeliveryFailure::Absent(_) => {
                tracing::info!(to = %self, reason, "delivery will be tried again")
            }
            DeliveryFailure::Broken(_) => {
                tracing::warn!(to = %self, reason, "destination refuses events; they are held")
            }
        }
        self.adapter
            .monitor
            .health
            .note_error(self.target.leg(), reason.clone());
    }

    pub(super) fn note_delivered(&self, event: &Event) {
        let monitor = &self.adapter.monitor;
        monitor.metrics.deliveries.delivered.increment(1);
        monitor.traffic.count_out();
        if let Some(leg) = &self.leg
            && let Some(traffic) = monitor.health.traffic_of(&leg.id)
        {
            traffic.count_out();
        }
        let took = Timestamp::now().duration_since(event.time);
        monitor
            .metrics
            .delivery_seconds
            .record(took.as_secs_f64().max(0.0));
        let mut progress = self.progress.lock();
        progress.failure = None;
        progress.standing = Standing::Answering;
        progress.is_away &= !event.is_broadcast();
    }
}

impl Progress {
    /// How long the oldest event has been waiting, unless it only waits for its reader.
    pub(crate) fn waited(&self) -> Duration {
        let is_absent = matches!(self.failure, Some(DeliveryFailure::Absent(_)));
        let Some(since) = self.waiting_since.filter(|_| !is_absent) else {
            return Duration::ZERO;
        };
        let waited = Timestamp::now().duration_since(since);
        waited.try_into().unwrap_or_default()
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.waiting_since.is_some() && matches!(self.failure, Some(DeliveryFailure::Broken(_)))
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
