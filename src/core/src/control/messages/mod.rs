//! A message as it stands, and changing it.

mod deletion;
pub(crate) mod erasure;
mod replies;
mod shown;

use std::sync::Arc;

pub use self::deletion::{Deleted, delete};
pub(crate) use self::deletion::{delete_by_link, erasure_of, retract};
pub use self::shown::{MessageRights, ShownMessage};
use super::error::ControlResult;
use super::{Services, Session};
use crate::delivery::{Conversation, Renderer, Rendition};
use crate::ingest::{Finder, Refusal};
use crate::log::Message;
use crate::model::{Channel, Cursor, Entry, EventId, MessageName, Trail};
use crate::policy::{Abilities, Actor, FileReader};

/// A message, and the replies to it.
#[derive(Debug)]
pub struct MessageState {
    pub message: ShownMessage,
    /// The replies that the caller may read, the oldest first.
    pub replies: Vec<EventId>,
}

/// Gives a message by its own id, or by that of one of its corrections.
pub async fn get(session: &Session, id: EventId) -> ControlResult<MessageState> {
    let message = find_standing(session, id).await?;
    let actor = Actor::direct(session.caller.clone());
    let replies = replies::direct(&session.services, &actor, &message).await?;
    session.note_read(message.channel(), 1);
    Ok(MessageState {
        message: ShownMessage::of(session, &message).await?,
        replies,
    })
}

/// Finds a message that the caller can see, and that no item limit hides.
pub(super) async fn find_standing(session: &Session, id: EventId) -> Result<Message, Refusal> {
    let message = find(session, &MessageName::Id(id)).await?;
    let mut first = vec![message.first.clone()];
    if !message.is_corrected() {
        let items = &session.services.items;
        items.drop_pushed_off(&mut first, Cursor::END).await?;
    }
    first.pop().ok_or(Refusal::UnknownMessage)?;
    Ok(message)
}

/// Tells where a message lies that the caller can see.
pub async fn channel_of(session: &Session, name: &MessageName) -> Result<Channel, Refusal> {
    Ok(find(session, name).await?.channel().clone())
}

/// Sets the caller's reactions, for the console and the API. An adapter calls [`crate::Port::react`].
pub async fn react(
    session: &Session,
    id: EventId,
    reactions: Vec<String>,
    trail: Option<Trail>,
) -> ControlResult<()> {
    let actor = Actor::direct(session.caller.clone());
    let intake = &session.services.console;
    match intake
        .react(
            &actor,
            &MessageName::Id(id),
            reactions,
            None,
            trail,
            Vec::new(),
        )
        .await
    {
        // It has been here, and its sender must not try again.
        Ok(_) | Err(Refusal::Echo | Refusal::Loop) => Ok(()),
        Err(refusal) => Err(refusal.into()),
    }
}

/// Renders an entry that the caller has been shown, as a destination with these abilities would be given it.
pub async fn render(
    session: &Session,
    entry: &Entry,
    abilities: Abilities,
) -> ControlResult<Rendition> {
    let services = &session.services;
    let actor = Actor::direct(session.caller.clone());
    let renderer = Renderer {
        log: &services.log,
        policy: &services.policy,
        file_reader: Some(FileReader::of_caller(&session.caller)),
        abilities,
        link: None,
        person: None,
        may_quote: &|parent| services.policy.read().may_see(&actor, parent),
    };
    Ok(renderer.render(entry, &Conversation::default()).await?)
}

/// Tells the sender of a personal event that the caller has received it, if they have asked for that.
pub(crate) async fn note_receipt(session: &Session, id: EventId) -> ControlResult<()> {
    let message = find(session, &MessageName::Id(id)).await?;
    let version = if message.newest.event.id == id {
        &message.newest
    } else {
        &message.first
    };
    let event = &version.event;
    if event.recipient == session.caller.party() {
        session.services.notifier.notify_of_receipt(event).await?;
    }
    Ok(())
}

async fn find(session: &Session, name: &MessageName) -> Result<Message, Refusal> {
    let actor = Actor::direct(session.caller.clone());
    let found = finder(&session.services, &actor)
        .visible(name, None)
        .await?;
    found.ok_or(Refusal::UnknownMessage)
}

fn finder<'a>(services: &'a Arc<Services>, actor: &'a Actor) -> Finder<'a> {
    Finder {
        log: &services.log,
        policy: &services.policy,
        actor,
    }
}
