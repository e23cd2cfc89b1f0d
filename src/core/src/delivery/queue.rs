//! The events that the fan-out has matched for one destination, and not yet sent.

use std::collections::VecDeque;
use std::sync::Arc;

use super::budget::{FREE_EVENT_BYTES, Reservation};
use super::encodings::Encodings;
use crate::model::Entry;
use crate::policy::{Generation, Subscription};

/// A destination that is further behind gets a worker, which reads from the log.
const MAX_EVENTS: usize = 256;
const MAX_BYTES: usize = 4 * FREE_EVENT_BYTES;

/// One event, as all destinations that keep up share it.
pub(super) struct SharedEvent {
    pub(super) entry: Entry,
    pub(super) bytes: usize,
    /// The policy that it was matched under.
    pub(super) generation: Generation,
    pub(super) encodings: Arc<Encodings>,
    pub(super) _reservation: Option<Reservation>,
}

/// An event, and the subscription that it is due by.
pub(super) type Matched = (Arc<SharedEvent>, Arc<Subscription>);

#[derive(Default)]
pub(super) struct Queue {
    events: VecDeque<Matched>,
    bytes: usize,
}

impl Queue {
    pub(super) fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub(super) fn has_room_for(&self, event: &SharedEvent) -> bool {
        self.is_empty() || (self.events.len() < MAX_EVENTS && self.bytes + event.bytes <= MAX_BYTES)
    }

    pub(super) fn push(&mut self, matched: Matched) {
        self.bytes += matched.0.bytes;
        self.events.push_back(matched);
    }

    pub(super) fn take(&mut self, most: usize) -> Vec<Matched> {
        if self.events.len() <= most {
            return std::mem::take(self).events.into();
        }
        let taken: Vec<Matched> = self.events.drain(..most).collect();
        self.bytes -= taken.iter().map(|(event, _)| event.bytes).sum::<usize>();
        taken
    }
}

impl std::fmt::Debug for Queue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Queue({} events)", self.events.len())
    }
}
