//! What an adapter keeps for each of its legs, where its routes and its task both need it.

use std::sync::Arc;

use futures::future::{join, join_all, pending};
use parking_lot::RwLock;

use super::port::Port;
use super::successors::Successors;
use crate::runtime::StartError;

/// What an adapter keeps for each of its links. A reload replaces all of it at once.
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

    /// Does `work` for each link, on the gateway that is the holder, and begins anew with those
    /// that `open` makes of a reload. It never returns.
    pub async fn run_each<
        A,
        W: Future<Output = ()>,
        O: Future<Output = Result<Vec<L>, StartError>>,
    >(
        &self,
        port: &Port,
        successors: &Successors<A>,
        work: impl Fn(Arc<L>) -> W,
        open: impl Fn(A) -> O,
    ) {
        loop {
            let links = if port.is_holder() {
                self.all()
            } else {
                Vec::new()
            };
            let ours: Vec<W> = links.into_iter().map(&work).collect();
            let successor = tokio::select! {
                successor = successors.next() => successor,
                _ = join(join_all(ours), pending::<()>()) => return,
            };
            match open(successor).await {
                Ok(opened) => self.replace(opened),
                Err(error) => {
                    tracing::error!(
                        adapter = %port.adapter.info.name,
                        %error,
                        "the adapter keeps its earlier links"
                    );
                    let health = &port.adapter.monitor.health;
                    health.note_error(None, error.to_string());
                }
            }
        }
    }
}
