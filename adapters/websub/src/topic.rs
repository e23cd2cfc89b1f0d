//! `GET /websub/topics/CHANNEL`.

use std::collections::HashSet;

use axum::extract::State;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH, LINK, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use windrose_core::control::{ControlError, Session, history, messages};
use windrose_core::delivery::Rendition;
use windrose_core::format::atom;
use windrose_core::model::{Attachment, Digest, Scope};
use windrose_http::{Bearer, Problem, channel_in};

use crate::Service;
use crate::own_feed::{self, FeedUrls};
use crate::urls;

const MAX_ENTRIES: usize = 50;
/// Older entries are left out once the texts and the URLs of files have passed this.
const MAX_TEXT_BYTES: usize = 512 * 1024;

pub(crate) async fn serve(
    State(service): State<Service>,
    bearer: Bearer,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let scope = Scope::tree(channel_in(&uri, urls::TOPICS)?);
    let session = service.port.control().session(bearer.0.clone());
    let newest = newest_entries(&session, &scope)
        .await
        .map_err(|error| bearer.refused(error))?;
    let entries: Vec<_> = newest
        .iter()
        .map(|it| own_feed::entry_of(&it.event, it.relations.as_deref()))
        .collect();

    let base = service.base_for(&headers);
    let channel = &scope.channel;
    let topic = urls::topic_url(&base, channel);
    let own_hub = format!("{base}{}", urls::HUB);
    let hubs = service.other_hubs.all();
    let others = hubs
        .iter()
        .filter(|hub| hub.leg.channels().contains(channel))
        .map(|hub| hub.url.as_str());
    let feed_urls = FeedUrls {
        topic: &topic,
        hubs: [own_hub.as_str()].into_iter().chain(others).collect(),
    };
    let feed = own_feed::write(&feed_urls, channel, &entries);

    let tag = format!("\"{}\"", Digest::of(&[feed.as_bytes()]));
    let mut known = headers
        .get_all(IF_NONE_MATCH)
        .into_iter()
        .flat_map(|line| line.to_str().unwrap_or_default().split(','));
    let is_known = known.any(|known| [&tag, "*"].contains(&known.trim().trim_start_matches("W/")));
    let about = [
        (ETAG, tag),
        (LINK, feed_urls.link_header()),
        // Its enclosures have URLs that are this reader's alone.
        (CACHE_CONTROL, "private, no-cache".into()),
    ];
    let body = (
        [
            (CONTENT_TYPE, own_feed::MEDIA_TYPE),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ],
        feed,
    );
    if is_known {
        return Ok((about, StatusCode::NOT_MODIFIED).into_response());
    }
    Ok((about, body).into_response())
}

/// Gives the last word on each message and on each key, the newest first. That may be a deletion.
async fn newest_entries(session: &Session, scope: &Scope) -> Result<Vec<Rendition>, ControlError> {
    let mut seen_items = HashSet::new();
    let mut seen_messages = HashSet::new();
    let mut bytes = 0;
    let mut renditions = Vec::new();
    for entry in history::latest_with_deletions(session, scope, MAX_ENTRIES).await? {
        if bytes >= MAX_TEXT_BYTES {
            break;
        }
        let is_new_item = seen_items.insert(atom::item_id(&entry.event));
        let is_new_message = seen_messages.insert(entry.event.message_id());
        // A gateway that follows the feed must hear of a deletion even if its key is in use again.
        let is_deletion = !entry.event.has_words();
        if is_deletion || (is_new_item && is_new_message) {
            let content = &entry.event.content;
            let urls = content.attachments.iter().filter_map(Attachment::url);
            bytes += content.body().len() + urls.map(str::len).sum::<usize>();
            renditions.push(messages::render(session, &entry, own_feed::ABILITIES).await?);
        }
    }
    Ok(renditions)
}
