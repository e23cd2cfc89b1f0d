//! Endpoints that are URLs. Each post is signed as the Standard Webhooks specification says.

use aws_lc_rs::hmac;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::{Value, json};
use url::Url;
use windrose_core::store::Entry;
use windrose_core::{Address, Caller, Challenge, Event, Outcome, Parcel};
use windrose_http::{Answered, EventView, Failure, Outbound, outcome_of};

use crate::cloudevents::{self, Mode};
use crate::{Shared, zaqar};

pub(crate) const ZAQAR: &str = "zaqar";
/// The `type` of the post that hands a receiver its secret.
pub(crate) const CONFIRMATION: &str = "confirmation";
const STRUCTURED: &str = "cloudevents";
const BINARY: &str = "cloudevents-binary";
const MAX_ANSWER_BYTES: usize = 16 * 1024;

/// The fragment, which is never sent, chooses the form of the posts.
pub(crate) fn spell(name: &str) -> Result<String, String> {
    // This scheme has no default port to leave out.
    let url = Url::parse(&format!("web:{name}")).ok().zip(Url::parse(&format!("http:{name}")).ok());
    match url.filter(|(url, _)| url.has_host()) {
        None => Err("write a webhook as https://HOST/PATH".into()),
        Some((url, _)) if !url.username().is_empty() || url.password().is_some() => {
            Err("a webhook's URL may hold no password; check each post's signature".into())
        }
        Some((url, _)) if url.fragment().is_some_and(|form| ![ZAQAR, STRUCTURED, BINARY].contains(&form)) => {
            Err(format!("end the URL in #{STRUCTURED}, #{BINARY} or #{ZAQAR}, or with no #"))
        }
        Some((url, _)) => Ok(url[url::Position::AfterScheme..][1..].to_owned()),
    }
}

pub(crate) fn vet(guarded: &Outbound, address: &Address) -> Result<(), String> {
    guarded
        .check(&Url::parse(address.as_str()).map_err(|error| error.to_string())?)
        .map_err(|refusal| refusal.to_string())
}

pub(crate) async fn deliver(shared: &Shared, address: &Address, Parcel { event, cursor, .. }: &Parcel) -> Outcome {
    let Ok(url) = Url::parse(address.as_str()) else { return Outcome::Undeliverable("this is not a URL".into()) };
    // Standard Webhooks asks for a longer secret than one mark.
    let secret =
        ["webhook", "webhook, second half"].map(|part| *shared.seal.mark(part, address.as_str()).as_bytes()).concat();
    if let Some(challenge) = Challenge::asked_by(event) {
        return ask_for_consent(shared, url, event, &secret, challenge).await;
    }
    let request = match url.fragment() {
        Some(STRUCTURED) => cloudevents::write(event, Mode::Structured),
        Some(BINARY) => cloudevents::write(event, Mode::Binary),
        Some(_) => as_json(&zaqar::notification(event)),
        None => {
            let entry = Entry { cursor: *cursor, event: event.clone() };
            as_json(&json!(EventView::from(&entry)))
        }
    };
    match post(shared, url, event, &secret, request).await.map(|answer| answer.status) {
        Ok(StatusCode::GONE) => match shared.port.close_outlet(address).await {
            Ok(()) => Outcome::Done,
            Err(error) => Outcome::Retry(error.to_string()),
        },
        answer => outcome_of(answer),
    }
}

/// Sent once, since its receiver has not agreed to hear from us.
async fn ask_for_consent(shared: &Shared, url: Url, event: &Event, secret: &[u8], challenge: Challenge) -> Outcome {
    let Challenge { subscription, code } = challenge;
    let confirm_url =
        shared.public_url.as_ref().map(|base| format!("{base}/api/v1/subscriptions/{subscription}/confirm"));
    let mut body = json!({
        "type": CONFIRMATION,
        "text": event.content.text,
        "subscription": subscription,
        "code": code,
        "confirm_url": confirm_url,
        "secret": format!("whsec_{}", BASE64_STANDARD.encode(secret)),
    });
    if url.fragment() == Some(ZAQAR) {
        body["Message_Type"] = "SubscriptionConfirmation".into();
    }
    match post(shared, url, event, secret, as_json(&body)).await {
        Ok(Answered { status, body, .. }) if status.is_success() => {
            // The code alone: a page that merely echoes what it is sent has agreed to nothing.
            if body.is_ok_and(|body| body.trim_ascii() == code.as_bytes())
                && let Err(error) = shared.port.office().desk(Caller::anonymous()).confirm(subscription, code).await
            {
                return Outcome::Undeliverable(error.to_string());
            }
            Outcome::Done
        }
        Ok(Answered { status, .. }) => Outcome::Undeliverable(format!("it answered {status}; subscribe again")),
        Err(failure) => Outcome::Undeliverable(format!("{failure}; subscribe again")),
    }
}

async fn post(
    shared: &Shared,
    url: Url,
    event: &Event,
    secret: &[u8],
    (mut headers, body): (HeaderMap, Vec<u8>),
) -> Result<Answered, Failure> {
    let (id, time) = (event.id.to_string(), Timestamp::now().as_second().to_string());
    let tag =
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), &[id.as_bytes(), time.as_bytes(), &body].join(&b'.'));
    let signature = format!("v1,{}", BASE64_STANDARD.encode(tag));
    let signing = [("webhook-id", id), ("webhook-timestamp", time), ("webhook-signature", signature)];
    headers.extend(
        signing.into_iter().filter_map(|(name, value)| Some((HeaderName::from_static(name), value.try_into().ok()?))),
    );
    shared.guarded.send(Method::POST, url, headers, body, MAX_ANSWER_BYTES).await
}

pub(crate) fn as_json(body: &Value) -> (HeaderMap, Vec<u8>) {
    (HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]), body.to_string().into())
}
