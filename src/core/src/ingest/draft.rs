//! Events as their senders give them.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Channel, Content, Digest, Party, Trail};
use crate::policy::Claim;

/// An event as its sender gives it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Draft {
    pub content: Content,
    pub recipient: Option<Party>,
    /// After this long it is neither delivered nor read.
    pub ttl: Option<Duration>,
    /// The time that its protocol gave it.
    pub sent: Option<Timestamp>,
    /// See [`Origin::program`](crate::model::Origin::program).
    pub program: Option<Digest>,
    /// The gateways that it has passed, if its sender is a gateway.
    pub trail: Option<Trail>,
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
    /// The time that its protocol gave it.
    pub sent: Option<Timestamp>,
    /// What identifies it in its protocol. A second message with this id is dropped.
    pub native_id: Option<Digest>,
    pub trail: Option<Trail>,
}
