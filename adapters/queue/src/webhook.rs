//! Endpoints that are URLs. Each post is signed as the Standard Webhooks specification says.

use std::sync::Arc;

use aws_lc_rs::hmac;
use axum::body::Bytes;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::{Value, json};
use url::Url;
use windrose_core::control;
use windrose_core::delivery::{Outcome, Parcel};
use windrose_core::model::{Address, Challenge, Entry, Event};
use windrose_core::policy::{Caller, EndpointError, ParsedEndpoint};
use windrose_http::{EventView, HttpResponse, Outbound, RequestError, outcome_of};

use crate::cloudevents::{self, CONFIRMATION, Mode};
use crate::{Shared, zaqar};

const ZAQAR: &str = zaqar::URL_FRAGMENT;
const STRUCTURED: &str = "cloudevents";
const BINARY: &str = "cloudevents-binary";
const ID: HeaderName = HeaderName::from_static("webhook-id");
const TIMESTAMP: HeaderName = HeaderName::from_static("webhook-timestamp");
const SIGNATURE: HeaderName = HeaderName::from_static("webhook-signature");
const REQUEST_ORIGIN: HeaderName = HeaderName::from_static("webhook-request-origin");
const MAX_ANSWER_BYTES: usize = 16 * 1024;

/// The fragment, which is never sent, chooses the form of the posts.
pub(crate) fn parse(name: &str) -> Result<ParsedEndpoint, EndpointError> {
    // This scheme has no default port to leave out.
    let url = match Url::parse(&format!("web:{name}")) {
        Ok(url) if url.has_host() && Url::parse(&format!("http:{name}")).is_ok() => url,
        _ => {
            return Err(EndpointError::malformed(
                "write a webhook as https://HOST/PATH",
            ));
        }
    };
    if !url.username().is_empty() || url.password().is_some() {
        return Err(EndpointError::malformed(
            "a webhook's URL may hold no password; check each post's signature",
        ));
    }
    if !matches!(url.fragment(), None | Some(ZAQAR | STRUCTURED | BINARY)) {
        return Err(EndpointError::malformed(
            "end the URL in #cloudevents, #cloudevents-binary or #zaqar, or with no #",
        ));
    }
    let after_scheme = &url[url::Position::AfterScheme..][1..];
    Ok(ParsedEndpoint {
        // A subscription of Zaqar's has options of its own.
        shares_encodings: url.fragment() != Some(ZAQAR),
        ..ParsedEndpoint::plain(after_scheme)
    })
}

pub(crate) fn vet(guarded: &Outbound, address: &Address) -> Result<(), EndpointError> {
    let url = Url::parse(address.as_str()).map_err(EndpointError::refused)?;
    guarded.check(&url).map_err(EndpointError::refused)
}

pub(crate) async fn deliver(shared: &Shared, address: &Address, parcel: &Parcel) -> Outcome {
    let Parcel {
        event, interest, ..
    } = parcel;
    let Ok(url) = Url::parse(address.as_str()) else {
        return Outcome::Undeliverable("this is not a URL".into());
    };
    // Standard Webhooks asks for a longer secret than one mark.
    let secret = ["webhook", "webhook, second half"]
        .map(|part| *shared.signing_key.mark(part, address.as_str()).as_bytes())
        .concat();
    if let Some(challenge) = Challenge::asked_by(event) {
        // The rare steps are boxed, since thousands of deliveries may be under way.
        return Box::pin(ask_for_consent(shared, url, event, &secret, challenge)).await;
    }
    let request = request_for(shared, url.fragment(), parcel);
    match post(shared, url, event, &secret, request).await {
        Ok(HttpResponse {
            status: StatusCode::GONE,
            ..
        }) => match Box::pin(shared.port.close_outlet(address)).await {
            // With its subscription gone, the event is not tried again.
            Ok(()) if interest.is_some() => {
                Outcome::Retry("it answered 410, so its subscriptions have ended".into())
            }
            Ok(()) => Outcome::Done,
            Err(error) => Outcome::Retry(error.to_string()),
        },
        answer => outcome_of(answer.as_ref()),
    }
}

fn request_for(shared: &Shared, fragment: Option<&str>, parcel: &Parcel) -> (HeaderMap, Bytes) {
    let Parcel {
        event,
        cursor,
        interest,
        ..
    } = parcel;
    if fragment == Some(ZAQAR) {
        let options = interest
            .as_ref()
            .map(|it| zaqar::options_of(shared, &it.channel, it.subscription));
        let (headers, body) = options
            .unwrap_or_default()
            .apply(&zaqar::notification(event));
        return (headers, body.into());
    }
    let write = || {
        let (headers, body) = match fragment {
            Some(STRUCTURED) => cloudevents::write(event, Mode::Structured),
            Some(BINARY) => cloudevents::write(event, Mode::Binary),
            _ => {
                let entry = Entry {
                    cursor: *cursor,
                    event: Arc::clone(event),
                };
                as_json(&json!(EventView::from(&entry)))
            }
        };
        (headers, Bytes::from(body.into_boxed_slice()))
    };
    Arc::unwrap_or_clone(parcel.encode_once(fragment.unwrap_or_default(), write))
}

/// The request is sent once, since its receiver has not agreed to hear from us.
async fn ask_for_consent(
    shared: &Shared,
    url: Url,
    event: &Event,
    secret: &[u8],
    challenge: Challenge,
) -> Outcome {
    let Challenge { subscription, code } = challenge;
    let confirm_url = shared
        .public_url
        .as_ref()
        .map(|base| format!("{base}/api/v1/subscriptions/{subscription}/confirm"));
    let mut body = json!({
        "type": CONFIRMATION,
        "text": event.content.text,
        "subscription": subscription,
        "code": code,
        "confirm_url": confirm_url,
        "secret": format!("whsec_{}", BASE64_STANDARD.encode(secret)),
    });
    let (headers, body) = match url.fragment() {
        Some(STRUCTURED) => cloudevents::confirmation(event, &body, Mode::Structured),
        Some(BINARY) => cloudevents::confirmation(event, &body, Mode::Binary),
        // The request is sent a moment before its subscription is stored.
        Some(_) if shared.port.subscription(subscription).is_none() && is_fresh(event) => {
            return Outcome::Retry("its subscription is being stored".into());
        }
        Some(_) => {
            body["Message_Type"] = "SubscriptionConfirmation".into();
            zaqar::options_for_consent(shared, subscription)
                .await
                .apply(&body.to_string())
        }
        None => as_json(&body),
    };
    let has_agreed = match post(shared, url.clone(), event, secret, (headers, body.into())).await {
        // Only the code alone counts, since a page that merely echoes what it is sent has agreed to
        // nothing.
        Ok(HttpResponse { status, body, .. }) if status.is_success() => {
            body.is_ok_and(|body| body.trim_ascii() == code.as_bytes())
                || allows_our_origin(shared, url).await
        }
        // A receiver that takes only the types that it knows can still agree.
        Ok(_) if allows_our_origin(shared, url).await => true,
        Ok(HttpResponse { status, .. }) => {
            return Outcome::Undeliverable(format!("it answered {status}; subscribe again"));
        }
        Err(failure) => return Outcome::Undeliverable(format!("{failure}; subscribe again")),
    };
    if !has_agreed {
        return Outcome::Done;
    }
    let session = shared.port.control().session(Caller::anonymous());
    match control::subscriptions::confirm(&session, subscription, code).await {
        Ok(_) => Outcome::Done,
        Err(error) => Outcome::Undeliverable(error.to_string()),
    }
}

fn is_fresh(event: &Event) -> bool {
    Timestamp::now().duration_since(event.time).as_secs() < 10
}

/// Makes the handshake of CloudEvents' webhook specification.
async fn allows_our_origin(shared: &Shared, url: Url) -> bool {
    let Some(origin) = origin_for(shared, &url) else {
        return false;
    };
    let headers = HeaderMap::from_iter([(REQUEST_ORIGIN, origin.clone())]);
    let answer = shared
        .guarded
        .send(Method::OPTIONS, url, headers, Vec::new(), MAX_ANSWER_BYTES)
        .await;
    let allowed = answer
        .as_ref()
        .ok()
        .and_then(|answer| answer.header("webhook-allowed-origin"));
    allowed.is_some_and(|allowed| {
        allowed == "*" || allowed.as_bytes().eq_ignore_ascii_case(origin.as_bytes())
    })
}

/// Returns the name that a receiver of CloudEvents knows the gateway by.
fn origin_for(shared: &Shared, url: &Url) -> Option<HeaderValue> {
    if !matches!(url.fragment(), Some(STRUCTURED | BINARY)) {
        return None;
    }
    let public = shared
        .public_url
        .as_deref()
        .and_then(|url| Url::parse(url).ok());
    let host = public.as_ref().and_then(Url::host_str);
    host.unwrap_or("localhost").try_into().ok()
}

async fn post(
    shared: &Shared,
    url: Url,
    event: &Event,
    secret: &[u8],
    (mut headers, body): (HeaderMap, Bytes),
) -> Result<HttpResponse, RequestError> {
    let id = event.id.to_string();
    let time = Timestamp::now().as_second().to_string();
    let mut signing = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, secret));
    for part in [id.as_bytes(), b".", time.as_bytes(), b".", &body] {
        signing.update(part);
    }
    let tag = signing.sign();
    let signature = format!("v1,{}", BASE64_STANDARD.encode(tag));
    for (name, value) in [(ID, id), (TIMESTAMP, time), (SIGNATURE, signature)] {
        if let Ok(value) = HeaderValue::try_from(value) {
            headers.append(name, value);
        }
    }
    if let Some(origin) = origin_for(shared, &url) {
        headers.append(REQUEST_ORIGIN, origin);
    }
    shared
        .guarded
        .send(Method::POST, url, headers, body, MAX_ANSWER_BYTES)
        .await
}

fn as_json(body: &Value) -> (HeaderMap, Vec<u8>) {
    (
        HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]),
        body.to_string().into(),
    )
}
