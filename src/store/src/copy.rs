//! Copying a site from one store to another. Every event keeps its cursor, so whatever refers to a
//! cursor stays true.

use std::collections::HashSet;
use std::sync::Arc;

use futures::future::try_join_all;
use futures::stream::{self, StreamExt, TryStreamExt};
use jiff::Timestamp;
use windrose_core::log::store::{
    BlobStore, Expect, Extent, Store, StoreError, StoreFuture, chunk_count, decode,
};
use windrose_core::log::stored::StoredFile;
use windrose_core::log::stored::tables::FILES;
use windrose_core::model::{Channel, Cursor, Entry, Event, Scope};

const AT_ONCE: usize = 512;
const CHUNKS_AT_ONCE: usize = 16;
/// What an event takes beside its content, to judge progress by.
const USUAL_OVERHEAD: u64 = 400;
/// More cursors than any gateway issues in a millisecond.
const CURSORS_A_MILLISECOND: u64 = 1 << 14;
const CURSORS_LEFT_OUT: u64 = 1 << 40;
/// The prefixes of records that describe running gateways, and so are not copied.
const TRANSIENT_PREFIXES: [&str; 4] = ["lease/", "member/", "presence/", "upload/"];

/// An empty store that can be filled with another's events.
pub trait Import: Store {
    /// Adds events, which must follow those of the last call.
    fn put_events(&self, entries: Vec<Entry>) -> StoreFuture<()>;

    /// New events get cursors after `head`.
    fn finish(&self, head: Cursor) -> StoreFuture<()>;
}

/// What a copy has copied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Copied {
    pub events: usize,
    /// See [`copy_files`].
    pub missing_files: usize,
}

/// Copies all events, records and files. Each of the reporters is told the bytes done and the total.
pub async fn copy(
    from: &dyn Store,
    to: &dyn Import,
    event_progress: impl FnMut(u64, u64),
    file_progress: impl FnMut(u64, u64),
) -> Result<Copied, StoreError> {
    // The records are read before the events, so that no record names a cursor beyond them.
    let mut records = from.records(String::new()).await?;
    if let Some(shared) = from.shared() {
        shared.catch_up(Extent::RecordsAndEvents).await?;
    }
    let head = *from.head().borrow();
    let events = copy_events(from, to, head, |_| true, event_progress).await?;
    // A file is entered before its event, so the catalog is read after them.
    records.retain(|record| !record.key.starts_with(FILES.prefix()));
    records.extend(from.records(FILES.prefix().into()).await?);
    let writes = records
        .into_iter()
        .map(|record| (record.key, Some(record.value)));
    write_records(to, writes).await?;
    let missing_files = copy_files(&*from.blobs(), to, file_progress).await?;
    to.finish(head).await?;
    Ok(Copied {
        events,
        missing_files,
    })
}

/// Copies the blobs that a store's catalog names and that it lacks. Returns how many were not to be had, since they have
/// been removed meanwhile or the disk has lost them. Those are taken out of the catalog.
pub async fn copy_files(
    from: &dyn BlobStore,
    to: &dyn Store,
    mut progress: impl FnMut(u64, u64),
) -> Result<usize, StoreError> {
    let blobs = to.blobs();
    let present: HashSet<_> = blobs.list().await?.into_iter().collect();
    let mut files: Vec<StoredFile> = Vec::new();
    for record in to.records(FILES.prefix().into()).await? {
        let undecodable = |cause| StoreError::undecodable_record(&record.key, cause);
        files.push(decode(&record.value).map_err(undecodable)?);
    }
    files.retain(|file| !present.contains(&file.blob));
    let total = files.iter().map(|file| file.size).sum();
    let mut done = 0;
    let mut missing = 0;
    for file in files {
        if !copy_blob(from, &*blobs, file).await? {
            blobs.remove(file.blob).await?;
            to.swap(
                FILES.key(&file.sha256).as_str().into(),
                Expect::Anything,
                None,
            )
            .await?;
            missing += 1;
        }
        done += file.size;
        progress(done, total);
    }
    Ok(missing)
}

/// Tells whether all of it was there.
async fn copy_blob(
    from: &dyn BlobStore,
    to: &dyn BlobStore,
    file: StoredFile,
) -> Result<bool, StoreError> {
    let copy_chunk = async |index: u64| {
        let Some(chunk) = from.read(file.blob, index).await? else {
            return Ok(0);
        };
        let length = chunk.len() as u64;
        to.write(file.blob, index, chunk).await?;
        Ok::<_, StoreError>(length)
    };
    let mut copied = copy_chunk(0).await?;
    if copied > 0 {
        let rest = stream::iter(1..chunk_count(file.size)).map(copy_chunk);
        let lengths: Vec<u64> = rest.buffer_unordered(CHUNKS_AT_ONCE).try_collect().await?;
        copied += lengths.iter().sum::<u64>();
    }
    if copied != file.size {
        return Ok(false);
    }
    to.sync(file.blob).await?;
    Ok(true)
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
    let usage = from.usage().await?;
    let size = usage.bytes - usage.blob_bytes;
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
