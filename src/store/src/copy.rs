//! Copying a site from one store to another. Every event keeps its cursor, so all that names one stays true.

use std::sync::Arc;

use futures::future::try_join_all;
use windrose_core::store::{Answer, Cursor, Entry, Expect, Extent, Store, StoreError};
use windrose_core::{Channel, Scope};

const AT_ONCE: usize = 512;
/// What an event takes beside its content, to judge progress by.
const USUAL_OVERHEAD: u64 = 400;
/// Records of the gateways that run just now.
const PASSING: [&str; 2] = ["lease/", "member/"];

/// An empty store that can be filled with another's events.
pub trait Import: Store {
    /// They follow those of the last call.
    fn put_events(&self, entries: Vec<Entry>) -> Answer<()>;

    /// New events get cursors after `head`.
    fn finish(&self, head: Cursor) -> Answer<()>;
}

/// Returns how many events there were. `progress` is told how much of how much is done.
pub async fn copy(from: &dyn Store, to: &dyn Import, mut progress: impl FnMut(u64, u64)) -> Result<usize, StoreError> {
    // Before the events, so that no record names a cursor beyond them.
    let mut records = from.records(String::new()).await?;
    records.retain(|record| !PASSING.iter().any(|prefix| record.key.starts_with(prefix)));
    if let Some(shared) = from.shared() {
        shared.catch_up(Extent::RecordsAndEvents).await?;
    }
    let (everything, size): (Arc<[Scope]>, _) = ([Scope::tree(Channel::root())].into(), from.usage().await?.bytes);
    let (head, mut after, mut count, mut bytes) = (*from.head().borrow(), Cursor::START, 0, 0);
    while after < head {
        let mut page = from.read(Arc::clone(&everything), after, AT_ONCE).await?;
        page.entries.retain(|entry| entry.cursor <= head);
        bytes += page.entries.iter().map(|entry| entry.event.content.size() as u64 + USUAL_OVERHEAD).sum::<u64>();
        (after, count) = (page.next, count + page.entries.len());
        to.put_events(page.entries).await?;
        progress(bytes.min(size - size / 100), size);
    }
    for group in records.chunks(AT_ONCE) {
        try_join_all(group.iter().map(|it| to.swap(it.key.clone(), Expect::Anything, Some(it.value.clone())))).await?;
    }
    to.finish(head).await?;
    progress(size, size);
    Ok(count)
}
