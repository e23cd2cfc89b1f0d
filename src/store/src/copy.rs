//! Copying a site from one store to another. Every event keeps its cursor, so all that names one
//! stays true.

use std::sync::Arc;

use futures::future::try_join_all;
use jiff::Timestamp;
use windrose_core::log::store::{Expect, Extent, Store, StoreError, StoreFuture};
use windrose_core::model::{Channel, Cursor, Entry, Scope};

const AT_ONCE: usize = 512;
/// What an event takes beside its content, to judge progress by.
const USUAL_OVERHEAD: u64 = 400;
/// More than any gateway issues.
const CURSORS_A_MILLISECOND: u64 = 1 << 14;
const CURSORS_LEFT_OUT: u64 = 1 << 40;
/// Records of the gateways that run just now.
const PASSING: [&str; 2] = ["lease/", "member/"];

/// An empty store that can be filled with another's events.
pub trait Import: Store {
    /// They follow those of the last call.
    fn put_events(&self, entries: Vec<Entry>) -> StoreFuture<()>;

    /// New events get cursors after `head`.
    fn finish(&self, head: Cursor) -> StoreFuture<()>;
}

/// Returns how many events there were. `progress` is told how much of how much is done.
pub async fn copy(
    from: &dyn Store,
    to: &dyn Import,
    progress: impl FnMut(u64, u64),
) -> Result<usize, StoreError> {
    // These are read before the events, so that no record names a cursor beyond them.
    let records = from.records(String::new()).await?;
    if let Some(shared) = from.shared() {
        shared.catch_up(Extent::RecordsAndEvents).await?;
    }
    let head = *from.head().borrow();
    let count = copy_events(from, to, head, progress).await?;
    write_records(
        to,
        records
            .into_iter()
            .map(|record| (record.key, Some(record.value))),
    )
    .await?;
    to.finish(head).await?;
    Ok(count)
}

/// Copies those up to `head`, and returns how many there were.
pub async fn copy_events(
    from: &dyn Store,
    to: &dyn Import,
    head: Cursor,
    mut progress: impl FnMut(u64, u64),
) -> Result<usize, StoreError> {
    let everything: Arc<[Scope]> = [Scope::tree(Channel::root())].into();
    let size = from.usage().await?.bytes;
    let (mut after, mut count, mut bytes) = (Cursor::START, 0, 0);
    while after < head {
        let mut page = from.read(Arc::clone(&everything), after, AT_ONCE).await?;
        page.entries.retain(|entry| entry.cursor <= head);
        bytes += page
            .entries
            .iter()
            .map(|entry| entry.event.content.size() as u64 + USUAL_OVERHEAD)
            .sum::<u64>();
        count += page.entries.len();
        after = page.next;
        to.put_events(page.entries).await?;
        progress(bytes.min(size - size / 100), size);
    }
    progress(size, size);
    Ok(count)
}

/// Sets each record, or deletes it for `None`. Those of running gateways are left out.
pub async fn write_records(
    to: &dyn Import,
    records: impl IntoIterator<Item = (String, Option<Vec<u8>>)>,
) -> Result<(), StoreError> {
    let mut lasting = records
        .into_iter()
        .filter(|(key, _)| !PASSING.iter().any(|prefix| key.starts_with(prefix)));
    loop {
        let group = lasting
            .by_ref()
            .take(AT_ONCE)
            .map(|(key, value)| to.swap(key, Expect::Anything, value));
        if try_join_all(group).await?.is_empty() {
            return Ok(());
        }
    }
}

/// Where a restored store goes on. Clients may hold cursors from after the backup, or from an
/// earlier restore of it, and none of those may be issued again.
pub fn head_after_restore(head: Cursor, now: Timestamp) -> Cursor {
    let by_clock = now.as_millisecond().unsigned_abs() * CURSORS_A_MILLISECOND;
    let position = if by_clock > head.position() {
        by_clock
    } else {
        head.position() + CURSORS_LEFT_OUT
    };
    Cursor::from_position(position)
}
