//! Messages grouped by what they answer.
//!
//! A thread is a message together with the replies that lead up to it on the same channel. A reply whose parent is
//! gone, lies elsewhere or is not the caller's to see starts a thread of its own.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use futures::future::try_join_all;

use super::error::ControlResult;
use super::history::{self, History, HistoryQuery};
use super::messages::{self, ShownMessage};
use super::session::Session;
use crate::ingest::Refusal;
use crate::log::Message;
use crate::model::{Entry, Event, EventId, Filter, IndexKey, MessageChange, Sender};
use crate::policy::Actor;

/// One call loads no more parents than this, however long the threads are.
const MAX_PARENTS: usize = 1000;
/// A thread is shown with no more replies than this.
pub const MAX_REPLIES: usize = 500;

#[derive(Debug)]
pub struct Thread {
    pub first: ShownMessage,
    /// The oldest comes first.
    pub replies: Vec<Reply>,
    /// Replies that lie between these may be left out.
    pub is_partial: bool,
}

#[derive(Debug)]
pub struct Reply {
    pub message: ShownMessage,
    /// The author of the reply that it answers. It has none if it answers the thread's first message.
    pub to: Option<Sender>,
}

/// What a new entry of the log means for somebody who has a channel's threads before them.
#[derive(Debug)]
pub enum ThreadUpdate {
    /// A thread is new, or has the one reply that is given with it.
    Added(Box<Thread>),
    Changed(Box<ShownMessage>),
    Deleted(EventId),
}

/// Groups the messages that a query finds. The thread with the newest of them comes first. With a filter, each
/// message stands alone, so that only what passes is shown.
pub async fn latest(session: &Session, query: HistoryQuery<'_>) -> ControlResult<History<Thread>> {
    let found = history::select_back(session, query).await?;
    let loading = found.entries.iter().map(|entry| load(session, entry));
    let loaded = try_join_all(loading).await?;
    let filter = session.spell_filter(query.filter);
    let mut listed = HashSet::new();
    let mut messages = Vec::new();
    for (entry, message) in found.entries.iter().zip(loaded) {
        messages.extend(
            message.filter(|message| {
                stands_at(entry, message, &filter) && listed.insert(message.id())
            }),
        );
    }

    let mut threads = Threads::new(session, &filter);
    for message in &messages {
        threads.known.insert(message.id(), Some(message.clone()));
    }
    let mut groups: Vec<(Message, Vec<Message>)> = Vec::new();
    for message in messages {
        let first = threads.first_above(&message).await?;
        let reply = (message.id() != first.id()).then_some(message);
        match groups.iter_mut().find(|(it, _)| it.id() == first.id()) {
            Some((_, replies)) => replies.extend(reply),
            None => groups.push((first, Vec::from_iter(reply))),
        }
    }
    let showing = groups.into_iter().map(|(first, replies)| {
        let is_partial = !replies.is_empty() && !listed.contains(&first.id());
        threads.show(first, replies, is_partial)
    });
    Ok(History {
        entries: try_join_all(showing).await?,
        older: found.older,
    })
}

/// Gives the thread that a message is in.
pub async fn whole(session: &Session, id: EventId) -> ControlResult<Thread> {
    let message = messages::find_standing(session, id).await?;
    let mut threads = Threads::new(session, &Filter::default());
    let first = threads.first_above(&message).await?;
    let (mut replies, is_partial) = threads.replies_below(&first).await?;
    if message.id() != first.id() && replies.iter().all(|reply| reply.id() != message.id()) {
        replies.push(message);
    }
    session.note_read(first.channel(), replies.len() + 1);
    threads.show(first, replies, is_partial).await
}

/// Takes an entry that the caller has been given by a read with this filter.
pub async fn update_for(
    session: &Session,
    entry: &Entry,
    filter: &Filter,
) -> ControlResult<Option<ThreadUpdate>> {
    if let Some(MessageChange::Deletion(deleted)) = entry.event.change() {
        return Ok(Some(ThreadUpdate::Deleted(deleted.envelope.id)));
    }
    let Some(message) = load(session, entry).await? else {
        return Ok(None);
    };
    if entry.event.change().is_some() {
        let changed = ShownMessage::of(session, &message).await?;
        return Ok(Some(ThreadUpdate::Changed(Box::new(changed))));
    }
    let mut threads = Threads::new(session, filter);
    let first = threads.first_above(&message).await?;
    let replies = Vec::from_iter((message.id() != first.id()).then_some(message));
    let is_partial = !replies.is_empty();
    let thread = threads.show(first, replies, is_partial).await?;
    Ok(Some(ThreadUpdate::Added(Box::new(thread))))
}

/// Loads the message that an entry is or changes, if the caller can see that.
pub(super) async fn load(session: &Session, entry: &Entry) -> ControlResult<Option<Message>> {
    let log = &session.services.log;
    let message = match entry.event.change() {
        Some(change) => Message::load(log, change.target()).await?,
        None => Message::starting_with(log, entry).await?,
    };
    Ok(message.filter(|message| can_see(session, message)))
}

fn can_see(session: &Session, message: &Message) -> bool {
    let actor = Actor::direct(session.caller.clone());
    let state = session.services.policy.read();
    state.may_see(&actor, &message.first)
}

/// A message is listed where it began, unless only a correction has made it pass the filter.
fn stands_at(entry: &Entry, message: &Message, filter: &Filter) -> bool {
    let is_first = entry.cursor == message.first.cursor;
    filter.passes(&message.as_it_stands()) && (is_first || !filter.passes(&message.first.event))
}

fn is_in_same_place(one: &Event, other: &Event) -> bool {
    one.channel == other.channel && one.is_broadcast() == other.is_broadcast()
}

/// Follows replies up and down for one caller.
struct Threads<'a> {
    session: &'a Session,
    /// The messages that have been asked for. One that the caller cannot see is `None`.
    known: HashMap<EventId, Option<Message>>,
    parents_left: usize,
    is_filtered: bool,
}

impl<'a> Threads<'a> {
    fn new(session: &'a Session, filter: &Filter) -> Self {
        Self {
            session,
            known: HashMap::new(),
            parents_left: MAX_PARENTS,
            is_filtered: *filter != Filter::default(),
        }
    }

    async fn first_above(&mut self, message: &Message) -> ControlResult<Message> {
        let mut first = message.clone();
        while let Some(parent) = self.parent_of(&first).await? {
            first = parent;
        }
        Ok(first)
    }

    async fn parent_of(&mut self, reply: &Message) -> ControlResult<Option<Message>> {
        let Some(id) = reply.first.event.reply_to.filter(|_| !self.is_filtered) else {
            return Ok(None);
        };
        if !self.known.contains_key(&id) && self.parents_left > 0 {
            self.parents_left -= 1;
            let parent = match messages::find_standing(self.session, id).await {
                Err(Refusal::UnknownMessage) => None,
                found => Some(found?),
            };
            self.known.insert(id, parent);
        }
        // Each step up leads to an earlier entry, so the way ends.
        let is_above = |parent: &Message| {
            parent.first.cursor < reply.first.cursor
                && is_in_same_place(&parent.first.event, &reply.first.event)
        };
        Ok(self.known.get(&id).cloned().flatten().filter(is_above))
    }

    /// Also tells whether there may be more.
    async fn replies_below(&mut self, first: &Message) -> ControlResult<(Vec<Message>, bool)> {
        let log = &self.session.services.log;
        let mut replies = Vec::new();
        let mut parents = VecDeque::from([first.id()]);
        let mut room = MAX_REPLIES;
        while room > 0
            && let Some(parent) = parents.pop_front()
        {
            let key = IndexKey::replies_to(parent);
            for cursor in log.store.indexed(key, room).await? {
                room = room.saturating_sub(1);
                let is_reply = |entry: &Entry| {
                    entry.event.reply_to == Some(parent)
                        && is_in_same_place(&entry.event, &first.first.event)
                };
                if let Some(entry) = log.records.event_at(cursor).await?.filter(is_reply)
                    && let Some(reply) = load(self.session, &entry).await?
                {
                    parents.push_back(reply.id());
                    self.known.insert(reply.id(), Some(reply.clone()));
                    replies.push(reply);
                }
            }
        }
        Ok((replies, room == 0))
    }

    async fn show(
        &self,
        first: Message,
        mut replies: Vec<Message>,
        is_partial: bool,
    ) -> ControlResult<Thread> {
        replies.sort_by_key(|reply| reply.first.cursor);
        let mut shown = Vec::new();
        for reply in &replies {
            let parent = reply.first.event.reply_to.filter(|id| *id != first.id());
            let parent: Option<&Arc<Event>> =
                parent.and_then(|id| Some(&self.known.get(&id)?.as_ref()?.first.event));
            shown.push(Reply {
                message: ShownMessage::of(self.session, reply).await?,
                to: parent.map(|parent| parent.sender.clone()),
            });
        }
        Ok(Thread {
            first: ShownMessage::of(self.session, &first).await?,
            replies: shown,
            is_partial,
        })
    }
}
