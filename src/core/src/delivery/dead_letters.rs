//! Deliveries that were given up. Each is kept as long as its event.
//!
//! These are the only rows that a delivery ever costs. A cursor that has passed an event, with no
//! row here and no omission in its history, means that the event went.

use futures::future::try_join_all;
use jiff::Timestamp;
use std::collections::HashSet;

use super::destination::Destination;
use crate::log::Records;
use crate::log::store::StoreError;
use crate::log::stored::tables::DEAD_LETTERS;
use crate::log::stored::{DeadLetter, DeadLetterState, Key};
use crate::model::{Cursor, Entry, Target};
use crate::monitoring::metrics;

/// The letters of one page are changed together, and share a sync.
const PAGE: usize = 256;
/// This is for a search that expects to find few.
const SHORT_PAGE: usize = 32;

pub(crate) struct DeadLetters<'a>(pub(crate) &'a Records);

/// Lists dead letters a page at a time. There may be one for each event and destination, so they
/// are never all in memory.
pub(crate) struct Pages<'a> {
    records: &'a Records,
    after: Option<Key<DeadLetter>>,
}

impl Pages<'_> {
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<DeadLetter>>, StoreError> {
        let page: Vec<DeadLetter> = self
            .records
            .page(&DEAD_LETTERS.all(), self.after.as_ref(), PAGE)
            .await?;
        let Some(last) = page.last() else {
            return Ok(None);
        };
        self.after = Some(DEAD_LETTERS.key(&last.id()));
        Ok(Some(page))
    }
}

impl<'a> DeadLetters<'a> {
    pub(crate) async fn add(
        &self,
        to: &Destination,
        entry: &Entry,
        state: DeadLetterState,
        reason: String,
    ) -> Result<(), StoreError> {
        let letter = DeadLetter {
            event: entry.event.id,
            cursor: entry.cursor,
            target: to.target.clone(),
            adapter: to.adapter.id.clone(),
            state,
            reason,
            time: Timestamp::now(),
        };
        self.put(&letter).await
    }

    pub(crate) async fn put(&self, letter: &DeadLetter) -> Result<(), StoreError> {
        let id = letter.id();
        let earlier = self.get(&id).await?;
        let was_dead = earlier.is_some_and(|earlier| earlier.state == DeadLetterState::Dead);
        self.0.put(&DEAD_LETTERS.key(&id), letter).await?;
        let is_dead = letter.state == DeadLetterState::Dead;
        metrics::dead_letters().increment(i8::from(is_dead) - i8::from(was_dead));
        Ok(())
    }

    pub(crate) async fn get(&self, id: &str) -> Result<Option<DeadLetter>, StoreError> {
        self.0.get(&DEAD_LETTERS.key(id)).await
    }

    /// Lists from the first letter, or from the one after an id.
    pub(crate) fn pages(&self, after: Option<String>) -> Pages<'a> {
        Pages {
            records: self.0,
            after: after.map(|id| DEAD_LETTERS.key(&id)),
        }
    }

    pub(crate) async fn of_event(&self, cursor: Cursor) -> Result<Vec<DeadLetter>, StoreError> {
        let prefix = DEAD_LETTERS.starting_with(&format!("{cursor}-"));
        self.0.list(&prefix).await
    }

    /// Closes the letters of an erased event. Their reasons go, since a peer's refusal may quote it.
    pub(crate) async fn close_erased(&self, cursor: Cursor) -> Result<(), StoreError> {
        for letter in self.of_event(cursor).await? {
            let closed = DeadLetter {
                state: DeadLetterState::Purged,
                reason: "the message was deleted".into(),
                ..letter
            };
            self.put(&closed).await?;
        }
        Ok(())
    }

    /// Removes a letter that was replayed, unless it has died again.
    pub(crate) async fn end_replay(
        &self,
        target: &Target,
        cursor: Cursor,
    ) -> Result<(), StoreError> {
        let id = DeadLetter::id_of(target, cursor);
        let letter = self.get(&id).await?;
        if letter.is_some_and(|letter| letter.state == DeadLetterState::Replaying) {
            self.0.delete(&DEAD_LETTERS.key(&id)).await?;
        }
        Ok(())
    }

    pub(crate) async fn drop_those_for(&self, targets: &HashSet<Target>) -> Result<(), StoreError> {
        let mut pages = self.pages(None);
        while let Some(mut page) = pages.next().await? {
            page.retain(|letter| targets.contains(&letter.target));
            let removals: Vec<_> = page.iter().map(|letter| self.remove(letter)).collect();
            try_join_all(removals).await?;
        }
        Ok(())
    }

    async fn remove(&self, letter: &DeadLetter) -> Result<(), StoreError> {
        self.0.delete(&DEAD_LETTERS.key(&letter.id())).await?;
        metrics::dead_letters().decrement(u8::from(letter.state == DeadLetterState::Dead));
        Ok(())
    }

    pub(crate) async fn drop_all_trimmed(&self) -> Result<(), StoreError> {
        let mut pages = self.pages(None);
        while let Some(page) = pages.next().await? {
            self.drop_if_trimmed(page).await?;
        }
        Ok(())
    }

    /// Drops the letters of events that were just trimmed. It jumps from one to the next, so other letters cost little.
    pub(crate) async fn drop_those_of(&self, mut trimmed: &[Entry]) -> Result<(), StoreError> {
        let mut listed_through = String::new();
        while let Some(first) = trimmed.first() {
            let after = DEAD_LETTERS.key(&listed_through.max(first.cursor.to_string()));
            let mut page = self
                .0
                .page(&DEAD_LETTERS.all(), Some(&after), SHORT_PAGE)
                .await?;
            let Some(last) = page.last() else {
                break;
            };
            listed_through = last.id();
            let passed = trimmed.partition_point(|entry| entry.cursor < last.cursor);
            page.retain(|letter| {
                trimmed
                    .binary_search_by_key(&letter.cursor, |entry| entry.cursor)
                    .is_ok()
            });
            self.drop_if_trimmed(page).await?;
            trimmed = &trimmed[passed..];
        }
        Ok(())
    }

    /// A store may keep an event until those that were stored with it go too.
    async fn drop_if_trimmed(&self, letters: Vec<DeadLetter>) -> Result<(), StoreError> {
        let drop_one = async |letter: &DeadLetter| {
            if self.0.event_at(letter.cursor).await?.is_none() {
                self.remove(letter).await?;
            }
            Ok::<(), StoreError>(())
        };
        let removals: Vec<_> = letters.iter().map(&drop_one).collect();
        try_join_all(removals).await?;
        Ok(())
    }
}
