//! What the rules say of the destinations of a channel, kept until the policy changes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::sender::{ReadyQueue, Senders};
use crate::delivery::context::WorkerContext;
use crate::delivery::destination::Destination;
use crate::delivery::registry::Destinations;
use crate::model::{Channel, Entry, Target};
use crate::policy::{Generation, PolicyState, Subscription};

/// This many take a few megabytes. Beyond it the cache starts over.
const MAX_VERDICTS: usize = 32 * 1024;
/// A channel's own entry takes as much as this many verdicts.
const VERDICTS_FOR_A_CHANNEL: usize = 8;

pub(super) enum Verdict {
    Admitted(Admitted),
    /// Its worker must decide.
    Undecided,
}

/// The rules let each subscription of an endpoint that covers the channel have its events.
pub(super) struct Admitted {
    /// The nearest comes first.
    pub(super) subscriptions: Vec<Arc<Subscription>>,
    pub(super) shares_encodings: bool,
    pub(super) sender: ReadyQueue,
}

/// All that the rules ask about a broadcast.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    channel: Channel,
    secure_depths: Vec<usize>,
    was_undeclared: bool,
}

type Verdicts = Vec<(Arc<Destination>, Verdict)>;

/// It must be asked in the order of the log. What admits an event then also admits every later one with the same key.
pub(super) struct VerdictCache {
    generation: Generation,
    by_key: HashMap<Key, Verdicts>,
    count: usize,
    senders: Senders,
}

impl VerdictCache {
    pub(super) fn new(context: Arc<WorkerContext>) -> Self {
        Self {
            generation: Generation::default(),
            by_key: HashMap::new(),
            count: 0,
            senders: Senders::new(context),
        }
    }

    /// Gives each destination that may want a broadcast, once.
    pub(super) fn for_entry(
        &mut self,
        state: &PolicyState,
        destinations: &Destinations,
        entry: &Entry,
    ) -> &Verdicts {
        let metadata = &entry.event.metadata;
        let key = Key {
            channel: entry.event.channel.clone(),
            secure_depths: metadata.secure_depths.clone(),
            was_undeclared: metadata.was_undeclared,
        };
        let is_full = self.count > MAX_VERDICTS && !self.by_key.contains_key(&key);
        if self.generation != state.generation || is_full {
            self.generation = state.generation;
            self.by_key.clear();
            self.count = 0;
        }
        self.by_key.entry(key).or_insert_with(|| {
            let verdicts = judge_all(state, destinations, entry, &mut self.senders);
            self.count += VERDICTS_FOR_A_CHANNEL + verdicts.len();
            verdicts
        })
    }
}

fn judge_all(
    state: &PolicyState,
    destinations: &Destinations,
    entry: &Entry,
    senders: &mut Senders,
) -> Verdicts {
    let mut judged: HashSet<*const Destination> = HashSet::new();
    let mut verdicts = Vec::new();
    destinations.route(state, &entry.event, |destination| {
        if judged.insert(Arc::as_ptr(destination)) {
            let admitted = admit(state, destination, entry, senders);
            verdicts.push((
                Arc::clone(destination),
                admitted.map_or(Verdict::Undecided, Verdict::Admitted),
            ));
        }
    });
    verdicts
}

fn admit(
    state: &PolicyState,
    destination: &Destination,
    entry: &Entry,
    senders: &mut Senders,
) -> Option<Admitted> {
    let Target::Endpoint(address) = &destination.target else {
        return None;
    };
    let adapter = &destination.adapter;
    if !adapter.ownership.is_ours() {
        return None;
    }
    let subscriptions = state.lastingly_admitted(address, entry)?;
    let parsed = (adapter.info.reach?.parse)(address.name()).ok()?;
    let has_limits = |held: &Arc<Subscription>| held.delivery_options.flood_control.is_some();
    if parsed.digest_period.is_some() || subscriptions.iter().any(has_limits) {
        return None;
    }
    Some(Admitted {
        subscriptions,
        shares_encodings: parsed.shares_encodings,
        sender: senders.of(adapter),
    })
}
