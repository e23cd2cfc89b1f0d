//! What an adapter keeps for each of its legs, where its routes and its task both need it.

use std::sync::Arc;

use parking_lot::RwLock;

/// A reload replaces them all at once.
pub struct Links<L>(RwLock<Vec<Arc<L>>>);

impl<L> Links<L> {
    pub fn new(links: Vec<L>) -> Self {
        Self(RwLock::new(links.into_iter().map(Arc::new).collect()))
    }

    pub fn replace(&self, links: Vec<L>) {
        *self.0.write() = Self::new(links).0.into_inner();
    }

    pub fn all(&self) -> Vec<Arc<L>> {
        self.0.read().clone()
    }

    pub fn find(&self, is_wanted: impl Fn(&L) -> bool) -> Option<Arc<L>> {
        self.0.read().iter().find(|link| is_wanted(link)).cloned()
    }
}
