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

use super::call::{Call, READ, Sent, within};
use super::fault::Fault;
use super::notification::URL_FRAGMENT;
use super::options::Options;
use super::store::{Held, Profile, Subscriber};
use super::{Reply, done, links, reply};

const USUAL_TTL: u32 = 3600;
const MAX_SUBSCRIBERS: usize = 100;

#[derive(Default, Deserialize)]
struct Wanted {
    subscriber: Option<String>,
    ttl: Option<u32>,
    options: Option<Map<String, Value>>,
}

#[derive(Default, Deserialize)]
struct Consent {
    confirmed: Option<bool>,
    code: Option<String>,
}

pub(super) async fn create(call: Call, sent: Sent) -> Reply {
    call.require(READ)?;
    // Otherwise they could not find it again.
    if call.by.session.caller().principal().is_none() {
        call.require_manager()?;
    }
    let Wanted { subscriber, ttl, options } = sent.read()?;
    let url = subscriber.ok_or_else(|| Fault::invalid("name the `subscriber`, such as https://HOST/PATH"))?;
    if call.by.session.may(Action::Publish, &call.channel) {
        call.ensure_private().await?;
    }
    let held = call.hold().await?;
    let profile = call.by.shared.queues.profile(&call.channel);
    let is_confirmed = |it: &Subscriber| view(&call, it).is_some_and(|view| view.state == SubscriptionState::Active);
    if profile.subscribers.values().any(|earlier| earlier.url == url && is_confirmed(earlier)) {
        return Err(Fault::new(StatusCode::CONFLICT, "that subscriber is subscribed already"));
    }
    if profile.subscribers.values().filter(|it| it.url != url && is_live(it)).count() >= MAX_SUBSCRIBERS {
        return Err(Fault::invalid(format!("a queue has {MAX_SUBSCRIBERS} subscribers at most; use the native API")));
    }
    let subscriber = subscribe(&call, url, ttl.unwrap_or(USUAL_TTL), options.unwrap_or_default()).await?;
    let earlier = profile.subscribers.iter().find(|(_, earlier)| earlier.held == subscriber.held);
    let id = earlier.map_or_else(|| subscriber.held.to_string(), |(id, _)| id.clone());
    store(&call, held, &id, Some(subscriber)).await?;
    reply(StatusCode::CREATED, json!({"subscription_id": id}))
}

pub(super) async fn list(call: Call) -> Reply {
    call.require(READ)?;
    let profile = call.by.shared.queues.profile(&call.channel);
    let marker = call.by.parameter("marker");
    let later = profile.subscribers.iter().filter(|(id, _)| Some(id.as_str()) > marker);
    let page: Vec<Value> = later.filter_map(|(id, it)| describe(&call, id, it)).take(call.by.count("limit")?).collect();
    let next =
        page.last().and_then(|last| last["id"].as_str()).map(|id| call.by.next_page(&call.href("/subscriptions"), id));
    reply(StatusCode::OK, json!({"subscriptions": page, "links": links(next)}))
}

pub(super) async fn show(call: Call) -> Reply {
    reply(StatusCode::OK, describe(&call, &call.id, &named(&call)?))
}

pub(super) async fn change(call: Call, sent: Sent) -> Reply {
    let Wanted { subscriber, ttl, options } = sent.read()?;
    let held = call.hold().await?;
    let earlier = named(&call)?;
    let profile = call.by.shared.queues.profile(&call.channel);
    let is_duplicate = |(id, other): (&String, &Subscriber)| {
        *id != call.id && Some(&other.url) == subscriber.as_ref() && is_live(other)
    };
    if profile.subscribers.iter().any(is_duplicate) {
        return Err(Fault::new(StatusCode::CONFLICT, "that subscriber is subscribed already"));
    }
    let url = subscriber.unwrap_or(earlier.url);
    let ttl = ttl.unwrap_or(earlier.ttl);
    let options = options.unwrap_or(earlier.options);
    let changed = subscribe(&call, url, ttl, options).await?;
    if changed.held != earlier.held {
        control::subscriptions::unsubscribe(&session_of(&call), earlier.held).await?;
    }
    store(&call, held, &call.id, Some(changed)).await?;
    done()
}

pub(super) async fn delete(call: Call) -> Reply {
    call.require(READ)?;
    let held = call.hold().await?;
    let Some(subscriber) = call.by.shared.queues.profile(&call.channel).subscribers.get(&call.id).cloned() else {
        return done();
    };
    match control::subscriptions::unsubscribe(&session_of(&call), subscriber.held).await {
        Ok(()) => store(&call, held, &call.id, None).await?,
        Err(ControlError::NotFound(_)) => {}
        Err(control_error) => return Err(control_error.into()),
    }
    done()
}

/// Zaqar takes the caller's word that an endpoint has agreed. We ask for the code that the endpoint was sent.
pub(super) async fn confirm(call: Call, sent: Sent) -> Reply {
    let Consent { confirmed, code } = sent.read()?;
    let session = session_of(&call);
    let profile = call.by.shared.queues.profile(&call.channel);
    let id = profile.subscribers.get(&call.id).ok_or_else(|| Fault::not_found("subscription"))?.held;
    match (confirmed, code) {
        (None, _) => return Err(Fault::invalid("set `confirmed` to true or false")),
        (Some(true), Some(code)) => {
            control::subscriptions::confirm(&session, id, code).await?;
        }
        (Some(true), None) if control::subscriptions::get(&session, id)?.state == SubscriptionState::Pending => {
            return Err(Fault::new(StatusCode::FORBIDDEN, "add the `code` that was posted to the subscriber"));
        }
        (Some(true), None) => {
            control::subscriptions::resume(&session, id).await?;
        }
        (Some(false), _) => {
            control::subscriptions::pause(&session, id).await?;
        }
    }
    done()
}

/// For one who may purge the queue, whoever's they are.
pub(super) async fn end_all(call: &Call, held: &Held) -> Result<(), Fault> {
    let shared = &call.by.shared;
    let mut profile = Profile::clone(&call.by.shared.queues.profile(&call.channel));
    let ended: Vec<SubscriptionId> = std::mem::take(&mut profile.subscribers).values().map(|it| it.held).collect();
    if !ended.is_empty() {
        shared.port.end_subscriptions(ended).await?;
        shared.queues.set_profile(held, profile).await?;
    }
    Ok(())
}

async fn subscribe(call: &Call, url: String, ttl: u32, options: Map<String, Value>) -> Result<Subscriber, Fault> {
    Options::of(&options)?;
    let form = if url.starts_with("http") { format!("#{}", URL_FRAGMENT) } else { String::new() };
    let endpoint: Address = format!("{url}{form}").parse().map_err(Fault::invalid)?;
    let lease = Some(within("a subscription's ttl", ttl, 60..=u32::MAX)?.into());
    let subscribe_request =
        SubscribeRequest { depth: Depth::Exact, lease, ..SubscribeRequest::new(call.channel.clone(), Some(endpoint)) };
    let subscription = control::subscriptions::subscribe(&session_of(call), subscribe_request).await?;
    Ok(Subscriber { held: subscription.id, url, since: Timestamp::now(), ttl, options })
}

async fn store(call: &Call, held: Held, id: &str, subscriber: Option<Subscriber>) -> Result<(), Fault> {
    let queues = &call.by.shared.queues;
    let mut profile = Profile { is_created: true, ..Profile::clone(&queues.profile(&call.channel)) };
    profile.subscribers.retain(|other, it| other != id && is_live(it));
    if let Some(subscriber) = subscriber {
        profile.subscribers.insert(id.into(), subscriber);
    }
    queues.set_profile(&held, profile).await?;
    Ok(held.save().await?)
}

fn named(call: &Call) -> Result<Subscriber, Fault> {
    let subscriber = call.by.shared.queues.profile(&call.channel).subscribers.get(&call.id).cloned();
    subscriber.filter(|it| view(call, it).is_some()).ok_or_else(|| Fault::not_found("subscription"))
}

/// Zaqar is often run with no names at all.
fn session_of(call: &Call) -> Session {
    if call.is_manager() { call.by.session.clone().keeping_nameless() } else { call.by.session.clone() }
}

fn is_live(subscriber: &Subscriber) -> bool {
    age_of(subscriber) < subscriber.ttl.into()
}

fn age_of(subscriber: &Subscriber) -> i64 {
    Timestamp::now().duration_since(subscriber.since).as_secs()
}

/// Nothing, if it has ended or is not the caller's to see.
fn view(call: &Call, subscriber: &Subscriber) -> Option<SubscriptionView> {
    control::subscriptions::get(&session_of(call), subscriber.held).ok()
}

fn describe(call: &Call, id: &str, subscriber: &Subscriber) -> Option<Value> {
    let Subscriber { url, ttl, options, .. } = subscriber;
    let age = age_of(subscriber);
    let confirmed = view(call, subscriber)?.state == SubscriptionState::Active;
    Some(json!({
        "id": id,
        "source": call.name,
        "subscriber": url,
        "ttl": ttl,
        "age": age,
        "options": options,
        "confirmed": confirmed,
    }))
}
