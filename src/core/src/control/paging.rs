//! Lists that are answered a page at a time.

use serde::Serialize;

/// The most that one answer lists.
pub(crate) const PAGE: usize = 500;

/// Part of a list.
#[derive(Debug, Serialize)]
pub struct ListPage<T> {
    pub items: Vec<T>,
    /// Where to go on from, if there may be more.
    pub next: Option<String>,
}

impl<T> ListPage<T> {
    pub(crate) fn page(items: impl IntoIterator<Item = T>, name: impl Fn(&T) -> String) -> Self {
        Self::first(PAGE, items, name)
    }

    pub(crate) fn first(
        limit: usize,
        items: impl IntoIterator<Item = T>,
        name: impl Fn(&T) -> String,
    ) -> Self {
        let items: Vec<T> = items.into_iter().take(limit).collect();
        let is_full = items.len() == limit;
        let next = if is_full {
            items.last().map(name)
        } else {
            None
        };
        Self { items, next }
    }
}
