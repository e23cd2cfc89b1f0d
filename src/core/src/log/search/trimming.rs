//! Taking out of the index what retention or a channel's deletion has taken from readers.
//!
//! Only the leader removes events, and a gateway may have been down meanwhile. So each gateway asks
//! the store whether it still has the oldest document of each series.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::handle::{RoundError, Search};
use super::index::Series;
use crate::log::handle::Log;
use crate::log::policy_store::PolicyStore;
use crate::model::{Channel, Cursor, Scope};
use crate::policy::PolicyState;

const BETWEEN_PASSES: Duration = Duration::from_secs(2);

/// Some events go without a new mark, as when a `retain` time is shortened.
const BETWEEN_FULL_PASSES: Duration = Duration::from_secs(600);

/// A mark is recorded before its events go, so one pass may come too early.
const PASSES_AFTER_A_MARK: u8 = 3;

const PAGE: usize = 256;

/// How far a subtree has lost its events, by retention and by deletion.
type Mark = [Cursor; 2];

pub(super) struct Trimming {
    /// Each mark, with the number of passes that it still needs.
    marks: HashMap<Channel, (Mark, u8)>,
    next_pass: Instant,
    next_full_pass: Instant,
    pass: Option<Pass>,
}

/// A walk through all series, which checks those at or below `tops`.
struct Pass {
    tops: HashSet<Channel>,
    listed_through: u64,
    due: VecDeque<Series>,
}

impl Trimming {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            marks: HashMap::new(),
            next_pass: now,
            next_full_pass: now,
            pass: None,
        }
    }

    /// Works until a time at the most, and tells whether work is left.
    pub(super) async fn run(
        &mut self,
        search: &Search,
        log: &Log,
        policy: &PolicyStore,
        until: Instant,
    ) -> Result<bool, RoundError> {
        if self.pass.is_none() {
            self.pass = self.begin_pass(&policy.read(), Instant::now());
        }
        while let Some(pass) = &mut self.pass {
            if Instant::now() >= until {
                return Ok(true);
            }
            if !pass.step(search, log, policy).await? {
                self.pass = None;
            }
        }
        Ok(false)
    }

    fn begin_pass(&mut self, state: &PolicyState, now: Instant) -> Option<Pass> {
        if now < self.next_pass {
            return None;
        }
        self.next_pass = now + BETWEEN_PASSES;
        let mut tops = HashSet::new();
        if now >= self.next_full_pass {
            self.next_full_pass = now + BETWEEN_FULL_PASSES;
            tops.insert(Channel::root());
        }
        let earlier = std::mem::take(&mut self.marks);
        for top in state.trimmed.keys().chain(state.rules.deletions.keys()) {
            let trimmed = state.trimmed.get(top).copied().unwrap_or_default();
            let mark = [trimmed, state.rules.hidden_through(top)];
            let passes = match earlier.get(top) {
                Some((known, passes)) if *known == mark => *passes,
                _ => PASSES_AFTER_A_MARK,
            };
            if passes > 0 {
                tops.insert(top.clone());
            }
            self.marks
                .insert(top.clone(), (mark, passes.saturating_sub(1)));
        }
        (!tops.is_empty()).then(|| Pass {
            tops,
            listed_through: 0,
            due: VecDeque::new(),
        })
    }
}

impl Pass {
    /// Tells whether the pass goes on.
    async fn step(
        &mut self,
        search: &Search,
        log: &Log,
        policy: &PolicyStore,
    ) -> Result<bool, RoundError> {
        let Some(series) = self.due.front_mut() else {
            return self.list_more(search).await;
        };
        // A deletion that is under way does not know its end yet.
        let hidden = match policy.read().rules.hidden_through(&series.channel) {
            Cursor::END => Cursor::START,
            through => through,
        };
        let after = series.oldest.just_before().max(hidden);
        let scopes = [Scope::exact(series.channel.clone())].into();
        let page = log.store.read(scopes, after, 1).await?;
        let kept_from = match page.entries.first() {
            Some(oldest) => oldest.cursor,
            None => Cursor::from_position(page.next.position().saturating_add(1)),
        };
        let id = series.id;
        let mut left = None;
        if kept_from > series.oldest {
            left = search.with(move |index| index.trim(id, kept_from)).await?;
        }
        match left {
            Some(oldest) => series.oldest = oldest,
            None => {
                self.due.pop_front();
            }
        }
        Ok(true)
    }

    async fn list_more(&mut self, search: &Search) -> Result<bool, RoundError> {
        let after = self.listed_through;
        let listed = search.with(move |index| index.series(after, PAGE)).await?;
        let Some(last) = listed.last() else {
            return Ok(false);
        };
        self.listed_through = last.id;
        let is_due = |series: &Series| series.channel.lineage().any(|key| self.tops.contains(key));
        self.due = listed.into_iter().filter(is_due).collect();
        Ok(true)
    }
}
