//! `GET /websub/topics/CHANNEL`.

use std::collections::HashSet;

use axum::extract::State;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH, LINK, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use windrose_core::control;
use windrose_core::format::atom;
use windrose_core::model::{Digest, Scope};
use windrose_http::{Bearer, Problem, channel_in};

use crate::Service;
use crate::own_feed::{self, FeedUrls};
use crate::urls;

const MAX_ENTRIES: usize = 50;
/// Older entries are left out once the text has passed this.
const MAX_TEXT_BYTES: usize = 512 * 1024;

pub(crate) async fn serve(
    State(service): State<Service>,
    bearer: Bearer,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let scope = Scope::tree(channel_in(&uri, urls::TOPICS)?);
    let session = service.port.control().session(bearer.0.clone());
    let latest = control::history::latest(&session, &scope, None, MAX_ENTRIES)
        .await
        .map_err(|error| bearer.refused(error))?;
    let mut shown = HashSet::new();
    let mut bytes = 0;
    let mut events = Vec::new();
    for event in latest.into_iter().rev() {
        if bytes >= MAX_TEXT_BYTES {
            break;
        }
        if shown.insert(atom::item_id(&event)) {
            bytes += event.content.body().len();
            events.push(event);
        }
    }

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
    let feed = own_feed::write(&feed_urls, channel, &events);

    let tag = format!("\"{}\"", Digest::of(&[feed.as_bytes()]));
    let mut known = headers
        .get_all(IF_NONE_MATCH)
        .into_iter()
        .flat_map(|line| line.to_str().unwrap_or_default().split(','));
    let is_known = known.any(|known| [&tag, "*"].contains(&known.trim().trim_start_matches("W/")));
    let about = [
        (ETAG, tag),
        (LINK, feed_urls.link_header()),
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
