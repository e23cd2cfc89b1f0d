//! What handlers give back to the driver: stanzas to send, and work to queue.

use super::job_queues::Job;
use super::wire::SerializedStanza;
use crate::xml::Element;

pub(super) type Task = Job<Reply>;

#[derive(Default)]
pub(super) struct Reply {
    pub(super) stanzas: Vec<Element>,
    /// This task is queued once the server has taken the stanzas.
    pub(super) on_confirmed: Option<Box<dyn FnOnce() -> Task + Send + Sync>>,
}

/// A dispatch tells the driver what to do with a parcel.
pub(super) enum Dispatch {
    Send {
        stanzas: Vec<SerializedStanza>,
        task: Option<Task>,
    },
    KeepUnread,
}

impl Dispatch {
    pub(super) fn of(stanzas: impl IntoIterator<Item = Element>) -> Self {
        Self::with_task(stanzas, None)
    }

    pub(super) fn with_task(
        stanzas: impl IntoIterator<Item = Element>,
        task: Option<Task>,
    ) -> Self {
        Self::Send {
            stanzas: stanzas
                .into_iter()
                .map(|stanza| SerializedStanza::of(&stanza))
                .collect(),
            task,
        }
    }
}
