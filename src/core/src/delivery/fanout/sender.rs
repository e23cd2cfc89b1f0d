//! The one task of each adapter that hands it the fan-out's windows, and awaits their outcomes.

use std::num::NonZeroUsize;
use std::pin::pin;
use std::sync::{Arc, Weak};

use futures::StreamExt;
use futures::stream::{self, FuturesUnordered, Stream};
use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use crate::delivery::adapter::AdapterState;
use crate::delivery::context::WorkerContext;
use crate::delivery::destination::{AfterWindow, Destination};
use crate::delivery::parcel::{Outcome, Parcel, Window};
use crate::delivery::queue::Matched;
use crate::delivery::worker::{REPORT_WITHIN, Report, hand_over_window, start_worker};
use crate::policy::{Due, Interest};

/// Takes the destinations that have events queued and no window under way. None is in it twice.
pub(super) type ReadyQueue = mpsc::UnboundedSender<Arc<Destination>>;

pub(super) struct Senders {
    context: Arc<WorkerContext>,
    running: Vec<(Weak<AdapterState>, ReadyQueue)>,
}

impl Senders {
    pub(super) fn new(context: Arc<WorkerContext>) -> Self {
        Self {
            context,
            running: Vec::new(),
        }
    }

    /// Starts an adapter's sender, unless it has one.
    pub(super) fn of(&mut self, adapter: &Arc<AdapterState>) -> ReadyQueue {
        let mut running = self.running.iter();
        if let Some((_, queue)) = running.find(|(it, _)| it.as_ptr() == Arc::as_ptr(adapter)) {
            return queue.clone();
        }
        self.running
            .retain(|(adapter, _)| adapter.strong_count() > 0);
        let (queue, ready) = mpsc::unbounded_channel();
        let sender = Sender {
            context: Arc::clone(&self.context),
            adapter: Arc::clone(adapter),
            queue: queue.clone(),
        };
        adapter.workers.spawn(sender.run(ready));
        self.running.push((Arc::downgrade(adapter), queue.clone()));
        queue
    }
}

struct Sender {
    context: Arc<WorkerContext>,
    adapter: Arc<AdapterState>,
    queue: ReadyQueue,
}

/// A window that the adapter has been handed.
struct InFlight {
    destination: Arc<Destination>,
    parcels: Vec<(Matched, oneshot::Receiver<Outcome>)>,
}

impl Sender {
    /// The windows that are under way at a stop are seen to their end.
    async fn run(self, ready: mpsc::UnboundedReceiver<Arc<Destination>>) {
        let mut in_flight = FuturesUnordered::new();
        let mut turns = Box::pin(self.turns(ready));
        let mut stopping = pin!(self.adapter.workers.stop.cancelled());
        loop {
            tokio::select! {
                biased;
                Some(()) = in_flight.next() => {}
                Some((destination, room)) = turns.next() => {
                    if self.adapter.workers.stop.is_cancelled() {
                        break;
                    }
                    in_flight.extend(self.send(destination, room).map(|window| self.see_through(window)));
                }
                () = &mut stopping => break,
            }
        }
        // It may hold room in the outbox.
        drop(turns);
        while in_flight.next().await.is_some() {}
    }

    /// Gives each destination once it has room in the outbox, so that no window waits here with the rules' answer.
    ///
    /// Room is asked for many at once. Otherwise they would all together get one turn for each that a worker gets.
    fn turns(
        &self,
        ready: mpsc::UnboundedReceiver<Arc<Destination>>,
    ) -> impl Stream<Item = (Arc<Destination>, Option<mpsc::Permit<'_, Window>>)> {
        let outbox = &self.adapter.outbox;
        let groups = stream::unfold(ready, async |mut ready| {
            let mut group = Vec::new();
            let most = outbox.max_capacity().div_ceil(2);
            let count = NonZeroUsize::new(ready.recv_many(&mut group, most).await)?;
            let room = timeout(REPORT_WITHIN, outbox.reserve_many(count.get())).await;
            let mut permits = room.ok().and_then(Result::ok);
            let with_room = move |it| (it, permits.as_mut().and_then(Iterator::next));
            Some((stream::iter(group).map(with_room), ready))
        });
        groups.flatten()
    }

    fn send(
        &self,
        destination: Arc<Destination>,
        room: Option<mpsc::Permit<'_, Window>>,
    ) -> Option<InFlight> {
        let matched = destination.take_window();
        let Some(room) = room.filter(|_| self.may_go(&matched)) else {
            start_worker(&self.context, &destination);
            return None;
        };
        let (parcels, outcomes): (Vec<_>, Vec<_>) = matched.iter().map(parcel_of).unzip();
        room.send(Window {
            to: destination.target.clone(),
            parcels,
        });
        Some(InFlight {
            destination,
            parcels: matched.into_iter().zip(outcomes).collect(),
        })
    }

    /// Any change of the policy since the match has the worker ask the rules again. So a revocation holds at once.
    fn may_go(&self, window: &[Matched]) -> bool {
        let state = self.context.policy.read();
        let now = Timestamp::now();
        let still_holds = |(shared, subscription): &Matched| {
            shared.generation == state.generation
                && self.context.is_plain(&state.setup, &shared.entry)
                && !shared.entry.event.has_expired(now)
                && !subscription.has_ended(now)
        };
        let all_hold = window.iter().all(still_holds);
        drop(state);
        all_hold
            && !window.is_empty()
            && self.adapter.monitor.health.reaches_endpoints()
            && self.context.checkpointer.is_working()
            && self.context.log.require_current().is_ok()
    }

    async fn see_through(
        &self,
        InFlight {
            destination,
            parcels,
        }: InFlight,
    ) {
        let sent = Instant::now();
        let deadline = sent + REPORT_WITHIN;
        let mut delivered_through = None;
        let mut left = Vec::new();
        for ((shared, subscription), outcome) in parcels {
            let outcome = timeout_at(deadline, outcome)
                .await
                .ok()
                .and_then(Result::ok);
            if left.is_empty() && outcome == Some(Outcome::Done) {
                destination.note_delivered(&shared.entry.event);
                delivered_through = Some(shared.entry.cursor);
            } else {
                let due = Due {
                    entry: shared.entry.clone(),
                    interest: Some(Interest::of(&subscription)),
                };
                left.push(Report { due, outcome });
            }
        }
        if let Some(cursor) = delivered_through {
            destination.progress.lock().cursor = cursor;
            self.context.checkpointer.note_moved(&destination);
        }
        if !left.is_empty() {
            // This is rare, and its future is large.
            return Box::pin(hand_over_window(&self.context, &destination, left, sent)).await;
        }
        match destination.end_window() {
            AfterWindow::Rest => {}
            AfterWindow::SendNext => {
                let _ = self.queue.send(destination);
            }
            AfterWindow::StartWorker => start_worker(&self.context, &destination),
        }
    }
}

fn parcel_of((shared, subscription): &Matched) -> (Parcel, oneshot::Receiver<Outcome>) {
    let event = &shared.entry.event;
    let (mut parcel, outcome) = Parcel::new(Arc::clone(event), event.channel.clone());
    parcel.cursor = shared.entry.cursor;
    parcel.interest = Some(Interest::of(subscription));
    parcel.accepted = Some(Arc::clone(event));
    parcel.encodings = Some(Arc::clone(&shared.encodings));
    (parcel, outcome)
}
