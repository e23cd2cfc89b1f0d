//! How far each destination has got, and the deliveries that were given up.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{AdapterId, Cursor, EventId, Target};

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SavedCursor(pub(crate) Target, pub(crate) Cursor);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DeadLetterState {
    Dead,
    Replaying,
    /// The letter is kept only so that a trace does not call the event delivered.
    Purged,
    /// The same holds for this one.
    Expired,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct DeadLetter {
    pub(crate) event: EventId,
    pub(crate) cursor: Cursor,
    pub(crate) target: Target,
    pub(crate) adapter: AdapterId,
    #[serde(rename = "fate")]
    pub(crate) state: DeadLetterState,
    pub(crate) reason: String,
    pub(crate) time: Timestamp,
}

impl DeadLetter {
    pub(crate) fn id(&self) -> String {
        Self::id_of(&self.target, self.cursor)
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(
            self.state,
            DeadLetterState::Dead | DeadLetterState::Replaying
        )
    }

    /// Ids sort in the order of the log.
    pub(crate) fn id_of(target: &Target, cursor: Cursor) -> String {
        format!("{cursor}-{}", target.id())
    }
}
