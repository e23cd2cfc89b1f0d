//! The damaged events that a store has come across.

use std::collections::HashSet;

use parking_lot::Mutex;
use windrose_core::model::Cursor;

/// The most damaged events that are counted and logged. Any more would tell an operator nothing
/// new.
const MAX_REMEMBERED: usize = 1000;

/// Reads skip a damaged event, since an error would hold up every destination for good.
#[derive(Default)]
pub(crate) struct DamagedEvents(Mutex<HashSet<Cursor>>);

impl DamagedEvents {
    /// Logs each damaged event once, however often it is read.
    pub(crate) fn note(&self, cursor: Cursor) {
        let mut cursors = self.0.lock();
        if cursors.len() < MAX_REMEMBERED && cursors.insert(cursor) {
            tracing::error!(
                %cursor,
                "skipping a damaged event; check the store's disk, and what else writes to it"
            );
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.0.lock().len()
    }
}
