//! Telling which of this gateway's writes of records their callers still wait for.
//!
//! A caller puts its own change into effect once the write has succeeded. But a write that got no answer may have been
//! stored all the same. The observers must then hear of it, or this gateway would keep other rules than the rest.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct OwnWrites {
    last_number: AtomicU64,
    /// Each has whether the feed has brought it.
    awaited: Mutex<HashMap<u64, bool>>,
}

/// A write counts as awaited until this is dropped.
pub(super) struct OwnWrite<'a> {
    all: &'a OwnWrites,
    pub(super) number: u64,
}

impl OwnWrites {
    pub(super) fn begin(&self) -> OwnWrite<'_> {
        let number = self.last_number.fetch_add(1, Ordering::Relaxed) + 1;
        self.awaited.lock().insert(number, false);
        OwnWrite { all: self, number }
    }

    /// Notes that the feed has brought a write, and tells whether its caller will learn that.
    pub(super) fn note_stored(&self, number: u64) -> bool {
        let mut awaited = self.awaited.lock();
        let is_stored = awaited.get_mut(&number);
        is_stored.map(|is_stored| *is_stored = true).is_some()
    }
}

impl OwnWrite<'_> {
    /// Stops waiting, and tells whether the feed has brought the write.
    pub(super) fn give_up(self) -> bool {
        self.all.awaited.lock().remove(&self.number) == Some(true)
    }
}

impl Drop for OwnWrite<'_> {
    fn drop(&mut self) {
        self.all.awaited.lock().remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_the_caller_or_the_observers_learn_of_a_write_that_got_no_answer() {
        let writes = OwnWrites::default();
        let [early, late] = [writes.begin(), writes.begin()];
        assert!(writes.note_stored(early.number) && early.give_up());
        let number = late.number;
        assert!(!late.give_up() && !writes.note_stored(number));
    }
}
