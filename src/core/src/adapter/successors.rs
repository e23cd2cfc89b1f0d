//! Handing a running adapter the links of a reload.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Where a reload leaves the same adapter with other links, until the running one takes them.
///
/// Clones share one slot, and it holds only the newest successor.
pub struct Successors<A>(Arc<Slot<A>>);

struct Slot<A> {
    newest: Mutex<Option<A>>,
    filled: Notify,
}

impl<A> Successors<A> {
    pub fn offer(&self, successor: A) {
        *self.0.newest.lock() = Some(successor);
        self.0.filled.notify_one();
    }

    /// Waits for a successor. The adapter then reports each leg's health anew. This may be
    /// cancelled and called again.
    pub async fn next(&self) -> A {
        loop {
            if let Some(successor) = self.0.newest.lock().take() {
                return successor;
            }
            self.0.filled.notified().await;
        }
    }
}

impl<A> Default for Successors<A> {
    fn default() -> Self {
        Self(Arc::new(Slot {
            newest: Mutex::new(None),
            filled: Notify::new(),
        }))
    }
}

impl<A> Clone for Successors<A> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}
