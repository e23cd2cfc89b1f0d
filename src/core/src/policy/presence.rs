//! That somebody is there, and who may learn it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::endpoint::Availability;

/// Who may learn that somebody is there. The variants run from the most private to the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Exposure {
    /// The site's own people may.
    Site,
    /// So may the outsiders whom the rules admit to personal chat.
    Outside,
}

/// Somebody's being there in one protocol. It names no host, terminal or device, so none can be shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Presence {
    pub availability: Availability,
    pub exposure: Exposure,
}

/// A presence as an adapter has reported it. The serde form is the stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PresenceReport {
    /// The protocol's name, as people call it.
    pub protocol: String,
    pub presence: Presence,
    /// When the gateway learned that they had come.
    pub since: Timestamp,
}
