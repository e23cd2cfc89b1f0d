//! A principal's personal messages, by the other person.
//!
//! They are found by the search index, since they may lie on any channel. A message is unread until its conversation is
//! marked as read, or its recipient has written to its sender since, by any protocol.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

use futures::future::try_join_all;

use super::error::ControlResult;
use super::history::History;
use super::messages::ShownMessage;
use super::session::Session;
use super::threads;
use crate::log::Message;
use crate::log::search::{Candidate, Condition};
use crate::log::store::StoreError;
use crate::log::stored::InboxMarks;
use crate::log::stored::tables::INBOXES;
use crate::model::{Cursor, Entry, Event, Party};

/// One page of the inbox goes through this many messages.
const MESSAGES_LISTED: usize = 2000;
/// It loads no more of them than this.
const MAX_LOADED: usize = 500;
/// One sender's flood must not hide the others.
const MAX_COUNTED: usize = 100;
const WAIT_FOR_INDEX: Duration = Duration::from_millis(1500);

/// The personal messages between the caller and one other.
#[derive(Debug)]
pub struct Conversation {
    /// The senders who proved no name have one conversation together, with nobody here.
    pub with: Option<Party>,
    /// Its newest message as that stands, without URLs for its files.
    pub newest: Entry,
    pub unread: usize,
}

/// Waits a moment for the index to have all that is in the log, and tells whether it has.
pub async fn catch_up(session: &Session) -> bool {
    let services = &session.services;
    services
        .search
        .reach(services.log.head(), WAIT_FOR_INDEX)
        .await
}

/// Lists the conversations that have messages up to a cursor, the one with the newest first.
pub async fn list(
    session: &Session,
    through: Option<Cursor>,
) -> ControlResult<History<Conversation>> {
    let marks = marks_of(session).await?;
    let found = summarize(
        session,
        &marks,
        Cursor::START..end_after(through),
        Listed::All,
    )
    .await?;
    session.note_reads(found.entries.iter().map(|it| &it.newest.event.channel));
    Ok(found)
}

/// Counts the unread messages, as far as the index has them and one page of the inbox would show them.
pub async fn count_unread(session: &Session) -> ControlResult<usize> {
    let marks = marks_of(session).await?;
    let found = summarize(session, &marks, marks.through..Cursor::END, Listed::Unread).await?;
    Ok(found.entries.iter().map(|it| it.unread).sum())
}

/// Gives the newest messages of one conversation up to a cursor, the newest first.
pub async fn read(
    session: &Session,
    with: Option<&Party>,
    through: Option<Cursor>,
    limit: usize,
) -> ControlResult<History<ShownMessage>> {
    let own = own_party(session)?;
    let parties = [&own].into_iter().chain(with);
    let condition = Condition::All(parties.map(Condition::is_personal_of).collect());
    let positions = Cursor::START..end_after(through);
    let candidates = find(session, condition, positions).await?;
    let mut messages = Vec::new();
    let mut older = older_than(&candidates);
    for candidate in candidates.iter().filter(|it| it.is_between(&own, with)) {
        if messages.len() == limit {
            older = Some(candidate.position);
            break;
        }
        let message = load(session, candidate).await?;
        messages.extend(message.filter(|it| other_in(&it.first.event, &own).as_ref() == with));
    }
    session.note_reads(messages.iter().map(Message::channel));
    let showing = messages.iter().map(|it| ShownMessage::of(session, it));
    Ok(History {
        entries: try_join_all(showing).await?,
        older,
    })
}

/// Marks one conversation as read up to a cursor. It writes nothing if that is so already.
pub async fn mark_read(
    session: &Session,
    with: Option<&Party>,
    through: Cursor,
) -> ControlResult<()> {
    if marks_of(session).await?.read_through(with) >= through {
        return Ok(());
    }
    change_marks(session, through, |marks, through| marks.mark(with, through)).await
}

pub async fn mark_all_read(session: &Session, through: Cursor) -> ControlResult<()> {
    change_marks(session, through, InboxMarks::mark_all).await
}

async fn change_marks(
    session: &Session,
    through: Cursor,
    change: impl Fn(&mut InboxMarks, Cursor),
) -> ControlResult<()> {
    let log = &session.services.log;
    let through = through.min(log.head());
    let key = INBOXES.key(session.principal()?);
    log.records
        .update(&key, |marks| change(marks, through))
        .await?;
    log.party_watchers.wake(&own_party(session)?);
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Listed {
    All,
    Unread,
}

/// Loads only what is unread, and the newest message of each conversation that is to be listed.
async fn summarize(
    session: &Session,
    marks: &InboxMarks,
    positions: Range<Cursor>,
    listed: Listed,
) -> ControlResult<History<Conversation>> {
    let own = own_party(session)?;
    let candidates = find(session, Condition::is_personal_of(&own), positions).await?;
    let mut found = History {
        entries: Vec::<Conversation>::new(),
        older: older_than(&candidates),
    };
    // All that is older in these conversations is read, and need not be listed.
    let mut finished = HashSet::new();
    let mut loaded = 0;
    for candidate in &candidates {
        let counterpart = candidate.counterpart_of(&own);
        let is_sent = candidate.is_sent_by(&own);
        if is_sent && listed == Listed::Unread {
            finished.insert(counterpart);
        }
        if finished.contains(&counterpart) {
            continue;
        }
        if loaded == MAX_LOADED {
            found.older = Some(candidate.position);
            break;
        }
        loaded += 1;
        let Some(message) = load(session, candidate).await? else {
            continue;
        };
        let with = other_in(&message.first.event, &own);
        let is_unread = !is_sent && candidate.position > marks.read_through(with.as_ref());
        if !is_unread {
            finished.insert(counterpart);
        }
        match found.entries.iter_mut().find(|it| it.with == with) {
            Some(known) => {
                known.unread += usize::from(is_unread);
                if known.unread == MAX_COUNTED {
                    finished.insert(counterpart);
                }
            }
            None => found.entries.push(Conversation {
                with,
                newest: Entry {
                    cursor: candidate.position,
                    event: message.as_it_stands(),
                },
                unread: is_unread.into(),
            }),
        }
    }
    Ok(found)
}

async fn find(
    session: &Session,
    condition: Condition,
    positions: Range<Cursor>,
) -> ControlResult<Vec<Candidate>> {
    let search = &session.services.search;
    if !search.is_usable() {
        return Ok(Vec::new());
    }
    let finding = search.find(condition, positions, MESSAGES_LISTED);
    Ok(finding.await.map_err(StoreError::failed)?)
}

/// The index is only a hint, so the message must be a personal one that the caller can see.
async fn load(session: &Session, candidate: &Candidate) -> ControlResult<Option<Message>> {
    let records = &session.services.log.records;
    match records.event_at(candidate.version).await? {
        Some(entry) if entry.event.recipient.is_some() => threads::load(session, &entry).await,
        _ => Ok(None),
    }
}

fn other_in(event: &Event, own: &Party) -> Option<Party> {
    let sender = event.sender.party();
    if sender.as_ref() == Some(own) {
        event.recipient.clone()
    } else {
        sender
    }
}

fn own_party(session: &Session) -> ControlResult<Party> {
    Ok(Party::Member(session.principal()?.clone()))
}

async fn marks_of(session: &Session) -> ControlResult<InboxMarks> {
    let key = INBOXES.key(session.principal()?);
    let stored = session.services.log.records.get(&key).await?;
    Ok(stored.unwrap_or_default())
}

fn end_after(through: Option<Cursor>) -> Cursor {
    through.map_or(Cursor::END, |through| {
        Cursor::from_position(through.position().saturating_add(1))
    })
}

fn older_than(candidates: &[Candidate]) -> Option<Cursor> {
    let last = candidates.get(MESSAGES_LISTED - 1)?;
    Some(last.position.just_before())
}
