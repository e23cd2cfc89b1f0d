//! Reactions, deletions, receipts, and the ids that places give to messages.

use super::Port;
use crate::control::{ControlError, Session, messages};
use crate::ingest::{InboundChange, InboundChangeKind, Refusal};
use crate::log::store::StoreFuture;
use crate::log::store_alias;
use crate::model::{Alias, Channel, EventId, Leg, MessageName, Trail};
use crate::policy::{Actor, Caller};

impl Port {
    /// Sets a caller's whole set of reactions to a message. `aliases` are the ids that they gave to this change. Gives
    /// the channel of the new entry, or nothing if the set is the one that they had.
    pub async fn react(
        &self,
        caller: &Caller,
        target: &MessageName,
        reactions: Vec<String>,
        trail: Option<Trail>,
        aliases: Vec<Alias>,
    ) -> Result<Option<Channel>, Refusal> {
        let actor = Actor::direct(caller.clone());
        self.intake
            .react(&actor, target, reactions, None, trail, aliases)
            .await
    }

    /// Deletes a message of the caller's own, and gives its channel. `aliases` are the ids that they gave to this change.
    pub async fn retract(
        &self,
        caller: &Caller,
        target: &MessageName,
        aliases: Vec<Alias>,
    ) -> Result<Channel, Refusal> {
        let actor = Actor::direct(caller.clone());
        messages::retract(&self.control.services, actor, target, aliases).await
    }

    /// Applies a reaction or a deletion that came in by a link. Await the verdicts on earlier messages first, and take
    /// nothing more in until it ends.
    pub async fn take_in_change(&self, leg: &Leg, change: InboundChange) -> Result<(), Refusal> {
        let InboundChange {
            target,
            kind,
            author,
            occupant,
            native_id,
            trail,
        } = change;
        let actor = self.intake.actor_by(leg, author, occupant);
        let services = &self.control.services;
        match kind {
            InboundChangeKind::Reactions(reactions) => {
                self.intake
                    .react(&actor, &target, reactions, native_id, trail, Vec::new())
                    .await?;
                Ok(())
            }
            InboundChangeKind::Retraction => {
                messages::delete_by_link(services, actor, &target, false).await
            }
            InboundChangeKind::Moderation => {
                messages::delete_by_link(services, actor, &target, true).await
            }
        }
    }

    /// Keeps the id that a leg's place has given to an event of ours. Await this before the parcel is reported as done,
    /// and before anything is taken in that may name it.
    pub fn note_alias(&self, leg: &Leg, event: EventId, alias: Alias) -> StoreFuture<()> {
        store_alias(&self.control.services.log, &leg.link, event, alias)
    }

    /// Notes that a caller's program has received a personal event.
    pub async fn note_receipt(
        &self,
        session: &Session,
        event: EventId,
    ) -> Result<(), ControlError> {
        messages::note_receipt(session, event).await
    }
}
