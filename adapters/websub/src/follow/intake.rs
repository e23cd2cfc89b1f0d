//! Publishing a feed's news, and holding it while no rule lets the link publish.

use jiff::Timestamp;
use windrose_core::ingest::Refusal;
use windrose_core::model::Channel;

use super::Follower;
use super::bookmark::Bookmark;
use super::error::FollowError;
use super::news::{News, deletion_of};
use crate::Shared;
use crate::document::{self, Deletions, Entry};

/// Once this much waits, later entries are left in the feed.
const MAX_WAITING_BYTES: usize = 2 << 20;
/// The core finds fewer messages by one name, so this only makes sure that deleting ends.
const MAX_EDITS: usize = 1000;
pub(super) const GAP_WARNING: &str =
    "every entry of the feed is new, so older ones may have left it; lower `poll_every`";

/// Publishes or holds the entries that are new, and tells whether there were any. The caller saves
/// the bookmark.
pub(super) async fn take_in(
    follower: &Follower,
    shared: &Shared,
    bookmark: &mut Bookmark,
    entries: Vec<Entry>,
) -> Result<bool, FollowError> {
    let published = publish_waiting(follower, shared, bookmark).await;
    let sizes = bookmark
        .waiting
        .iter()
        .map(|news| news.inbound.content.size());
    if sizes.sum::<usize>() > MAX_WAITING_BYTES {
        published?;
    }
    let mut history = bookmark.history.clone();
    let sort = move || (history.take(entries, Timestamp::now()), history);
    let (mut news, history) = document::run_blocking(sort).await?;
    if bookmark.source.is_none() {
        news.clear();
    }
    let has_news = !news.is_empty();
    let denied = publish(follower, shared, news).await?;
    bookmark.waiting.extend(denied);
    bookmark.history = history;
    Ok(has_news)
}

/// Deletes what the feed has deleted, be it published or held. Call this before a
/// document's entries are taken in.
pub(super) async fn take_in_deletions(
    follower: &Follower,
    shared: &Shared,
    bookmark: &mut Bookmark,
    deleted: Deletions,
) -> Result<(), FollowError> {
    if deleted.is_empty() {
        return Ok(());
    }
    let mut history = bookmark.history.clone();
    let messages = history.take_deletions(deleted.messages);
    let names = history.take_deleted_entries(deleted.entries);
    if messages.is_empty() && names.is_empty() {
        return Ok(());
    }
    let leg = &follower.remote.leg;
    for change in messages.iter().filter_map(|id| deletion_of(leg, *id)) {
        // The core refuses a deletion whose message never came here, and then there is nothing to do.
        if let Err(Refusal::Unavailable(error)) = shared.port.take_in_change(leg, change).await {
            return Err(error.into());
        }
    }
    for change in names.iter().filter_map(|name| deletion_of(leg, *name)) {
        // Each edit of an entry is a message of its own, and one change deletes one.
        for _ in 0..MAX_EDITS {
            match shared.port.take_in_change(leg, change.clone()).await {
                Ok(()) => {}
                Err(Refusal::Unavailable(error)) => return Err(error.into()),
                Err(_) => break,
            }
        }
    }
    let is_deleted = |news: &News| {
        news.message.is_some_and(|id| messages.contains(&id))
            || news.name.is_some_and(|name| names.contains(&name))
    };
    bookmark.waiting.retain(|news| !is_deleted(news));
    let earlier = std::mem::replace(&mut bookmark.history, history);
    if let Err(error) = follower.save(shared, bookmark).await {
        // The next try must save again, or held words would stay in the store.
        bookmark.history = earlier;
        return Err(error.into());
    }
    Ok(shared.port.erase_earlier_bookmarks().await?)
}

/// Fails, with the cause, if any are left.
pub(super) async fn publish_waiting(
    follower: &Follower,
    shared: &Shared,
    bookmark: &mut Bookmark,
) -> Result<(), FollowError> {
    let count = bookmark.waiting.len();
    bookmark.waiting = publish(follower, shared, bookmark.waiting.clone()).await?;
    if bookmark.waiting.len() < count {
        follower.save(shared, bookmark).await?;
    }
    let denial = shared
        .port
        .may_take_in(&follower.remote.leg, &Channel::root())
        .err();
    let warnings = denial.iter().map(ToString::to_string).collect();
    shared.port.set_warnings(&follower.remote.leg, warnings);
    match denial {
        Some(denial) if !bookmark.waiting.is_empty() => Err(FollowError::Denied(denial)),
        _ => Ok(()),
    }
}

/// Gives back what must wait. If only the part of the tree that an entry names is closed, the entry
/// is refused.
async fn publish(
    follower: &Follower,
    shared: &Shared,
    news: Vec<News>,
) -> Result<Vec<News>, FollowError> {
    let leg = &follower.remote.leg;
    let is_open = |path: &Channel| shared.port.may_take_in(leg, path).is_ok();
    let is_link_allowed = is_open(&Channel::root());
    let (offered, denied): (Vec<News>, Vec<News>) = news
        .into_iter()
        .partition(|news| is_link_allowed || is_open(&news.inbound.path));
    // Plain entries share their syncs. One that names another waits for all before it.
    let mut plain = Vec::new();
    for inbound in offered.into_iter().map(|news| news.into_inbound(leg)) {
        if inbound.reference.is_none() {
            plain.push(inbound);
            continue;
        }
        shared
            .port
            .take_in_all(leg, std::mem::take(&mut plain))
            .await?;
        shared.port.take_in_all(leg, vec![inbound]).await?;
    }
    shared.port.take_in_all(leg, plain).await?;
    Ok(denied)
}
