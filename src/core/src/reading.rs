//! Reading history under the rules.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use crate::audit::Deed;
use crate::gateway::Core;
use crate::reserved::notice_channel;
use crate::rules::Action;
use crate::state::State;
use crate::store::{Cursor, Entry, PAGE_BYTES, Page, StoreError};
use crate::{Caller, Channel, Event, Filter, Scope};

/// Read at a time while looking for events that pass.
const SCAN: usize = 256;
/// Under the minute after which proxies give up.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(55);

/// Which kind of event is wanted. Neither kind is ever mixed with the other.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Audience {
    #[default]
    Broadcast,
    /// Those addressed to the reader.
    Personal,
}

#[derive(Debug, Clone)]
pub struct Query {
    pub scope: Scope,
    pub audience: Audience,
    pub filter: Filter,
    /// Absent, only what comes from now on is read.
    pub after: Option<Cursor>,
    pub limit: usize,
    /// How long to wait if there is nothing yet.
    pub wait: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error("not allowed: {0}")]
    Denied(String),
    #[error("this gateway never issued that cursor; leave it out to start at the oldest event")]
    UnknownCursor,
    #[error("{0}; try again")]
    Unavailable(#[from] StoreError),
}

/// What one read found.
#[derive(Debug)]
pub struct Reading<T = Entry> {
    pub entries: Vec<T>,
    /// Where to read on from.
    pub next: Cursor,
    /// Some that came after the cursor may have passed their `retain` time unread.
    pub has_gap: bool,
}

impl<T> Reading<T> {
    pub(crate) fn starting(
        core: &Core,
        caller: &Caller,
        scope: &Scope,
        after: Option<Cursor>,
    ) -> Result<Self, ReadError> {
        let next = after.unwrap_or_else(|| core.head());
        if next > core.head() {
            return Err(ReadError::UnknownCursor);
        }
        let has_gap = next > Cursor::START && core.state.read().has_trimmed_since(caller, scope, next);
        Ok(Self { entries: Vec::new(), next, has_gap })
    }

    pub fn has_news(&self) -> bool {
        self.has_gap || !self.entries.is_empty()
    }
}

impl Core {
    /// The next events that `caller` may read and `query` selects, however far ahead they lie.
    pub(crate) async fn read(&self, caller: &Caller, query: &Query) -> Result<Reading, ReadError> {
        let (mut head, channel) = (self.store.head(), &query.scope.channel);
        let mut found = Reading::starting(self, caller, &query.scope, query.after)?;
        let (began, deadline) = (*head.borrow(), Instant::now() + query.wait.min(LONGEST_WAIT));
        loop {
            let end = *head.borrow_and_update();
            let admitted = self.state.read().admit_reader(caller, query);
            let caller = &admitted.inspect_err(|_| self.note_refusal(caller, Deed::Read, channel))?;
            Page { entries: found.entries, next: found.next } =
                self.read_between(caller, query, found.next, end, began).await?;
            if found.has_news() || Instant::now() >= deadline {
                self.note_read(caller, channel, found.entries.len());
                return Ok(found);
            }
            drop(timeout_at(deadline, head.changed()).await);
        }
    }

    /// No item limit hides what came after `began`, since the caller was waiting for it.
    async fn read_between(
        &self,
        caller: &Caller,
        query: &Query,
        after: Cursor,
        end: Cursor,
        began: Cursor,
    ) -> Result<Page, ReadError> {
        let scopes: Arc<[Scope]> = [query.scope.clone()].into();
        let is_selected = |event: &Event| {
            event.is_broadcast() == (query.audience == Audience::Broadcast) && query.filter.passes(event)
        };
        let (mut found, mut bytes, mut batch) = (Page { entries: Vec::new(), next: after }, 0, query.limit);
        // A page ends only at an event that is shown, or at the log's end: where else it ended
        // would tell how many are hidden.
        while found.next < end {
            let mut page = self.store.read(Arc::clone(&scopes), found.next, batch).await?;
            self.drop_pushed_off(&mut page.entries, began).await?;
            let state = self.state.read();
            for entry in page
                .entries
                .into_iter()
                .filter(|entry| is_selected(&entry.event) && state.shows(caller, &query.scope, entry))
            {
                bytes += entry.event.content.size();
                found.next = entry.cursor;
                found.entries.push(entry);
                if found.entries.len() >= query.limit || bytes >= PAGE_BYTES {
                    return Ok(found);
                }
            }
            (found.next, batch) = (page.next, SCAN);
        }
        Ok(found)
    }
}

impl State {
    /// Whether one who reads `scope` is shown an event in it.
    pub(crate) fn shows(&self, caller: &Caller, scope: &Scope, entry: &Entry) -> bool {
        self.stands(entry) && !entry.event.has_expired(Timestamp::now()) && self.clears(caller, scope, entry)
    }

    /// Whether it says something that has not been taken back.
    pub(crate) fn stands(&self, entry: &Entry) -> bool {
        entry.event.amendment().is_none() && !(entry.event.is_broadcast() && self.withdrawals.hide(entry))
    }

    /// Whether an entry shows one who looks down from `top` that its channel exists.
    pub(crate) fn reveals(&self, caller: &Caller, top: &Channel, entry: &Entry) -> bool {
        !entry.event.has_expired(Timestamp::now())
            && self.lists_event(caller, top, &entry.event)
            && self.clears(caller, &Scope::exact(entry.event.channel.clone()), entry)
    }

    pub(crate) fn clears(&self, caller: &Caller, scope: &Scope, entry: &Entry) -> bool {
        let event = &entry.event;
        match &event.handling.notice_to {
            _ if event.handling.audit.is_some() || event.handling.is_relayed => false,
            Some(party) => caller.party().as_ref() == Some(party),
            None => {
                event.recipient.as_ref().is_none_or(|recipient| caller.party().as_ref() == Some(recipient))
                    && entry.cursor > self.rules.hidden_through(&event.channel)
                    && self.rules.lets_through(caller, scope, entry).is_ok()
                    && self.lists_event(caller, &scope.channel, event)
            }
        }
    }

    /// Whether one who looks down from `top` may be shown a channel's name.
    pub(crate) fn lists_channel(&self, caller: &Caller, top: &Channel, channel: &Channel) -> bool {
        self.rules.unlisted_name(channel, top).is_none_or(|name| self.knows_name(caller, &name))
    }

    /// The same for an event. A personal one is for its recipient, whatever its channel.
    pub(crate) fn lists_event(&self, caller: &Caller, top: &Channel, event: &Event) -> bool {
        !event.is_broadcast()
            || self.rules.unlisted_name_of(event, top).is_none_or(|name| self.knows_name(caller, &name))
    }

    /// Subscribing at or below an unlisted channel takes its name.
    fn knows_name(&self, caller: &Caller, name: &Channel) -> bool {
        let Some(party) = caller.party() else { return false };
        let mut own = self.subscriptions.held_by(&party);
        own.any(|held| name.contains(&held.terms.scope.channel) && !held.has_ended(Timestamp::now()))
    }

    /// Whether a sweep that concerns a reader has passed a cursor.
    fn has_trimmed_since(&self, caller: &Caller, scope: &Scope, cursor: Cursor) -> bool {
        let concerns = |top: &Channel| match top.contains(&scope.channel) {
            true => self.rules.retain(top) == self.rules.retain(&scope.channel),
            false => scope.covers(top) && self.rules.decide(caller, Action::Subscribe(scope.depth), top).allows(),
        };
        self.trimmed.iter().any(|(top, through)| *through > cursor && concerns(top))
    }

    /// Whether a caller could read an event on its own channel.
    pub(crate) fn may_read(&self, caller: &Caller, entry: &Entry) -> bool {
        self.shows(caller, &Scope::exact(entry.event.channel.clone()), entry)
    }

    /// Gives the caller as the settings now describe them.
    fn admit_reader(&self, caller: &Caller, Query { scope, audience, .. }: &Query) -> Result<Caller, ReadError> {
        let ended = || ReadError::Denied("the token has ended; ask the operator for another".into());
        let caller = self.directory.renewed(caller, Timestamp::now()).ok_or_else(ended)?;
        let seeks_notices =
            *audience == Audience::Personal && caller.sender.verified && scope.covers(&notice_channel());
        match self.rules.decide(&caller, Action::Subscribe(scope.depth), &scope.channel).required() {
            Err(refusal) if !seeks_notices => Err(ReadError::Denied(refusal.for_caller())),
            _ => Ok(caller),
        }
    }
}
