//! The replies to a message, and which of them may repeat its words.

use std::collections::{BTreeSet, VecDeque};

use crate::control::Services;
use crate::log::store::StoreError;
use crate::log::{Log, Message};
use crate::model::{Channel, Content, Entry, EventId, IndexKey};
use crate::policy::Actor;

/// Only so many replies are looked at.
const MAX_REPLIES: usize = 1000;

/// A shorter line, such as "ok", is in many texts that do not quote it.
const MIN_QUOTED_CHARS: usize = 4;

/// Only so many of a message's lines are looked for in each reply.
const MAX_QUOTED_LINES: usize = 200;

/// The newest replies to a message that an actor may be told of, the oldest first.
pub(super) async fn direct(
    services: &Services,
    actor: &Actor,
    message: &Message,
) -> Result<Vec<EventId>, StoreError> {
    let log = &services.log;
    let key = IndexKey::replies_to(message.id());
    let mut replies = Vec::new();
    for cursor in log.store.indexed(key, MAX_REPLIES).await? {
        if let Some(reply) = log.records.event_at(cursor).await?
            && reply.event.reply_to.is_some()
            && is_listed(services, actor, message.channel(), &reply)
        {
            replies.push(reply.event.id);
        }
    }
    Ok(replies)
}

/// Knowing a reply's id is as good as knowing the name of its channel.
fn is_listed(services: &Services, actor: &Actor, from: &Channel, reply: &Entry) -> bool {
    let state = services.policy.read();
    let event = &reply.event;
    let shared = from.common_ancestor(&event.channel);
    let knows_channel =
        actor.has_written(event) || state.lists_event(&actor.caller, &shared, event);
    knows_channel && state.may_see(actor, reply)
}

/// A message's lines that are long enough to be recognized in a reply. They are taken before it is erased.
pub(super) struct Words {
    message: EventId,
    channel: Channel,
    lines: BTreeSet<String>,
}

/// What follows a message, as far as an actor may be told of it.
#[derive(Default)]
pub(super) struct Followers {
    /// These may hold its words, however far down the thread they are.
    pub(super) quoting: Vec<EventId>,
    /// These are its other replies.
    pub(super) others: Vec<EventId>,
}

impl Words {
    pub(super) async fn of(log: &Log, message: &Message) -> Result<Self, StoreError> {
        let mut lines = BTreeSet::new();
        for cursor in message.cursors() {
            let Some(version) = log.records.event_at(cursor).await? else {
                continue;
            };
            let all = texts_of(&version.event.content)
                .flat_map(str::lines)
                .map(str::trim);
            let telling = all.filter(|line| line.chars().count() >= MIN_QUOTED_CHARS);
            let room = MAX_QUOTED_LINES.saturating_sub(lines.len());
            lines.extend(telling.take(room).map(str::to_owned));
        }
        Ok(Self {
            message: message.id(),
            channel: message.channel().clone(),
            lines,
        })
    }

    /// Goes down the thread, the nearest replies first.
    pub(super) async fn followers(
        &self,
        services: &Services,
        actor: &Actor,
    ) -> Result<Followers, StoreError> {
        let log = &services.log;
        let mut followers = Followers::default();
        let mut parents = VecDeque::from([self.message]);
        let mut room = MAX_REPLIES;
        while room > 0
            && let Some(parent) = parents.pop_front()
        {
            for cursor in log
                .store
                .indexed(IndexKey::replies_to(parent), room)
                .await?
            {
                room = room.saturating_sub(1);
                let Some(reply) = log.records.event_at(cursor).await? else {
                    continue;
                };
                parents.push_back(reply.event.id);
                if !is_listed(services, actor, &self.channel, &reply) {
                    continue;
                }
                if self.are_in_any_version(log, &reply).await? {
                    followers.quoting.push(reply.event.id);
                } else if reply.event.reply_to == Some(self.message) {
                    followers.others.push(reply.event.id);
                }
            }
        }
        Ok(followers)
    }

    async fn are_in_any_version(&self, log: &Log, reply: &Entry) -> Result<bool, StoreError> {
        if self.may_be_in(&reply.event.content) {
            return Ok(true);
        }
        let Some(message) = Message::starting_with(log, reply).await? else {
            return Ok(false);
        };
        for (_, cursor) in &message.envelope.corrections {
            let version = log.records.event_at(*cursor).await?;
            if version.is_some_and(|version| self.may_be_in(&version.event.content)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A reply that keeps a whole mail as its payload may quote there, encoded, what its text leaves out.
    fn may_be_in(&self, content: &Content) -> bool {
        let payload = content.payload.as_ref();
        let keeps_original =
            payload.is_some_and(|payload| payload.media_type.starts_with("message/"));
        let has_line = |text: &str| self.lines.iter().any(|line| text.contains(line));
        keeps_original || texts_of(content).any(has_line)
    }
}

fn texts_of(content: &Content) -> impl Iterator<Item = &str> {
    let subject = content.subject.as_deref();
    subject.into_iter().chain([content.text.as_str()])
}
