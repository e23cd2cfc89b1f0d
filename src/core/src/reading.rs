//! Reading history under the rules.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use crate::desk::notice_channel;
use crate::gateway::Core;
use crate::rules::Action;
use crate::state::State;
use crate::store::{Cursor, Entry, PAGE_BYTES, Page, StoreError};
use crate::{Caller, Event, Filter, Scope};

/// Read at a time while looking for events that pass.
const SCAN: usize = 256;
/// Under the minute after which proxies give up.
const LONGEST_WAIT: Duration = Duration::from_secs(55);

/// Which kind of event is wanted. Neither kind is ever mixed with the other.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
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

impl Core {
    /// The next events that `caller` may read and `query` selects, however far ahead they lie.
    pub(crate) async fn read(&self, caller: &Caller, query: &Query) -> Result<Page, ReadError> {
        let mut head = self.store.head();
        let mut after = query.after.unwrap_or_else(|| *head.borrow());
        if after > *head.borrow() {
            return Err(ReadError::UnknownCursor);
        }
        let (began, deadline) = (*head.borrow(), Instant::now() + query.wait.min(LONGEST_WAIT));
        loop {
            let end = *head.borrow_and_update();
            let page = self.read_between(caller, query, after, end, began).await?;
            if !page.entries.is_empty() || Instant::now() >= deadline {
                return Ok(page);
            }
            after = page.next;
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
        self.state.read().admit_reader(caller, query)?;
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
        let is_withdrawn = entry.event.is_broadcast() && self.withdrawals.hide(entry);
        entry.event.amendment().is_none() && !is_withdrawn && self.clears(caller, scope, entry)
    }

    /// Whether an entry shows a caller that its channel exists.
    pub(crate) fn reveals(&self, caller: &Caller, entry: &Entry) -> bool {
        self.clears(caller, &Scope::exact(entry.event.channel.clone()), entry)
    }

    fn clears(&self, caller: &Caller, scope: &Scope, entry: &Entry) -> bool {
        let event = &entry.event;
        let is_allowed = || match &event.handling.notice_to {
            Some(party) => caller.party().as_ref() == Some(party),
            None => {
                event.recipient.as_ref().is_none_or(|recipient| caller.party().as_ref() == Some(recipient))
                    && entry.cursor > self.rules.hidden_through(&event.channel)
                    && self.rules.lets_through(caller, scope, entry).is_ok()
            }
        };
        !event.has_expired(Timestamp::now()) && is_allowed()
    }

    /// Whether a caller could read an event on its own channel.
    pub(crate) fn may_read(&self, caller: &Caller, entry: &Entry) -> bool {
        self.shows(caller, &Scope::exact(entry.event.channel.clone()), entry)
    }

    fn admit_reader(&self, caller: &Caller, Query { scope, audience, .. }: &Query) -> Result<(), ReadError> {
        if caller.token.is_some_and(|token| self.directory.live_token(token, Timestamp::now()).is_none()) {
            return Err(ReadError::Denied("the token has ended; ask the operator for another".into()));
        }
        let seeks_notices =
            *audience == Audience::Personal && caller.sender.verified && scope.covers(&notice_channel());
        match self.rules.decide(caller, Action::Subscribe(scope.depth), &scope.channel).required() {
            Err(refusal) if !seeks_notices => Err(ReadError::Denied(refusal.for_caller())),
            _ => Ok(()),
        }
    }
}
