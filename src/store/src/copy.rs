//! Copying a site from one store to another. Every event keeps its cursor, so whatever refers to a
//! cursor stays true.

use std::sync::Arc;

use futures::future::try_join_all;
use jiff::Timestamp;
use windrose_core::log::store::{Expect, Extent, Store, StoreError, StoreFuture};
use windrose_core::model::{Channel, Cursor, Entry, Event, Scope};

const AT_ONCE: usize = 512;
/// What an event takes beside its content, to judge progress by.
const USUAL_OVERHEAD: u64 = 400;
/// More cursors than any gateway issues in a millisecond.
const CURSORS_A_MILLISECOND: u64 = 1 << 14;
const CURSORS_LEFT_OUT: u64 = 1 << 40;
/// The prefixes of records that describe running gateways, and so are not copied.
const TRANSIENT_PREFIXES: [&str; 2] = ["lease/", "member/"];

/// An empty store that can be filled with another's events.
pub trait Import: Store {
    /// Adds events, which must follow those of the last call.
    fn put_events(&self, entries: Vec<Entry>) -> StoreFuture<()>;

    /// New events get cursors after `head`.
    fn finish(&self, head: Cursor) -> StoreFuture<()>;
}

/// Copies all events and records, and returns the number of events. `progress` is told the bytes
/// done and the total.
pub async fn copy(
    from: &dyn Store,
    to: &dyn Import,
    progress: impl FnMut(u64, u64),
) -> Result<usize, StoreError> {
    // The records are read before the events, so that no record names a cursor beyond them.
    let records = from.records(String::new()).await?;
    if let Some(shared) = from.shared() {
        shared.catch_up(Extent::RecordsAndEvents).await?;
    }
    let head = *from.head().borrow();
    let count = copy_events(from, to, head, |_| true, progress).await?;
    let writes = records
        .into_iter()
        .map(|record| (record.key, Some(record.value)));
    write_records(to, writes).await?;
    to.finish(head).await?;
    Ok(count)
}

/// Copies the wanted events up to `head`, and returns how many there were.
pub async fn copy_events(
    from: &dyn Store,
    to: &dyn Import,
    head: Cursor,
    is_wanted: impl Fn(&Event) -> bool,
    mut progress: impl FnMut(u64, u64),
) -> Result<usize, StoreError> {
    let everything: Arc<[Scope]> = [Scope::tree(Channel::root())].into();
    let size = from.usage().await?.bytes;
    let mut after = Cursor::START;
    let mut count = 0;
    let mut bytes = 0;
    while after < head {
        let mut page = from.read(Arc::clone(&everything), after, AT_ONCE).await?;
        page.entries
            .retain(|entry| entry.cursor <= head && is_wanted(&entry.event));
        for entry in &page.entries {
            bytes += entry.event.content.size() as u64 + USUAL_OVERHEAD;
        }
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
    let is_transient = |key: &str| {
        TRANSIENT_PREFIXES
            .iter()
            .any(|prefix| key.starts_with(prefix))
    };
    let mut lasting = records.into_iter().filter(|(key, _)| !is_transient(key));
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

/// Returns the cursor after which a restored store continues. Clients may hold cursors from after
/// the backup, or from an earlier restore of it, and none of those may be issued again.
pub fn head_after_restore(head: Cursor, now: Timestamp) -> Cursor {
    let by_clock = now.as_millisecond().unsigned_abs() * CURSORS_A_MILLISECOND;
    let position = if by_clock > head.position() {
        by_clock
    } else {
        head.position() + CURSORS_LEFT_OUT
    };
    Cursor::from_position(position)
}
