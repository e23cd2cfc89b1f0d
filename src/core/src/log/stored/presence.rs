//! What each gateway of a cluster knows of who is there. It counts only while that gateway runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::cluster::MemberId;
use crate::model::PrincipalName;
use crate::policy::PresenceReport;

/// A part of one gateway's people, so that a login rewrites only a small record.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PresenceShard {
    pub(crate) member: MemberId,
    pub(crate) number: u8,
    pub(crate) people: BTreeMap<PrincipalName, PersonsPresence>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PersonsPresence {
    /// The key names an adapter, and the address at which that has seen the person.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) reports: BTreeMap<String, PresenceReport>,
    /// So many adapters have a user who follows this person.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub(crate) watchers: u32,
}
