//! Events at their places in the log.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cursor, Event, EventId, Scope};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Receipt {
    pub id: EventId,
    pub cursor: Cursor,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub cursor: Cursor,
    pub event: Arc<Event>,
}

impl Entry {
    pub(crate) fn is_in_any(&self, scopes: &[Scope]) -> bool {
        scopes.iter().any(|scope| scope.covers(&self.event.channel))
    }
}
