//! A message as one caller is shown it.

use std::collections::BTreeMap;

use crate::control::error::ControlResult;
use crate::control::session::Session;
use crate::ingest::{other_party, require_same_readers};
use crate::log::{Message, Reactions, Reactor};
use crate::model::{Cursor, Entry, EventId};
use crate::policy::Actor;

/// A message, with all that has become of it.
#[derive(Debug)]
pub struct ShownMessage {
    pub id: EventId,
    /// Its first event, with the newest content.
    pub entry: Entry,
    pub is_edited: bool,
    /// Who has given each reaction, as they are shown.
    pub reactions: BTreeMap<String, Vec<String>>,
    pub own_reactions: Vec<String>,
    pub rights: MessageRights,
}

/// What the caller may do with a message now.
#[derive(Debug, Clone, Copy, Default)]
pub struct MessageRights {
    pub reply: bool,
    pub react: bool,
    pub correct: bool,
    pub delete: bool,
}

impl ShownMessage {
    /// The caller must be able to see the message.
    pub(crate) async fn of(session: &Session, message: &Message) -> ControlResult<Self> {
        let all = Reactions::load(&session.services.log, message.id()).await?;
        let by_reactor = all.sets_through(Cursor::END);
        let own = Reactor::of(session.caller.shown(), None, None);
        let own_set = own.and_then(|own| by_reactor.get(&own));
        let own_reactions = own_set.map(|(_, set)| set.to_vec()).unwrap_or_default();

        let mut sets: Vec<(&Entry, &[String])> = by_reactor.into_values().collect();
        sets.sort_by_key(|(entry, _)| entry.cursor);
        let mut reactions: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for (entry, set) in sets {
            for reaction in set {
                let givers = reactions.entry(reaction.clone()).or_default();
                givers.push(entry.event.sender.label());
            }
        }

        let newest = Entry {
            cursor: message.newest.cursor,
            event: message.as_it_stands(),
        };
        Ok(Self {
            id: message.id(),
            entry: Entry {
                cursor: message.first.cursor,
                event: session.with_files(newest).await?.event,
            },
            is_edited: message.is_corrected(),
            reactions,
            own_reactions,
            rights: MessageRights::of(session, message),
        })
    }
}

impl MessageRights {
    fn of(session: &Session, message: &Message) -> Self {
        let event = &message.first.event;
        if event.is_notice() {
            return Self::default();
        }
        let actor = Actor::direct(session.caller.clone());
        let state = session.services.policy.read();
        let may_publish = state.authorize(&actor.caller, &event.channel).is_ok();
        let may_change = may_publish && require_same_readers(&state, event).is_ok();
        let has_somebody_to_answer = other_party(event, &actor).is_ok();
        let is_author = actor.has_written(event);
        Self {
            reply: may_publish && has_somebody_to_answer,
            react: may_change && has_somebody_to_answer && actor.caller.party().is_some(),
            correct: may_change && is_author,
            delete: is_author || state.may_moderate(&actor, event),
        }
    }
}
