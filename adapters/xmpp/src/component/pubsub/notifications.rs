//! Telling subscribers of items, and of what became of a node or of their subscription.

use std::sync::Arc;

use tokio_xmpp::parsers::ns;
use windrose_core::control;
use windrose_core::control::SubscriptionView;
use windrose_core::delivery::Parcel;
use windrose_core::model::{Amendment, Channel, Event, EventId, NoticeKind, SubscriptionChange};
use windrose_core::policy::{Interest, ItemRules, SendLast, SubscriptionState};
use windrose_core::text::shorten;

use super::{configuration, items, lookup};
use crate::component::address::Peer;
use crate::component::context::{StanzaContext, background_job};
use crate::component::fault::Fault;
use crate::component::service::Service;
use crate::component::task::Dispatch;
use crate::component::wire::{Written, body, delay, stanza};
use crate::stanza::SHIM;
use crate::trail::trail_element;
use crate::xml::{Build, Element, element, serialize};

const MAX_KEPT_BYTES: usize = 16 * 1024;
/// Escaping can make text five times as long.
const STANZA_TO_TEXT: usize = 6;

pub(in crate::component) fn dispatch(service: &Arc<Service>, to: &Peer, parcel: &Parcel) -> Dispatch {
    let Parcel { event, interest, .. } = parcel;
    match (event.notice_kind(), interest) {
        (Some(NoticeKind::Change { channel, turn, .. }), _) => tell_of_change(service, to, event, channel, turn),
        (_, Some(interest)) => {
            Dispatch::Send { stanzas: Vec::from_iter(announce(service, to, event, interest)), chore: None }
        }
        _ => Dispatch::of([]),
    }
}

fn announce(service: &Service, to: &Peer, event: &Event, interest: &Interest) -> Option<Written> {
    let rules = service.port.control().item_rules(&event.channel);
    // A subscriber knows the node by their own spelling.
    let is_below = interest.channel != event.channel;
    let node = if is_below { &event.channel } else { &interest.channel }.to_foreign();
    let about = |name: &str| element(name, ns::PUBSUB_EVENT).with("node", &node);
    let news: Arc<[u8]> = match event.amendment() {
        None if rules.announce_items => announce_item(service, event, &node, &rules),
        Some(Amendment::Retraction { announced: true }) => {
            let retract = element("retract", ns::PUBSUB_EVENT).with("id", items::id_of(event));
            serialize(&wrap(about("items").holding(retract))).into()
        }
        Some(Amendment::Purge) if rules.announce_retractions => serialize(&wrap(about("purge"))).into(),
        Some(Amendment::Policy) => {
            let policy = control::policies::policy(&service.session(to), &event.channel)
                .ok()
                .filter(|_| rules.announce_payloads);
            let form = policy.map(|policy| configuration::show(service, "result", &policy));
            serialize(&wrap(about("configuration").holding_all(form))).into()
        }
        _ => return None,
    };
    let header = || element("header", SHIM).with("name", "Collection").saying(&interest.channel.to_foreign());
    let with_text = interest.delivery_options.with_text && event.amendment().is_none();
    let message = (message(service, to, event.id, &rules).holding(trail_element(&event.origin.trail)))
        .holding_all(with_text.then(|| text_of(service, event, news.len())))
        .holding_all(is_below.then(|| element("headers", SHIM).holding(header())));
    Some(Written::around(&message, &news))
}

fn announce_item(service: &Service, event: &Event, node: &str, rules: &ItemRules) -> Arc<[u8]> {
    let key = (event.id, node.to_owned());
    if let Some(kept) = service.notifications.lock().get(&key) {
        return Arc::clone(kept);
    }
    let written: Arc<[u8]> = serialize(&news_of_item(service, event, node, rules)).into();
    if written.len() <= MAX_KEPT_BYTES {
        service.notifications.lock().insert(key, Arc::clone(&written));
    }
    written
}

fn news_of_item(service: &Service, event: &Event, node: &str, rules: &ItemRules) -> Element {
    let item = match (rules.announce_payloads, rules.persist) {
        (true, _) => Some(items::whole(service, event, ns::PUBSUB_EVENT)),
        (false, true) => Some(items::bare(service, event, ns::PUBSUB_EVENT)),
        (false, false) => None,
    };
    wrap(element("items", ns::PUBSUB_EVENT).with("node", node).holding_all(item))
}

fn tell_of_change(
    service: &Arc<Service>,
    to: &Peer,
    notice: &Event,
    channel: &Channel,
    turn: &SubscriptionChange,
) -> Dispatch {
    let about = |name: &str| element(name, ns::PUBSUB_EVENT).with("node", channel.to_foreign());
    let state = |state: &str| about("subscription").with("jid", to.to_string()).with("subscription", state);
    let news = match turn {
        SubscriptionChange::Active => state("subscribed"),
        SubscriptionChange::Pending => state("pending"),
        SubscriptionChange::Ended => state("none"),
        SubscriptionChange::Deleted { announced: false, .. } => return Dispatch::of([]),
        SubscriptionChange::Deleted { successor, .. } => about("delete")
            .holding_all(successor.iter().map(|uri| element("redirect", ns::PUBSUB_EVENT).with("uri", uri))),
    };
    let (peer, channel) = (to.clone(), channel.clone());
    let welcome = (*turn == SubscriptionChange::Active).then(|| {
        let held = lookup::at(service, to, &channel).next();
        background_job(service, to, |context| {
            Box::pin(async move {
                let Some(held) = held else { return Ok(()) };
                send_last(context, &context.from.clone(), &held, SendLast::OnSubscribing).await
            })
        })
    });
    // One that the rules shut out would otherwise come back to life with them.
    let remove = |service: Arc<Service>| async move {
        let is_ended = |held: &SubscriptionView| held.is_shut_out && held.state == SubscriptionState::Pending;
        for held in lookup::at(&service, &peer, &channel).filter(is_ended) {
            control::subscriptions::unsubscribe(&service.session(&peer), held.id).await?;
        }
        Ok(())
    };
    let chore = (*turn == SubscriptionChange::Ended).then(|| service.chore(to, remove)).or(welcome);
    Dispatch::with_chore([message(service, to, notice.id, &ItemRules::default()).holding(wrap(news))], chore)
}

/// Sends a node's newest item, if it has one and its configuration asks for that on this occasion.
pub(super) async fn send_last(
    context: &mut StanzaContext,
    to: &Peer,
    held: &SubscriptionView,
    occasion: SendLast,
) -> Result<(), Fault> {
    let (service, channel) = (Arc::clone(&context.service), &held.scope.channel);
    let rules = service.port.control().item_rules(channel);
    if rules.send_last < occasion || held.state != SubscriptionState::Active {
        return Ok(());
    }
    let items = control::items::list(&context.session, channel).await?;
    let last = items.get(items.count().saturating_sub(1)).await?.filter(|event| held.filter.passes(event));
    context.send(last.map(|event| {
        let news = news_of_item(&service, &event, &channel.to_foreign(), &rules);
        let text = held.delivery_options.with_text.then(|| text_of(&service, &event, serialize(&news).len()));
        (message(&service, to, EventId::generate(), &rules).holding(news).holding_all(text))
            .holding(delay(&service.domain, event.time))
            .holding(trail_element(&event.origin.trail))
    }));
    Ok(())
}

/// One of the visitor's devices has come online.
pub(in crate::component) async fn handle_arrival(context: &mut StanzaContext) -> Result<(), Fault> {
    let device = context.from.clone();
    for (peer, held) in lookup::own(context)? {
        if peer.resource.is_none() || peer == device {
            send_last(context, &device, &held, SendLast::OnArrival).await?;
        }
    }
    Ok(())
}

fn message(service: &Service, to: &Peer, id: EventId, rules: &ItemRules) -> Element {
    let kind = if rules.live_only { "headline" } else { "normal" };
    stanza("message", &service.domain, to).with("type", kind).with("id", id.to_string())
}

fn wrap(news: Element) -> Element {
    element("event", ns::PUBSUB_EVENT).holding(news)
}

/// As much as fits beside `taken` bytes.
fn text_of(service: &Service, event: &Event, taken: usize) -> Element {
    body(&shorten(&event.content.body(), service.room_inside().saturating_sub(taken) / STANZA_TO_TEXT))
}
