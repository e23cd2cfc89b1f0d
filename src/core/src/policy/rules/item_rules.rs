//! How one channel keeps and announces its items. Channels below it do not inherit these.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::MAX_ITEMS;

/// The `items` key of a channel.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ItemRules {
    /// Older ones are hidden from readers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<usize>,
    /// If not, events are only delivered.
    pub persist: bool,
    /// What its payloads are meant to be, such as an XML namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_type: Option<String>,
    pub send_last: SendLast,
    pub announce_items: bool,
    pub announce_payloads: bool,
    pub announce_retractions: bool,
    pub announce_deletion: bool,
    pub announce_changes: bool,
    /// Announcements need not wait for a subscriber who is offline.
    pub live_only: bool,
}

/// When a subscriber is sent the newest item unasked.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum SendLast {
    Never,
    OnSubscribing,
    /// And each time that they come online.
    OnArrival,
}

impl Default for ItemRules {
    fn default() -> Self {
        Self {
            max: None,
            persist: true,
            payload_type: None,
            send_last: SendLast::Never,
            announce_items: true,
            announce_payloads: true,
            announce_retractions: true,
            announce_deletion: true,
            announce_changes: false,
            live_only: false,
        }
    }
}

impl ItemRules {
    /// The highest value that [`Self::max`] may have.
    pub const MOST: usize = MAX_ITEMS;

    pub(super) fn is_default(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn limit(&self) -> Option<usize> {
        if self.persist { self.max } else { Some(0) }
    }
}
