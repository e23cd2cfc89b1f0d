//! Deleting a message: who may, and what they are told.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::timeout;

use super::finder;
use super::replies::Words;
use crate::control::error::ControlResult;

use crate::control::trace::{self, TraceDestination};
use crate::control::{Services, Session, items};
use crate::ingest::{Refusal, inherit_privacy};
use crate::log::Message;
use crate::log::store::StoreError;
use crate::model::{
    Alias, AuditAction, Channel, Content, DeletedMessage, Digest, Event, EventId, EventKind,
    MessageChange, MessageName, Target,
};
use crate::policy::{Actor, Erasure, PolicyRecord, PolicyState};

/// Erasing takes milliseconds, unless a cluster must first choose another leader.
const ERASED_WITHIN: Duration = Duration::from_secs(5);

/// This many digests take a third of a megabyte.
const MAX_FILTERS: usize = 10_000;

/// What is known of the copies that a deletion cannot erase.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Deleted {
    pub id: EventId,
    /// The remote that it came from and the destinations that had accepted it, as far as a trace would show them to the caller.
    pub received: Vec<TraceDestination>,
    /// How many more had it.
    pub others: usize,
    /// The replies that may hold its words, and need deleting themselves.
    pub quoted_by: Vec<EventId>,
    /// The other replies, which may have been delivered with a quotation of it.
    pub replies: Vec<EventId>,
    /// If this is false, nobody is given the message any more, and the store erases it as soon as it can.
    pub erased: bool,
}

/// Deletes a message for its author, an owner of its channel or an administrator.
pub async fn delete(session: &Session, name: &MessageName) -> ControlResult<Deleted> {
    let services = &session.services;
    let actor = Actor::direct(session.caller.clone());
    let message = deletable(services, &actor, name, |state, event| {
        state.may_moderate(&actor, event)
    })
    .await?;
    let id = message.id();
    let (received, others) = trace::received(session, &message.first).await?;
    let words = Words::of(&services.log, &message).await?;
    record(services, actor.clone(), message, Vec::new()).await?;
    // A long thread takes time to read, and the message is hidden by now.
    let followers = words.followers(services, &actor).await?;
    await_finish(services, id).await;
    let erased = services
        .policy
        .read()
        .erasures
        .get(id)
        .is_none_or(|erasure| erasure.is_erased);
    Ok(Deleted {
        id,
        received,
        others,
        quoted_by: followers.quoting,
        replies: followers.others,
        erased,
    })
}

/// Deletes a message for its author alone, and gives its channel. The deletion keeps `aliases`.
pub(crate) async fn retract(
    services: &Arc<Services>,
    actor: Actor,
    name: &MessageName,
    aliases: Vec<Alias>,
) -> Result<Channel, Refusal> {
    let message = deletable(services, &actor, name, |_, _| false).await?;
    let id = message.id();
    let channel = message.channel().clone();
    record(services, actor, message, aliases).await?;
    await_finish(services, id).await;
    Ok(channel)
}

async fn await_finish(services: &Services, id: EventId) {
    let mut changes = services.policy.changes.subscribe();
    let is_finished = |(): &()| {
        let state = services.policy.read();
        state.erasures.get(id).is_none_or(Erasure::is_finished)
    };
    let _ = timeout(ERASED_WITHIN, changes.wait_for(is_finished)).await;
}

/// Deletes a message for somebody in a linked place. A moderator there may delete what came in from there.
pub(crate) async fn delete_by_link(
    services: &Arc<Services>,
    actor: Actor,
    name: &MessageName,
    is_moderator: bool,
) -> Result<(), Refusal> {
    let is_entitled = |state: &PolicyState, event: &Event| {
        is_moderator && (actor.is_where_it_came_from(event) || state.may_moderate(&actor, event))
    };
    let message = deletable(services, &actor, name, is_entitled).await?;
    Ok(record(services, actor, message, Vec::new()).await?)
}

async fn deletable(
    services: &Arc<Services>,
    actor: &Actor,
    name: &MessageName,
    is_entitled: impl Fn(&PolicyState, &Event) -> bool,
) -> Result<Message, Refusal> {
    let otherwise = "only its author, an owner or an administrator deletes a message";
    let found = finder(services, actor)
        .changeable(name, is_entitled, otherwise)
        .await;
    if let Err(Refusal::Denied(_)) = found {
        services
            .audit
            .note_refusal(&actor.caller, AuditAction::Delete, &Channel::root());
    }
    found
}

/// Hides the message at once. The leader then tells of the deletion and erases the words, also after a crash.
async fn record(
    services: &Arc<Services>,
    actor: Actor,
    message: Message,
    aliases: Vec<Alias>,
) -> Result<(), StoreError> {
    let erasure = erasure_of(services, &actor, &message, aliases).await?;
    // The task goes on if the caller hangs up, or memory and store would disagree.
    let policy = Arc::clone(&services.policy);
    let recording =
        tokio::spawn(async move { policy.record(vec![PolicyRecord::Erasure(erasure)]).await });
    recording.await.map_err(StoreError::failed)?
}

/// Makes the record that deletes a message.
pub(crate) async fn erasure_of(
    services: &Services,
    actor: &Actor,
    message: &Message,
    aliases: Vec<Alias>,
) -> Result<Erasure, StoreError> {
    items::pin_floor(services, message.channel()).await?;
    let key = message.item_key(&services.log).await?;
    let mut announcement = announcement(services, actor, message, key);
    announcement.origin.aliases = aliases;
    Ok(Erasure {
        message: message.id(),
        channel: message.channel().clone(),
        cursor: message.first.cursor,
        time: announcement.time,
        announcement: Some(Arc::new(announcement)),
        is_erased: false,
    })
}

fn announcement(
    services: &Services,
    actor: &Actor,
    message: &Message,
    key: Option<String>,
) -> Event {
    let state = services.policy.read();
    let first = &message.first.event;
    let mut envelope = message.envelope.clone();
    // A signature is the sender's own words, and goes with the message.
    envelope.sender.name = None;
    let deleted = DeletedMessage {
        envelope,
        is_by_author: actor.has_written(first),
        filters_passed: filters_passed(&state, first),
    };
    let kind = EventKind::Change(MessageChange::Deletion(Box::new(deleted)));
    let content = Content {
        key,
        ..Content::default()
    };
    let mut event =
        services
            .log
            .own_event(kind, actor.caller.shown(), first.channel.clone(), content);
    event.recipient.clone_from(&first.recipient);
    event.origin.link.clone_from(&actor.caller.link);
    event.metadata = state.rules.metadata_on(&first.channel);
    inherit_privacy(&mut event.metadata, &first.metadata);
    // A class that has had the message is told, even if nobody here is subscribed any more.
    event
        .metadata
        .demanded_by
        .clone_from(&first.metadata.demanded_by);
    event
}

fn filters_passed(state: &PolicyState, event: &Event) -> Vec<Digest> {
    let mut passed = BTreeSet::new();
    state.route(event, |target| {
        let filters = match target {
            Target::Leg(leg) => Vec::from_iter(state.legs.get(leg).map(|route| &route.leg.filter)),
            Target::Endpoint(address) => {
                let held = state.subscriptions.delivered_to(address);
                held.map(|held| &held.terms.filter).collect()
            }
        };
        for filter in filters {
            passed.extend(filter.digest().filter(|_| filter.passes(event)));
        }
    });
    passed.into_iter().take(MAX_FILTERS).collect()
}
