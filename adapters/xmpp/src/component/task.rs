//! What handlers give back to the driver: stanzas to send, and work to queue.

use super::lanes::Job;
use super::wire::Written;
use crate::xml::Element;

pub(super) type Task = Job<Reply>;

#[derive(Default)]
pub(super) struct Reply {
    pub(super) stanzas: Vec<Element>,
    /// To be done when the server has taken them.
    pub(super) once_taken: Option<Box<dyn FnOnce() -> Task + Send + Sync>>,
}

/// What to do with a parcel.
pub(super) enum Dispatch {
    Send { stanzas: Vec<Written>, chore: Option<Task> },
    KeepUnread,
}

impl Dispatch {
    pub(super) fn of(stanzas: impl IntoIterator<Item = Element>) -> Self {
        Self::with_chore(stanzas, None)
    }

    pub(super) fn with_chore(stanzas: impl IntoIterator<Item = Element>, chore: Option<Task>) -> Self {
        Self::Send { stanzas: stanzas.into_iter().map(|stanza| Written::of(&stanza)).collect(), chore }
    }
}
