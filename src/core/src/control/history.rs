//! Reading and writing a channel as a person does: the newest first, a page at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::error::{ControlError, ControlResult};
use super::session::Session;
use crate::ingest::{Draft, Reachability, Submission, Verdict};
use crate::log::store::Lookup;
use crate::log::{Query, ReadError, Reading};
use crate::model::{
    Audience, Channel, Cursor, Entry, Event, EventId, Filter, MessageChange, Scope,
};
use crate::policy::Action;

/// The most pages after the first that one call searches for what the caller may see, among much
/// that they may not.
const PAGES_BACK: usize = 16;
/// An answer ends once its events hold this much.
const MAX_BYTES: usize = 4 << 20;

/// Part of the log, the newest first.
#[derive(Debug)]
pub struct History<T = Entry> {
    pub entries: Vec<T>,
    /// Where to read back from, if there may be more.
    pub older: Option<Cursor>,
}

/// Asks for the newest `limit` events that pass a filter.
#[derive(Debug, Clone, Copy)]
pub struct HistoryQuery<'a> {
    pub scope: &'a Scope,
    pub audience: Audience,
    pub filter: &'a Filter,
    /// Without it, the newest of all are given.
    pub through: Option<Cursor>,
    pub limit: usize,
}

pub async fn read_back(session: &Session, query: HistoryQuery<'_>) -> ControlResult<History> {
    let mut found = select_back(session, query).await?;
    session.show_files(&mut found.entries).await?;
    Ok(found)
}

/// Does what [`read_back`] does, and leaves the files without URLs.
pub(super) async fn select_back(
    session: &Session,
    query: HistoryQuery<'_>,
) -> ControlResult<History> {
    let scope = query.scope;
    session.require(Action::Subscribe(scope.depth), &scope.channel)?;
    let filter = session.spell_filter(query.filter);
    let show = |entry: Entry| {
        let is_selected = entry.event.is_broadcast() == (query.audience == Audience::Broadcast)
            && filter.passes(&entry.event);
        if !is_selected {
            return None;
        }
        let state = session.services.policy.read();
        state.shows(&session.caller, scope, &entry).then_some(entry)
    };
    let found = look_back(session, scope, query.through, query.limit, show).await?;
    session.note_read(&scope.channel, found.entries.len());
    Ok(found)
}

/// The last broadcasts in a scope up to a cursor or to now, oldest first.
pub async fn latest(
    session: &Session,
    scope: &Scope,
    through: Option<Cursor>,
    limit: usize,
) -> ControlResult<Vec<Arc<Event>>> {
    let query = HistoryQuery {
        scope,
        audience: Audience::Broadcast,
        filter: &Filter::default(),
        through,
        limit,
    };
    let found = read_back(session, query).await?;
    let oldest_first = found.entries.into_iter().rev();
    Ok(oldest_first.map(|entry| entry.event).collect())
}

/// The last broadcasts and deletions in a scope, the newest first.
pub async fn latest_with_deletions(
    session: &Session,
    scope: &Scope,
    limit: usize,
) -> ControlResult<Vec<Entry>> {
    session.require(Action::Subscribe(scope.depth), &scope.channel)?;
    let show = |entry: Entry| {
        let state = session.services.policy.read();
        let is_shown = match entry.event.change() {
            Some(MessageChange::Deletion(_)) => state.shows_change(&session.caller, scope, &entry),
            _ => state.shows(&session.caller, scope, &entry),
        };
        (is_shown && entry.event.is_broadcast()).then_some(entry)
    };
    let mut found = look_back(session, scope, None, limit, show).await?;
    session.show_files(&mut found.entries).await?;
    session.note_read(&scope.channel, found.entries.len());
    Ok(found.entries)
}

pub async fn read(session: &Session, query: &Query) -> Result<Reading, ReadError> {
    session.services.reader.read(&session.caller, query).await
}

pub async fn event(session: &Session, id: EventId) -> ControlResult<Entry> {
    let services = &session.services;
    let stored = services.log.store.find(Lookup::Id(id)).await?;
    let mut found: Vec<Entry> = stored.into_iter().collect();
    services
        .items
        .drop_pushed_off(&mut found, Cursor::END)
        .await?;
    let entry = found
        .pop()
        .filter(|entry| services.policy.read().may_read(&session.caller, entry));
    let entry = entry.ok_or(ControlError::NotFound(
        "event, or it has passed its `retain` time, or it is not yours to see",
    ))?;
    session.note_read(&entry.event.channel, 1);
    Ok(session.with_files(entry).await?)
}

/// Publishes for the console, which is no adapter. A repeated key is answered as its first use was.
pub fn publish(session: &Session, channel: &Channel, draft: Draft, key: &[u8]) -> Verdict {
    let submission = Submission {
        reachability: Reachability::Eventually,
        ..Submission::of_one(draft, Some(key))
    };
    let console = &session.services.console;
    console.publish(&session.caller, channel, submission, BTreeMap::new())
}

/// Collects what `show` accepts, the newest first.
async fn look_back(
    session: &Session,
    scope: &Scope,
    through: Option<Cursor>,
    limit: usize,
    show: impl Fn(Entry) -> Option<Entry>,
) -> ControlResult<History> {
    let services = &session.services;
    let through = through.unwrap_or(Cursor::END);
    let scan = services.log.scan_back(scope.clone(), through);
    let mut scan = scan.starting_with(limit.saturating_add(1));
    let mut entries = Vec::new();
    let mut bytes = 0;
    for _ in 0..=PAGES_BACK {
        let Some(mut page) = scan.next_page().await? else {
            return Ok(History {
                entries,
                older: None,
            });
        };
        services
            .items
            .drop_pushed_off(&mut page, Cursor::END)
            .await?;
        for entry in page {
            let cursor = entry.cursor;
            let Some(shown) = show(entry) else {
                continue;
            };
            if entries.len() == limit || bytes >= MAX_BYTES {
                return Ok(History {
                    entries,
                    older: Some(cursor),
                });
            }
            bytes += shown.event.content.size();
            entries.push(shown);
        }
        // Whether more lies behind a full page is not worth a long search.
        if entries.len() == limit {
            break;
        }
    }
    Ok(History {
        entries,
        older: Some(scan.position()),
    })
}
