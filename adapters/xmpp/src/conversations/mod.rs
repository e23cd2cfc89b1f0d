//! Replies, corrections, retractions and reactions in stanzas, for the client and the component alike.

mod naming;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub(crate) use self::naming::with_first_known;
pub(crate) use self::read::{Said, Words, is_tombstone, moderated_in};
pub(crate) use self::write::{
    ModerationVersion, bare_retraction, correction, moderation_notice, moderation_request,
    reactions, retraction, with_reply,
};
pub(crate) use crate::stanza::FALLBACK;

pub(crate) const CORRECT: &str = "urn:xmpp:message-correct:0";
pub(crate) const HINTS: &str = "urn:xmpp:hints";
pub(crate) const MODERATE: &str = "urn:xmpp:message-moderate:1";
pub(crate) const REACTIONS: &str = "urn:xmpp:reactions:0";
pub(crate) const REPLY: &str = "urn:xmpp:reply:0";
pub(crate) const RETRACT: &str = "urn:xmpp:message-retract:1";

/// Whatever takes part in conversations lists these in service discovery.
pub(crate) const FEATURES: [&str; 5] = [CORRECT, FALLBACK, REACTIONS, REPLY, RETRACT];

/// The sender of a [`Said::Encrypted`] is told this.
pub(crate) const WHY_NOT_ENCRYPTED: &str =
    "An encrypted message cannot cross this gateway. Turn encryption off here, and send it again.";
/// The sender of a [`Said::OnlyFallback`] is told this.
pub(crate) const WHY_NOT_FALLBACK: &str = "This message cannot cross this gateway, since its client has marked all of its text \
     as a quotation or another fallback. Send your words as an ordinary message.";

/// The first versions of XEP-0424 and XEP-0425 name their message in this namespace (XEP-0422).
pub(crate) const FASTEN: &str = "urn:xmpp:fasten:0";
pub(crate) const MODERATE_0: &str = "urn:xmpp:message-moderate:0";
pub(crate) const RETRACT_0: &str = "urn:xmpp:message-retract:0";
