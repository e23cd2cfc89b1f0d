//! What an occupant's message becomes: an event, or a change to an earlier one.

use windrose_core::format::chat::Typed;
use windrose_core::format::fallback;
use windrose_core::ingest::{Inbound, InboundChangeKind, Reference};
use windrose_core::model::{Address, Alias, Content, Digest, MessageName, Trail};
use windrose_core::policy::{Claim, Proof};

use super::ids::{GivenBy, LineKind, names_of, occupant_source};
use super::message::RoomMessage;
use crate::SCHEME;
use crate::client::exchange::{Incoming, RoomChange};
use crate::conversations::{Said, Words};
use crate::peer::Peer;

/// A message with no id at all still needs an alias, which shows that it came from this room.
const NO_ID: &str = "-";

impl RoomMessage {
    /// `occupant` tells its author from the others, if anything does.
    pub(super) fn to_incoming(&self, native_id: Digest, occupant: Option<Digest>) -> Vec<Incoming> {
        let room = &self.occupant.bare;
        let change = |kind, targets| {
            vec![Incoming::Change(Box::new(RoomChange {
                targets,
                kind,
                author: Some(self.claim()),
                occupant,
                // A change that comes twice does no harm, and a client may use its own ids again.
                native_id: self.archive_id.is_some().then_some(native_id),
                trail: self.trail.clone(),
                tell: self.sender_to_tell(),
            }))]
        };
        match &self.said {
            None => Vec::new(),
            Some(Said::Words(words)) => Vec::from_iter(self.words(words, native_id, occupant)),
            Some(Said::OnlyFallback) => vec![Incoming::OnlyFallback {
                tell: self.sender_to_tell(),
            }],
            Some(Said::Encrypted) => {
                let marker = self.inbound(Typed::read(fallback::ENCRYPTED), native_id, occupant);
                let mut incoming = vec![Incoming::Message(marker.into())];
                incoming.extend(self.sender_to_tell().map(Incoming::Encrypted));
                incoming
            }
            Some(Said::Reactions { target, reactions }) => change(
                InboundChangeKind::Reactions(reactions.clone()),
                self.any_line(target),
            ),
            Some(Said::Retraction { target }) => {
                // The first version of XEP-0424 names the sender's own id, as do all where the room gives none.
                let sources = [
                    LineKind::Theirs.source(room, GivenBy::Room),
                    occupant_source(room, occupant),
                ];
                let aliases = sources.iter().filter_map(|source| source.alias(target));
                change(
                    InboundChangeKind::Retraction,
                    aliases.map(MessageName::Alias).collect(),
                )
            }
            Some(Said::Moderation { target, .. }) => change(
                InboundChangeKind::Moderation,
                names_of(room, GivenBy::Room, target),
            ),
        }
    }

    fn words(
        &self,
        words: &Words,
        native_id: Digest,
        occupant: Option<Digest>,
    ) -> Option<Incoming> {
        let mut inbound = self.inbound(words.typed(), native_id, occupant);
        inbound.content = words.files.add_to(inbound.content);
        let Some(replaced) = &words.replaces else {
            let parents = words.reply_to.as_deref().map(|id| self.any_line(id));
            inbound.reference = parents.map(Reference::ReplyIfKnown);
            return Some(Incoming::Message(inbound.into()));
        };
        // An id that cannot be kept names no message, and the core refuses it as it does any unknown one.
        let room = &self.occupant.bare;
        let replaced = occupant_source(room, occupant)
            .alias(replaced)
            .or_else(|| occupant_source(room, None).alias(NO_ID))?;
        inbound.reference = Some(Reference::Replaces(MessageName::Alias(replaced)));
        Some(Incoming::Correction {
            inbound: inbound.into(),
            tell: self.sender_to_tell(),
        })
    }

    fn inbound(&self, typed: Typed<'_>, native_id: Digest, occupant: Option<Digest>) -> Inbound {
        let original = || Trail::of_original(self.fingerprint());
        Inbound {
            path: typed.path,
            author: Some(self.claim()),
            uploads: Vec::new(),
            content: Content {
                text: typed.text.to_owned(),
                action: typed.is_action,
                thread: self.thread.clone(),
                ..Content::default()
            },
            sent: self.sent,
            native_id: Some(native_id),
            trail: Some(self.trail.clone().unwrap_or_else(original)),
            reference: None,
            aliases: self.aliases(occupant),
            occupant,
        }
    }

    fn aliases(&self, occupant: Option<Digest>) -> Vec<Alias> {
        let room = &self.occupant.bare;
        let mut own_ids: Vec<&str> = [&self.id, &self.origin_id]
            .into_iter()
            .filter_map(Option::as_deref)
            .collect();
        own_ids.dedup();
        let first_id = own_ids.first().unwrap_or(&NO_ID);
        let in_room = LineKind::Theirs.alias(room, self.archive_id.as_deref(), first_id);
        let mut aliases = Vec::from_iter(in_room);
        if occupant.is_some() {
            let source = occupant_source(room, occupant);
            aliases.extend(own_ids.iter().filter_map(|id| source.alias(id)));
        }
        aliases
    }

    fn any_line(&self, id: &str) -> Vec<MessageName> {
        [GivenBy::Room, GivenBy::Sender]
            .into_iter()
            .flat_map(|given_by| names_of(&self.occupant.bare, given_by, id))
            .collect()
    }

    /// The nick of an older message may be another's by now, and another gateway reads no explanations.
    fn sender_to_tell(&self) -> Option<Peer> {
        let is_told = self.is_live && self.trail.is_none() && !self.is_from_room();
        is_told.then(|| self.occupant.clone())
    }

    fn claim(&self) -> Claim {
        let by = self.occupant.bare.domain().to_string();
        let shown = self.moderator.as_ref().unwrap_or(&self.occupant);
        let occupant = shown.to_string();
        let (address, proof) = match &self.real_jid {
            Some(jid) if self.is_anonymous => (
                jid.as_str(),
                Proof::Confided {
                    by,
                    pseudonym: Address::new(SCHEME, &occupant),
                },
            ),
            Some(jid) => (jid.as_str(), Proof::VouchedBy(by)),
            None => (occupant.as_str(), Proof::None),
        };
        Claim {
            address: Address::new(SCHEME, address),
            proof,
            name: shown.resource.clone(),
            handle: shown.resource.clone(),
        }
    }
}
