//! The gateway's own word to people. Notices are events, so any adapter can carry them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use serde_json::json;

use super::Answer;
use crate::event::Handling;
use crate::gateway::Core;
use crate::reserved::notice_channel;
use crate::rules::Grant;
use crate::store::{Batch, StoreError};
use crate::subscription::Subscription;
use crate::{Content, Digest, Draft, Event, Party, Payload, Sender, Standing, Tidings, Turn};

#[derive(Clone, Copy)]
pub(super) enum Verdict {
    Approved,
    Denied,
    Awaited,
}

#[derive(Default)]
pub(super) struct Notice {
    pub(super) tag: &'static str,
    pub(super) subject: String,
    /// Follows the subject.
    pub(super) advice: String,
    /// The same for programs.
    pub(super) details: serde_json::Value,
    pub(super) tidings: Option<Tidings>,
    pub(super) ttl: Option<Duration>,
    /// A notice about the same occasion is sent once, so a call that failed halfway can be repeated.
    pub(super) occasion: Option<String>,
}

impl Core {
    /// One grant settles all of a holder's applications for a channel, so only the first is told of.
    pub(super) async fn tell_owners(&self, application: &Subscription) -> Answer<()> {
        let is_earlier = |other: &Arc<Subscription>| {
            other.standing == Standing::Pending
                && other.terms.scope.channel == application.terms.scope.channel
                && (other.changed, other.id) < (application.changed, application.id)
        };
        if application.terms.holder.iter().any(|holder| self.state.read().subscriptions.held_by(holder).any(is_earlier))
        {
            return Ok(());
        }
        let Subscription { id, terms, .. } = application;
        let (channel, holder) = (&terms.scope.channel, terms.holder_in_words());
        let version = application.version();
        let notice = Notice {
            tag: "subscription-requested",
            subject: format!("{holder} asks to subscribe to {channel}"),
            advice: format!(
                "To let them in: windrose subscription approve {id} --if-match {version}\n\
                 To refuse: windrose subscription deny {id} --if-match {version}"
            ),
            tidings: Some(Tidings::Application {
                subscription: *id,
                channel: channel.clone(),
                applicant: terms.holder.clone(),
                endpoint: terms.endpoint.clone(),
            }),
            ..Notice::about(application)
        };
        let owners = {
            let state = self.state.read();
            state.rules.owners_of(channel, &state.directory)
        };
        if owners.is_empty() {
            tracing::warn!(
                channel = channel.to_string(),
                "a request awaits approval, but no owner can be told; set `owners`"
            );
        }
        for owner in owners {
            self.open_hosted(&owner).await?;
            self.tell(owner, &notice).await?;
        }
        Ok(())
    }

    /// Tells the outlets among the endpoints of some subscriptions what became of them.
    pub(super) async fn tell_outlets(
        &self,
        subscriptions: &[Arc<Subscription>],
        turn: impl Fn(&Subscription) -> Turn,
    ) -> Result<(), StoreError> {
        let tell = |held: &Arc<Subscription>| {
            let outlet =
                held.terms.endpoint.clone().filter(|endpoint| self.state.read().person_at(endpoint) != *endpoint)?;
            let channel = held.terms.scope.channel.clone();
            let subject = format!("Your subscription to {channel} has changed");
            let tidings = Some(Tidings::Change { subscription: held.id, channel, turn: turn(held) });
            let notice = Notice { tag: "subscription-changed", subject, tidings, ..Notice::default() };
            Some(async move { self.tell(Party::Outsider(outlet), &notice).await })
        };
        for group in subscriptions.chunks(super::PAGE) {
            let told: Vec<_> = group.iter().filter_map(tell).collect();
            try_join_all(told).await?;
        }
        Ok(())
    }

    /// Tells the sender of a personal event that its one way to its recipient has failed.
    pub(crate) async fn tell_of_failure(&self, event: &Event, reason: &str) -> Result<(), StoreError> {
        let (Some(recipient), None) = (&event.recipient, &event.handling.notice_to) else { return Ok(()) };
        let sender = &event.sender.address;
        let is_due = {
            let state = self.state.read();
            let ways: BTreeSet<_> =
                state.personal_subscriptions(recipient, &event.channel).map(|held| &held.terms.endpoint).collect();
            event.sender.verified && event.origin.link.is_none() && state.is_hosted(sender) && ways.len() == 1
        };
        if !is_due {
            return Ok(());
        }
        let notice = Notice {
            tag: "undelivered",
            subject: format!("Your message did not reach {recipient}"),
            advice: reason.into(),
            details: json!({"event": event.id, "recipient": recipient}),
            tidings: Some(Tidings::Undelivered { event: event.id }),
            occasion: Some(event.id.to_string()),
            ttl: None,
        };
        self.open_endpoint(sender).await?;
        match self.tell(Party::Outsider(sender.clone()), &notice).await {
            // It must not hold up the deliveries that a full disk needs most.
            Err(StoreError::Full) => Ok(()),
            told => told,
        }
    }

    /// A hosted service can reach its people before they have ever come to it.
    pub(super) async fn open_hosted(&self, party: &Party) -> Result<(), StoreError> {
        let mut addresses = self.state.read().directory.caller_for(party).addresses;
        addresses.retain(|address| self.state.read().is_hosted(address));
        try_join_all(addresses.iter().map(|address| self.open_endpoint(address))).await.map(drop)
    }

    pub(super) async fn tell_holder(&self, decided: &Subscription, verdict: Verdict, owner: &Party) -> Answer<()> {
        let Some(holder) = decided.terms.holder.clone() else { return Ok(()) };
        let (tag, deed) = match verdict {
            Verdict::Approved => ("subscription-approved", "approved"),
            Verdict::Denied => ("subscription-denied", "denied"),
            Verdict::Awaited => ("subscription-pending", "made the channel secure, and must now approve"),
        };
        let subject = format!("{owner} {deed} your subscription to {}", decided.terms.scope.channel);
        let advice = decided.reason.clone().unwrap_or_default();
        self.open_hosted(&holder).await?;
        Ok(self.tell(holder, &Notice { tag, subject, advice, ..Notice::about(decided) }).await?)
    }

    pub(super) async fn tell_of_revocation(
        &self,
        Grant { channel, principal, .. }: &Grant,
        owner: &Party,
    ) -> Answer<()> {
        let notice = Notice {
            tag: "subscription-denied",
            subject: format!("{owner} revoked your grant for {channel}"),
            details: json!({"channel": channel, "principal": principal}),
            ..Notice::default()
        };
        self.open_hosted(principal).await?;
        Ok(self.tell(principal.clone(), &notice).await?)
    }

    pub(super) async fn tell(&self, party: Party, notice: &Notice) -> Result<(), StoreError> {
        let Notice { tag, subject, advice, details, tidings, ttl, occasion } = notice;
        let content = Content {
            subject: Some(subject.clone()),
            text: format!("{subject}\n{advice}").trim_end().into(),
            tags: vec![(*tag).into()],
            payload: Some(Payload { media_type: "application/json".into(), bytes: details.to_string().into() }),
            ..Content::default()
        };
        let recipient = matches!(party, Party::Member(_)).then(|| party.clone());
        let dedupe =
            occasion.as_ref().map(|occasion| Digest::of(&[*tag, occasion, &party.to_string()].map(str::as_bytes)));
        let handling =
            Handling { notice_to: Some(party), tidings: tidings.clone().map(Box::new), ..Handling::default() };
        let draft = Draft { content, recipient, ttl: *ttl, ..Draft::default() };
        let event =
            self.original(&Sender::gateway(), &notice_channel(), draft, handling).map_err(StoreError::failed)?;
        self.store.append(Batch { events: vec![event], dedupe, fingerprint: None })?.await?;
        Ok(())
    }
}

impl Notice {
    fn about(Subscription { id, terms, changed, .. }: &Subscription) -> Self {
        Self {
            details: json!({"subscription": id, "channel": terms.scope.channel, "principal": terms.holder}),
            occasion: Some(format!("{id} {changed}")),
            ..Self::default()
        }
    }
}
