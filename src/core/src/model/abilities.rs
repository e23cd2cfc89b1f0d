//! What a protocol can make of replies, corrections, deletions, reactions, actions and files.

use super::change::MessageChange;

/// How a destination is given one kind of thing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Support {
    /// The adapter writes it in its protocol's own form.
    Native,
    /// The core writes it as text, and the adapter is handed an ordinary message.
    Fallback,
    /// A change is not sent. A reply or an action goes as it was accepted.
    None,
}

/// What one kind of destination can do. The core writes the fallbacks for all else.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Abilities {
    pub replies: Support,
    pub corrections: Support,
    pub deletions: Support,
    pub reactions: Support,
    pub actions: Support,
    /// With `Fallback`, the text has a line for each attachment. Otherwise the adapter shows them.
    pub files: Support,
    /// With `Native`, the adapter calls [`crate::Port::note_receipt`]. With `Fallback`, a delivery that
    /// is done counts as received.
    pub receipts: Support,
    /// People read it, so a message that has waited goes as it now stands. Programs get each event
    /// as it was accepted.
    pub takes_newest_text: bool,
    /// It shows a subject apart from the text.
    pub has_subjects: bool,
    /// Its readers can fetch earlier messages, and so may have one that was never sent to them.
    pub has_history: bool,
}

impl Abilities {
    /// People read lines of text, and the protocol knows nothing more.
    pub const PLAIN_TEXT: Self = Self {
        replies: Support::Fallback,
        corrections: Support::Fallback,
        deletions: Support::Fallback,
        reactions: Support::None,
        actions: Support::Fallback,
        files: Support::Fallback,
        receipts: Support::Fallback,
        takes_newest_text: true,
        has_subjects: false,
        has_history: false,
    };

    /// The protocol has a form of its own for everything.
    pub const CHAT: Self = Self {
        replies: Support::Native,
        corrections: Support::Native,
        deletions: Support::Native,
        reactions: Support::Native,
        actions: Support::Native,
        files: Support::Native,
        receipts: Support::Native,
        ..Self::PLAIN_TEXT
    };

    /// Programs get events with all their fields, and nothing that is not an event.
    pub const EVENTS: Self = Self {
        replies: Support::None,
        corrections: Support::Native,
        deletions: Support::None,
        reactions: Support::None,
        actions: Support::None,
        files: Support::None,
        receipts: Support::None,
        takes_newest_text: false,
        has_subjects: true,
        has_history: false,
    };

    pub(crate) fn support_for(self, change: &MessageChange) -> Support {
        match change {
            MessageChange::Correction { .. } => self.corrections,
            MessageChange::Reaction { .. } => self.reactions,
            MessageChange::Deletion(_) => self.deletions,
        }
    }
}
