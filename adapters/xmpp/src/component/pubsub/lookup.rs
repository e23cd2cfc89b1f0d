//! Finds the core's subscriptions that stand behind a JID's subscription to a node.

use windrose_core::control;
use windrose_core::control::SubscriptionView;
use windrose_core::model::{Address, Channel};
use windrose_core::policy::SubscriptionState;

use crate::component::address::{Form, Outlet, Peer};
use crate::component::context::StanzaContext;
use crate::component::service::Service;
use crate::error_reply::ErrorReply;

/// Returns the sender's subscriptions that go to any of their JIDs as notifications.
pub(super) fn own(
    context: &StanzaContext,
) -> Result<impl Iterator<Item = (Peer, SubscriptionView)> + use<>, ErrorReply> {
    let person = context.from.bare.clone();
    Ok(control::subscriptions::own_subscriptions(&context.session)?
        .into_iter()
        .filter(|subscription| !subscription.is_shut_out)
        .filter_map(move |subscription| {
            let Outlet { peer, form } = Outlet::of(subscription.endpoint.as_ref()?)?;
            (form == Form::Notification && peer.bare == person).then_some((peer, subscription))
        }))
}

/// Returns all that a JID itself holds to a node. Only the API can make more than one.
pub(super) fn subscriptions_at<'a>(
    service: &Service,
    peer: &Peer,
    channel: &'a Channel,
) -> impl Iterator<Item = SubscriptionView> + use<'a> {
    let holder = service.party_at(peer);
    let there = service
        .port
        .subscriptions(Some(&endpoint_of(peer)))
        .into_iter();
    there.filter(move |subscription| {
        subscription.scope.channel == *channel && subscription.principal == holder
    })
}

pub(super) fn endpoint_of(peer: &Peer) -> Address {
    Outlet {
        peer: peer.clone(),
        form: Form::Notification,
    }
    .address()
}

pub(super) fn is_subscribed(subscription: &SubscriptionView) -> bool {
    matches!(
        subscription.state,
        SubscriptionState::Active | SubscriptionState::Paused
    ) && !subscription.is_shut_out
}

pub(super) fn subscriptions_of_peer(
    context: &StanzaContext,
    channel: &Channel,
    peer: &Peer,
) -> Result<Vec<SubscriptionView>, ErrorReply> {
    let is_theirs = |subscription: &SubscriptionView| {
        !subscription.is_shut_out
            && Peer::parse(&context.service.jid_of_subscriber(subscription)).as_ref() == Some(peer)
    };
    let subscriptions = control::subscriptions::subscriptions_to(&context.session, channel)?;
    Ok(subscriptions.into_iter().filter(is_theirs).collect())
}
