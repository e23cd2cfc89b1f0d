//! Publishing a feed's news, and holding it while no rule lets the link publish.

use jiff::Timestamp;
use windrose_core::ingest::Inbound;
use windrose_core::model::Channel;

use super::Follower;
use super::bookmark::Bookmark;
use super::error::FollowError;
use crate::Shared;
use crate::document::{self, Entry};

/// Once this much waits, later entries are left in the feed.
const MAX_WAITING_BYTES: usize = 2 << 20;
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
        .map(|inbound| inbound.content.size());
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
    news: Vec<Inbound>,
) -> Result<Vec<Inbound>, FollowError> {
    let is_open = |path: &Channel| shared.port.may_take_in(&follower.remote.leg, path).is_ok();
    let is_link_allowed = is_open(&Channel::root());
    let (offered, denied) = news
        .into_iter()
        .partition(|inbound| is_link_allowed || is_open(&inbound.path));
    shared
        .port
        .take_in_all(&follower.remote.leg, offered)
        .await?;
    Ok(denied)
}
