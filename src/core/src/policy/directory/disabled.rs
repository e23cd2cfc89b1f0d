//! People who are shut out of everything.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Address, PrincipalName};

/// A principal who may do nothing, whatever the rules say. All that they hold stays, so enabling them undoes it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Disabled {
    pub(crate) principal: PrincipalName,
    pub(crate) cause: DisabledCause,
    pub(crate) time: Timestamp,
    /// Those that the directory gave them. Without these they could come back as a stranger.
    pub(crate) addresses: Vec<Address>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DisabledCause {
    /// Only an administrator enables them again.
    ByHand,
    /// They are enabled again if they come back to it.
    LeftDirectory,
}
