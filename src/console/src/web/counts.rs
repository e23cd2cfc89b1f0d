//! The numbers in the banner that take a look at the store.

use std::time::Duration;

use tokio::time::timeout;
use windrose_core::control::unread::Count;
use windrose_core::control::{self, Session};

/// Counting stops here, so that a long absence does not slow every page.
const MOST: usize = 100;
/// A long search holds the index, and must not hold up every page.
const INBOX_WITHIN: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Counts {
    pub(super) inbox: usize,
    pub(super) unread: Count,
}

impl Counts {
    /// Counts for a page. A count that fails or is late is left out, and the page's stream brings it.
    pub(super) async fn of(session: &Session) -> Self {
        let inbox = timeout(INBOX_WITHIN, control::inbox::count_unread(session)).await;
        let unread = control::unread::count(session, MOST).await;
        Self {
            inbox: inbox.ok().and_then(Result::ok).unwrap_or_default(),
            unread: unread.unwrap_or_default(),
        }
    }

    pub(super) fn unread_in_words(&self) -> String {
        match self.unread {
            Count {
                at_least: 1..MOST,
                may_be_more: true,
            } => format!("{}+", self.unread.at_least),
            Count { at_least, .. } => in_words(at_least),
        }
    }

    /// Counts for a stream, which can wait.
    pub(super) async fn exactly(session: &Session) -> Self {
        let inbox = control::inbox::count_unread(session).await;
        let unread = control::unread::count(session, MOST).await;
        Self {
            inbox: inbox.unwrap_or_default(),
            unread: unread.unwrap_or_default(),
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
