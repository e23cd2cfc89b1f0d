//! `GET /websub/topics/CHANNEL`.

use std::collections::HashSet;

use axum::extract::State;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH, LINK, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use windrose_core::control;
use windrose_core::model::{Digest, Scope};
use windrose_http::{Bearer, Problem, channel_in};

use crate::Service;
use crate::atom::{self, FeedUrls};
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
    let (scope, session) =
        (Scope::tree(channel_in(&uri, urls::TOPICS)?), service.port.control().session(bearer.0.clone()));
    let latest =
        control::history::latest(&session, &scope, None, MAX_ENTRIES).await.map_err(|error| bearer.refused(error))?;
    let (mut shown, mut bytes) = (HashSet::new(), 0);
    let standing = latest.into_iter().rev().filter(|event| shown.insert(atom::id_of(event)));
    let events: Vec<_> = standing
        .take_while(|event| {
            let has_room = bytes < MAX_TEXT_BYTES;
            bytes += event.content.body().len();
            has_room
        })
        .collect();

    let (base, channel) = (service.base_for(&headers), &scope.channel);
    let (topic, own_hub) = (urls::topic_url(&base, channel), format!("{base}{}", urls::HUB));
    let hubs = service.other_hubs.all();
    let others = hubs.iter().filter(|hub| hub.leg.channels().contains(channel)).map(|hub| hub.url.as_str());
    let place = FeedUrls { topic: &topic, hubs: [own_hub.as_str()].into_iter().chain(others).collect() };
    let feed = atom::feed(&place, channel, &events);

    let tag = format!("\"{}\"", Digest::of(&[feed.as_bytes()]));
    let mut known =
        headers.get_all(IF_NONE_MATCH).into_iter().flat_map(|line| line.to_str().unwrap_or_default().split(','));
    let is_known = known.any(|known| [&tag, "*"].contains(&known.trim().trim_start_matches("W/")));
    let about = [(ETAG, tag), (LINK, place.link_header()), (CACHE_CONTROL, "private, no-cache".into())];
    let body = ([(CONTENT_TYPE, atom::MEDIA_TYPE), (X_CONTENT_TYPE_OPTIONS, "nosniff")], feed);
    Ok((about, if is_known { Err(StatusCode::NOT_MODIFIED) } else { Ok(body) }).into_response())
}
