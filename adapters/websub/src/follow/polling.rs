//! Fetching a link's feed, and finding its hub.

use axum::http::header::{ACCEPT, IF_MODIFIED_SINCE, IF_NONE_MATCH};
use axum::http::{Method, StatusCode};
use jiff::Timestamp;
use url::Url;
use windrose_core::model::Payload;
use windrose_http::Redirects;

use super::Follower;
use super::bookmark::Source;
use super::error::FollowError;
use super::intake::{GAP_WARNING, take_in, take_in_deletions};
use super::subscribe::subscribe;
use crate::Shared;
use crate::document::{self, Document, Entry, Links, MAX_DOCUMENT_BYTES, MAX_ENTRIES};

const ACCEPTED_TYPES: &str =
    "application/atom+xml, application/rss+xml, application/feed+json, */*;q=0.5";

const MAX_OLDER_PAGES: usize = 20;

struct Fetched {
    source: Source,
    /// This is the URL that answered, after any redirects.
    url: Url,
    document: Document,
}

pub(super) async fn poll(follower: &Follower, shared: &Shared) -> Result<(), FollowError> {
    let (known, must_discover) = {
        let mut bookmark = follower.bookmark(shared).await;
        bookmark.schedule.polling();
        let is_of_format_1 = bookmark.history.is_of_format_1();
        (
            bookmark.source.clone(),
            is_of_format_1 || bookmark.schedule.must_discover(Timestamp::now()),
        )
    };
    let polled = if must_discover { None } else { known.as_ref() };
    let fetched = match polled {
        Some(source) => fetch(follower, shared, source.url.parse()?, polled).await?,
        None => rediscover(follower, shared, known.as_ref()).await?,
    };
    let Some(Fetched {
        source,
        url,
        document,
    }) = fetched
    else {
        return Ok(());
    };
    let chosen =
        |written: &Option<String>| written.as_ref().and_then(|url| url.parse::<Url>().ok());
    let links = Links {
        hubs: chosen(&follower.settings.hub).into_iter().collect(),
        topic: chosen(&follower.settings.topic),
        ..Links::default()
    };
    let Links { hubs, topic, .. } = links.or(document.links.clone());
    let needs_feed = match &known {
        Some(known) => known.is_feed,
        None => hubs.is_empty(),
    };
    if needs_feed && !source.is_feed {
        return Err(FollowError::NoFeed);
    }

    let listed = document.entries.len();
    let deleted = document.deleted.clone();
    let (entries, has_gap) = with_older_entries(follower, shared, &url, document).await?;
    let mut bookmark = follower.bookmark(shared).await;
    take_in_deletions(follower, shared, &mut bookmark, deleted).await?;
    // Entries of another kind of document were never seen, and are no news for that.
    if let Some(known) = &bookmark.source
        && known.is_feed != source.is_feed
    {
        bookmark.source = None;
    }
    let was_of_format_1 = bookmark.history.is_of_format_1();
    // A page that reads differently than it did in format 1 is no news if its server says so.
    let has_validator = source.etag.is_some() || source.modified.is_some();
    if was_of_format_1
        && !source.is_feed
        && has_validator
        && bookmark.source.as_ref() == Some(&source)
    {
        bookmark.source = None;
    }
    bookmark.history.note_poll(Timestamp::now());
    let has_news = take_in(follower, shared, &mut bookmark, entries).await?;
    if has_gap {
        shared
            .port
            .report_gap(Some(&follower.remote.leg), GAP_WARNING);
    }
    bookmark.history.listed = listed;
    bookmark.schedule.is_hub_silent |= has_news;
    let base = if hubs.is_empty() {
        None
    } else {
        shared.public_url.as_ref()
    };
    if polled.is_none() {
        match base {
            Some(_) => bookmark.schedule.asking(Timestamp::now()),
            None => bookmark.schedule.found_no_hub(Timestamp::now()),
        }
    }
    let is_new_source = bookmark.source.as_ref() != Some(&source);
    bookmark.source = Some(source);
    if is_new_source || has_news || was_of_format_1 {
        follower.save(shared, &bookmark).await?;
    }
    drop(bookmark);
    if polled.is_none()
        && let Some(base) = base
    {
        subscribe(follower, shared, base, &hubs, &topic.unwrap_or(url)).await;
    }
    Ok(())
}

/// Follows `rel="next"` back to an entry that is known. Also tells whether it found none.
async fn with_older_entries(
    follower: &Follower,
    shared: &Shared,
    url: &Url,
    document: Document,
) -> Result<(Vec<Entry>, bool), FollowError> {
    let mut entries = document.entries;
    let mut links = document.links;
    for _ in 0..MAX_OLDER_PAGES {
        let history = {
            let bookmark = follower.bookmark(shared).await;
            bookmark.source.as_ref().map(|_| bookmark.history.clone())
        };
        let look = move || {
            let may_have_missed = history.is_some_and(|history| history.may_have_missed(&entries));
            (may_have_missed, entries)
        };
        let (may_have_missed, same) = document::run_blocking(look).await?;
        entries = same;
        let next = match links.next {
            Some(next) if may_have_missed && entries.len() < MAX_ENTRIES => next,
            _ => return Ok((entries, may_have_missed)),
        };
        let Ok(Some(older)) = fetch_after(follower, shared, next, None, Some(url)).await else {
            break;
        };
        if !older.document.is_feed {
            break;
        }
        entries.extend(older.document.entries);
        links = older.document.links;
    }
    Ok((entries, true))
}

/// A page that fails does not stop the feed that it once named.
async fn rediscover(
    follower: &Follower,
    shared: &Shared,
    known: Option<&Source>,
) -> Result<Option<Fetched>, FollowError> {
    let found = discover(follower, shared).await;
    let is_lost = match &found {
        Ok(Some(found)) => !found.source.is_feed,
        Ok(None) => false,
        Err(error) => error.retry_after().is_none(),
    };
    if is_lost
        && let Some(known) = known
        && known.is_feed
        && known.url != follower.remote.url.as_str()
    {
        return fetch(follower, shared, known.url.parse()?, None).await;
    }
    found
}

/// A page leads to its feed, whose own links count before the page's.
async fn discover(follower: &Follower, shared: &Shared) -> Result<Option<Fetched>, FollowError> {
    let Some(page) = fetch(follower, shared, follower.remote.url.clone(), None).await? else {
        return Ok(None);
    };
    let Links { feed, topic, .. } = page.document.links.clone();
    let next = match feed.or(topic) {
        Some(next) if !page.source.is_feed && next != page.url => next,
        _ => return Ok(Some(page)),
    };
    let Some(mut found) = fetch(follower, shared, next, None).await? else {
        return Ok(None);
    };
    if found.document.links.hubs.is_empty() {
        found.document.links = page.document.links;
    }
    Ok(Some(found))
}

/// Returns `None` if it is as `known`.
async fn fetch(
    follower: &Follower,
    shared: &Shared,
    url: Url,
    known: Option<&Source>,
) -> Result<Option<Fetched>, FollowError> {
    fetch_after(follower, shared, url, known, None).await
}

async fn fetch_after(
    follower: &Follower,
    shared: &Shared,
    url: Url,
    known: Option<&Source>,
    first_page: Option<&Url>,
) -> Result<Option<Fetched>, FollowError> {
    let mut headers = Vec::new();
    if let Some(known) = known {
        headers.push((IF_NONE_MATCH, known.etag.as_deref()));
        headers.push((IF_MODIFIED_SINCE, known.modified.as_deref()));
    }
    headers.push((ACCEPT, Some(ACCEPTED_TYPES)));
    let headers = follower.headers_for(&url, headers);
    let client = shared.client.following(Redirects::All);
    let answer = client
        .send(
            Method::GET,
            url.clone(),
            headers,
            Vec::new(),
            MAX_DOCUMENT_BYTES,
        )
        .await;
    let answer = answer.map_err(FollowError::Fetch)?;
    if [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&answer.status) {
        *follower.authorization.lock() = follower.settings.authorization().await?;
    }
    match answer.status {
        StatusCode::OK => {}
        StatusCode::NOT_MODIFIED if known.is_some() => return Ok(None),
        status => {
            return Err(FollowError::Status {
                status,
                retry_after: answer.retry_after(),
            });
        }
    }
    let header = |name: &str| answer.header(name).map(str::to_owned);
    let etag = header("etag");
    let modified = header("last-modified");
    let media_type = header("content-type");
    let served = Payload {
        media_type: media_type.unwrap_or_default(),
        bytes: answer.body?,
    };
    let earlier = [&follower.remote.url]
        .into_iter()
        .chain(first_page)
        .cloned()
        .collect();
    let mut document = document::read(served, answer.url.clone(), earlier).await?;
    document.links = Links::in_headers(&answer.headers, &answer.url).or(document.links);
    Ok(Some(Fetched {
        source: Source {
            url: url.into(),
            is_feed: document.is_feed,
            etag,
            modified,
        },
        url: answer.url,
        document,
    }))
}
