//! The message that an incoming mail answers.

use windrose_core::adapter::{CitedMessage, Versions};
use windrose_core::ingest::{Reference, Refusal};
use windrose_core::model::{Channel, EventId, MessageName, Party};

use super::Transaction;
use crate::mail::Head;
use crate::smtp::Reply;

/// Only so many of the ids that a mail cites are looked up.
const MAX_LOOKUPS: usize = 10;

/// What a mail to a list cites, as far as the store knows it.
pub(super) struct Ancestry {
    /// The nearest is first. All but the last have expired, or cannot be cited for another reason.
    known: Vec<CitedMessage>,
}

/// A personal message that can be answered.
pub(super) struct PersonalParent {
    pub(super) id: EventId,
    pub(super) channel: Channel,
    pub(super) sender: Party,
    pub(super) versions: Versions,
}

impl Ancestry {
    /// Refuses an answer to a personal mail, since it would quote that to the whole list.
    /// Refuses one to a deleted message, since its subject and quotation would bring the words back.
    pub(super) async fn find(
        transaction: &Transaction<'_>,
        head: &Head,
        near: &Channel,
    ) -> Result<Self, Reply> {
        let port = &transaction.service.port;
        let ids = transaction.ids();
        if head.cited().any(|id| ids.is_personal(id)) {
            return Err(refuse_in_public(transaction));
        }
        let names = head.cited().filter_map(|id| ids.message_named(id));
        let mut known = Vec::new();
        for name in names.take(MAX_LOOKUPS) {
            let Some(message) = port.cited(&name, near).await? else {
                continue;
            };
            if message.is_personal {
                return Err(refuse_in_public(transaction));
            }
            if message.is_deleted {
                return Err(refuse_after_deletion(transaction));
            }
            let stands = message.versions.is_some();
            known.push(message);
            if stands {
                break;
            }
        }
        Ok(Self { known })
    }

    pub(super) fn nearest(&self) -> Option<&CitedMessage> {
        self.known.first()
    }

    /// Returns the nearest message that still stands, if that is on a channel.
    pub(super) fn parent_on(&self, channel: &Channel) -> Option<&Versions> {
        let parent = self.known.last().filter(|it| it.channel == *channel)?;
        parent.versions.as_ref()
    }

    /// It names broadcasts by their own ids, so the core cannot take a personal message with the
    /// same alias for the parent.
    pub(super) fn reference(&self) -> Option<Reference> {
        let names: Vec<MessageName> = self.known.iter().map(|it| MessageName::Id(it.id)).collect();
        (!names.is_empty()).then_some(Reference::ReplyIfKnown(names))
    }
}

impl PersonalParent {
    pub(super) async fn find(transaction: &Transaction<'_>, id: EventId) -> Result<Self, Reply> {
        let port = &transaction.service.port;
        let found = port.cited(&MessageName::Id(id), &Channel::root()).await?;
        if let Some(message) = found
            && let Some(versions) = message.versions
            && let Some(sender) = versions.first.event.sender.party()
        {
            return Ok(Self {
                id: message.id,
                channel: message.channel,
                sender,
                versions,
            });
        }
        port.count_refused(Refusal::UnknownMessage);
        Err(Reply::new(
            550,
            "5.1.1",
            "the personal message that this answers has expired or been deleted; write to its sender in another way",
        ))
    }
}

fn refuse_in_public(transaction: &Transaction<'_>) -> Reply {
    let why = "this answers a personal mail, and a list would make it public; send it to that mail's Reply-To alone, or write the list a new mail";
    let port = &transaction.service.port;
    port.count_refused(Refusal::Denied(why.into())).into()
}

fn refuse_after_deletion(transaction: &Transaction<'_>) -> Reply {
    let why = "this answers a deleted message, and may repeat its words; write the list a new mail, with a subject of your own";
    let port = &transaction.service.port;
    port.count_refused(Refusal::Denied(why.into())).into()
}
