//! One place that events go to, and how far they have got.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::gateway::AdapterState;
use crate::store::Cursor;
use crate::{Event, Leg, Rules};

pub(crate) struct Destination {
    pub(crate) leg: Arc<Leg>,
    pub(crate) adapter: Arc<AdapterState>,
    /// Told when the log has something that it may want.
    pub(crate) wake: Notify,
    pub(crate) progress: Mutex<Progress>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Progress {
    /// Every event up to here is settled.
    pub(crate) cursor: Cursor,
    /// When the oldest event that waits was accepted.
    pub(crate) waiting_since: Option<Timestamp>,
    pub(crate) broken: bool,
}

impl Destination {
    pub(crate) fn new(leg: Arc<Leg>, adapter: Arc<AdapterState>, cursor: Cursor) -> Self {
        let progress = Mutex::new(Progress { cursor, waiting_since: None, broken: false });
        Self { leg, adapter, wake: Notify::new(), progress }
    }

    pub(crate) fn cursor_key(leg: &Leg) -> String {
        format!("leg/{}/cursor", leg.id)
    }

    pub(crate) fn wants(&self, event: &Event, rules: &Rules) -> bool {
        let leg = &self.leg;
        event.recipient.is_none()
            && event.origin.link.as_ref() != Some(&leg.link)
            && leg.channels.iter().any(|linked| rules.rises_to_link(&event.channel, linked))
            && leg.filter.passes(event)
    }
}
