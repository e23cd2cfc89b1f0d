//! An owner's view of a node's subscribers, whichever protocol they use.

use std::collections::BTreeMap;

use windrose_core::control;
use windrose_core::model::Channel;
use windrose_core::policy::Readers;

use super::lookup::{endpoint_of, held_by, is_in};
use super::request::Request;
use super::subscriptions::entry;
use crate::component::address::Peer;
use crate::component::context::{Answer, StanzaContext};
use crate::component::fault::{Fault, Kind};
use crate::xml::Build;

/// The XEP leaves out those that are pending.
pub(super) async fn list(context: &StanzaContext, request: Request<'_>) -> Answer {
    let held = control::subscriptions::subscriptions_to(&context.session, &request.owned_channel(context).await?)?;
    let by_jid: BTreeMap<String, _> =
        held.into_iter().filter(is_in).map(|held| (context.service.jid_of_subscriber(&held), held)).collect();
    request.answer_with_list(context, by_jid.into_iter().map(|(jid, held)| (jid.clone(), entry(request, &jid, &held))))
}

pub(super) async fn change(context: &StanzaContext, request: Request<'_>) -> Answer {
    let (channel, mut failed) = (request.owned_channel(context).await?, Vec::new());
    for wanted in request.changes()? {
        let jid = wanted.attr("jid").unwrap_or_default();
        let Some(state) = wanted.attr("subscription") else { continue };
        if let Err(fault) = set(context, &channel, jid, state).await {
            let held = Peer::parse(jid).and_then(|peer| held_by(context, &channel, &peer).ok()?.pop());
            let none = || request.part("subscription").with("jid", jid).with("subscription", "none");
            failed.push((held.map_or_else(none, |held| entry(request, jid, &held)), fault));
        }
    }
    request.answer_to_changes(failed)
}

async fn set(context: &StanzaContext, channel: &Channel, jid: &str, state: &str) -> Result<(), Fault> {
    let peer = Peer::parse(jid).ok_or_else(|| Kind::MALFORMED_JID.because("that is not a JID"))?;
    let (held, session) = (held_by(context, channel, &peer)?, || context.session.clone());
    let is_secure = control::policies::policy(&context.session, channel)?.readers == Readers::Approved;
    // One who is here by another protocol has no JID of their own to notify.
    let needs_one = peer.bare.domain().as_str() != context.service.domain
        && held.iter().all(|held| held.endpoint != Some(endpoint_of(&peer)));
    match (state, held.iter().find(|held| !is_in(held))) {
        ("subscribed", Some(applied)) => {
            drop(control::approvals::approve(&session(), applied.id, applied.version.into()).await?)
        }
        ("subscribed", None) if needs_one || held.is_empty() => {
            drop(control::approvals::enrol(&session(), channel.clone(), endpoint_of(&peer)).await?)
        }
        ("subscribed", None) => {}
        // Their grant goes too, or they could simply subscribe again.
        ("none", _) if is_secure => {
            for held in held.iter().take(1) {
                control::approvals::deny(&session(), held.id, None, held.version.into()).await?;
            }
        }
        ("none", _) => {
            for held in &held {
                control::subscriptions::unsubscribe(&session(), held.id).await?;
            }
        }
        _ => return Err(Kind::NOT_ACCEPTABLE.because("a subscription can be made subscribed, or none")),
    }
    Ok(())
}
