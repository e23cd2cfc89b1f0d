//! Granting a secure channel, and taking that back.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::error::ControlResult;
use super::session::Session;
use super::settling;
use crate::model::{AuditAction, Channel, Party};
use crate::policy::{Grant, PolicyRecord, Ruling, Subscription, SubscriptionState};

pub(crate) async fn grant(
    session: &Session,
    channel: &Channel,
    holders: impl IntoIterator<Item = Party>,
) -> ControlResult<()> {
    let by = session.party()?;
    let time = Timestamp::now();
    let is_new = |holder: &Party| {
        session
            .services
            .policy
            .read()
            .rules
            .grants
            .get(channel, holder)
            .is_none()
    };
    let grant = |principal| {
        PolicyRecord::Grant(Grant {
            channel: channel.clone(),
            principal,
            by: by.clone(),
            time,
        })
    };
    let new: Vec<Party> = holders.into_iter().filter(is_new).collect();
    // First, so that no grant outlasts a crash without its entry.
    new.iter().for_each(|holder| {
        session
            .services
            .audit
            .note_grant(&session.caller, AuditAction::Grant, channel, holder)
    });
    Ok(session
        .services
        .policy
        .record(new.into_iter().map(grant).collect())
        .await?)
}

/// Erases any grant, which stops deliveries at once. Returns the subscriptions that are left
/// without a right.
pub(crate) async fn withdraw(
    session: &Session,
    channel: &Channel,
    holder: &Party,
) -> ControlResult<Vec<Subscription>> {
    let grant = session
        .services
        .policy
        .read()
        .rules
        .grants
        .get(channel, holder)
        .cloned();
    grant.iter().for_each(|_| {
        session
            .services
            .audit
            .note_grant(&session.caller, AuditAction::Revoke, channel, holder)
    });
    session
        .services
        .policy
        .erase(grant.into_iter().map(PolicyRecord::Grant).collect())
        .await?;
    let state = session.services.policy.read();
    let behind_it = state
        .subscriptions
        .held_by(holder)
        .filter(|held| channel.contains(&held.terms.scope.channel));
    let is_gate = state.rules.is_secure(channel);
    Ok(behind_it
        .filter(|held| is_gate && state.ruling_on(held) != Ruling::Allow)
        .map(|held| (**held).clone())
        .collect())
}

pub(crate) async fn mark_denied(
    session: &Session,
    subscriptions: Vec<Subscription>,
    reason: Option<String>,
) -> ControlResult<()> {
    let deny = |held: &Subscription| {
        let denied = held.moved(SubscriptionState::Denied, session.services.log.head());
        (
            held.id,
            Arc::new(Subscription {
                reason: reason.clone(),
                ..denied
            }),
        )
    };
    let once_each: BTreeMap<_, _> = subscriptions.iter().map(deny).collect();
    Ok(
        settling::record_changes(&session.services, &Vec::from_iter(once_each.into_values()))
            .await?,
    )
}
