//! A subscriber's own requests. A JID has one subscription to a node, so there are no subids.

use tokio_xmpp::parsers::ns;
use windrose_core::control;
use windrose_core::control::subscriptions::SubscribeRequest;
use windrose_core::control::{ControlError, SubscriptionView};
use windrose_core::model::{Channel, Depth};
use windrose_core::policy::{Access, SendLast, SubscriptionState};

use super::lookup::{at, endpoint_of, own};
use super::notifications::send_last;
use super::options::{self, Options};
use super::request::{Request, closed};
use crate::component::address::Peer;
use crate::component::context::{Answer, StanzaContext};
use crate::component::fault::{Fault, Kind};
use crate::component::form::Filled;
use crate::component::service::Service;
use crate::xml::{Build, Element};

pub(super) async fn subscribe(context: &mut StanzaContext, request: Request<'_>) -> Answer {
    let peer = subscriber(request)?;
    if peer.bare != context.from.bare {
        return Err(Kind::BAD_REQUEST.because("you can subscribe only yourself").detailed("invalid-jid"));
    }
    let channel = request.existing_channel(context).await?;
    let is_possible = |depth| matches!(context.session.access(&channel, depth), Access::Open | Access::OnApproval);
    if !is_possible(Depth::Exact) {
        return Err(closed(context, &channel));
    }
    let earlier = standing(&context.service, &peer, &channel);
    if earlier.as_ref().is_some_and(|held| held.state == SubscriptionState::Pending) {
        return Err(Kind::NOT_AUTHORIZED
            .because("your request awaits an owner's word")
            .detailed("pending-subscription"));
    }
    let mut usual = earlier.as_ref().map(Options::of).unwrap_or_default();
    usual.levels = if is_possible(Depth::Tree) { usual.levels } else { Some(0) };
    let filled = request.whole.get_child("options", ns::PUBSUB).and_then(Filled::within);
    let options = filled.as_ref().map_or(Ok(usual.clone()), |filled| usual.changed_by(filled))?;
    let held = save(context, &peer, channel, earlier.as_ref(), &options).await?;

    if earlier.is_none() {
        send_last(context, &peer, &held, SendLast::OnSubscribing).await?;
    }
    if context.service.port.control().item_rules(&held.scope.channel).send_last == SendLast::OnArrival {
        let request = context.service.contacts.lock().request_to_follow(&context.service.domain, &peer.bare);
        context.send(request);
    }
    let answer =
        request.part("pubsub").holding(entry(request, &peer.to_string(), &held).with_any("node", request.node()));
    Ok(Some(answer.holding_all(filled.map(|_| request.part("options").holding(Options::of(&held).show("result"))))))
}

pub(super) async fn unsubscribe(context: &StanzaContext, request: Request<'_>) -> Answer {
    let (peer, held) = find(context, request, Kind::UNEXPECTED).await?;
    for held in at(&context.service, &peer, &held.scope.channel) {
        control::subscriptions::unsubscribe(&context.session, held.id).await?;
    }
    let ended = request.part("subscription").with_any("node", request.node()).with("jid", peer.to_string());
    request.answer_with(ended.with("subscription", "none"))
}

pub(super) async fn list(context: &StanzaContext, request: Request<'_>) -> Answer {
    let only = if request.node().is_some() { Some(request.existing_channel(context).await?) } else { None };
    let listed = own(context)?.filter(|(_, held)| only.as_ref().is_none_or(|channel| *channel == held.scope.channel));
    let entry = |(peer, held): (Peer, SubscriptionView)| {
        (held.id.to_string(), entry(request, &peer.to_string(), &held).with("node", held.scope.channel.to_foreign()))
    };
    request.answer_with_list(context, listed.map(entry))
}

pub(super) async fn show_options(context: &StanzaContext, request: Request<'_>) -> Answer {
    let (peer, held) = find(context, request, Kind::UNEXPECTED.typed("modify")).await?;
    request.answer_with(request.echo().with("jid", peer.to_string()).holding(Options::of(&held).show("form")))
}

pub(super) async fn set_options(context: &StanzaContext, request: Request<'_>) -> Answer {
    let (peer, held) = find(context, request, Kind::UNEXPECTED.typed("modify")).await?;
    let filled = Filled::within(request.verb).ok_or_else(|| options::invalid("<options/> holds no form"))?;
    if !filled.is_cancelled {
        save(context, &peer, held.scope.channel.clone(), Some(&held), &Options::of(&held).changed_by(&filled)?).await?;
    }
    Ok(None)
}

pub(super) async fn default_options(context: &StanzaContext, request: Request<'_>) -> Answer {
    if request.node().is_some() {
        request.existing_channel(context).await?;
    }
    request.answer_with(request.echo().holding(Options::default().show("result")))
}

pub(super) fn entry(request: Request<'_>, jid: &str, held: &SubscriptionView) -> Element {
    let state = if held.state == SubscriptionState::Pending { "pending" } else { "subscribed" };
    let expiry = held.expires.map(|time| format!("{time:.0}"));
    request.part("subscription").with("jid", jid).with("subscription", state).with_any("expiry", expiry)
}

fn standing(service: &Service, peer: &Peer, channel: &Channel) -> Option<SubscriptionView> {
    at(service, peer, channel).find(|held| !held.is_shut_out)
}

fn subscriber(request: Request<'_>) -> Result<Peer, Fault> {
    let jid =
        request.verb.attr("jid").ok_or_else(|| Kind::BAD_REQUEST.because("name your JID").detailed("jid-required"))?;
    Peer::parse(jid).ok_or_else(|| Kind::BAD_REQUEST.because("that is not a JID").detailed("invalid-jid"))
}

/// The subscription that a request is about.
async fn find(
    context: &StanzaContext,
    request: Request<'_>,
    if_absent: Kind,
) -> Result<(Peer, SubscriptionView), Fault> {
    let (peer, channel) = (subscriber(request)?, request.existing_channel(context).await?);
    if peer.bare != context.from.bare {
        return Err(Kind::FORBIDDEN.because("that is not your JID"));
    }
    let absent = || if_absent.because("this JID does not subscribe to this node").detailed("not-subscribed");
    let held = standing(&context.service, &peer, &channel).ok_or_else(absent)?;
    match request.verb.attr("subid") {
        Some(subid) if !subid.is_empty() && subid != held.id.to_string() => {
            Err(Kind::NOT_ACCEPTABLE.because("leave the subid out").detailed("invalid-subid"))
        }
        _ => Ok((peer, held)),
    }
}

async fn save(
    context: &StanzaContext,
    peer: &Peer,
    channel: Channel,
    earlier: Option<&SubscriptionView>,
    options: &Options,
) -> Result<SubscriptionView, Fault> {
    let (session, subscribe_request) =
        (|| context.session.clone(), options.added_to(SubscribeRequest::new(channel, Some(endpoint_of(peer)))));
    let saved = match earlier {
        Some(earlier) if Options::of(earlier) == *options => return Ok(earlier.clone()),
        Some(earlier) => control::subscriptions::revise(&session(), earlier.id, subscribe_request).await,
        None => control::subscriptions::subscribe(&session(), subscribe_request).await,
    };
    let held = saved.map_err(|control_error| match control_error {
        ControlError::Invalid(why) => options::invalid(why),
        ControlError::TooMany(why) => Kind::TOO_MANY.because(why).detailed("too-many-subscriptions"),
        other => other.into(),
    })?;
    Ok(match (held.state, options.is_paused) {
        (SubscriptionState::Active, true) => control::subscriptions::pause(&session(), held.id).await?,
        (SubscriptionState::Paused, false) => control::subscriptions::resume(&session(), held.id).await?,
        _ => held,
    })
}
