//! Taking in somebody's reactions to a message.

use std::sync::Arc;

use super::Intake;
use crate::ingest::references::{inherit_privacy, other_party, require_same_readers};
use crate::ingest::{Draft, Durability, Refusal};
use crate::log::store::Batch;
use crate::log::{MAX_REACTION_ENTRIES, Reactions, Reactor};
use crate::model::{
    Alias, Channel, Cursor, Digest, EventId, EventKind, MessageChange, MessageName, Origin, Trail,
};
use crate::policy::Actor;
use crate::text::reorders;

/// The most reactions in one sender's set.
pub const MAX_REACTIONS: usize = 16;
/// The longest emoji is a sequence of 35 bytes.
const MAX_REACTION_BYTES: usize = 64;
/// Nobody can use up all of a message's entries, and so keep others from reacting.
const MAX_ENTRIES_OF_ONE: usize = 50;
/// Another gateway gives the reactions of all its people as one sender.
const MAX_ENTRIES_OF_GATEWAY: usize = 500;

impl Intake {
    /// Stores an actor's whole set, unless that is what they had. Gives the channel of the new entry.
    pub(crate) async fn react(
        &self,
        actor: &Actor,
        target: &MessageName,
        reactions: Vec<String>,
        native_id: Option<Digest>,
        trail: Option<Trail>,
        aliases: Vec<Alias>,
    ) -> Result<Option<Channel>, Refusal> {
        let id = EventId::generate();
        let share = if trail.is_some() {
            MAX_ENTRIES_OF_GATEWAY
        } else {
            MAX_ENTRIES_OF_ONE
        };
        let trail = trail.unwrap_or_else(|| Trail::of_original(Digest::of(&[id.as_bytes()])));
        let trail = trail.pass(self.log.gateway)?;
        let reactions = checked(reactions)?;
        let message = self.finder(actor).visible(target, None).await?;
        let message = message.ok_or(Refusal::UnknownMessage)?;
        let sender = actor.caller.shown();
        let link = actor.caller.link.clone();
        let reactor = Reactor::of(sender, link.as_ref(), actor.occupant)
            .ok_or_else(|| Refusal::Denied("reacting needs a verified name".into()))?;
        let earlier = Reactions::load(&self.log, message.id()).await?;
        if !is_news(&earlier, &reactor, &reactions, share)? {
            return Ok(None);
        }

        let first = &message.first.event;
        let draft = Draft {
            recipient: other_party(first, actor)?,
            ..Draft::default()
        };
        let origin = Origin {
            link,
            occupant: actor.occupant,
            aliases,
            ..Origin::of(trail)
        };
        let verdict = {
            let state = self.policy.read();
            let mut metadata = self.authorize(&state, &actor.caller, &first.channel)?;
            require_same_readers(&state, first)?;
            inherit_privacy(&mut metadata, &first.metadata);
            let mut event =
                self.build(id, sender, first.channel.clone(), draft, origin, metadata)?;
            let entry = Arc::make_mut(&mut event);
            entry.kind = EventKind::Change(MessageChange::Reaction {
                target: message.id(),
                reactions,
            });
            entry.expires = first.expires;
            let dedupe = native_id.map(|native| self.dedupe_key(&first.channel, native));
            let batch = Batch {
                events: vec![event],
                dedupe,
                fingerprint: None,
            };
            self.store(batch, Durability::Synced, None)
        };
        verdict.await?;
        Ok(Some(first.channel.clone()))
    }
}

/// Gives each reaction once, in the order in which they came.
fn checked(reactions: Vec<String>) -> Result<Vec<String>, Refusal> {
    let is_unfit = |character: char| {
        character.is_whitespace() || character.is_control() || reorders(character)
    };
    let mut set: Vec<String> = Vec::new();
    for reaction in reactions {
        if !(1..=MAX_REACTION_BYTES).contains(&reaction.len()) || reaction.contains(is_unfit) {
            return Err(Refusal::invalid(format!(
                "a reaction is an emoji, of up to {MAX_REACTION_BYTES} bytes and with no space; send words as a reply"
            )));
        }
        if !set.contains(&reaction) {
            set.push(reaction);
        }
        if set.len() > MAX_REACTIONS {
            return Err(Refusal::invalid(format!(
                "one sender may give a message {MAX_REACTIONS} reactions; give fewer"
            )));
        }
    }
    Ok(set)
}

/// Tells whether a set differs from the reactor's last one, and refuses it if there is no room for it.
fn is_news(
    earlier: &Reactions,
    reactor: &Reactor,
    reactions: &[String],
    share: usize,
) -> Result<bool, Refusal> {
    let sets = earlier.sets_through(Cursor::END);
    let present = sets.get(reactor).map_or(&[][..], |(_, set)| set);
    if present == reactions {
        return Ok(false);
    }
    let own = earlier
        .0
        .iter()
        .filter(|entry| Reactor::of_event(&entry.event).as_ref() == Some(reactor));
    if own.count() >= share || earlier.0.len() >= MAX_REACTION_ENTRIES {
        return Err(Refusal::invalid(format!(
            "the reactions to a message may change {MAX_REACTION_ENTRIES} times, and one sender's {share} times; reply to it instead"
        )));
    }
    Ok(true)
}
