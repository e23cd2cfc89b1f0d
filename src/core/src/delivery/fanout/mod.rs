//! Giving each new event to the destinations that keep up, with one match for all and no task for any.
//!
//! It takes only what needs no decision of a destination's own: a plain broadcast, to an endpoint that has nothing else
//! waiting. For all else it wakes the destination's worker, which is always right and only slower.

mod sender;
mod verdicts;

use std::cell::LazyCell;
use std::sync::Arc;

use jiff::Timestamp;

use self::verdicts::{Admitted, Verdict, VerdictCache};
use super::budget::{FREE_EVENT_BYTES, Standing};
use super::context::WorkerContext;
use super::destination::{Destination, Offer};
use super::queue::SharedEvent;
use super::registry::Destinations;
use super::worker::wake;
use crate::model::{Entry, EventKind, Target};
use crate::policy::{PolicyState, Subscription};

pub(super) struct Fanout {
    context: Arc<WorkerContext>,
    destinations: Arc<Destinations>,
    verdicts: VerdictCache,
}

impl Fanout {
    pub(super) fn new(context: Arc<WorkerContext>, destinations: Arc<Destinations>) -> Self {
        Self {
            verdicts: VerdictCache::new(Arc::clone(&context)),
            context,
            destinations,
        }
    }

    /// Call this for each entry of the log, in their order.
    pub(super) fn announce(&mut self, entry: &Entry) {
        let context = &self.context;
        let state = context.policy.read();
        let is_broadcast = entry.event.kind == EventKind::Message && entry.event.is_broadcast();
        if !is_broadcast || state.directory.awaits_copy() || state.erasures.hide(&entry.event) {
            return self.wake_workers(&state, entry);
        }
        let verdicts = self.verdicts.for_entry(&state, &self.destinations, entry);
        if verdicts.is_empty() {
            return;
        }
        let is_large = entry.event.content.size() > FREE_EVENT_BYTES;
        let for_answering = LazyCell::new(|| share(context, &state, entry, Standing::Answering));
        // Those who have yet to answer may hang, and must not then hold the others' share of the budget.
        let for_unproved = LazyCell::new(|| share(context, &state, entry, Standing::Unproved));
        let now = Timestamp::now();
        for (destination, verdict) in verdicts {
            let is_taken = match verdict {
                Verdict::Admitted(admitted) => {
                    let shared = if is_large && !destination.is_answering() {
                        &*for_unproved
                    } else {
                        &*for_answering
                    };
                    shared
                        .as_ref()
                        .is_some_and(|shared| offer(context, destination, admitted, shared, now))
                }
                Verdict::Undecided => false,
            };
            if !is_taken {
                wake(context, destination, Some(entry.cursor));
            }
        }
    }

    fn wake_workers(&self, state: &PolicyState, entry: &Entry) {
        let is_personal = entry.event.recipient.is_some() && !entry.event.is_notice();
        self.destinations.route(state, &entry.event, |to| {
            if is_personal
                && let Target::Endpoint(address) = &to.target
                && state.is_chat_address(address)
            {
                to.add_personal(entry.cursor);
            }
            wake(&self.context, to, Some(entry.cursor));
        });
    }
}

/// Gives nothing if each destination needs a rendition of its own, or if there is no room for a large event.
fn share(
    context: &WorkerContext,
    state: &PolicyState,
    entry: &Entry,
    standing: Standing,
) -> Option<Arc<SharedEvent>> {
    if !context.is_plain(&state.setup, entry) {
        return None;
    }
    let bytes = entry.event.content.size();
    let mut reservation = None;
    if bytes > FREE_EVENT_BYTES {
        reservation = Some(context.budget.try_reserve(standing, bytes)?);
    }
    Some(Arc::new(SharedEvent {
        entry: entry.clone(),
        bytes,
        generation: state.generation,
        encodings: Arc::default(),
        _reservation: reservation,
    }))
}

/// Tells whether the event is seen to.
fn offer(
    context: &WorkerContext,
    destination: &Arc<Destination>,
    admitted: &Admitted,
    shared: &Arc<SharedEvent>,
    now: Timestamp,
) -> bool {
    let entry = &shared.entry;
    let asks = |held: &&Arc<Subscription>| held.asks_for(entry);
    let Some(subscription) = admitted.subscriptions.iter().find(asks) else {
        let has_passed = destination.pass_if_resting(entry.cursor);
        if has_passed {
            context.checkpointer.note_moved(destination);
        }
        return has_passed || destination.is_fed_by_fanout();
    };
    // The one reservation holds for one encoding.
    let needs_own_reservation = shared.bytes > FREE_EVENT_BYTES && !admitted.shares_encodings;
    if needs_own_reservation || subscription.has_ended(now) || destination.is_in_omission(entry) {
        return false;
    }
    match destination.offer(shared, subscription) {
        Offer::Declined => false,
        Offer::Taken => true,
        Offer::First => {
            // A sender that has stopped takes nothing more. The next run goes on from the cursor.
            let _ = admitted.sender.send(Arc::clone(destination));
            true
        }
    }
}
