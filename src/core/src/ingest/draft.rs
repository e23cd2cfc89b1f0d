//! Events as their senders give them.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::log::Upload;
use crate::model::{Alias, Channel, Content, Digest, MessageName, Party, Trail};
use crate::policy::Claim;

/// An event as its sender gives it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Draft {
    pub content: Content,
    /// They become the first of its attachments.
    pub uploads: Vec<Upload>,
    pub recipient: Option<Party>,
    /// After this long it is neither delivered nor read.
    pub ttl: Option<Duration>,
    /// The time that its protocol gave it.
    pub sent: Option<Timestamp>,
    /// See [`Origin::program`](crate::model::Origin::program).
    pub program: Option<Digest>,
    /// The gateways that it has passed, if its sender is a gateway.
    pub trail: Option<Trail>,
    pub reference: Option<Reference>,
    /// The ids that its protocol gave it, by which later messages may name it.
    pub aliases: Vec<Alias>,
    /// The sender of a personal event is to be told when it has arrived.
    pub wants_receipt: bool,
}

/// How a new event refers to an earlier message.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reference {
    /// It is refused unless its sender can see that message.
    ReplyTo(MessageName),
    /// It answers the first of these that its sender can see. With none, it is an ordinary message.
    ReplyIfKnown(Vec<MessageName>),
    /// It is the whole new text of one of its sender's messages.
    Replaces(MessageName),
}

/// A message that came in by a link. The serde form is the stored format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Inbound {
    /// The part of the channel's path that travelled with the message.
    pub path: Channel,
    /// The author is not stored, since only what a link says in its own name is kept in this form.
    #[serde(skip)]
    pub author: Option<Claim>,
    pub content: Content,
    /// They become the first of its attachments.
    #[serde(skip)]
    pub uploads: Vec<Upload>,
    /// The time that its protocol gave it.
    pub sent: Option<Timestamp>,
    /// What identifies it in its protocol. A second message with this id is dropped.
    pub native_id: Option<Digest>,
    pub trail: Option<Trail>,
    #[serde(skip)]
    pub reference: Option<Reference>,
    /// The ids that its place gave it, by which later messages may name it.
    #[serde(skip)]
    pub aliases: Vec<Alias>,
    /// See [`Origin::occupant`](crate::model::Origin::occupant).
    #[serde(skip)]
    pub occupant: Option<Digest>,
}

/// A change without words that came in by a link.
#[derive(Debug, Clone, PartialEq)]
pub struct InboundChange {
    pub target: MessageName,
    pub kind: InboundChangeKind,
    pub author: Option<Claim>,
    /// See [`Origin::occupant`](crate::model::Origin::occupant).
    pub occupant: Option<Digest>,
    /// What identifies it in its protocol. A second change with this id is dropped.
    pub native_id: Option<Digest>,
    pub trail: Option<Trail>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum InboundChangeKind {
    /// The author's whole set.
    Reactions(Vec<String>),
    /// The author deletes a message of their own.
    Retraction,
    /// The place itself says that one of its moderators has deleted a message.
    Moderation,
}
