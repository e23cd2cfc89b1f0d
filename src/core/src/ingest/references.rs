//! Finding the message that a reply or a correction names, and where the new event then belongs.

use std::sync::Arc;

use super::{Reference, Refusal};
use crate::log::store::{Extent, StoreError};
use crate::log::{Log, MAX_CORRECTIONS, Message, PolicyStore, payload_as_file};
use crate::model::{
    Channel, Content, Event, EventId, EventKind, MessageChange, MessageName, Metadata, Party,
};
use crate::policy::{Actor, PolicyState};

/// Whoever names a message makes the gateway read all its corrections.
const MAX_CORRECTION_BYTES: usize = 4 << 20;

/// Finds messages for one actor, among those that they can see.
pub(crate) struct Finder<'a> {
    pub(crate) log: &'a Log,
    pub(crate) policy: &'a PolicyStore,
    pub(crate) actor: &'a Actor,
}

/// A message that a new event refers to. Its words are left out, since a submission may name many.
#[derive(Debug, Clone)]
pub(super) struct Referent {
    id: EventId,
    event: Event,
    relation: Relation,
}

/// What a new event is to the message that it names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Relation {
    Reply,
    Correction,
    /// It is an ordinary message, since its sender may not see the other or its readers may not learn of that.
    Citation,
}

/// Where a reply or a correction goes, and what it takes over from the message that it names.
#[derive(Debug)]
pub(super) struct Placement {
    pub(super) channel: Channel,
    recipient: Option<Party>,
    /// A reply that stays apart from its parent has none.
    thread: Option<String>,
    referent: Referent,
}

impl Finder<'_> {
    /// The message may have been given to another gateway only a moment ago.
    async fn all_named(&self, name: &MessageName) -> Result<Vec<Message>, StoreError> {
        // What the actor can see is not known yet, and "no such message" would be final.
        if self.actor.caller.awaits_directory() {
            return Err(StoreError::AwaitsDirectory);
        }
        if let Some(shared) = self.log.store.shared() {
            shared.catch_up(Extent::RecordsAndEvents).await?;
        }
        Message::all_named(self.log, name).await
    }

    /// Finds a message that the actor can see. Of several with one alias it takes the newest, but first one that lies
    /// on exactly `near`, so that nobody draws replies away by using its id again.
    pub(crate) async fn visible(
        &self,
        name: &MessageName,
        near: Option<&Channel>,
    ) -> Result<Option<Message>, Refusal> {
        Ok(self.nearest_visible(self.all_named(name).await?, near))
    }

    fn nearest_visible(
        &self,
        mut messages: Vec<Message>,
        near: Option<&Channel>,
    ) -> Option<Message> {
        let state = self.policy.read();
        messages.retain(|message| state.may_see(self.actor, &message.first));
        if let Some(near) = near {
            messages.sort_by_key(|message| {
                (message.channel() != near, !near.contains(message.channel()))
            });
        }
        messages.into_iter().next()
    }

    /// Finds a message that the actor has written, even where they may only publish, or that `is_entitled` lets them
    /// change. Only one who can see somebody else's message is told that it exists.
    pub(crate) async fn changeable(
        &self,
        name: &MessageName,
        is_entitled: impl Fn(&PolicyState, &Event) -> bool,
        otherwise: &str,
    ) -> Result<Message, Refusal> {
        let messages = self.all_named(name).await?;
        let state = self.policy.read();
        let mut refusal = Refusal::UnknownMessage;
        for message in messages {
            let event = &message.first.event;
            if state.erasures.hide(event) || state.rules.is_disabled(&self.actor.caller) {
                continue;
            }
            if self.actor.has_written(event) || is_entitled(&state, event) {
                return Ok(message);
            }
            if state.may_see(self.actor, &message.first) {
                refusal = Refusal::Denied(otherwise.into());
            }
        }
        Err(refusal)
    }

    pub(super) async fn referent(
        &self,
        reference: &Reference,
        addressed: &Channel,
    ) -> Result<Option<Referent>, Refusal> {
        match reference {
            Reference::ReplyTo(name) => {
                let parent = self.visible(name, Some(addressed)).await?;
                let parent = parent.ok_or(Refusal::UnknownMessage)?;
                Ok(Some(Referent::of(&parent, Relation::Reply)))
            }
            Reference::ReplyIfKnown(names) => self.first_known(names, addressed).await,
            Reference::Replaces(name) => self.correctable(name).await.map(Some),
        }
    }

    async fn first_known(
        &self,
        names: &[MessageName],
        addressed: &Channel,
    ) -> Result<Option<Referent>, Refusal> {
        let mut unseen = None;
        for name in names {
            let messages = self.all_named(name).await?;
            unseen = unseen.or_else(|| Some(Referent::of(messages.first()?, Relation::Citation)));
            if let Some(parent) = self.nearest_visible(messages, Some(addressed)) {
                return Ok(Some(Referent::of(&parent, Relation::Reply)));
            }
        }
        Ok(unseen)
    }

    async fn correctable(&self, name: &MessageName) -> Result<Referent, Refusal> {
        let message = self
            .changeable(name, |_, _| false, "only its author corrects a message")
            .await?;
        if !self.policy.read().is_current(&message.first) {
            return Err(Refusal::UnknownMessage);
        }
        if message.envelope.corrections.len() >= MAX_CORRECTIONS
            || message.correction_bytes >= MAX_CORRECTION_BYTES
        {
            return Err(Refusal::invalid(format!(
                "a message may be corrected {MAX_CORRECTIONS} times, and until its corrections hold {} MB; send a new one",
                MAX_CORRECTION_BYTES >> 20
            )));
        }
        let mut referent = Referent::of(&message, Relation::Correction);
        referent.event.content.key = message.item_key(self.log).await?;
        referent.event.content.attachments = message.newest.event.content.attachments.clone();
        referent.event.content.payload = payload_as_file(&message.newest.event).cloned();
        Ok(referent)
    }
}

impl Referent {
    fn of(message: &Message, relation: Relation) -> Self {
        let newest = &message.newest.event.content;
        let content = Content {
            subject: newest.subject.clone(),
            tags: newest.tags.clone(),
            thread: message.first.event.content.thread.clone(),
            ..Content::default()
        };
        Self {
            id: message.id(),
            event: Event {
                content,
                ..Event::clone(&message.first.event)
            },
            relation,
        }
    }

    /// The id of the message, if the new event corrects it.
    pub(super) fn replaced(&self) -> Option<EventId> {
        (self.relation == Relation::Correction).then_some(self.id)
    }

    pub(super) fn place(
        self,
        state: &PolicyState,
        actor: &Actor,
        sent: Sent<'_>,
    ) -> Result<Placement, Refusal> {
        let placement = match self.relation {
            Relation::Correction => self.place_correction(state, &sent)?,
            Relation::Reply => self.place_reply(state, actor, &sent)?,
            Relation::Citation => self.place_citation(&sent),
        };
        if let Some(reference) = sent.signed_reference {
            let first = MessageName::Id(placement.referent.id);
            let names_first = [
                Reference::ReplyTo(first.clone()),
                Reference::Replaces(first),
            ]
            .contains(reference);
            let stays = placement.channel == *sent.channel
                && placement.recipient.as_ref() == sent.recipient
                && placement.referent.relation != Relation::Citation;
            if !(names_first && stays) {
                return Err(Refusal::invalid(
                    "a signed event is never changed or moved; sign it with the first id, the `channel` and the `recipient` of the message that it names",
                ));
            }
        }
        Ok(placement)
    }

    fn place_citation(self, sent: &Sent<'_>) -> Placement {
        Placement {
            channel: sent.channel.clone(),
            recipient: sent.recipient.cloned(),
            thread: None,
            referent: Self {
                relation: Relation::Citation,
                ..self
            },
        }
    }

    fn place_correction(self, state: &PolicyState, sent: &Sent<'_>) -> Result<Placement, Refusal> {
        let message = &self.event;
        if state.erasures.hide(message) {
            return Err(Refusal::UnknownMessage);
        }
        require_same_readers(state, message)?;
        let has_other_recipient =
            sent.recipient.is_some() && sent.recipient != message.recipient.as_ref();
        if !sent.within.contains(&message.channel) || has_other_recipient {
            return Err(Refusal::invalid(
                "a correction cannot move its message; send it where that went, or delete that and send a new one",
            ));
        }
        Ok(Placement {
            channel: message.channel.clone(),
            recipient: message.recipient.clone(),
            thread: message.content.thread.clone(),
            referent: self,
        })
    }

    fn place_reply(
        self,
        state: &PolicyState,
        actor: &Actor,
        sent: &Sent<'_>,
    ) -> Result<Placement, Refusal> {
        let parent = &self.event;
        let usual_recipient = other_party(parent, actor)?;
        let recipient = sent.recipient.cloned().or(usual_recipient.clone());
        let joins_parent = recipient == usual_recipient
            && sent.within.contains(&parent.channel)
            && state.authorize(&actor.caller, &parent.channel).is_ok();
        // Knowing the parent's id is as good as knowing the name of its channel.
        let shared = parent.channel.common_ancestor(sent.channel);
        let is_unlisted =
            parent.is_broadcast() && state.rules.unlisted_name_of(parent, &shared).is_some();
        if is_unlisted && !joins_parent {
            return Ok(self.place_citation(sent));
        }
        let channel = if joins_parent {
            &parent.channel
        } else {
            sent.channel
        };
        // A thread's name is its sender's choice, and so is as private as their words.
        let secure_now = state.rules.metadata_on(&parent.channel).secure_depths;
        let is_as_private = parent
            .metadata
            .secure_depths
            .iter()
            .all(|depth| secure_now.contains(depth));
        let named = parent.content.thread.clone().filter(|_| is_as_private);
        let thread = named.unwrap_or_else(|| self.id.to_string());
        Ok(Placement {
            channel: channel.clone(),
            recipient,
            thread: joins_parent.then_some(thread),
            referent: self,
        })
    }
}

/// The one to whom an actor's answer to a personal event goes. A broadcast has none.
pub(crate) fn other_party(event: &Event, actor: &Actor) -> Result<Option<Party>, Refusal> {
    match &event.recipient {
        None => Ok(None),
        Some(recipient) if actor.has_written(event) => Ok(Some(recipient.clone())),
        Some(_) => match event.sender.party() {
            Some(sender) => Ok(Some(sender)),
            None => Err(Refusal::invalid(
                "its sender proved no name, so nobody can be answered; write to them anew",
            )),
        },
    }
}

/// A change is shown to whoever may read its message, so that must be no less private than the change.
pub(crate) fn require_same_readers(state: &PolicyState, message: &Event) -> Result<(), Refusal> {
    let secure_now = state.rules.metadata_on(&message.channel).secure_depths;
    let secure_then = &message.metadata.secure_depths;
    if secure_now.iter().all(|depth| secure_then.contains(depth)) {
        return Ok(());
    }
    Err(Refusal::invalid(
        "that message is from before its channel was secure, and can only be deleted or answered; send a new one",
    ))
}

/// Makes a change as private as its message was when that was written.
pub(crate) fn inherit_privacy(change: &mut Metadata, message: &Metadata) {
    change.secure_depths.extend(&message.secure_depths);
    change.secure_depths.sort_unstable();
    change.secure_depths.dedup();
    change.was_undeclared |= message.was_undeclared;
    change
        .demanded_by
        .retain(|link| message.demanded_by.contains(link));
}

/// Where its sender has sent a reply or a correction.
pub(super) struct Sent<'a> {
    pub(super) channel: &'a Channel,
    /// It may move to its message's channel if that is at or below this one.
    pub(super) within: &'a Channel,
    pub(super) recipient: Option<&'a Party>,
    /// A signed event may not be changed, so this is given only for one.
    pub(super) signed_reference: Option<&'a Reference>,
}

impl Placement {
    /// Completes an event that has been built on [`Self::channel`]. The content of a signed one stays as it is.
    pub(super) fn apply(self, event: &mut Arc<Event>) {
        let event = Arc::make_mut(event);
        let Referent {
            id,
            event: message,
            relation,
        } = self.referent;
        let is_signed = event.content.jws.is_some();
        event.recipient = self.recipient;
        if !is_signed && self.thread.is_some() {
            event.content.thread = self.thread;
        }
        match relation {
            Relation::Reply => event.reply_to = Some(id),
            Relation::Citation => event.metadata.cites = Some(id),
            Relation::Correction => make_correction(event, id, message),
        }
    }
}

fn make_correction(event: &mut Event, target: EventId, message: Event) {
    event.kind = EventKind::Change(MessageChange::Correction { target });
    event.expires = message.expires;
    inherit_privacy(&mut event.metadata, &message.metadata);
    if event.content.jws.is_none() {
        event.reply_to = message.reply_to;
        let content = &mut event.content;
        content.key = message.content.key;
        content.subject = content.subject.take().or(message.content.subject);
        if content.tags.is_empty() {
            content.tags = message.content.tags;
        }
        if content.attachments.is_empty() {
            content.attachments = message.content.attachments;
            content.payload = content.payload.take().or(message.content.payload);
        }
    }
}
