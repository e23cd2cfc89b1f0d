//! Reading history under the rules.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, Sleep, sleep};

use super::attachments::AttachmentViewer;
use super::audit::AuditLog;
use super::handle::Log;
use super::items::ItemIndex;
use super::policy_store::PolicyStore;
use super::store::{Lookup, PAGE_BYTES, StoreError};
use super::watchers::Watch;
use crate::model::{Audience, AuditAction, Cursor, Entry, Event, Filter, Scope, notice_channel};
use crate::policy::{Action, Caller, Generation, PolicyState};

/// A wait ends within the minute after which proxies give up.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(55);

/// One read passes over at least this many entries, and then goes on only until its time is up. A fixed number would
/// tell how many entries are hidden from the reader.
const LEAST_SCANNED: usize = 10_000;
const SCAN_FOR: Duration = Duration::from_millis(100);

#[derive(Debug, Clone)]
pub struct Query {
    pub scope: Scope,
    pub audience: Audience,
    pub filter: Filter,
    /// Reactions and deletions are given too.
    pub with_changes: bool,
    /// Where to read from. If it is absent, only what comes from now on is read.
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
    /// Some events that came after the cursor may have passed their `retain` time unread.
    pub has_gap: bool,
    /// Its time ran out, so more may follow even if it has found nothing.
    pub is_unfinished: bool,
}

impl<T> Reading<T> {
    pub fn has_news(&self) -> bool {
        self.has_gap || self.is_unfinished || !self.entries.is_empty()
    }
}

/// Reads for callers, and notes that they did.
#[derive(Clone)]
pub(crate) struct Reader {
    pub(crate) log: Arc<Log>,
    pub(crate) policy: Arc<PolicyStore>,
    pub(crate) items: Arc<ItemIndex>,
    pub(crate) audit: Arc<AuditLog>,
}

impl Reader {
    /// A read that has found nothing yet.
    pub(crate) fn start<T>(
        &self,
        caller: &Caller,
        scope: &Scope,
        after: Option<Cursor>,
    ) -> Result<Reading<T>, ReadError> {
        let next = after.unwrap_or_else(|| self.log.head());
        if next > self.log.head() {
            return Err(ReadError::UnknownCursor);
        }
        let has_gap =
            next > Cursor::START && self.policy.read().has_trimmed_since(caller, scope, next);
        Ok(Reading {
            entries: Vec::new(),
            next,
            has_gap,
            is_unfinished: false,
        })
    }

    /// The next events that `caller` may read and `query` selects, as far as a bounded search finds them.
    pub(crate) async fn read(&self, caller: &Caller, query: &Query) -> Result<Reading, ReadError> {
        self.follow(caller.clone(), query.clone())
            .next(query.wait)
            .await
    }

    pub(crate) fn follow(&self, caller: Caller, query: Query) -> Follower {
        Follower {
            news: self.log.watchers.watch(&query.scope),
            policy_changes: self.policy.changes.subscribe(),
            reader: self.clone(),
            caller,
            query,
            admitted: None,
            has_read_to_end: false,
            timer: Box::pin(sleep(LONGEST_WAIT)),
        }
    }

    /// No item limit hides what came after `began`, since the caller was waiting for it.
    async fn read_on(
        &self,
        found: &mut Reading,
        caller: &Caller,
        query: &Query,
        end: Cursor,
        began: Cursor,
    ) -> Result<(), ReadError> {
        let mut scan = self
            .log
            .scan([query.scope.clone()], found.next, end)
            .starting_with(query.limit);
        let filter = self.policy.read().directory.spell_filter(&query.filter);
        let deadline = Instant::now() + SCAN_FOR;
        let mut bytes = 0;
        let mut scanned = 0;
        while !found.is_unfinished
            && let Some(mut page) = scan.next_page().await?
        {
            scanned += page.len();
            self.items.drop_pushed_off(&mut page, began).await?;
            self.require_decided(&page, caller, query)?;
            self.keep_shown(&mut page, caller, query);
            for entry in page {
                if !self.passes(&filter, &entry.event).await? {
                    continue;
                }
                found.next = entry.cursor;
                bytes += entry.event.content.size();
                found.entries.push(entry);
                if found.entries.len() >= query.limit || bytes >= PAGE_BYTES {
                    return Ok(());
                }
            }
            found.is_unfinished = scanned >= LEAST_SCANNED && Instant::now() >= deadline;
        }
        let reached = scan.position();
        found.next = if found.is_unfinished {
            found.next.max(rounded_down(reached))
        } else {
            reached
        };
        Ok(())
    }

    /// A reader's cursor must not pass an event that the directory's first copy may let them have.
    fn require_decided(
        &self,
        page: &[Entry],
        caller: &Caller,
        query: &Query,
    ) -> Result<(), StoreError> {
        let Some(best) = caller.at_best() else {
            return Ok(());
        };
        let state = self.policy.read();
        let clears = |caller: &Caller, entry: &Entry| state.clears(caller, &query.scope, entry);
        if page
            .iter()
            .any(|entry| clears(&best, entry) && !clears(caller, entry))
        {
            return Err(StoreError::AwaitsDirectory);
        }
        Ok(())
    }

    fn keep_shown(&self, page: &mut Vec<Entry>, caller: &Caller, query: &Query) {
        let state = self.policy.read();
        let is_shown = |entry: &Entry| {
            state.shows(caller, &query.scope, entry)
                || (query.with_changes && state.shows_change(caller, &query.scope, entry))
        };
        let wants_broadcasts = query.audience == Audience::Broadcast;
        page.retain(|entry| entry.event.is_broadcast() == wants_broadcasts && is_shown(entry));
    }

    /// A correction goes where its message went, so the filter is asked about that.
    async fn passes(&self, filter: &Filter, event: &Event) -> Result<bool, StoreError> {
        let message = match event.replaces() {
            Some(id) if *filter != Filter::default() => self.log.store.find(Lookup::Id(id)).await?,
            _ => None,
        };
        Ok(filter.passes(message.as_ref().map_or(event, |message| &message.event)))
    }
}

/// One caller who reads on and on. The rules are asked about them again only once the policy has changed.
pub struct Follower {
    reader: Reader,
    caller: Caller,
    /// Its `after` moves on with each reading.
    query: Query,
    /// The caller as the policy of that generation describes them.
    admitted: Option<(Generation, Caller)>,
    news: Watch,
    policy_changes: watch::Receiver<()>,
    /// Nothing more is to be found until one of those two marks a change.
    has_read_to_end: bool,
    /// Putting a timer off costs less than making one for each event.
    timer: Pin<Box<Sleep>>,
}

impl Follower {
    /// Gives the next events, and waits for some if there are none yet.
    pub async fn next(&mut self, wait: Duration) -> Result<Reading, ReadError> {
        let deadline = Instant::now() + wait.min(LONGEST_WAIT);
        let began = self.reader.log.head();
        let mut found = self
            .reader
            .start(&self.caller, &self.query.scope, self.query.after)?;
        loop {
            if self.has_read_to_end && !found.has_gap {
                self.wait_until(deadline).await;
            }
            let end = self.reader.log.head();
            self.admit()?;
            let Self { reader, query, .. } = self;
            let caller = self
                .admitted
                .as_ref()
                .map_or(&self.caller, |(_, caller)| caller);
            reader
                .read_on(&mut found, caller, query, end, began)
                .await?;
            self.has_read_to_end = found.next >= end;
            if found.has_news() || Instant::now() >= deadline {
                let viewer = AttachmentViewer {
                    log: &reader.log,
                    policy: &reader.policy,
                };
                viewer.show_to(caller, &mut found.entries).await?;
                reader
                    .audit
                    .note_read(caller, &query.scope.channel, found.entries.len());
                query.after = Some(found.next);
                return Ok(found);
            }
        }
    }

    async fn wait_until(&mut self, deadline: Instant) {
        self.timer.as_mut().reset(deadline);
        tokio::select! {
            biased;
            () = self.news.changed() => {}
            // One who has lost the right to read is told at once.
            _ = self.policy_changes.changed() => {}
            () = &mut self.timer => {}
        }
    }

    fn admit(&mut self) -> Result<(), ReadError> {
        let state = self.reader.policy.read();
        // A token may run out with no change of the policy.
        if let Some((generation, caller)) = &self.admitted
            && *generation == state.generation
            && state.directory.still_admits(caller, Timestamp::now())
        {
            return Ok(());
        }
        let admitted = admit_reader(&state, &self.caller, &self.query);
        if matches!(admitted, Err(ReadError::Denied(_))) {
            let channel = &self.query.scope.channel;
            self.reader
                .audit
                .note_refusal(&self.caller, AuditAction::Read, channel);
        }
        self.admitted = Some((state.generation, admitted?));
        Ok(())
    }
}

/// Where exactly a search has stopped is the cursor of an entry that may be hidden from its reader.
fn rounded_down(cursor: Cursor) -> Cursor {
    const STEP: u64 = LEAST_SCANNED as u64 / 2;
    Cursor::from_position(cursor.position() / STEP * STEP)
}

/// Gives the caller as the settings now describe them.
fn admit_reader(state: &PolicyState, caller: &Caller, query: &Query) -> Result<Caller, ReadError> {
    let scope = &query.scope;
    let ended = || ReadError::Denied("the token has ended; ask the operator for another".into());
    let caller = state
        .directory
        .renewed(caller, Timestamp::now())
        .ok_or_else(ended)?;
    let seeks_notices = query.audience == Audience::Personal
        && caller.sender.verified
        && scope.covers(&notice_channel());
    let action = Action::Subscribe(scope.depth);
    let decision = state.rules.decide(&caller, action, &scope.channel);
    match decision.required() {
        Err(refusal) if refusal.awaits_directory() => Err(StoreError::AwaitsDirectory.into()),
        Err(refusal) if !seeks_notices => Err(ReadError::Denied(refusal.for_caller())),
        _ => Ok(caller),
    }
}
