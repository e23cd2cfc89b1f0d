//! What comes in by a link.

use super::Intake;
use super::files::attach;
use crate::format::quotations::quoted_paths;
use crate::ingest::references::{Placement, Referent, Sent};
use crate::ingest::{Accepted, Draft, Durability, Inbound, Reference, Refusal, Verdict};
use crate::log::store::Batch;
use crate::model::{Channel, Digest, EventId, Leg, Origin, Trail};
use crate::policy::{Actor, Caller, Claim, Decision, PolicyState};

impl Intake {
    pub(crate) fn take_in(&self, leg: &Leg, mut inbound: Inbound) -> Verdict {
        let uploads = attach(&mut inbound.uploads, &mut inbound.content);
        self.holding(uploads, || self.take_in_attached(leg, inbound))
    }

    fn take_in_attached(&self, leg: &Leg, mut inbound: Inbound) -> Verdict {
        let Some(reference) = inbound.reference.take() else {
            return self.take_in_placed(&self.policy.read(), leg, inbound, None);
        };
        let intake = self.clone();
        let leg = leg.clone();
        Box::pin(async move { intake.take_in_referring(&leg, inbound, &reference).await })
    }

    async fn take_in_referring(
        &self,
        leg: &Leg,
        inbound: Inbound,
        reference: &Reference,
    ) -> Result<Accepted, Refusal> {
        let refuse = |refusal: Refusal| self.note_link_refusal(leg, refusal);
        // Our own echo names messages that are not its sender's, which is no fault.
        if let Some(trail) = inbound.trail.clone() {
            trail
                .pass(self.log.gateway)
                .map_err(|error| refuse(error.into()))?;
        }
        let actor = self.actor_by(leg, inbound.author.clone(), inbound.occupant);
        let channel = leg
            .channel_for(&inbound.path)
            .map_err(|error| refuse(error.into()))?;
        // The place stands for all of the link's channels, unless its writer has named one.
        let within = if inbound.path.is_root() {
            &leg.base
        } else {
            &channel
        };
        let referent = self
            .finder(&actor)
            .referent(reference, within)
            .await
            .map_err(refuse)?;
        let corrected = Vec::from_iter(referent.as_ref().and_then(Referent::replaced));
        let verdict = {
            let state = self.policy.read();
            let sent = Sent {
                channel: &channel,
                within,
                recipient: None,
                signed_reference: None,
            };
            let placement = referent.map(|referent| referent.place(&state, &actor, sent));
            let placement = placement.transpose().map_err(refuse)?;
            self.take_in_placed(&state, leg, inbound, placement)
        };
        let accepted = verdict.await?;
        self.erase_late_corrections(corrected).await?;
        Ok(accepted)
    }

    fn take_in_placed(
        &self,
        state: &PolicyState,
        leg: &Leg,
        inbound: Inbound,
        placement: Option<Placement>,
    ) -> Verdict {
        if leg.is_on_demand {
            let placed = placement.as_ref().map(|placement| &placement.channel);
            if let Err(refusal) = self.require_demand(state, leg, placed.unwrap_or(&inbound.path)) {
                return Box::pin(std::future::ready(Err(refusal)));
            }
        }
        match self.linked_batch(state, leg, inbound, placement) {
            Ok(batch) => {
                let traffic = self.monitor.health.traffic_of(&leg.id);
                self.store(batch, Durability::Synced, traffic)
            }
            Err(refusal) => Box::pin(std::future::ready(
                Err(self.note_link_refusal(leg, refusal)),
            )),
        }
    }

    /// No refusal names the channel, since it is logged and the name may be a secret.
    fn require_demand(
        &self,
        state: &PolicyState,
        leg: &Leg,
        channel: &Channel,
    ) -> Result<(), Refusal> {
        let link = state.setup.on_demand_link(&leg.adapter);
        // The far side goes on sending for a moment after the last subscriber has gone, which is no fault.
        let Some(link) = link.filter(|link| state.is_in_demand(link, channel)) else {
            let why = "nobody here is subscribed to its class";
            return Err(self.count_refused(Refusal::Denied(why.into())));
        };
        if link.covers(&state.rules, channel) {
            return Ok(());
        }
        let why = "`*` does not cover its instance's channel, which needs a link that names it";
        Err(self.note_link_refusal(leg, Refusal::Denied(why.into())))
    }

    /// The author may not be there to be told, so the operator is.
    fn note_link_refusal(&self, leg: &Leg, refusal: Refusal) -> Refusal {
        if matches!(
            refusal,
            Refusal::Denied(_)
                | Refusal::TooLarge
                | Refusal::FileLimit(_)
                | Refusal::Invalid(_)
                | Refusal::UnknownMessage
        ) {
            self.monitor.note_link_refusal(leg, refusal.to_string());
        }
        self.count_refused(refusal)
    }

    pub(crate) fn actor_by(
        &self,
        leg: &Leg,
        author: Option<Claim>,
        occupant: Option<Digest>,
    ) -> Actor {
        Actor {
            caller: self.caller_by(&self.policy.read(), leg, author),
            leg: Some(leg.clone()),
            occupant,
        }
    }

    pub(crate) fn may_take_in(&self, leg: &Leg, path: &Channel) -> Result<(), Refusal> {
        let state = self.policy.read();
        let caller = self.caller_by(&state, leg, None);
        let channel = leg.channel_for(path)?;
        match state.authorize(&caller, &channel) {
            Ok(_) => Ok(()),
            Err(decision) => Err(denial(&caller, &decision)),
        }
    }

    fn caller_by(&self, state: &PolicyState, leg: &Leg, author: Option<Claim>) -> Caller {
        let mut caller = match author {
            Some(claim) => state.directory.identify(claim),
            None => Caller::link(&leg.link),
        };
        caller.link = Some(leg.link.clone());
        // Another gateway may name an author of any protocol.
        caller.via = self.source.scheme;
        caller
    }

    fn linked_batch(
        &self,
        state: &PolicyState,
        leg: &Leg,
        inbound: Inbound,
        placement: Option<Placement>,
    ) -> Result<Batch, Refusal> {
        let Inbound {
            path,
            author,
            content,
            sent,
            native_id,
            trail,
            aliases,
            occupant,
            ..
        } = inbound;
        let id = EventId::generate();
        let trail = match trail {
            Some(trail) => trail,
            None => Trail::of_original(native_id.unwrap_or(Digest::of(&[id.as_bytes()]))),
        };
        let trail = trail.pass(self.log.gateway)?;
        let addressed = leg.channel_for(&path)?;
        let dedupe = native_id.map(|native| self.dedupe_key(&addressed, native));
        let channel = placement
            .as_ref()
            .map_or(addressed, |placement| placement.channel.clone());
        let caller = self.caller_by(state, leg, author);
        let metadata = self
            .authorize(state, &caller, &channel)
            .map_err(|decision| denial(&caller, &decision))?;
        check_quotations(state, leg, &content.text, &channel)?;
        let origin = Origin {
            time: sent,
            link: Some(leg.link.clone()),
            program: None,
            occupant,
            aliases,
            trail,
        };
        let draft = Draft {
            content,
            ..Draft::default()
        };
        let mut event = self.build(id, caller.shown(), channel, draft, origin, metadata)?;
        if let Some(placement) = placement {
            placement.apply(&mut event);
        }
        let trail = &event.origin.trail;
        let is_copy = self
            .copies
            .lock()
            .is_copy(&event.channel, &leg.link, trail, native_id);
        if is_copy {
            return Err(Refusal::Loop);
        }
        Ok(Batch {
            events: vec![event],
            dedupe,
            fingerprint: None,
        })
    }
}

/// A link may show a narrow channel beside a wide one, and a client's plain Quote then copies a line across.
fn check_quotations(
    state: &PolicyState,
    leg: &Leg,
    text: &str,
    destination: &Channel,
) -> Result<(), Refusal> {
    if leg.channels.len() < 2 {
        return Ok(());
    }
    for path in quoted_paths(text) {
        if let Ok(quoted) = leg.channel_for(&path)
            && let Some(linked) = leg.nearest_above(&quoted)
            && !state.is_kept_from_readers_of(&quoted, linked)
            && state.is_kept_from_readers_of(&quoted, destination)
        {
            return Err(Refusal::invalid(format!(
                "it quotes {quoted}, which has fewer readers than {destination}; leave out the lines that start with >"
            )));
        }
    }
    Ok(())
}

/// Words a denial in full, since only the operator reads it.
fn denial(caller: &Caller, decision: &Decision) -> Refusal {
    if decision.awaits_directory() {
        return decision.clone().into();
    }
    Refusal::Denied(format!("{}: {}", caller.label(), decision.in_full(caller)))
}
