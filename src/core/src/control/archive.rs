//! All that has happened on a channel, a page at a time: messages as they were accepted, their changes, and the places
//! of those that have been deleted.

use std::cmp::Reverse;
use std::ops::Bound;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::error::{ControlError, ControlResult};
use super::messages;
use super::session::Session;
use crate::delivery::Rendition;
use crate::ingest::Refusal;
use crate::log::store::{Lookup, StoreError};
use crate::log::{Changes, Log};
use crate::model::{Channel, Cursor, Entry, Event, EventId, MessageChange, Party, Scope};
use crate::policy::{Abilities, Action, Actor, Erasure};

/// One query looks at no more entries than this, however few of them its caller may read.
const MAX_WORK: usize = 20_000;
/// Looking up a deleted message costs about as much as going through this many entries.
const DELETED_WORK: usize = 20;
/// Most readers are satisfied by the first page of this size.
const PAGE_BACK: usize = 128;
/// A page ends once its texts are this large.
const MAX_BYTES: usize = 1 << 20;
/// The times in the log are out of order by no more than this, since the clocks of a cluster may differ.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(60);

/// Corrections are entries of their own, so no message is given a later text.
const AS_ACCEPTED: Abilities = Abilities {
    takes_newest_text: false,
    ..Abilities::CHAT
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    OldestFirst,
    NewestFirst,
}

#[derive(Debug, Clone)]
pub struct ArchiveQuery {
    pub scope: Scope,
    /// The oldest place to give. See [`place_of`].
    pub from: Bound<Cursor>,
    /// The newest place to give.
    pub to: Bound<Cursor>,
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    pub sender: Option<Party>,
    pub with_tombstones: bool,
    /// Which end the page is taken from.
    pub order: Order,
    pub limit: usize,
}

impl ArchiveQuery {
    pub fn newest(scope: Scope, limit: usize) -> Self {
        Self {
            scope,
            from: Bound::Unbounded,
            to: Bound::Unbounded,
            start: None,
            end: None,
            sender: None,
            with_tombstones: false,
            order: Order::NewestFirst,
            limit,
        }
    }

    fn selects(&self, time: Timestamp, sender: Option<Party>) -> bool {
        // Readers are shown times to the millisecond, and give those back.
        let time = time.as_millisecond();
        self.start
            .is_none_or(|start| start.as_millisecond() <= time)
            && self.end.is_none_or(|end| time <= end.as_millisecond())
            && (self.sender.is_none() || self.sender == sender)
    }
}

#[derive(Debug)]
pub enum Archived {
    /// A message, a correction, a reaction or a deletion.
    Entry(Rendition),
    /// The place of a deleted message. The event is its deletion.
    Tombstone(Arc<Event>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PageEnd {
    /// Nothing more fits the query.
    Complete,
    /// More follows.
    Full,
    /// The search has stopped after this place, and may go on from there.
    Interrupted(Cursor),
}

#[derive(Debug)]
pub struct ArchivePage {
    /// They are in the query's order.
    pub entries: Vec<Archived>,
    pub end: PageEnd,
}

/// What lies at one place in the log.
enum Place {
    Stored(Entry),
    Deleted(EventId),
}

/// Finds an entry of a scope, also one that has been deleted. One that the caller may not know of is answered as one
/// that does not exist.
pub async fn place_of(session: &Session, scope: &Scope, id: EventId) -> ControlResult<Cursor> {
    let log = &session.services.log;
    let found = match log.store.find(Lookup::Id(id)).await? {
        Some(entry) => Some(entry),
        None => deletion_in_place_of(log, id).await?,
    };
    let state = session.services.policy.read();
    let is_known = |entry: &Entry| {
        let event = &entry.event;
        let own_channel = Scope::exact(event.channel.clone());
        let is_readable = state.clears(&session.caller, &own_channel, entry);
        let is_own = Actor::direct(session.caller.clone()).has_written(event);
        event.is_broadcast() && scope.covers(&event.channel) && (is_readable || is_own)
    };
    match found.filter(is_known) {
        Some(entry) => Ok(entry.cursor),
        None => Err(ControlError::from(Refusal::UnknownMessage)),
    }
}

/// Reads one page. Call [`Session::note_read`] for what the caller is then given.
pub async fn read(session: &Session, query: &ArchiveQuery) -> ControlResult<ArchivePage> {
    session.require(Action::Subscribe(query.scope.depth), &query.scope.channel)?;
    let mut remaining = Stretch::of(&session.services.log, query).await?;
    let mut entries = Vec::new();
    let mut bytes = 0;
    let mut work = 0;
    let end = 'search: loop {
        if remaining.after >= remaining.through {
            break PageEnd::Complete;
        }
        for (cursor, place) in remaining.take_places(session, query).await? {
            let found = match place {
                Place::Stored(entry) => {
                    work += 1;
                    shown_entry(session, query, entry).await?
                }
                Place::Deleted(id) => {
                    work += DELETED_WORK;
                    shown_tombstone(session, query, cursor, id).await?
                }
            };
            if let Some(found) = found {
                // The first entry may be one that the caller has already, so two are given whatever their size.
                if entries.len() >= query.limit || (bytes >= MAX_BYTES && entries.len() > 1) {
                    break 'search PageEnd::Full;
                }
                if let Archived::Entry(rendition) = &found {
                    bytes += rendition.event.content.size();
                }
                entries.push(found);
            }
            if work >= MAX_WORK {
                break 'search PageEnd::Interrupted(cursor);
            }
        }
    };
    Ok(ArchivePage { entries, end })
}

/// The part of the log after one cursor, up to and including another.
struct Stretch {
    after: Cursor,
    through: Cursor,
}

impl Stretch {
    async fn of(log: &Log, query: &ArchiveQuery) -> Result<Self, StoreError> {
        let mut after = match query.from {
            Bound::Included(cursor) => cursor.just_before(),
            Bound::Excluded(cursor) => cursor,
            Bound::Unbounded => Cursor::START,
        };
        let mut through = match query.to {
            Bound::Included(cursor) => cursor.min(log.head()),
            Bound::Excluded(cursor) => cursor.just_before().min(log.head()),
            Bound::Unbounded => log.head(),
        };
        if let Some(start) = query.start.and_then(|it| it.checked_sub(CLOCK_SLACK).ok()) {
            after = after.max(Self::around(log, start).await?.after);
        }
        if let Some(end) = query.end.and_then(|it| it.checked_add(CLOCK_SLACK).ok()) {
            through = through.min(Self::around(log, end).await?.through);
        }
        Ok(Self { after, through })
    }

    /// Finds by halving the gap between the last entry before a time and the first one from then on. Deleted messages
    /// of either side may lie in it.
    async fn around(log: &Log, time: Timestamp) -> Result<Self, StoreError> {
        let everything: Arc<[Scope]> = [Scope::tree(Channel::root())].into();
        let mut gap = Self {
            after: Cursor::START,
            through: log.head(),
        };
        let mut unsearched_through = gap.through.position();
        while gap.after.position() < unsearched_through {
            let middle = gap.after.position().midpoint(unsearched_through);
            let page = log
                .store
                .read(Arc::clone(&everything), Cursor::from_position(middle), 1)
                .await?;
            match page.entries.first() {
                Some(next) if next.event.time < time => gap.after = next.cursor,
                Some(next) => {
                    gap.through = next.cursor.just_before();
                    unsearched_through = middle;
                }
                None => unsearched_through = middle,
            }
        }
        Ok(gap)
    }

    /// Takes a page of the log off the end at which a query starts.
    async fn take_places(
        &mut self,
        session: &Session,
        query: &ArchiveQuery,
    ) -> Result<Vec<(Cursor, Place)>, StoreError> {
        let services = &session.services;
        let (taken, mut stored) = self.take_entries(&services.log, query).await?;
        services
            .items
            .drop_pushed_off(&mut stored, Cursor::END)
            .await?;
        let mut places: Vec<(Cursor, Place)> = stored
            .into_iter()
            .map(|entry| (entry.cursor, Place::Stored(entry)))
            .collect();
        if query.with_tombstones {
            let state = services.policy.read();
            let erasures = state.erasures.between(taken.after, taken.through);
            let in_scope = erasures.filter(|erasure| query.scope.covers(&erasure.channel));
            let place = |erasure: &Erasure| (erasure.cursor, Place::Deleted(erasure.message));
            places.extend(in_scope.map(place));
        }
        match query.order {
            Order::OldestFirst => places.sort_by_key(|(cursor, _)| *cursor),
            Order::NewestFirst => places.sort_by_key(|(cursor, _)| Reverse(*cursor)),
        }
        Ok(places)
    }

    /// Also gives the part that it took.
    async fn take_entries(
        &mut self,
        log: &Log,
        query: &ArchiveQuery,
    ) -> Result<(Self, Vec<Entry>), StoreError> {
        let Self {
            mut after,
            mut through,
        } = *self;
        let scope = query.scope.clone();
        let page = match query.order {
            Order::OldestFirst => {
                let mut scan = log.scan([scope], after, through);
                let page = scan.next_page().await?;
                if page.is_some() {
                    through = scan.position();
                }
                self.after = through;
                page
            }
            Order::NewestFirst => {
                let mut scan = log.scan_back(scope, through).starting_with(PAGE_BACK);
                let page = scan.next_page().await?;
                if page.is_some() {
                    after = after.max(scan.position());
                }
                self.through = after;
                page
            }
        };
        let mut entries = page.unwrap_or_default();
        entries.retain(|entry| entry.cursor > after);
        Ok((Self { after, through }, entries))
    }
}

async fn shown_entry(
    session: &Session,
    query: &ArchiveQuery,
    entry: Entry,
) -> ControlResult<Option<Archived>> {
    let event = &entry.event;
    let is_readable = {
        let state = session.services.policy.read();
        state.shows(&session.caller, &query.scope, &entry)
            || state.shows_change(&session.caller, &query.scope, &entry)
    };
    if !is_readable || !event.is_broadcast() || !query.selects(event.time, event.sender.party()) {
        return Ok(None);
    }
    // A reaction holds all that its reader needs, and rendering one would read all the others to its message.
    let rendition = match event.change() {
        Some(MessageChange::Reaction { .. }) => Rendition::verbatim(entry.event),
        _ if event.change().is_none() && event.reply_to.is_none() => {
            Rendition::verbatim(session.with_files(entry).await?.event)
        }
        _ => messages::render(session, &entry, AS_ACCEPTED).await?,
    };
    Ok(Some(Archived::Entry(rendition)))
}

async fn shown_tombstone(
    session: &Session,
    query: &ArchiveQuery,
    cursor: Cursor,
    message: EventId,
) -> Result<Option<Archived>, StoreError> {
    let services = &session.services;
    let pending = {
        let state = services.policy.read();
        let erasure = state.erasures.get(message);
        erasure.and_then(|erasure| erasure.announcement.clone())
    };
    let deletion = match pending {
        Some(event) => Some(Entry { cursor, event }),
        None => deletion_in_place_of(&services.log, message).await?,
    };
    let is_shown = |entry: &Entry| {
        let Some(MessageChange::Deletion(deleted)) = entry.event.change() else {
            return false;
        };
        entry.event.is_broadcast()
            && query.selects(deleted.envelope.time, deleted.envelope.sender.party())
            && services
                .policy
                .read()
                .clears(&session.caller, &query.scope, entry)
    };
    Ok(deletion
        .filter(is_shown)
        .map(|entry| Archived::Tombstone(entry.event)))
}

/// Gives a deletion under the cursor of one of the versions that it erased. It is as private as that version was.
async fn deletion_in_place_of(log: &Log, erased: EventId) -> Result<Option<Entry>, StoreError> {
    let Some(Entry { event, .. }) = Changes::load(log, erased).await?.deletion else {
        return Ok(None);
    };
    let Some(MessageChange::Deletion(deleted)) = event.change() else {
        return Ok(None);
    };
    let envelope = &deleted.envelope;
    let correction = envelope.corrections.iter().find(|(id, _)| *id == erased);
    let cursor = correction.map_or(envelope.cursor, |(_, cursor)| *cursor);
    Ok(Some(Entry { cursor, event }))
}
