//! A subscriber's own requests. A JID has one subscription to a node, so there are no subids.

use tokio_xmpp::parsers::ns;
use windrose_core::control;
use windrose_core::control::subscriptions::SubscribeRequest;
use windrose_core::control::{ControlError, SubscriptionView};
use windrose_core::model::{Channel, Depth};
use windrose_core::policy::{Access, SendLast, SubscriptionState};

use super::lookup::{endpoint_of, own, subscriptions_at};
use super::notifications::send_last;
use super::options::{self, Options};
use super::request::{Request, read_refusal};
use crate::component::address::Peer;
use crate::component::context::{Answer, StanzaContext};
use crate::component::form::SubmittedForm;
use crate::component::service::Service;
use crate::error_reply::{ErrorKind, ErrorReply};
use crate::xml::{Build, Element};

pub(super) async fn subscribe(context: &mut StanzaContext, request: Request<'_>) -> Answer {
    let peer = subscriber(request)?;
    if peer.bare != context.from.bare {
        return Err(ErrorKind::BAD_REQUEST
            .because("you can subscribe only yourself")
            .with_pubsub_condition("invalid-jid"));
    }
    let channel = request.existing_channel(context).await?;
    let is_possible = |depth| {
        matches!(
            context.session.access(&channel, depth),
            Access::Open | Access::OnApproval
        )
    };
    if !is_possible(Depth::Exact) {
        return Err(read_refusal(context, &channel));
    }
    let earlier = current_subscription(&context.service, &peer, &channel);
    if earlier
        .as_ref()
        .is_some_and(|subscription| subscription.state == SubscriptionState::Pending)
    {
        return Err(ErrorKind::NOT_AUTHORIZED
            .because("your request awaits an owner's word")
            .with_pubsub_condition("pending-subscription"));
    }
    let mut defaults = earlier.as_ref().map(Options::of).unwrap_or_default();
    if !is_possible(Depth::Tree) {
        defaults.levels = Some(0);
    }
    let submitted = request
        .whole
        .get_child("options", ns::PUBSUB)
        .and_then(SubmittedForm::within);
    let options = match &submitted {
        Some(submitted) => defaults.changed_by(submitted)?,
        None => defaults,
    };
    let subscription = save(context, &peer, channel, earlier.as_ref(), &options).await?;

    if earlier.is_none() {
        send_last(context, &peer, &subscription, SendLast::OnSubscribing).await?;
    }
    let control = context.service.port.control();
    let rules = control.item_rules(&subscription.scope.channel);
    if rules.send_last == SendLast::OnArrival {
        let request = context
            .service
            .contacts
            .lock()
            .request_to_follow(&context.service.domain, &peer.bare);
        context.send(request);
    }
    let entry = entry(request, &peer.to_string(), &subscription);
    let mut answer = request
        .part("pubsub")
        .with_child(entry.with_optional("node", request.node()));
    if submitted.is_some() {
        let form = Options::of(&subscription).show("result");
        answer = answer.with_child(request.part("options").with_child(form));
    }
    Ok(Some(answer))
}

pub(super) async fn unsubscribe(context: &StanzaContext, request: Request<'_>) -> Answer {
    let (peer, subscription) = find(context, request, ErrorKind::UNEXPECTED).await?;
    for subscription in subscriptions_at(&context.service, &peer, &subscription.scope.channel) {
        control::subscriptions::unsubscribe(&context.session, subscription.id).await?;
    }
    let ended = request
        .part("subscription")
        .with_optional("node", request.node())
        .with("jid", peer.to_string());
    request.answer_with(ended.with("subscription", "none"))
}

pub(super) async fn list(context: &StanzaContext, request: Request<'_>) -> Answer {
    let only = if request.node().is_some() {
        Some(request.existing_channel(context).await?)
    } else {
        None
    };
    let listed = own(context)?.filter(|(_, subscription)| {
        only.as_ref()
            .is_none_or(|channel| *channel == subscription.scope.channel)
    });
    let entry = |(peer, subscription): (Peer, SubscriptionView)| {
        (
            subscription.id.to_string(),
            entry(request, &peer.to_string(), &subscription)
                .with("node", subscription.scope.channel.to_foreign()),
        )
    };
    request.answer_with_list(context, listed.map(entry))
}

pub(super) async fn show_options(context: &StanzaContext, request: Request<'_>) -> Answer {
    let (peer, subscription) =
        find(context, request, ErrorKind::UNEXPECTED.with_type("modify")).await?;
    request.answer_with(
        request
            .echo()
            .with("jid", peer.to_string())
            .with_child(Options::of(&subscription).show("form")),
    )
}

pub(super) async fn set_options(context: &StanzaContext, request: Request<'_>) -> Answer {
    let (peer, subscription) =
        find(context, request, ErrorKind::UNEXPECTED.with_type("modify")).await?;
    let submitted = SubmittedForm::within(request.action)
        .ok_or_else(|| options::invalid("<options/> holds no form"))?;
    if !submitted.is_cancelled {
        let channel = subscription.scope.channel.clone();
        let options = Options::of(&subscription).changed_by(&submitted)?;
        save(context, &peer, channel, Some(&subscription), &options).await?;
    }
    Ok(None)
}

pub(super) async fn default_options(context: &StanzaContext, request: Request<'_>) -> Answer {
    if request.node().is_some() {
        request.existing_channel(context).await?;
    }
    request.answer_with(request.echo().with_child(Options::default().show("result")))
}

pub(super) fn entry(request: Request<'_>, jid: &str, subscription: &SubscriptionView) -> Element {
    let state = if subscription.state == SubscriptionState::Pending {
        "pending"
    } else {
        "subscribed"
    };
    let expiry = subscription.expires.map(|time| format!("{time:.0}"));
    request
        .part("subscription")
        .with("jid", jid)
        .with("subscription", state)
        .with_optional("expiry", expiry)
}

fn current_subscription(
    service: &Service,
    peer: &Peer,
    channel: &Channel,
) -> Option<SubscriptionView> {
    subscriptions_at(service, peer, channel).find(|subscription| !subscription.is_shut_out)
}

fn subscriber(request: Request<'_>) -> Result<Peer, ErrorReply> {
    let jid = request.action.attr("jid").ok_or_else(|| {
        ErrorKind::BAD_REQUEST
            .because("name your JID")
            .with_pubsub_condition("jid-required")
    })?;
    Peer::parse(jid).ok_or_else(|| {
        ErrorKind::BAD_REQUEST
            .because("that is not a JID")
            .with_pubsub_condition("invalid-jid")
    })
}

/// Finds the subscription that a request is about.
async fn find(
    context: &StanzaContext,
    request: Request<'_>,
    if_absent: ErrorKind,
) -> Result<(Peer, SubscriptionView), ErrorReply> {
    let peer = subscriber(request)?;
    let channel = request.existing_channel(context).await?;
    if peer.bare != context.from.bare {
        return Err(ErrorKind::FORBIDDEN.because("that is not your JID"));
    }
    let absent = || {
        if_absent
            .because("this JID does not subscribe to this node")
            .with_pubsub_condition("not-subscribed")
    };
    let subscription =
        current_subscription(&context.service, &peer, &channel).ok_or_else(absent)?;
    match request.action.attr("subid") {
        Some(subid) if !subid.is_empty() && subid != subscription.id.to_string() => {
            Err(ErrorKind::NOT_ACCEPTABLE
                .because("leave the subid out")
                .with_pubsub_condition("invalid-subid"))
        }
        _ => Ok((peer, subscription)),
    }
}

async fn save(
    context: &StanzaContext,
    peer: &Peer,
    channel: Channel,
    earlier: Option<&SubscriptionView>,
    options: &Options,
) -> Result<SubscriptionView, ErrorReply> {
    let subscribe_request =
        options.added_to(SubscribeRequest::new(channel, Some(endpoint_of(peer))));
    let saved = match earlier {
        Some(earlier) if Options::of(earlier) == *options => return Ok(earlier.clone()),
        Some(earlier) => {
            control::subscriptions::revise(&context.session, earlier.id, subscribe_request).await
        }
        None => control::subscriptions::subscribe(&context.session, subscribe_request).await,
    };
    let subscription = saved.map_err(|error| match error {
        ControlError::Invalid(why) => options::invalid(why),
        ControlError::TooMany(why) => ErrorKind::TOO_MANY
            .because(why)
            .with_pubsub_condition("too-many-subscriptions"),
        other => other.into(),
    })?;
    Ok(match (subscription.state, options.is_paused) {
        (SubscriptionState::Active, true) => {
            control::subscriptions::pause(&context.session, subscription.id).await?
        }
        (SubscriptionState::Paused, false) => {
            control::subscriptions::resume(&context.session, subscription.id).await?
        }
        _ => subscription,
    })
}
