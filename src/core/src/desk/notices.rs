//! The gateway's own word to people. Notices are events, so any adapter can carry them.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use serde_json::json;

use super::Answer;
use crate::event::Handling;
use crate::gateway::Core;
use crate::rules::Grant;
use crate::store::Batch;
use crate::subscription::Subscription;
use crate::{Address, Channel, Content, Digest, Draft, Party, Payload, Sender, Standing};

/// Below the channel of personal chat, so that those who read that see them.
pub(crate) fn notice_channel() -> Channel {
    Channel::from_segments(["message", "windrose"]).unwrap_or_default()
}

#[derive(Clone, Copy)]
pub(super) enum Verdict {
    Approved,
    Denied,
    Awaited,
}

pub(super) struct Notice {
    pub(super) tag: &'static str,
    pub(super) subject: String,
    /// Follows the subject.
    pub(super) advice: String,
    /// The same for programs.
    pub(super) details: serde_json::Value,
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
        let notice = Notice {
            tag: "subscription-requested",
            subject: format!("{holder} asks to subscribe to {channel}"),
            advice: format!(
                "To let them in: windrose subscription approve {id}\nTo refuse: windrose subscription deny {id}"
            ),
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
        try_join_all(owners.into_iter().map(|owner| self.tell(Party::Member(owner), &notice))).await.map(drop)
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
        self.tell(holder, &Notice { tag, subject, advice, ..Notice::about(decided) }).await
    }

    pub(super) async fn tell_of_revocation(
        &self,
        Grant { channel, principal, .. }: &Grant,
        owner: &Party,
    ) -> Answer<()> {
        let notice = Notice {
            tag: "subscription-denied",
            subject: format!("{owner} revoked your grant for {channel}"),
            advice: String::new(),
            details: json!({"channel": channel, "principal": principal}),
            ttl: None,
            occasion: None,
        };
        self.tell(principal.clone(), &notice).await
    }

    pub(super) async fn tell(&self, party: Party, notice: &Notice) -> Answer<()> {
        let Notice { tag, subject, advice, details, ttl, occasion } = notice;
        let content = Content {
            subject: Some(subject.clone()),
            text: format!("{subject}\n{advice}").trim_end().into(),
            tags: vec![(*tag).into()],
            payload: Some(Payload { media_type: "application/json".into(), bytes: details.to_string().into() }),
            ..Content::default()
        };
        let recipient = if let Party::Member(name) = &party { Some(name.clone()) } else { None };
        let dedupe =
            occasion.as_ref().map(|occasion| Digest::of(&[*tag, occasion, &party.to_string()].map(str::as_bytes)));
        let gateway = Sender {
            address: Address::new("gateway", "windrose"),
            principal: None,
            name: None,
            handle: None,
            verified: true,
        };
        let handling = Handling { sealed_at: Vec::new(), notice_to: Some(party) };
        let event = self.original(&gateway, &notice_channel(), Draft { content, recipient, ttl: *ttl }, handling)?;
        self.store.append(Batch { events: vec![event], dedupe })?.await?;
        Ok(())
    }
}

impl Notice {
    fn about(Subscription { id, terms, changed, .. }: &Subscription) -> Self {
        Self {
            tag: "",
            subject: String::new(),
            advice: String::new(),
            details: json!({"subscription": id, "channel": terms.scope.channel, "principal": terms.holder}),
            ttl: None,
            occasion: Some(format!("{id} {changed}")),
        }
    }
}
