//! Entries that change a channel's items.

use serde::{Deserialize, Serialize};

/// The most items that a channel shows. Older events can still be read from the log.
pub(crate) const MAX_ITEMS: usize = 10_000;

/// An entry in the log that changes what stands on its channel. It cancels no delivery.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Amendment {
    /// The item that its `key` names is gone.
    Retraction { announced: bool },
    /// All items are gone.
    Purge,
    /// The channel's policy has changed.
    Policy,
}
