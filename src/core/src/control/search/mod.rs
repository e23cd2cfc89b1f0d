//! Finding messages by their words, among all that a caller may read.

mod audience;
mod hit;
mod request;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout};

pub use self::hit::Hit;
pub use self::request::{Before, NotATime, SearchRequest, TimeOrDay};
use super::error::{ControlError, ControlResult};
use super::session::Session;
use crate::log::search::{Candidate, Condition, IndexError};
use crate::log::store::{PAGE_BYTES, StoreError};
use crate::model::{Channel, Cursor, Filter};
use crate::text::search::SearchWords;

/// The most hits in one answer.
pub const PAGE: usize = 20;
const MAX_TYPED_BYTES: usize = 500;

/// The index gathers messages for a moment, and people expect to find what they have just written.
const WAIT_FOR_INDEX: Duration = Duration::from_millis(1500);
const WAIT_FOR_TURN: Duration = Duration::from_secs(10);

/// The limit is a time. A limit on the number of candidates would tell how many hidden messages have a word.
const LONGEST_SEARCH: Duration = Duration::from_secs(2);

const FIRST_CANDIDATES: usize = 32;
const MAX_CANDIDATES: usize = 2048;

/// Passing over this many candidates costs about as much as asking the rules which subtrees the caller may read.
const CANDIDATES_BEFORE_NARROWING: usize = 4096;

/// A page of hits, the newest first.
#[derive(Debug, Default)]
pub struct Found {
    pub hits: Vec<Hit>,
    /// Where to go on from, if there may be more.
    pub next: Option<Before>,
    /// The index lacks some of the log, so messages may be missing.
    pub is_behind: bool,
}

/// Finds the messages that have all the words. A request without any word finds nothing.
pub async fn search(
    session: &Session,
    request: &SearchRequest,
    limit: usize,
) -> ControlResult<Found> {
    if request.words.len() > MAX_TYPED_BYTES {
        let why = format!("a search may hold {MAX_TYPED_BYTES} bytes; use fewer words");
        return Err(ControlError::invalid(why));
    }
    session.require_directory()?;
    let words = Arc::new(SearchWords::new(&request.words));
    if words.is_empty() {
        return Ok(Found::default());
    }
    let by_sender = Filter {
        sender: request.sender.clone(),
        ..Filter::default()
    };
    let request = &SearchRequest {
        sender: session.spell_filter(&by_sender).sender,
        ..request.clone()
    };
    let services = &session.services;
    let head = services.log.head();
    let is_current = services.search.reach(head, WAIT_FOR_INDEX).await;
    let mut searcher = Searcher {
        session,
        request,
        words,
        limit: limit.clamp(1, PAGE),
        open_channels: HashMap::new(),
        found: Found::default(),
    };
    searcher.found.is_behind = !is_current;
    if services.search.is_usable() {
        let turns = &services.searching[usize::from(session.caller.principal().is_some())];
        let Ok(_turn) = timeout(WAIT_FOR_TURN, turns.acquire()).await else {
            let why = "too many searches are under way; try again";
            return Err(ControlError::TooMany(why.into()));
        };
        match searcher.run().await {
            Ok(next) => searcher.found.next = next,
            Err(SearchError::Other(error)) => return Err(error),
            Err(SearchError::Index(IndexError::Failed(_))) => searcher.found.is_behind = true,
            Err(SearchError::Index(IndexError::Interrupted)) => {
                let why = "this search takes too long; give a rarer word, a channel or dates";
                return Err(ControlError::TooMany(why.into()));
            }
        }
    }
    session.note_reads(
        searcher
            .found
            .hits
            .iter()
            .map(|hit| &hit.entry.event.channel),
    );
    Ok(searcher.found)
}

#[derive(Debug, thiserror::Error)]
enum SearchError {
    #[error(transparent)]
    Index(#[from] IndexError),
    #[error(transparent)]
    Other(#[from] ControlError),
}

struct Searcher<'a> {
    session: &'a Session,
    request: &'a SearchRequest,
    words: Arc<SearchWords>,
    limit: usize,
    open_channels: HashMap<Channel, bool>,
    found: Found,
}

impl Searcher<'_> {
    /// Collects a page of hits, and tells where the next starts.
    async fn run(&mut self) -> Result<Option<Before>, SearchError> {
        let services = &self.session.services;
        let deadline = Instant::now() + LONGEST_SEARCH;
        let mut positions = self.positions().await?;
        let mut condition = self.condition();
        let mut wanted = FIRST_CANDIDATES;
        let mut looked_at = 0;
        let mut is_narrowed = false;
        let mut last_hit = Cursor::END;
        loop {
            let finding = services
                .search
                .find(condition.clone(), positions.clone(), wanted);
            let candidates = match finding.await {
                Err(IndexError::Interrupted) if looked_at > 0 => {
                    return Ok(Some(Before::masked(positions.end, &services.codes)));
                }
                other => other?,
            };
            for candidate in &candidates {
                if let Some(hit) = self.check(candidate).await? {
                    if self.is_full() {
                        return Ok(Some(Before::plain(last_hit)));
                    }
                    self.found.hits.push(hit);
                    last_hit = candidate.position;
                }
                positions.end = candidate.position;
                if Instant::now() >= deadline {
                    return Ok(Some(Before::masked(positions.end, &services.codes)));
                }
            }
            if candidates.len() < wanted {
                return Ok(None);
            }
            looked_at += candidates.len();
            wanted = MAX_CANDIDATES.min(4 * wanted);
            if !is_narrowed && looked_at >= CANDIDATES_BEFORE_NARROWING {
                let Some(is_readable) = self.readable().await? else {
                    return Ok(None);
                };
                condition = Condition::All(vec![condition, is_readable]);
                is_narrowed = true;
            }
        }
    }

    async fn positions(&self) -> Result<Range<Cursor>, IndexError> {
        let services = &self.session.services;
        let mut positions = match self.request.period() {
            Some(period) => {
                let asking = services.search.with(|index| index.positions_in(period));
                asking.await?
            }
            None => Cursor::START..Cursor::END,
        };
        if let Some(before) = self.request.before {
            positions.end = positions.end.min(before.position(&services.codes));
        }
        Ok(positions)
    }

    fn condition(&self) -> Condition {
        let mut all = vec![Condition::has_words(&self.words)];
        all.extend(Condition::is_in(&self.request.channel));
        all.extend(self.request.sender.as_deref().map(Condition::is_from));
        Condition::All(all)
    }

    /// It asks the rules about every channel that has any, which may be many.
    async fn readable(&self) -> ControlResult<Option<Condition>> {
        let session = self.session.clone();
        let top = self.request.channel.clone();
        let asking = tokio::task::spawn_blocking(move || audience::readable(&session, &top));
        Ok(asking.await.map_err(StoreError::failed)?)
    }

    async fn check(&mut self, candidate: &Candidate) -> ControlResult<Option<Hit>> {
        let period = self.request.period();
        let is_in_period = period.is_none_or(|period| period.contains(&candidate.time));
        if is_in_period && self.may_be_readable(candidate) {
            hit::check(self.session, self.request, &self.words, candidate).await
        } else {
            Ok(None)
        }
    }

    fn may_be_readable(&mut self, candidate: &Candidate) -> bool {
        if candidate.is_broadcast() {
            return self.is_open(&candidate.channel);
        }
        let party = self.session.caller.party();
        party.is_some_and(|party| candidate.is_personal_of(&party))
    }

    fn is_open(&mut self, channel: &Channel) -> bool {
        if self.open_channels.len() >= CANDIDATES_BEFORE_NARROWING {
            self.open_channels.clear();
        }
        let known = self.open_channels.entry(channel.clone());
        *known.or_insert_with(|| {
            let state = self.session.services.policy.read();
            audience::may_search(self.session, &state, &self.request.channel, channel)
        })
    }

    fn is_full(&self) -> bool {
        let hits = &self.found.hits;
        let bytes: usize = hits.iter().map(|hit| hit.entry.event.content.size()).sum();
        hits.len() >= self.limit || bytes >= PAGE_BYTES
    }
}
