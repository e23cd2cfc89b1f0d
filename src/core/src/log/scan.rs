//! Going through a part of the log, a page at a time.

use std::sync::Arc;

use super::store::{Store, StoreError};
use crate::model::{Cursor, Entry, Scope};

/// A page is worth a request to the store, yet trimming one does not hold up the senders who share
/// that commit.
pub(crate) const SCAN_PAGE: usize = 256;

/// Goes through the events of some scopes, the oldest first.
pub(crate) struct Scan<'a> {
    store: &'a dyn Store,
    scopes: Arc<[Scope]>,
    position: Cursor,
    through: Cursor,
    page_size: usize,
}

impl<'a> Scan<'a> {
    /// It gives the events after one cursor, up to and including the other.
    pub(crate) fn new(
        store: &'a dyn Store,
        scopes: impl Into<Arc<[Scope]>>,
        after: Cursor,
        through: Cursor,
    ) -> Self {
        Self {
            store,
            scopes: scopes.into(),
            position: after,
            through,
            page_size: SCAN_PAGE,
        }
    }

    /// Sets the size of the first page, for a caller whom the first few events will probably
    /// satisfy.
    pub(crate) fn starting_with(self, page_size: usize) -> Self {
        Self { page_size, ..self }
    }

    /// All events up to here have been given.
    pub(crate) fn position(&self) -> Cursor {
        self.position
    }

    /// A page is never empty.
    pub(crate) async fn next_page(&mut self) -> Result<Option<Vec<Entry>>, StoreError> {
        if self.position >= self.through {
            return Ok(None);
        }
        let mut page = self
            .store
            .read(Arc::clone(&self.scopes), self.position, self.page_size)
            .await?;
        page.entries.retain(|entry| entry.cursor <= self.through);
        self.position = page.next.min(self.through);
        self.page_size = SCAN_PAGE;
        Ok(Some(page.entries).filter(|entries| !entries.is_empty()))
    }
}

/// Callers bound their search by a number of these pages, so this sets how far back they look.
const SCAN_BACK_PAGE: usize = 500;

/// Goes through the events of a scope, the newest first.
pub(crate) struct ScanBack<'a> {
    store: &'a dyn Store,
    scope: Scope,
    position: Cursor,
    page_size: usize,
}

impl<'a> ScanBack<'a> {
    pub(crate) fn new(store: &'a dyn Store, scope: Scope, through: Cursor) -> Self {
        Self {
            store,
            scope,
            position: through,
            page_size: SCAN_BACK_PAGE,
        }
    }

    /// Sets the size of the first page, for a caller whom the first few events will probably
    /// satisfy.
    pub(crate) fn starting_with(self, page_size: usize) -> Self {
        Self { page_size, ..self }
    }

    /// All events after this have been given.
    pub(crate) fn position(&self) -> Cursor {
        self.position
    }

    /// A page is never empty, and has its newest event first.
    pub(crate) async fn next_page(&mut self) -> Result<Option<Vec<Entry>>, StoreError> {
        let mut entries = self
            .store
            .newest(self.scope.clone(), self.position, self.page_size)
            .await?;
        let Some(oldest) = entries.first() else {
            return Ok(None);
        };
        self.position = oldest.cursor.just_before();
        self.page_size = SCAN_BACK_PAGE;
        entries.reverse();
        Ok(Some(entries))
    }
}
