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
    if application.terms.holder.iter().any(|holder| {
        services
            .policy
            .read()
            .subscriptions
            .held_by(holder)
            .any(is_earlier)
    }) {
        return Ok(());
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
    turn: impl Fn(&Subscription) -> SubscriptionChange,
) -> Result<(), StoreError> {
    let notify = |held: &Arc<Subscription>| {
        let outlet = held
            .terms
            .endpoint
            .clone()
            .filter(|endpoint| services.policy.read().person_at(endpoint) != *endpoint)?;
        let channel = held.terms.scope.channel.clone();
        let subject = format!("Your subscription to {channel} has changed");
        let notice_kind = Some(NoticeKind::Change {
            subscription: held.id,
            channel,
            turn: turn(held),
        });
        let notice = Notice {
            tag: "subscription-changed",
            subject,
            notice_kind,
            ..Notice::default()
        };
        Some(async move {
            services
                .notifier
                .notify(Party::Outsider(outlet), &notice)
                .await
        })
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
    Ok(services
        .notifier
        .notify(
            holder,
            &Notice {
                tag,
                subject,
                advice,
                ..notice_about(decided)
            },
        )
        .await?)
}

pub(crate) async fn notify_of_revocation(
    services: &Services,
    Grant {
        channel, principal, ..
    }: &Grant,
    owner: &Party,
) -> ControlResult<()> {
    let notice = Notice {
        tag: "subscription-denied",
        subject: format!("{owner} revoked your grant for {channel}"),
        details: json!({"channel": channel, "principal": principal}),
        ..Notice::default()
    };
    services.notifier.open_hosted(principal).await?;
    Ok(services.notifier.notify(principal.clone(), &notice).await?)
}

fn notice_about(
    Subscription {
        id, terms, changed, ..
    }: &Subscription,
) -> Notice {
    Notice {
        details: json!({"subscription": id, "channel": terms.scope.channel, "principal": terms.holder}),
        occasion: Some(format!("{id} {changed}")),
        ..Notice::default()
    }
}
