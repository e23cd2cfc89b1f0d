//! Granting a secure channel, and taking that back.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::error::ControlResult;
use super::services::Services;
use super::session::Session;
use super::settling;
use crate::model::{AuditAction, Channel, Party};
use crate::policy::{Grant, PolicyRecord, Ruling, Subscription, SubscriptionState};

pub(crate) fn find(services: &Services, channel: &Channel, holder: &Party) -> Option<Grant> {
    let state = services.policy.read();
    state.rules.grants.get(channel, holder).cloned()
}

/// Grants a channel to those of `holders` who have no grant for it yet.
pub(crate) async fn grant(
    session: &Session,
    channel: &Channel,
    holders: impl IntoIterator<Item = Party>,
) -> ControlResult<()> {
    let services = &session.services;
    let by = session.party()?;
    let time = Timestamp::now();
    let is_new = |holder: &Party| {
        let state = services.policy.read();
        state.rules.grants.get(channel, holder).is_none()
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
    // The audit entries come first, so that no grant outlasts a crash without its entry.
    for holder in &new {
        services
            .audit
            .note_grant(&session.caller, AuditAction::Grant, channel, holder);
    }
    let records = new.into_iter().map(grant).collect();
    services.policy.record(records).await?;
    Ok(())
}

/// Erases any grant, which stops deliveries at once. Returns the subscriptions that are left
/// without a right.
pub(crate) async fn withdraw(
    session: &Session,
    channel: &Channel,
    holder: &Party,
) -> ControlResult<Vec<Subscription>> {
    let services = &session.services;
    if let Some(grant) = find(services, channel, holder) {
        services
            .audit
            .note_grant(&session.caller, AuditAction::Revoke, channel, holder);
        let record = PolicyRecord::Grant(grant);
        services.policy.erase(vec![record]).await?;
    }
    let state = services.policy.read();
    let covered = state
        .subscriptions
        .held_by(holder)
        .filter(|held| channel.contains(&held.terms.scope.channel));
    let is_secure = state.rules.is_secure(channel);
    Ok(covered
        .filter(|held| is_secure && state.ruling_on(held) != Ruling::Allow)
        .map(|held| (**held).clone())
        .collect())
}

pub(crate) async fn mark_denied(
    session: &Session,
    subscriptions: Vec<Subscription>,
    reason: Option<String>,
) -> ControlResult<()> {
    // A subscription may be listed twice, and must be recorded once.
    let mut by_id = BTreeMap::new();
    for held in &subscriptions {
        let mut denied = held.moved(SubscriptionState::Denied, session.services.log.head());
        denied.reason.clone_from(&reason);
        by_id.insert(held.id, Arc::new(denied));
    }
    let denied: Vec<Arc<Subscription>> = by_id.into_values().collect();
    settling::record_changes(&session.services, &denied).await?;
    Ok(())
}
