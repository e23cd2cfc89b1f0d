//! What a queue's subscriber is posted.

use serde::Serialize;
use serde_json::value::RawValue;
use windrose_core::control::SubscriptionView;
use windrose_core::model::{Channel, Event, Scope, SubscriptionId};

use super::metadata::TTLS;
use super::options::Options;
use crate::{Shared, message};

/// A webhook whose URL ends in this fragment gets its posts in Zaqar's form.
pub(crate) const URL_FRAGMENT: &str = "zaqar";

#[derive(Serialize)]
struct Notification<'a> {
    ttl: i64,
    body: Box<RawValue>,
    #[serde(rename = "Message_Type")]
    kind: &'static str,
    queue_name: Option<&'a str>,
}

/// Writes the body of the post, in JSON.
pub(crate) fn notification(event: &Event) -> String {
    let ttl = match event.expires {
        Some(end) => end.duration_since(event.time).as_secs(),
        None => (*TTLS.end()).into(),
    };
    let queue_name = event.channel.segments().next_back();
    let notification = Notification {
        ttl,
        body: message::body_of(event),
        kind: "Notification",
        queue_name,
    };
    serde_json::to_string(&notification).unwrap_or_default()
}

pub(crate) fn options_of(shared: &Shared, channel: &Channel, id: SubscriptionId) -> Options {
    let profile = shared.queues.profile(channel);
    let subscriber = profile
        .subscribers
        .values()
        .find(|subscriber| subscriber.subscription == id);
    subscriber
        .and_then(|subscriber| Options::of(&subscriber.options).ok())
        .unwrap_or_default()
}

pub(crate) async fn options_for_consent(shared: &Shared, id: SubscriptionId) -> Options {
    let Some(SubscriptionView {
        scope: Scope { channel, .. },
        ..
    }) = shared.port.subscription(id)
    else {
        return Options::default();
    };
    // The request that subscribes holds the queue until it has stored them.
    if let Ok(queue) = shared.queues.lock_queue(&channel).await {
        let _ = queue.save().await;
    }
    options_of(shared, &channel, id).keeping_message()
}
