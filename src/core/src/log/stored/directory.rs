//! The records of the directory's copy. The copy itself is a file, so that it is replaced whole or not at all.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::FileHash;

/// Names the file that holds the JSON of [`crate::policy::DirectoryEntries`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CopyRecord {
    pub(crate) sha256: FileHash,
    /// A restore has brought it back, or the settings have had no directory since. It then only shows who has left, and
    /// nothing is decided by it.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub(crate) is_outdated: bool,
}

/// How the last refresh went.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RefreshRecord {
    /// When a copy last agreed with the directory.
    pub(crate) succeeded: Option<Timestamp>,
    pub(crate) failure: Option<String>,
    /// The last answer waits for an administrator. It would remove so many people and groups.
    pub(crate) held_removals: Option<usize>,
}
