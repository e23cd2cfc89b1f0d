//! Reading history under the rules.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::gateway::Core;
use crate::rules::Action;
use crate::store::{Cursor, Page, StoreError};
use crate::{Caller, Event, Filter, Scope};

/// Read at a time while looking for events that pass.
const SCAN: usize = 256;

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
    pub after: Cursor,
    pub limit: usize,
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
        let decision = self.rules.decide(caller, Action::Subscribe, &query.scope.channel);
        if !decision.allows() {
            return Err(ReadError::Denied(decision.to_string()));
        }
        let head = *self.store.head().borrow();
        if query.after > head {
            return Err(ReadError::UnknownCursor);
        }
        let scopes: Arc<[Scope]> = [query.scope.clone()].into();
        let now = Timestamp::now();
        let mut found = Page { entries: Vec::new(), next: query.after };
        let mut batch = query.limit;
        while found.next < head && found.entries.is_empty() {
            found = self.store.read(Arc::clone(&scopes), found.next, batch).await?;
            found.entries.retain(|entry| self.shows(caller, query, &entry.event, now));
            batch = SCAN;
        }
        if found.entries.len() > query.limit {
            found.entries.truncate(query.limit);
            found.next = found.entries.last().map_or(query.after, |last| last.cursor);
        }
        Ok(found)
    }

    fn shows(&self, caller: &Caller, query: &Query, event: &Event, now: Timestamp) -> bool {
        let is_for_caller = match query.audience {
            Audience::Broadcast => event.recipient.is_none(),
            Audience::Personal => event.recipient.is_some() && event.recipient.as_ref() == caller.principal(),
        };
        is_for_caller
            && !event.has_expired(now)
            && self.rules.decide(caller, Action::Subscribe, &event.channel).allows()
            && query.filter.passes(event)
    }
}
