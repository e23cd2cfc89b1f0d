//! Finding events. Their ids need no index, since an id holds its time, and the stream is nearly in that order.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::Semaphore;
use windrose_core::log::store::{Lookup, StoreError};
use windrose_core::model::{Channel, Cursor, Entry, EventId, IndexKey, Scope};

use super::index::Pointer;
use super::log::Log;

/// How far out of order an event can be: by its wait in a queue, and by the gateways' clocks.
const DISORDER: Duration = Duration::from_secs(30);
const PAGE: usize = 256;

/// A search for what is not there reads much, and must not hold up other reads.
static SEARCHES: Semaphore = Semaphore::const_new(4);

pub(super) async fn find(log: &Log, wanted: Lookup) -> Result<Option<Entry>, StoreError> {
    match wanted {
        Lookup::Id(id) => by_id(log, id).await,
        Lookup::Key(channel, key) => by_key(log, channel, &key).await,
    }
}

pub(super) async fn indexed(
    log: &Log,
    key: IndexKey,
    limit: usize,
) -> Result<Vec<Cursor>, StoreError> {
    let pointers = log.index.pointers(key).await?;
    let begin_together = |a: &Pointer, b: &Pointer| a.channel == b.channel && a.after == b.after;
    let mut cursors = Vec::new();
    for group in pointers.chunk_by(begin_together).rev() {
        if cursors.len() >= limit {
            break;
        }
        cursors.extend(follow(log, group).await?);
    }
    cursors.sort_unstable();
    Ok(cursors.split_off(cursors.len().saturating_sub(limit)))
}

pub(super) async fn is_indexed(log: &Log, key: IndexKey) -> Result<bool, StoreError> {
    let mut from = 1;
    while let Some((seq, pointer)) = log.index.next(key, from).await? {
        if !follow(log, pointer.as_slice()).await?.is_empty() {
            return Ok(true);
        }
        from = seq + 1;
    }
    Ok(false)
}

/// Finds the events that are still there, for pointers that begin at one place.
async fn follow(log: &Log, pointers: &[Pointer]) -> Result<Vec<Cursor>, StoreError> {
    let Some(newest) = pointers.iter().max_by_key(|pointer| pointer.event) else {
        return Ok(Vec::new());
    };
    let scopes = [Scope::exact(newest.channel.clone())];
    let is_far =
        |entry: &Entry| millis_of(entry.event.id) > millis_of(newest.event) + DISORDER.as_millis();
    let mut missing: BTreeSet<EventId> = pointers.iter().map(|pointer| pointer.event).collect();
    let mut cursors = Vec::new();
    let mut after = newest.after;
    let mut length = pointers.len().min(PAGE);
    while !missing.is_empty() {
        let page = log.read(&scopes, after, length).await?;
        let found = page
            .entries
            .iter()
            .filter(|entry| missing.remove(&entry.event.id));
        cursors.extend(found.map(|entry| entry.cursor));
        // The entry of a deletion may be stored long after it got its id, so some pages are read in any case.
        if page.entries.is_empty() || (length == PAGE && page.entries.iter().all(is_far)) {
            break;
        }
        after = page.next;
        length = (length * 4).min(PAGE);
    }
    Ok(cursors)
}

async fn by_id(log: &Log, id: EventId) -> Result<Option<Entry>, StoreError> {
    let head = log.readable().await?;
    let last = log.seq_after(head).await? - 1;
    if let Some(recent) = log.recent(id) {
        return Ok(Some(recent));
    }
    let _turn = SEARCHES.acquire().await;
    let everything = log.stream.everything();
    let is_not_older = |entry: &Entry| entry.event.id.as_bytes() >= id.as_bytes();
    let near = log
        .bisect(last, |contents| {
            contents.entries.last().is_some_and(is_not_older)
        })
        .await?;
    let is_far =
        |entry: &Entry| millis_of(entry.event.id).abs_diff(millis_of(id)) > DISORDER.as_millis();
    // The search widens in both directions. The messages in `before..after` need no more reading.
    let mut before = near;
    let mut after = near;
    let mut length = 1;
    while before > 1 || after <= last {
        let later = after..=last.min(after + length - 1);
        let earlier = before.saturating_sub(length).max(1)..=before - 1;
        after = later.end() + 1;
        before = *earlier.start();
        length *= 4;
        for (is_later, range) in [(true, later), (false, earlier)] {
            let (mut from, through) = range.into_inner();
            while from <= through {
                let (messages, looked_through) =
                    log.messages.scan(&everything, from, through, PAGE).await?;
                let entries = log.entries_in(&messages)?;
                if let Some(found) = entries.iter().find(|entry| entry.event.id == id) {
                    return Ok(Some(found.clone()));
                }
                from = looked_through + 1;
                if is_later && entries.last().is_some_and(is_far) {
                    after = last + 1;
                    break;
                } else if !is_later && entries.first().is_some_and(is_far) {
                    before = 1;
                }
            }
        }
    }
    Ok(None)
}

async fn by_key(log: &Log, channel: Channel, key: &str) -> Result<Option<Entry>, StoreError> {
    let _turn = SEARCHES.acquire().await;
    let scope = Scope::exact(channel);
    let mut through = log.readable().await?;
    loop {
        let page = log.newest(&scope, through, PAGE).await?;
        let Some(oldest) = page.first() else {
            return Ok(None);
        };
        through = oldest.cursor.just_before();
        let has_key = |entry: &Entry| entry.event.content.key.as_deref() == Some(key);
        if let Some(found) = page.into_iter().rfind(has_key) {
            return Ok(Some(found));
        }
    }
}

fn millis_of(id: EventId) -> u128 {
    u128::from_be_bytes(*id.as_bytes()) >> 80
}
