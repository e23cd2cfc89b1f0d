//! What the audit river records.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::channel::Channel;
use super::party::Party;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum AuditAction {
    Publish,
    Read,
    Subscribe,
    Create,
    /// Anything that is for owners.
    Own,
    Administer,
    /// Showing a token or a signature.
    Authenticate,
    Grant,
    Revoke,
    Retract,
    Purge,
    Configure,
    /// Deleting a channel, or the message that `event` names.
    Delete,
    React,
    /// Signing some of one's rights over to others.
    Share,
    /// Issuing a token.
    Token,
    /// This and the next three are done to the principal that `holder` names.
    Disable,
    Enable,
    Export,
    Erase,
    /// Stands for entries that were read off events which a channel's owner had removed early.
    Summary,
}

/// Who did what, as the API shows it.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct AuditRecord {
    pub action: AuditAction,
    pub channel: Channel,
    pub refused: bool,
    /// How many events were read, or how many entries a summary stands for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<usize>,
    /// Whose grant, token or deleted message it is, or who was disabled, enabled, exported or erased.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holder: Option<Party>,
    /// How many refusals of unverified callers before this one were too many to note.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub omitted: Option<u64>,
    /// The caller's network address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<std::net::IpAddr>,
}

impl AuditRecord {
    pub(crate) fn of(action: AuditAction, channel: &Channel) -> Self {
        Self {
            action,
            channel: channel.clone(),
            refused: false,
            count: None,
            holder: None,
            omitted: None,
            from: None,
        }
    }
}
