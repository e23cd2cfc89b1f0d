//! An administrator's say over one destination's backlog.

use crate::model::{Cursor, Target};

#[derive(Debug, Clone)]
pub(crate) struct BacklogControl {
    pub(crate) target: Target,
    /// Its events are held.
    pub(crate) is_paused: bool,
    /// The stretch of the log that was last skipped: after one, up to the other.
    pub(crate) skipped: (Cursor, Cursor),
}

impl BacklogControl {
    pub(crate) fn skips(&self, event: Cursor) -> bool {
        self.skipped.0 < event && event <= self.skipped.1
    }
}
