//! A queue's subscriptions. Each is one of the core's, with a webhook in Zaqar's form.

use axum::http::StatusCode;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use windrose_core::control;
use windrose_core::control::subscriptions::SubscribeRequest;
use windrose_core::control::{ControlError, Session, SubscriptionView};
use windrose_core::model::{Address, Depth, SubscriptionId};
use windrose_core::policy::{Action, SubscriptionState};

use super::error::ZaqarError;
use super::notification::URL_FRAGMENT;
use super::options::Options;
use super::request::{JsonBody, QueueRequest, READ, within};
use super::store::{LockedQueue, Profile, Subscriber};
use super::{Reply, links, no_content, reply};

const DEFAULT_TTL: u32 = 3600;
const MAX_SUBSCRIBERS: usize = 100;

#[derive(Default, Deserialize)]
struct SubscriptionRequest {
    subscriber: Option<String>,
    ttl: Option<u32>,
    options: Option<Map<String, Value>>,
}

#[derive(Default, Deserialize)]
struct ConfirmRequest {
    confirmed: Option<bool>,
    code: Option<String>,
}

pub(super) async fn create(request: QueueRequest, body: JsonBody) -> Reply {
    request.require(READ)?;
    // A caller with no name could not find the subscription again, unless they manage the queue.
    if request.client.session.caller().principal().is_none() {
        request.require_manager()?;
    }
    let SubscriptionRequest {
        subscriber,
        ttl,
        options,
    } = body.read()?;
    let url = subscriber
        .ok_or_else(|| ZaqarError::invalid("name the `subscriber`, such as https://HOST/PATH"))?;
    let session = &request.client.session;
    if session.may(Action::Publish, &request.channel) {
        request.ensure_private().await?;
    }
    let queue = request.lock_queue().await?;
    let profile = request.client.shared.queues.profile(&request.channel);
    let is_confirmed = |it: &Subscriber| {
        view(&request, it).is_some_and(|view| view.state == SubscriptionState::Active)
    };
    let mut subscribers = profile.subscribers.values();
    if subscribers.any(|earlier| earlier.url == url && is_confirmed(earlier)) {
        return Err(ZaqarError::new(
            StatusCode::CONFLICT,
            "that subscriber is subscribed already",
        ));
    }
    let is_other = |subscriber: &&Subscriber| subscriber.url != url && is_live(subscriber);
    if profile.subscribers.values().filter(is_other).count() >= MAX_SUBSCRIBERS {
        return Err(ZaqarError::invalid(format!(
            "a queue has {MAX_SUBSCRIBERS} subscribers at most; use the native API"
        )));
    }
    let ttl = ttl.unwrap_or(DEFAULT_TTL);
    let subscriber = subscribe(&request, url, ttl, options.unwrap_or_default()).await?;
    let earlier = profile
        .subscribers
        .iter()
        .find(|(_, earlier)| earlier.subscription == subscriber.subscription);
    let id = match earlier {
        Some((id, _)) => id.clone(),
        None => subscriber.subscription.to_string(),
    };
    store(&request, queue, &id, Some(subscriber)).await?;
    reply(StatusCode::CREATED, json!({"subscription_id": id}))
}

pub(super) async fn list(request: QueueRequest) -> Reply {
    request.require(READ)?;
    let profile = request.client.shared.queues.profile(&request.channel);
    let marker = request.client.parameter("marker");
    let later = profile
        .subscribers
        .iter()
        .filter(|(id, _)| Some(id.as_str()) > marker);
    let page: Vec<Value> = later
        .filter_map(|(id, it)| describe(&request, id, it))
        .take(request.client.count("limit")?)
        .collect();
    let next = page.last().and_then(|last| last["id"].as_str()).map(|id| {
        request
            .client
            .next_page(&request.href("/subscriptions"), id)
    });
    reply(
        StatusCode::OK,
        json!({"subscriptions": page, "links": links(next)}),
    )
}

pub(super) async fn show(request: QueueRequest) -> Reply {
    let subscriber = named(&request)?;
    reply(StatusCode::OK, describe(&request, &request.id, &subscriber))
}

pub(super) async fn change(request: QueueRequest, body: JsonBody) -> Reply {
    let SubscriptionRequest {
        subscriber,
        ttl,
        options,
    } = body.read()?;
    let queue = request.lock_queue().await?;
    let earlier = named(&request)?;
    let profile = request.client.shared.queues.profile(&request.channel);
    let is_duplicate = |(id, other): (&String, &Subscriber)| {
        *id != request.id && Some(&other.url) == subscriber.as_ref() && is_live(other)
    };
    if profile.subscribers.iter().any(is_duplicate) {
        return Err(ZaqarError::new(
            StatusCode::CONFLICT,
            "that subscriber is subscribed already",
        ));
    }
    let url = subscriber.unwrap_or(earlier.url);
    let ttl = ttl.unwrap_or(earlier.ttl);
    let options = options.unwrap_or(earlier.options);
    let changed = subscribe(&request, url, ttl, options).await?;
    if changed.subscription != earlier.subscription {
        control::subscriptions::unsubscribe(&session_of(&request), earlier.subscription).await?;
    }
    store(&request, queue, &request.id, Some(changed)).await?;
    no_content()
}

pub(super) async fn delete(request: QueueRequest) -> Reply {
    request.require(READ)?;
    let queue = request.lock_queue().await?;
    let Some(subscriber) = subscriber_in(&request) else {
        return no_content();
    };
    match control::subscriptions::unsubscribe(&session_of(&request), subscriber.subscription).await
    {
        Ok(()) => store(&request, queue, &request.id, None).await?,
        Err(ControlError::NotFound(_)) => {}
        Err(error) => return Err(error.into()),
    }
    no_content()
}

/// Zaqar takes the caller's word that an endpoint has agreed. We ask for the code that the endpoint
/// was sent.
pub(super) async fn confirm(request: QueueRequest, body: JsonBody) -> Reply {
    let ConfirmRequest { confirmed, code } = body.read()?;
    let session = session_of(&request);
    let profile = request.client.shared.queues.profile(&request.channel);
    let id = profile
        .subscribers
        .get(&request.id)
        .ok_or_else(|| ZaqarError::not_found("subscription"))?
        .subscription;
    match (confirmed, code) {
        (None, _) => return Err(ZaqarError::invalid("set `confirmed` to true or false")),
        (Some(true), Some(code)) => {
            control::subscriptions::confirm(&session, id, code).await?;
        }
        (Some(true), None)
            if control::subscriptions::get(&session, id)?.state == SubscriptionState::Pending =>
        {
            return Err(ZaqarError::new(
                StatusCode::FORBIDDEN,
                "add the `code` that was posted to the subscriber",
            ));
        }
        (Some(true), None) => {
            control::subscriptions::resume(&session, id).await?;
        }
        (Some(false), _) => {
            control::subscriptions::pause(&session, id).await?;
        }
    }
    no_content()
}

/// Ends all subscriptions, whoever holds them. The caller must be allowed to purge the queue.
pub(super) async fn end_all(request: &QueueRequest, queue: &LockedQueue) -> Result<(), ZaqarError> {
    let shared = &request.client.shared;
    let mut profile = Profile::clone(&request.client.shared.queues.profile(&request.channel));
    let ended: Vec<SubscriptionId> = std::mem::take(&mut profile.subscribers)
        .values()
        .map(|it| it.subscription)
        .collect();
    if !ended.is_empty() {
        shared.port.end_subscriptions(ended).await?;
        shared.queues.set_profile(queue, profile).await?;
    }
    Ok(())
}

async fn subscribe(
    request: &QueueRequest,
    url: String,
    ttl: u32,
    options: Map<String, Value>,
) -> Result<Subscriber, ZaqarError> {
    Options::of(&options)?;
    let form = if url.starts_with("http") {
        format!("#{}", URL_FRAGMENT)
    } else {
        String::new()
    };
    let endpoint: Address = format!("{url}{form}")
        .parse()
        .map_err(ZaqarError::invalid)?;
    let lease = Some(within("a subscription's ttl", ttl, 60..=u32::MAX)?.into());
    let subscribe_request = SubscribeRequest {
        depth: Depth::Exact,
        lease,
        ..SubscribeRequest::new(request.channel.clone(), Some(endpoint))
    };
    let subscription =
        control::subscriptions::subscribe(&session_of(request), subscribe_request).await?;
    Ok(Subscriber {
        subscription: subscription.id,
        url,
        since: Timestamp::now(),
        ttl,
        options,
    })
}

async fn store(
    request: &QueueRequest,
    queue: LockedQueue,
    id: &str,
    subscriber: Option<Subscriber>,
) -> Result<(), ZaqarError> {
    let queues = &request.client.shared.queues;
    let mut profile = Profile {
        is_created: true,
        ..Profile::clone(&queues.profile(&request.channel))
    };
    profile
        .subscribers
        .retain(|other, it| other != id && is_live(it));
    if let Some(subscriber) = subscriber {
        profile.subscribers.insert(id.into(), subscriber);
    }
    queues.set_profile(&queue, profile).await?;
    Ok(queue.save().await?)
}

fn named(request: &QueueRequest) -> Result<Subscriber, ZaqarError> {
    subscriber_in(request)
        .filter(|it| view(request, it).is_some())
        .ok_or_else(|| ZaqarError::not_found("subscription"))
}

/// Returns the subscriber that the path names, whether or not the caller may see it.
fn subscriber_in(request: &QueueRequest) -> Option<Subscriber> {
    let profile = request.client.shared.queues.profile(&request.channel);
    profile.subscribers.get(&request.id).cloned()
}

/// Zaqar is often run with no names at all.
fn session_of(request: &QueueRequest) -> Session {
    if request.is_manager() {
        request.client.session.clone().keeping_nameless()
    } else {
        request.client.session.clone()
    }
}

fn is_live(subscriber: &Subscriber) -> bool {
    age_of(subscriber) < subscriber.ttl.into()
}

fn age_of(subscriber: &Subscriber) -> i64 {
    Timestamp::now().duration_since(subscriber.since).as_secs()
}

/// Returns `None` if it has ended or is not the caller's to see.
fn view(request: &QueueRequest, subscriber: &Subscriber) -> Option<SubscriptionView> {
    control::subscriptions::get(&session_of(request), subscriber.subscription).ok()
}

fn describe(request: &QueueRequest, id: &str, subscriber: &Subscriber) -> Option<Value> {
    let Subscriber {
        url, ttl, options, ..
    } = subscriber;
    let age = age_of(subscriber);
    let confirmed = view(request, subscriber)?.state == SubscriptionState::Active;
    Some(json!({
        "id": id,
        "source": request.name,
        "subscriber": url,
        "ttl": ttl,
        "age": age,
        "options": options,
        "confirmed": confirmed,
    }))
}
