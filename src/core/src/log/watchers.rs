//! Waking the readers who wait on a channel, and no others.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::model::{Channel, Depth, Scope};

/// The scopes that readers wait on. One is here only while somebody does.
#[derive(Clone, Default)]
pub(crate) struct Watchers(Arc<Mutex<WatchedScopes>>);

/// Both maps are keyed by [`Channel::key`].
#[derive(Default)]
struct WatchedScopes {
    exact: HashMap<String, watch::Sender<()>>,
    trees: HashMap<String, watch::Sender<()>>,
}

impl WatchedScopes {
    fn at(&mut self, depth: Depth) -> &mut HashMap<String, watch::Sender<()>> {
        match depth {
            Depth::Exact => &mut self.exact,
            Depth::Tree => &mut self.trees,
        }
    }
}

impl Watchers {
    /// Call this before reading, so that no event falls between the read and the wait.
    pub(crate) fn watch(&self, scope: &Scope) -> Watch {
        let mut watched = self.0.lock();
        let senders = watched.at(scope.depth);
        let sender = senders.entry(scope.channel.key().to_owned()).or_default();
        Watch {
            watchers: self.clone(),
            scope: scope.clone(),
            news: Some(sender.subscribe()),
        }
    }

    pub(super) fn wake(&self, channel: &Channel) {
        let watched = self.0.lock();
        let above = channel.lineage().filter_map(|key| watched.trees.get(key));
        for sender in above.chain(watched.exact.get(channel.key())) {
            sender.send_replace(());
        }
    }
}

/// One reader's interest in a scope.
pub(crate) struct Watch {
    watchers: Watchers,
    scope: Scope,
    /// It is taken only to be dropped under the lock.
    news: Option<watch::Receiver<()>>,
}

impl Watch {
    /// Completes once the scope has had an event since the watch began, or since this last
    /// completed.
    pub(crate) async fn changed(&mut self) {
        if let Some(news) = &mut self.news {
            // The sender lasts as long as any watch does.
            let _ = news.changed().await;
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut watched = self.watchers.0.lock();
        self.news = None;
        let senders = watched.at(self.scope.depth);
        let key = self.scope.channel.key();
        if senders.get(key).is_some_and(watch::Sender::is_closed) {
            senders.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn an_event_wakes_only_those_whose_scope_covers_it() {
        let watchers = Watchers::default();
        let channel = |name: &str| name.parse::<Channel>().unwrap();
        let scopes = [
            Scope::tree(channel("/")),
            Scope::tree(channel("a")),
            Scope::exact(channel("A/b")),
            Scope::exact(channel("a")),
            Scope::tree(channel("ab")),
        ];
        let mut watches = scopes.each_ref().map(|scope| watchers.watch(scope));
        watchers.wake(&channel("a/b"));
        let woken = watches
            .each_mut()
            .map(|watch| watch.changed().now_or_never().is_some());
        assert_eq!(woken, [true, true, true, false, false]);
    }

    #[test]
    fn a_scope_is_kept_until_its_last_reader_leaves() {
        let watchers = Watchers::default();
        let scope = Scope::tree(Channel::root());
        let first = watchers.watch(&scope);
        let mut second = watchers.watch(&scope);
        drop(first);
        watchers.wake(&scope.channel);
        assert!(second.changed().now_or_never().is_some());
        drop(second);
        assert!(watchers.0.lock().trees.is_empty());
    }
}
