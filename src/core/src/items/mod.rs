//! A channel as state: the newest event under each id, less those that were taken back.

mod shelf;
mod withdrawal;

use serde::{Deserialize, Serialize};

pub(crate) use self::shelf::{Shelves, Slot};
pub(crate) use self::withdrawal::{Withdrawal, Withdrawals};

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
    /// The channel's [`crate::Policy`] has changed.
    Policy,
}
