//! Reading and writing a channel as a person does: the newest first, a page at a time.

use std::sync::Arc;

use super::error::{ControlError, ControlResult};
use super::session::Session;
use crate::ingest::{Draft, Submission, Verdict};
use crate::log::store::Lookup;
use crate::log::{Query, ReadError, Reading};
use crate::model::{Audience, Channel, Cursor, Entry, Event, EventId, Filter, Scope};
use crate::policy::Action;

/// How far one call looks for what the caller may see, among much that they may not.
const PAGES_BACK: usize = 16;

/// Part of the log, the newest first.
#[derive(Debug)]
pub struct History<T = Entry> {
    pub entries: Vec<T>,
    /// Where to read back from, if there may be more.
    pub older: Option<Cursor>,
}

/// Up to `limit` events up to a cursor or to now.
pub async fn read_back(
    session: &Session,
    scope: &Scope,
    audience: Audience,
    filter: &Filter,
    through: Option<Cursor>,
    limit: usize,
) -> ControlResult<History> {
    session.require(Action::Subscribe(scope.depth), &scope.channel)?;
    let show = |entry: Entry| {
        let is_selected = entry.event.is_broadcast() == (audience == Audience::Broadcast)
            && filter.passes(&entry.event);
        (is_selected
            && session
                .services
                .policy
                .read()
                .shows(&session.caller, scope, &entry))
        .then_some(entry)
    };
    let found = look_back(session, Some(scope), through, limit, show).await?;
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
    let found = read_back(
        session,
        scope,
        Audience::Broadcast,
        &Filter::default(),
        through,
        limit,
    )
    .await?;
    Ok(found
        .entries
        .into_iter()
        .rev()
        .map(|entry| entry.event)
        .collect())
}

pub async fn read(session: &Session, query: &Query) -> Result<Reading, ReadError> {
    session.services.reader.read(&session.caller, query).await
}

pub async fn event(session: &Session, id: EventId) -> ControlResult<Entry> {
    let mut found = Vec::from_iter(session.services.log.store.find(Lookup::Id(id)).await?);
    session
        .services
        .items
        .drop_pushed_off(&mut found, Cursor::END)
        .await?;
    let entry = found.pop().filter(|entry| {
        session
            .services
            .policy
            .read()
            .may_read(&session.caller, entry)
    });
    let entry = entry.ok_or(ControlError::NotFound(
        "event, or it has passed its `retain` time, or it is not yours to see",
    ))?;
    session.note_read(&entry.event.channel, 1);
    Ok(entry)
}

/// For the console, which is no adapter. A repeated key is answered as its first use was.
pub fn publish(session: &Session, channel: &Channel, draft: Draft, key: &[u8]) -> Verdict {
    session.services.console.publish(
        &session.caller,
        channel,
        Submission::of_one(draft, Some(key)),
    )
}

/// With no scope, it sees the whole log, and also what item limits hide.
pub(crate) async fn look_back<T>(
    session: &Session,
    scope: Option<&Scope>,
    through: Option<Cursor>,
    limit: usize,
    show: impl Fn(Entry) -> Option<T>,
) -> ControlResult<History<T>> {
    let within = scope
        .cloned()
        .unwrap_or_else(|| Scope::tree(Channel::root()));
    let scan = session
        .services
        .log
        .scan_back(within, through.unwrap_or(Cursor::END));
    let mut scan = scan.starting_with(limit.saturating_add(1));
    let mut entries = Vec::new();
    for _ in 0..=PAGES_BACK {
        let Some(mut page) = scan.next_page().await? else {
            return Ok(History {
                entries,
                older: None,
            });
        };
        if scope.is_some() {
            session
                .services
                .items
                .drop_pushed_off(&mut page, Cursor::END)
                .await?;
        }
        for (cursor, shown) in page
            .into_iter()
            .filter_map(|entry| Some((entry.cursor, show(entry)?)))
        {
            if entries.len() == limit {
                return Ok(History {
                    entries,
                    older: Some(cursor),
                });
            }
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
