//! Telling subscribers of items, and of what became of a node or of their subscription.

use std::borrow::Cow;
use std::sync::Arc;

use tokio_xmpp::parsers::ns;
use windrose_core::control;
use windrose_core::control::SubscriptionView;
use windrose_core::delivery::Parcel;
use windrose_core::format::files::text_with_lines;
use windrose_core::model::{
    Amendment, Channel, Event, EventId, MessageChange, NoticeKind, SubscriptionChange,
};
use windrose_core::policy::{Interest, ItemRules, SendLast, SubscriptionState};
use windrose_core::text::shorten;

use super::{configuration, items, lookup};
use crate::component::address::Peer;
use crate::component::context::{StanzaContext, background_job};
use crate::component::service::Service;
use crate::component::task::{Dispatch, Task};
use crate::component::wire::{SerializedStanza, body, delay, stanza};
use crate::error_reply::ErrorReply;
use crate::line::STANZA_TO_TEXT;
use crate::stanza::SHIM;
use crate::trail::trail_element;
use crate::xml::{Build, Element, element, serialize};

const MAX_CACHED_BYTES: usize = 16 * 1024;

pub(in crate::component) fn dispatch(
    service: &Arc<Service>,
    to: &Peer,
    parcel: &Parcel,
) -> Dispatch {
    let Parcel {
        event, interest, ..
    } = parcel;
    match (event.notice_kind(), interest) {
        (Some(NoticeKind::Change { channel, turn, .. }), _) => {
            notify_of_change(service, to, event, channel, turn)
        }
        (_, Some(interest)) => Dispatch::Send {
            stanzas: announce(service, to, parcel, interest)
                .into_iter()
                .collect(),
            task: None,
        },
        _ => Dispatch::of([]),
    }
}

fn announce(
    service: &Service,
    to: &Peer,
    parcel: &Parcel,
    interest: &Interest,
) -> Option<SerializedStanza> {
    let event = &parcel.event;
    let rules = service.port.control().item_rules(&event.channel);
    // A subscriber knows the node by their own spelling.
    let is_below = interest.channel != event.channel;
    let node = if is_below {
        event.channel.to_foreign()
    } else {
        interest.channel.to_foreign()
    };
    let about = |name: &str| element(name, ns::PUBSUB_EVENT).with("node", &node);
    let retraction = || {
        let retract = element("retract", ns::PUBSUB_EVENT).with("id", items::id_of(event));
        serialize(&wrap(about("items").with_child(retract))).into()
    };
    let payload: Arc<[u8]> = match event.amendment() {
        None if matches!(event.change(), Some(MessageChange::Deletion(_))) => retraction(),
        None if rules.announce_items => announce_item(service, parcel, &node, &rules),
        Some(Amendment::Retraction { announced: true }) => retraction(),
        Some(Amendment::Purge) if rules.announce_retractions => {
            serialize(&wrap(about("purge"))).into()
        }
        Some(Amendment::Policy) => {
            let form = match control::policies::policy(&service.session(to), &event.channel) {
                Ok(policy) if rules.announce_payloads => {
                    Some(configuration::show(service, "result", &policy))
                }
                _ => None,
            };
            serialize(&wrap(about("configuration").with_children(form))).into()
        }
        _ => return None,
    };
    let header = || {
        element("header", SHIM)
            .with("name", "Collection")
            .with_text(&interest.channel.to_foreign())
    };
    let with_text = interest.delivery_options.with_text && event.has_words();
    let message = message(service, to, event.id, &rules)
        .with_child(trail_element(&event.origin.trail))
        .with_children(with_text.then(|| text_of(service, event, payload.len())))
        .with_children(is_below.then(|| element("headers", SHIM).with_child(header())));
    Some(SerializedStanza::around(&message, &payload))
}

fn announce_item(service: &Service, parcel: &Parcel, node: &str, rules: &ItemRules) -> Arc<[u8]> {
    let write = || Arc::<[u8]>::from(serialize(&item_event(service, &parcel.event, node, rules)));
    let Some(version) = parcel.cache_key() else {
        return write();
    };
    let key = (version, node.to_owned());
    if let Some(cached) = service.notifications.lock().get(&key) {
        return Arc::clone(cached);
    }
    let written = write();
    if written.len() <= MAX_CACHED_BYTES {
        service
            .notifications
            .lock()
            .insert(key, Arc::clone(&written));
    }
    written
}

fn item_event(service: &Service, event: &Event, node: &str, rules: &ItemRules) -> Element {
    let item = match (rules.announce_payloads, rules.persist) {
        (true, _) => Some(items::whole(service, event, ns::PUBSUB_EVENT)),
        (false, true) => Some(items::bare(service, event, ns::PUBSUB_EVENT)),
        (false, false) => None,
    };
    wrap(
        element("items", ns::PUBSUB_EVENT)
            .with("node", node)
            .with_children(item),
    )
}

fn notify_of_change(
    service: &Arc<Service>,
    to: &Peer,
    notice: &Event,
    channel: &Channel,
    turn: &SubscriptionChange,
) -> Dispatch {
    let about = |name: &str| element(name, ns::PUBSUB_EVENT).with("node", channel.to_foreign());
    let state = |state: &str| {
        about("subscription")
            .with("jid", to.to_string())
            .with("subscription", state)
    };
    let payload = match turn {
        SubscriptionChange::Active => state("subscribed"),
        SubscriptionChange::Pending => state("pending"),
        SubscriptionChange::Ended => state("none"),
        SubscriptionChange::Deleted {
            announced: false, ..
        } => return Dispatch::of([]),
        SubscriptionChange::Deleted { successor, .. } => about("delete").with_children(
            successor
                .iter()
                .map(|uri| element("redirect", ns::PUBSUB_EVENT).with("uri", uri)),
        ),
    };
    let task = match turn {
        SubscriptionChange::Active => Some(welcome(service, to, channel)),
        SubscriptionChange::Ended => Some(remove_shut_out(service, to, channel)),
        SubscriptionChange::Pending | SubscriptionChange::Deleted { .. } => None,
    };
    let message = message(service, to, notice.id, &ItemRules::default());
    Dispatch::with_task([message.with_child(wrap(payload))], task)
}

/// Makes a task that sends the newest item to one whose subscription has become active.
fn welcome(service: &Arc<Service>, to: &Peer, channel: &Channel) -> Task {
    let subscription = lookup::subscriptions_at(service, to, channel).next();
    background_job(service, to, |context| {
        Box::pin(async move {
            let Some(subscription) = subscription else {
                return Ok(());
            };
            let to = context.from.clone();
            send_last(context, &to, &subscription, SendLast::OnSubscribing).await
        })
    })
}

/// Makes a task that ends the subscriptions that the rules have shut out. They would otherwise
/// come back to life when the rules change.
fn remove_shut_out(service: &Arc<Service>, to: &Peer, channel: &Channel) -> Task {
    let peer = to.clone();
    let channel = channel.clone();
    service.background_task(to, |service| async move {
        for subscription in lookup::subscriptions_at(&service, &peer, &channel) {
            if subscription.is_shut_out && subscription.state == SubscriptionState::Pending {
                let session = service.session(&peer);
                control::subscriptions::unsubscribe(&session, subscription.id).await?;
            }
        }
        Ok(())
    })
}

/// Sends a node's newest item, if it has one and its configuration asks for that on this occasion.
pub(super) async fn send_last(
    context: &mut StanzaContext,
    to: &Peer,
    subscription: &SubscriptionView,
    occasion: SendLast,
) -> Result<(), ErrorReply> {
    let service = Arc::clone(&context.service);
    let channel = &subscription.scope.channel;
    let rules = service.port.control().item_rules(channel);
    if rules.send_last < occasion || subscription.state != SubscriptionState::Active {
        return Ok(());
    }
    let items = control::items::list(&context.session, channel).await?;
    let newest = items.get(items.count().saturating_sub(1)).await?;
    let Some(event) = newest.filter(|event| subscription.filter.passes(event)) else {
        return Ok(());
    };
    let payload = item_event(&service, &event, &channel.to_foreign(), &rules);
    let with_text = subscription.delivery_options.with_text;
    let text = with_text.then(|| text_of(&service, &event, serialize(&payload).len()));
    let message = message(&service, to, EventId::generate(), &rules)
        .with_child(payload)
        .with_children(text)
        .with_child(delay(&service.domain, event.time))
        .with_child(trail_element(&event.origin.trail));
    context.send([message]);
    Ok(())
}

/// One of the sender's devices has come online.
pub(in crate::component) async fn handle_arrival(
    context: &mut StanzaContext,
) -> Result<(), ErrorReply> {
    let device = context.from.clone();
    for (peer, subscription) in lookup::own(context)? {
        if peer.resource.is_none() || peer == device {
            send_last(context, &device, &subscription, SendLast::OnArrival).await?;
        }
    }
    Ok(())
}

fn message(service: &Service, to: &Peer, id: EventId, rules: &ItemRules) -> Element {
    let kind = if rules.live_only {
        "headline"
    } else {
        "normal"
    };
    stanza("message", &service.domain, to)
        .with("type", kind)
        .with("id", id.to_string())
}

fn wrap(payload: Element) -> Element {
    element("event", ns::PUBSUB_EVENT).with_child(payload)
}

/// Returns as much of the text as fits beside `taken` bytes.
fn text_of(service: &Service, event: &Event, taken: usize) -> Element {
    let most = service.max_answer_bytes().saturating_sub(taken) / STANZA_TO_TEXT;
    let mut event = Cow::Borrowed(event);
    if !event.content.attachments.is_empty() {
        event.to_mut().content.text = text_with_lines(&event.content, |_| true);
    }
    body(&shorten(
        &items::with_action_as_text(&event).content.body(),
        most,
    ))
}
