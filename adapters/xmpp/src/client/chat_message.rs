//! What a person asks for by writing to the account.

use windrose_core::ingest::Draft;
use windrose_core::model::{EventId, MessageName, Trail};

use crate::peer::Peer;

#[derive(Debug, Clone)]
pub(super) struct ChatMessage {
    pub(super) from: Peer,
    pub(super) id: Option<String>,
    pub(super) trail: Option<Trail>,
    pub(super) wants_receipt: bool,
    pub(super) request: ChatRequest,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum ChatRequest {
    Receipt(EventId),
    /// It goes to its parent's channel.
    Reply {
        parent: MessageName,
        draft: Draft,
    },
    /// It starts with `@NAME`, and is for that person alone.
    Personal {
        recipient: String,
        draft: Draft,
    },
    /// It is a reply and starts with `@NAME`, and so may be meant for one or for all.
    AddressedReply,
    Correction(Draft),
    Retraction(MessageName),
    Reactions(MessageName, Vec<String>),
    Encrypted,
    OnlyFallback,
    /// It names no message of this chat, so nothing says whom it is for.
    Unaddressed,
}
