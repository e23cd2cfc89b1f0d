//! Our stanzas to one room or node that are not yet known to have arrived.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use windrose_core::delivery::{Outcome, Parcel};
use windrose_core::model::Digest;

/// The timeout starts again at each arrival, so a slow room is not taken for a dead one.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(60);
/// A crash repeats one window at most, and one event may take a stanza for each of 100 files.
const ARRIVALS_KEPT: usize = 128;

struct PendingParcel {
    /// These are the ids and sizes of the stanzas that have not arrived yet.
    stanzas: Vec<(String, usize)>,
    /// The parcel is given back while the stream is down. The stanzas may yet arrive, once it is
    /// resumed.
    parcel: Option<Parcel>,
}

/// A parcel is delivered only when all of its stanzas have arrived. Stanzas that share an id count as one.
///
/// Every stanza in `unsent` belongs to a parcel in `pending`. A parcel that is removed unreported
/// is offered again by the core.
#[derive(Default)]
pub(super) struct Unconfirmed {
    /// The key is the id of the first stanza, which is the same when a parcel is offered again.
    pending: HashMap<String, PendingParcel>,
    /// These stanzas have not been sent yet. They are in order, each with its id.
    unsent: VecDeque<(String, Vec<u8>)>,
    deadline: Option<Instant>,
    /// These parcels have arrived whole, and are yet to be reported.
    delivered: Vec<Parcel>,
}

impl Unconfirmed {
    /// Takes a parcel and its stanzas, by id. [`Self::poll_unsent`] gives those that must be sent.
    pub(super) fn enter(
        &mut self,
        now: Instant,
        parcel: Parcel,
        mut stanzas: Vec<(String, Vec<u8>)>,
        arrived: &VecDeque<u64>,
    ) {
        let first = stanzas
            .first()
            .map(|(id, _)| id.clone())
            .unwrap_or_default();
        stanzas.retain(|(id, _)| !arrived.contains(&short(id)));
        if let Some(pending) = self.pending.get_mut(&first) {
            pending.parcel = Some(parcel);
            return;
        }
        if stanzas.is_empty() {
            self.delivered.push(parcel);
            return;
        }
        let sizes = stanzas
            .iter()
            .map(|(id, bytes)| (id.clone(), bytes.len()))
            .collect();
        self.pending.insert(
            first,
            PendingParcel {
                stanzas: sizes,
                parcel: Some(parcel),
            },
        );
        self.deadline.get_or_insert(now + ARRIVAL_TIMEOUT);
        self.unsent.extend(stanzas);
    }

    /// Returns the next stanza, unless `most` have been sent and have not arrived.
    pub(super) fn poll_unsent(&mut self, most: usize) -> Option<Vec<u8>> {
        let all: usize = self
            .pending
            .values()
            .map(|pending| pending.stanzas.len())
            .sum();
        let in_flight = all.saturating_sub(self.unsent.len());
        let (next, _) = self.unsent.front()?;
        if in_flight >= most && !self.is_partly_sent(next) {
            return None;
        }
        let (_, bytes) = self.unsent.pop_front()?;
        Some(bytes)
    }

    fn is_partly_sent(&self, id: &str) -> bool {
        let all = self.pending.values().flat_map(|pending| &pending.stanzas);
        let unsent = self.unsent.iter().take_while(|(unsent, _)| unsent == id);
        all.filter(|(each, _)| each == id).count() > unsent.count()
    }

    /// Returns the parcels to report as done.
    pub(super) fn take_delivered(&mut self) -> Vec<Parcel> {
        std::mem::take(&mut self.delivered)
    }

    /// Gives back each parcel that has not been sent whole.
    pub(super) fn drop_unsent(&mut self, now: Instant) {
        if self.unsent.is_empty() {
            return;
        }
        for (id, _) in std::mem::take(&mut self.unsent) {
            self.pending.retain(|_, pending| !pending.holds(&id));
        }
        self.restart_clock(now);
    }

    pub(super) fn confirm(&mut self, now: Instant, id: &str, arrived: &mut VecDeque<u64>) {
        if !arrived.contains(&short(id)) {
            arrived.push_back(short(id));
            arrived.drain(..arrived.len().saturating_sub(ARRIVALS_KEPT));
        }
        self.unsent.retain(|(unsent, _)| unsent != id);
        let is_complete = |_: &String, pending: &mut PendingParcel| {
            pending.stanzas.retain(|(sent, _)| sent != id);
            pending.stanzas.is_empty()
        };
        for (_, pending) in self.pending.extract_if(is_complete) {
            self.delivered.extend(pending.parcel);
        }
        self.restart_clock(now);
    }

    pub(super) fn holds(&self, id: &str) -> bool {
        self.pending.values().any(|pending| pending.holds(id))
    }

    pub(super) fn fail(&mut self, now: Instant, id: &str, outcome: &Outcome) {
        for (_, pending) in self.pending.extract_if(|_, pending| pending.holds(id)) {
            self.unsent.retain(|(unsent, _)| !pending.holds(unsent));
            pending.report(outcome.clone());
        }
        // Nothing may overtake what will be sent again.
        if !matches!(outcome, Outcome::Undeliverable(_)) {
            self.drop_unsent(now);
        }
        self.restart_clock(now);
    }

    /// Forgets all that has not arrived, which asks for each such parcel again.
    pub(super) fn clear(&mut self) {
        *self = Self {
            delivered: self.take_delivered(),
            ..Self::default()
        };
    }

    pub(super) fn release_parcels(&mut self) {
        for pending in self.pending.values_mut() {
            pending.parcel = None;
        }
    }

    fn restart_clock(&mut self, now: Instant) {
        self.deadline = (!self.pending.is_empty()).then(|| now + ARRIVAL_TIMEOUT);
    }

    pub(super) fn extend_deadlines(&mut self, delay: Duration) {
        self.deadline = self.deadline.map(|deadline| deadline + delay);
    }

    pub(super) fn is_overdue(&self, now: Instant) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= now)
    }

    /// Returns the size and id of each stanza that has been sent.
    pub(super) fn stanzas(&self) -> impl Iterator<Item = (usize, &str)> {
        let all = self
            .pending
            .values()
            .flat_map(|pending| &pending.stanzas)
            .map(|(id, size)| (*size, &**id));
        all.filter(|(_, id)| self.unsent.iter().all(|(unsent, _)| unsent != id))
    }
}

impl PendingParcel {
    fn holds(&self, id: &str) -> bool {
        self.stanzas.iter().any(|(sent, _)| sent == id)
    }

    fn report(self, outcome: Outcome) {
        if let Some(parcel) = self.parcel {
            parcel.report(outcome);
        }
    }
}

pub(super) fn short(id: &str) -> u64 {
    Digest::of(&[id.as_bytes()]).short()
}
