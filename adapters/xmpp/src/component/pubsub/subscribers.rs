//! An owner's view of a node's subscribers, whichever protocol they use.

use std::collections::BTreeMap;

use windrose_core::control;
use windrose_core::model::Channel;
use windrose_core::policy::Readers;

use super::lookup::{endpoint_of, is_subscribed, subscriptions_of_peer};
use super::request::Request;
use super::subscriptions::entry;
use crate::component::address::Peer;
use crate::component::context::{Answer, StanzaContext};
use crate::error_reply::{ErrorKind, ErrorReply};
use crate::xml::Build;

/// The XEP leaves out those that are pending.
pub(super) async fn list(context: &StanzaContext, request: Request<'_>) -> Answer {
    let channel = request.owned_channel(context).await?;
    let mut by_jid = BTreeMap::new();
    for subscription in control::subscriptions::subscriptions_to(&context.session, &channel)? {
        if is_subscribed(&subscription) {
            let jid = context.service.jid_of_subscriber(&subscription);
            by_jid.insert(jid, subscription);
        }
    }
    let entries = by_jid
        .into_iter()
        .map(|(jid, subscription)| (jid.clone(), entry(request, &jid, &subscription)));
    request.answer_with_list(context, entries)
}

pub(super) async fn change(context: &StanzaContext, request: Request<'_>) -> Answer {
    let channel = request.owned_channel(context).await?;
    let mut failed = Vec::new();
    for wanted in request.changes()? {
        let jid = wanted.attr("jid").unwrap_or_default();
        let Some(state) = wanted.attr("subscription") else {
            continue;
        };
        if let Err(error) = set(context, &channel, jid, state).await {
            let subscription = Peer::parse(jid)
                .and_then(|peer| subscriptions_of_peer(context, &channel, &peer).ok()?.pop());
            let unchanged = match subscription {
                Some(subscription) => entry(request, jid, &subscription),
                None => request
                    .part("subscription")
                    .with("jid", jid)
                    .with("subscription", "none"),
            };
            failed.push((unchanged, error));
        }
    }
    request.answer_to_changes(failed)
}

async fn set(
    context: &StanzaContext,
    channel: &Channel,
    jid: &str,
    state: &str,
) -> Result<(), ErrorReply> {
    let peer =
        Peer::parse(jid).ok_or_else(|| ErrorKind::MALFORMED_JID.because("that is not a JID"))?;
    let subscriptions = subscriptions_of_peer(context, channel, &peer)?;
    let is_secure =
        control::policies::policy(&context.session, channel)?.readers == Readers::Approved;
    // One who is here by another protocol has no JID of their own to notify.
    let needs_one = peer.bare.domain().as_str() != context.service.domain
        && subscriptions
            .iter()
            .all(|subscription| subscription.endpoint != Some(endpoint_of(&peer)));
    let application = subscriptions
        .iter()
        .find(|subscription| !is_subscribed(subscription));
    match (state, application) {
        ("subscribed", Some(applied)) => {
            control::approvals::approve(&context.session, applied.id, applied.version.into())
                .await?;
        }
        ("subscribed", None) if needs_one || subscriptions.is_empty() => {
            control::approvals::enrol(&context.session, channel.clone(), endpoint_of(&peer))
                .await?;
        }
        ("subscribed", None) => {}
        // Their grant goes too, or they could simply subscribe again.
        ("none", _) if is_secure => {
            if let Some(subscription) = subscriptions.first() {
                control::approvals::deny(
                    &context.session,
                    subscription.id,
                    None,
                    subscription.version.into(),
                )
                .await?;
            }
        }
        ("none", _) => {
            for subscription in &subscriptions {
                control::subscriptions::unsubscribe(&context.session, subscription.id).await?;
            }
        }
        _ => {
            return Err(
                ErrorKind::NOT_ACCEPTABLE.because("a subscription can be made subscribed, or none")
            );
        }
    }
    Ok(())
}
