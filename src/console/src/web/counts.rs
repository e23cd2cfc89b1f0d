//! The numbers in the banner that take a look at the store.

use windrose_core::control::{self, Session};

/// Counting stops here, so that a long absence does not slow every page.
const MOST: usize = 100;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Counts {
    pub(super) unread: usize,
}

impl Counts {
    /// A store that fails shows on the pages that need it, and leaves the others usable.
    pub(super) async fn of(session: &Session) -> Self {
        Self {
            unread: control::unread::count(session, MOST)
                .await
                .unwrap_or_default(),
        }
    }
}

pub(super) fn in_words(count: usize) -> String {
    if count < MOST {
        count.to_string()
    } else {
        format!("{}+", MOST - 1)
    }
}
