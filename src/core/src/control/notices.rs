//! Telling owners, holders and outlets what has become of subscriptions.

use std::sync::Arc;

use futures::future::try_join_all;
use serde_json::json;

use super::error::ControlResult;
use super::paging::PAGE;
use super::services::Services;
use crate::ingest::Notice;
use crate::log::store::StoreError;
use crate::model::{NoticeKind, Party, SubscriptionChange};
use crate::policy::{Grant, Subscription, SubscriptionState};

#[derive(Clone, Copy)]
pub(crate) enum ApprovalOutcome {
    Approved,
    Denied,
    Awaited,
}

/// One grant settles all of a holder's applications for a channel, so only the first is told of.
pub(crate) async fn notify_owners(
    services: &Services,
    application: &Subscription,
) -> ControlResult<()> {
    let is_earlier = |other: &Arc<Subscription>| {
        other.state == SubscriptionState::Pending
            && other.terms.scope.channel == application.terms.scope.channel
            && (other.changed, other.id) < (application.changed, application.id)
    };
    if let Some(holder) = &application.terms.holder {
        let state = services.policy.read();
        if state.subscriptions.held_by(holder).any(is_earlier) {
            return Ok(());
        }
    }
    let Subscription { id, terms, .. } = application;
    let channel = &terms.scope.channel;
    let holder = terms.holder_in_words();
    let version = application.version();
    let notice = Notice {
        tag: "subscription-requested",
        subject: format!("{holder} asks to subscribe to {channel}"),
        advice: format!(
            "To let them in: windrose subscription approve {id} --if-match {version}\n\
             To refuse: windrose subscription deny {id} --if-match {version}"
        ),
        notice_kind: Some(NoticeKind::Application {
            subscription: *id,
            channel: channel.clone(),
            applicant: terms.holder.clone(),
            endpoint: terms.endpoint.clone(),
        }),
        ..notice_about(application)
    };
    let owners = {
        let state = services.policy.read();
        state.rules.owners_of(channel, &state.directory)
    };
    if owners.is_empty() {
        tracing::warn!(
            channel = channel.to_string(),
            "a request awaits approval, but no owner can be told; set `owners`"
        );
    }
    for owner in owners {
        services.notifier.open_hosted(&owner).await?;
        services.notifier.notify(owner, &notice).await?;
    }
    Ok(())
}

/// Tells the outlets among the endpoints of some subscriptions what became of them.
pub(crate) async fn notify_outlets(
    services: &Services,
    subscriptions: &[Arc<Subscription>],
    change_of: impl Fn(&Subscription) -> SubscriptionChange,
) -> Result<(), StoreError> {
    let notify = |held: &Arc<Subscription>| {
        let outlet = held.terms.endpoint.clone()?;
        if services.policy.read().person_at(&outlet) == outlet {
            return None;
        }
        let channel = held.terms.scope.channel.clone();
        let subject = format!("Your subscription to {channel} has changed");
        let notice_kind = Some(NoticeKind::Change {
            subscription: held.id,
            channel,
            turn: change_of(held),
        });
        let notice = Notice {
            tag: "subscription-changed",
            subject,
            notice_kind,
            ..Notice::default()
        };
        let recipient = Party::Outsider(outlet);
        Some(async move { services.notifier.notify(recipient, &notice).await })
    };
    for group in subscriptions.chunks(PAGE) {
        let told: Vec<_> = group.iter().filter_map(notify).collect();
        try_join_all(told).await?;
    }
    Ok(())
}

pub(crate) async fn notify_holder(
    services: &Services,
    decided: &Subscription,
    verdict: ApprovalOutcome,
    owner: &Party,
) -> ControlResult<()> {
    let Some(holder) = decided.terms.holder.clone() else {
        return Ok(());
    };
    let (tag, action) = match verdict {
        ApprovalOutcome::Approved => ("subscription-approved", "approved"),
        ApprovalOutcome::Denied => ("subscription-denied", "denied"),
        ApprovalOutcome::Awaited => (
            "subscription-pending",
            "made the channel secure, and must now approve",
        ),
    };
    let subject = format!(
        "{owner} {action} your subscription to {}",
        decided.terms.scope.channel
    );
    let advice = decided.reason.clone().unwrap_or_default();
    services.notifier.open_hosted(&holder).await?;
    let notice = Notice {
        tag,
        subject,
        advice,
        ..notice_about(decided)
    };
    Ok(services.notifier.notify(holder, &notice).await?)
}

pub(crate) async fn notify_of_revocation(
    services: &Services,
    grant: &Grant,
    owner: &Party,
) -> ControlResult<()> {
    let Grant {
        channel, principal, ..
    } = grant;
    let notice = Notice {
        tag: "subscription-denied",
        subject: format!("{owner} revoked your grant for {channel}"),
        details: json!({"channel": channel, "principal": principal}),
        ..Notice::default()
    };
    services.notifier.open_hosted(principal).await?;
    Ok(services.notifier.notify(principal.clone(), &notice).await?)
}

fn notice_about(subscription: &Subscription) -> Notice {
    let Subscription {
        id, terms, changed, ..
    } = subscription;
    let details = json!({
        "subscription": id,
        "channel": terms.scope.channel,
        "principal": terms.holder,
    });
    Notice {
        details,
        occasion: Some(format!("{id} {changed}")),
        ..Notice::default()
    }
}
