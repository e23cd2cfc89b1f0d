//! The requests that a callback gets. None follows a redirect.

use std::sync::Arc;

use axum::body::Bytes;
use axum::http::header::{CONTENT_TYPE, LINK};
use axum::http::{HeaderMap, HeaderName, Method, StatusCode};
use url::Url;
use windrose_core::delivery::{Outcome, Parcel};
use windrose_core::model::{Address, Event, NoticeKind, SubscriptionChange};
use windrose_http::{HttpResponse, Redirects, RequestError, outcome_of};

use super::callbacks::Callback;
use crate::own_feed::{self, FeedUrls};
use crate::{SHORT_ANSWER_BYTES, Shared, signature};

/// Wraps an event's payload, so that all subscribers share one copy of the document.
struct Relayed(Arc<Event>);

impl AsRef<[u8]> for Relayed {
    fn as_ref(&self) -> &[u8] {
        self.0
            .content
            .payload
            .as_ref()
            .map_or(&[], |document| &document.bytes)
    }
}

pub(crate) async fn deliver(shared: &Shared, outlet: &Address, parcel: &Parcel) -> Outcome {
    let Parcel {
        event,
        cursor,
        interest,
        relations,
        ..
    } = parcel;
    let Some(callback) = shared.hub.callbacks.get(outlet) else {
        // Word that a subscription has ended may come after its callback has been forgotten.
        let why = "its callback is not known; have it subscribe again";
        return if interest.is_some() {
            Outcome::Broken(why.into())
        } else {
            Outcome::Done
        };
    };
    let Some(interest) = interest else {
        let is_over = matches!(
            event.notice_kind(),
            Some(NoticeKind::Change {
                turn: SubscriptionChange::Ended | SubscriptionChange::Deleted { .. },
                ..
            })
        );
        if !is_over || *cursor <= callback.asked {
            return Outcome::Done;
        }
        let answer = deny(shared, &callback, "an owner or the rules have ended it").await;
        return match outcome_of(answer.as_ref()) {
            again @ (Outcome::Retry(_) | Outcome::RetryAfter(..)) => again,
            _ => Box::pin(end(shared, &callback)).await,
        };
    };
    let feed_urls = FeedUrls {
        topic: &callback.topic,
        hubs: vec![&callback.hub],
    };
    let (media_type, bytes) = match &event.content.payload {
        Some(document) if interest.delivery_options.takes_relayed => {
            let bytes = Bytes::from_owner(Relayed(Arc::clone(event)));
            (document.media_type.clone(), bytes)
        }
        _ => {
            let write = || {
                let entry = own_feed::entry_of(event, relations.as_deref());
                Bytes::from(own_feed::write(&feed_urls, &interest.channel, &[entry]))
            };
            let form = format!("{} {} {}", callback.topic, callback.hub, interest.channel);
            let feed = Arc::unwrap_or_clone(parcel.encode_once(&form, write));
            (own_feed::MEDIA_TYPE.into(), feed)
        }
    };
    let mut headers = vec![(CONTENT_TYPE, media_type), (LINK, feed_urls.link_header())];
    if let Some(secret) = &callback.secret {
        headers.push((
            HeaderName::from_static(signature::HEADER),
            shared.settings.signature.sign(secret, &bytes),
        ));
    }
    let headers = headers
        .into_iter()
        .filter_map(|(name, value)| Some((name, value.try_into().ok()?)))
        .collect();
    match call(shared, Method::POST, url_of(&callback), headers, bytes).await {
        Ok(HttpResponse {
            status: StatusCode::GONE,
            ..
        }) => Box::pin(end(shared, &callback)).await,
        answer => outcome_of(answer.as_ref()),
    }
}

pub(super) async fn deny(
    shared: &Shared,
    callback: &Callback,
    reason: &str,
) -> Result<HttpResponse, RequestError> {
    ask(shared, callback, "denied", &[("hub.reason", reason)]).await
}

/// The callback's own query stays, whatever names it holds.
pub(super) async fn ask(
    shared: &Shared,
    callback: &Callback,
    mode: &str,
    fields: &[(&str, &str)],
) -> Result<HttpResponse, RequestError> {
    let url = url_of(callback).map(|mut url| {
        url.query_pairs_mut()
            .append_pair("hub.mode", mode)
            .append_pair("hub.topic", &callback.topic)
            .extend_pairs(fields);
        url
    });
    call(shared, Method::GET, url, HeaderMap::new(), Bytes::new()).await
}

/// Ends the subscription, unless the callback has subscribed again meanwhile.
async fn end(shared: &Shared, callback: &Arc<Callback>) -> Outcome {
    let callbacks = &shared.hub.callbacks;
    let outlet = &callback.outlet;
    let _guard = callbacks.lock(outlet).await;
    if callbacks
        .get(outlet)
        .is_some_and(|newest| Arc::ptr_eq(&newest, callback))
        && let Err(error) = callbacks.end(&shared.port, outlet).await
    {
        return Outcome::Retry(error.to_string());
    }
    Outcome::Done
}

fn url_of(callback: &Callback) -> Result<Url, RequestError> {
    Url::parse(&callback.url).map_err(|error| RequestError::Unreachable(error.to_string()))
}

async fn call(
    shared: &Shared,
    method: Method,
    url: Result<Url, RequestError>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<HttpResponse, RequestError> {
    shared
        .client
        .following(Redirects::None)
        .send(method, url?, headers, body, SHORT_ANSWER_BYTES)
        .await
}
