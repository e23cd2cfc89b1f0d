//! `GET /websub/topics/CHANNEL`.

use std::collections::HashSet;

use axum::extract::State;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, HOST, IF_NONE_MATCH, LINK, X_CONTENT_TYPE_OPTIONS};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use windrose_core::control;
use windrose_core::model::{Channel, Digest, Scope};
use windrose_http::{Bearer, Problem, channel_in, path_of};

use crate::atom::{self, FeedUrls};
use crate::{Service, Shared, hub};

pub(crate) const PATH: &str = "/websub/topics";
const MAX_ENTRIES: usize = 50;
/// Older entries are left out once the text has passed this.
const MAX_TEXT_BYTES: usize = 512 * 1024;

impl Shared {
    /// Where a caller reaches the gateway.
    pub(crate) fn base_for(&self, headers: &HeaderMap) -> String {
        let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        self.public_url
            .clone()
            .unwrap_or_else(|| format!("http://{}", host.as_ref().map_or("localhost", Authority::as_str)))
    }
}

pub(crate) fn url_of(base: &str, channel: &Channel) -> String {
    format!("{base}{PATH}/{}", path_of(channel))
}

pub(crate) async fn serve(
    State(service): State<Service>,
    bearer: Bearer,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Response, Problem> {
    let (scope, session) = (Scope::tree(channel_in(&uri, PATH)?), service.port.control().session(bearer.0.clone()));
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
    let (topic, own_hub) = (url_of(&base, channel), format!("{base}{}", hub::PATH));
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
