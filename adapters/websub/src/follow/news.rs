//! An entry that is to be published, and the ids by which it refers to others.

use serde::{Deserialize, Serialize};
use windrose_core::ingest::{Inbound, InboundChange, InboundChangeKind, Reference};
use windrose_core::model::{Alias, Digest, EventId, IdSource, Leg, MessageName};

use crate::document::Entry;

/// The serde form is the stored format. An [`Inbound`] alone would lose its references there.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct News {
    #[serde(flatten)]
    pub(super) inbound: Inbound,
    /// Names are digests, since an entry's id may hold its title or the feed's secret address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) name: Option<Digest>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent: Option<Digest>,
    /// This is the id of its message at the gateway whose feed it is in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) message: Option<EventId>,
    /// It is a new text of that message, which the link has offered before.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_correction: bool,
}

impl News {
    /// `suffix` tells it from other entries with its id or its link.
    pub(super) fn of(entry: Entry, native_id: Digest, suffix: &str) -> Self {
        Self {
            name: entry.name(),
            parent: entry.parents_name(),
            message: entry.mark.map(|mark| mark.id),
            is_correction: false,
            inbound: entry.into_inbound(native_id, suffix),
        }
    }

    pub(super) fn into_inbound(self, leg: &Leg) -> Inbound {
        let own = self.name.and_then(|name| alias(leg, name));
        let message = self.message.and_then(|id| alias(leg, id));
        let (reference, aliases) = if self.is_correction {
            let target = message.map(MessageName::Alias);
            (target.map(Reference::Replaces), Vec::new())
        } else {
            let parent = self.parent.and_then(|name| alias(leg, name));
            let answers = |parent| Reference::ReplyIfKnown(vec![MessageName::Alias(parent)]);
            (
                parent.map(answers),
                own.into_iter().chain(message).collect(),
            )
        };
        Inbound {
            reference,
            aliases,
            // The other gateway has checked that a correction is by the message's author.
            occupant: self.message.map(|id| Digest::of(&[id.as_bytes()])),
            ..self.inbound
        }
    }
}

/// The feed's publisher has decided who may delete there, and that holds for what came from there. `id` is a
/// message's id or an entry's name.
pub(super) fn deletion_of(leg: &Leg, id: impl ToString) -> Option<InboundChange> {
    Some(InboundChange {
        target: MessageName::Alias(alias(leg, id)?),
        kind: InboundChangeKind::Moderation,
        author: None,
        occupant: None,
        native_id: None,
        trail: None,
    })
}

/// Each link has ids of its own, so no feed can name another feed's entries.
fn alias(leg: &Leg, id: impl ToString) -> Option<Alias> {
    IdSource::of(&["feed", &leg.id().to_string()]).alias(&id.to_string())
}
