//! Checking what the index has found against the log and the rules.

use std::sync::Arc;

use tokio::task::spawn_blocking;

use super::audience::may_search;
use super::request::SearchRequest;
use crate::control::error::ControlResult;
use crate::control::session::Session;
use crate::log::Message;
use crate::log::search::{Candidate, has_proved, shown_names};
use crate::log::store::StoreError;
use crate::model::{Cursor, Entry, EventKind};
use crate::policy::Actor;
use crate::text::search::{Excerpt, SearchWords};

/// Going through a longer message would hold up the runtime.
const LARGEST_INLINE: usize = 8 * 1024;

/// A message that has all the words.
#[derive(Debug)]
pub struct Hit {
    /// Its first event, with the newest content.
    pub entry: Entry,
    pub subject: Excerpt,
    pub text: Excerpt,
    /// The names of those of its files that have one of the words.
    pub files: Vec<Excerpt>,
    /// Likewise, the names of its sender.
    pub sender_names: Vec<Excerpt>,
}

/// The index is only a hint. All that it says is asked again here, of the message as it stands now.
pub(super) async fn check(
    session: &Session,
    request: &SearchRequest,
    words: &Arc<SearchWords>,
    candidate: &Candidate,
) -> ControlResult<Option<Hit>> {
    let Some(message) = load(session, candidate.version).await? else {
        return Ok(None);
    };
    let sender = &message.first.event.sender;
    let wanted_sender = request.sender.as_deref();
    if !request.channel.contains(message.channel())
        || !wanted_sender.is_none_or(|name| has_proved(sender, name))
        || !is_shown(session, request, &message).await?
    {
        return Ok(None);
    }
    let entry = Entry {
        cursor: message.first.cursor,
        event: message.as_it_stands(),
    };
    let found = if entry.event.content.size() <= LARGEST_INLINE {
        Hit::of(entry, words)
    } else {
        let words = Arc::clone(words);
        let finding = spawn_blocking(move || Hit::of(entry, &words));
        finding.await.map_err(StoreError::failed)?
    };
    let Some(mut hit) = found else {
        return Ok(None);
    };
    // The files belong to the newest version.
    hit.entry.cursor = message.newest.cursor;
    hit.entry = session.with_files(hit.entry).await?;
    hit.entry.cursor = message.first.cursor;
    Ok(Some(hit))
}

async fn load(session: &Session, version: Cursor) -> Result<Option<Message>, StoreError> {
    let log = &session.services.log;
    match log.records.event_at(version).await? {
        Some(entry) if entry.event.kind == EventKind::Message => {
            Message::starting_with(log, &entry).await
        }
        Some(entry) => Message::load(log, entry.event.message_id()).await,
        None => Ok(None),
    }
}

async fn is_shown(
    session: &Session,
    request: &SearchRequest,
    message: &Message,
) -> Result<bool, StoreError> {
    let services = &session.services;
    let mut newest = vec![message.newest.clone()];
    services
        .items
        .drop_pushed_off(&mut newest, Cursor::END)
        .await?;
    let actor = Actor::direct(session.caller.clone());
    let state = services.policy.read();
    let may_find = |entry: &Entry| {
        state.may_see(&actor, entry)
            && state.lists_event(&session.caller, &request.channel, &entry.event)
    };
    let is_searchable = !message.first.event.is_broadcast()
        || may_search(session, &state, &request.channel, message.channel());
    Ok(is_searchable && may_find(&message.first) && newest.first().is_some_and(may_find))
}

impl Hit {
    fn of(entry: Entry, words: &SearchWords) -> Option<Self> {
        let content = &entry.event.content;
        let mut all = Vec::new();
        let mut excerpt = |text: &str| {
            let found = words.occurrences_in(text);
            let excerpt = Excerpt::of(text, &found);
            all.extend(found);
            excerpt
        };
        let subject = excerpt(content.subject.as_deref().unwrap_or_default());
        let text = excerpt(&content.text);
        let file_names = content.attachments.iter().map(|file| file.info.name());
        let files = file_names
            .map(&mut excerpt)
            .filter(Excerpt::has_marks)
            .collect();
        let mut sender_names: Vec<Excerpt> = shown_names(&entry.event.sender)
            .map(&mut excerpt)
            .filter(Excerpt::has_marks)
            .collect();
        sender_names.dedup();
        words.are_all_among(all.iter()).then_some(Self {
            entry,
            subject,
            text,
            files,
            sender_names,
        })
    }
}
