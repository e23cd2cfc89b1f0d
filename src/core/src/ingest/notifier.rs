//! The gateway's own word to people. Notices are events, so any adapter can carry them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::json;

use crate::log::store::{Batch, StoreError};
use crate::log::{Log, PolicyStore};
use crate::model::{
    Address, Content, Digest, Event, EventKind, NoticeKind, Party, Payload, Sender, notice_channel,
};
use crate::policy::{Endpoint, PolicyRecord};

#[derive(Default)]
pub(crate) struct Notice {
    pub(crate) tag: &'static str,
    pub(crate) subject: String,
    /// The text that follows the subject.
    pub(crate) advice: String,
    /// The same facts as JSON, for programs.
    pub(crate) details: serde_json::Value,
    pub(crate) notice_kind: Option<NoticeKind>,
    pub(crate) ttl: Option<Duration>,
    /// A notice about the same occasion is sent once, so a call that failed halfway can be
    /// repeated.
    pub(crate) occasion: Option<String>,
}

pub(crate) struct Notifier {
    pub(crate) log: Arc<Log>,
    pub(crate) policy: Arc<PolicyStore>,
}

impl Notifier {
    pub(crate) async fn notify(&self, party: Party, notice: &Notice) -> Result<(), StoreError> {
        let Notice {
            tag,
            subject,
            advice,
            details,
            notice_kind,
            ttl,
            occasion,
        } = notice;
        let content = Content {
            subject: Some(subject.clone()),
            text: format!("{subject}\n{advice}").trim_end().into(),
            tags: vec![(*tag).into()],
            payload: Some(Payload {
                media_type: "application/json".into(),
                bytes: details.to_string().into(),
            }),
            ..Content::default()
        };
        let recipient = matches!(party, Party::Member(_)).then(|| party.clone());
        let dedupe = occasion
            .as_ref()
            .map(|occasion| Digest::of(&[*tag, occasion, &party.to_string()].map(str::as_bytes)));
        let kind = EventKind::Notice {
            to: party,
            about: notice_kind.clone().map(Box::new),
        };
        let mut event = self
            .log
            .own_event(kind, &Sender::gateway(), notice_channel(), content);
        event.recipient = recipient;
        event.expires = ttl.and_then(|ttl| event.time.checked_add(ttl).ok());
        let batch = Batch {
            events: vec![Arc::new(event)],
            dedupe,
            fingerprint: None,
        };
        self.log.store.append(batch)?.await?;
        Ok(())
    }

    /// Tells the sender of a personal event that its one way to its recipient has failed.
    pub(crate) async fn notify_of_failure(
        &self,
        event: &Event,
        reason: &str,
    ) -> Result<(), StoreError> {
        let Some(recipient) = self.recipient_to_tell_of(event) else {
            return Ok(());
        };
        if !self.has_one_way(event) {
            return Ok(());
        }
        let sender = &event.sender.address;
        let notice = Notice {
            tag: "undelivered",
            subject: format!("Your message did not reach {recipient}"),
            advice: reason.into(),
            details: json!({"event": event.id, "recipient": recipient}),
            notice_kind: Some(NoticeKind::Undelivered { event: event.id }),
            occasion: Some(event.id.to_string()),
            ttl: None,
        };
        self.open_endpoint(sender).await?;
        self.notify_unless_full(sender, &notice).await
    }

    /// Tells the sender of a personal event that it waits. If it also goes by another way, they are told once a day.
    pub(crate) async fn notify_of_wait(
        &self,
        event: &Event,
        protocol: &str,
        reason: &str,
    ) -> Result<(), StoreError> {
        let Some(recipient) = self.recipient_to_tell_of(event) else {
            return Ok(());
        };
        let mut advice = format!("It has not reached them in {protocol}: {reason}.");
        let occasion = if self.has_one_way(event) {
            event.id.to_string()
        } else {
            advice.push_str(" It also goes to them by another way.");
            format!("{recipient} {}", event.time.strftime("%F"))
        };
        let notice = Notice {
            tag: "waiting",
            subject: format!("Your message to {recipient} has to wait"),
            advice,
            details: json!({"event": event.id, "recipient": recipient}),
            occasion: Some(occasion),
            ..Notice::default()
        };
        let sender = &event.sender.address;
        self.open_endpoint(sender).await?;
        self.notify_unless_full(sender, &notice).await
    }

    /// Gives the recipient of a personal event, if its sender can be told what became of it.
    fn recipient_to_tell_of<'a>(&self, event: &'a Event) -> Option<&'a Party> {
        let can_be_told = event.has_words()
            && !event.is_notice()
            && event.sender.verified
            && event.origin.link.is_none()
            && self.policy.read().is_chat_address(&event.sender.address);
        event.recipient.as_ref().filter(|_| can_be_told)
    }

    /// Whether a personal event goes to just one endpoint.
    pub(crate) fn has_one_way(&self, event: &Event) -> bool {
        let state = self.policy.read();
        let ways: BTreeSet<_> = event
            .recipient
            .iter()
            .flat_map(|recipient| state.personal_subscriptions(recipient, &event.channel))
            .map(|held| &held.terms.endpoint)
            .collect();
        ways.len() == 1
    }

    /// Tells the sender of a personal event that it has arrived, if they have asked for that.
    pub(crate) async fn notify_of_receipt(&self, event: &Event) -> Result<(), StoreError> {
        let sender = &event.sender.address;
        let Some(recipient) = event.recipient.clone() else {
            return Ok(());
        };
        if !event.wants_receipt() || !self.policy.read().is_hosted(sender) {
            return Ok(());
        }
        let notice = Notice {
            tag: "receipt",
            subject: format!("Your message has reached {recipient}"),
            advice: String::new(),
            details: json!({"event": event.id, "recipient": recipient}),
            notice_kind: Some(NoticeKind::Receipt {
                recipient,
                aliases: event.origin.aliases.clone(),
            }),
            occasion: Some(event.id.to_string()),
            ttl: None,
        };
        if self.policy.read().endpoint(sender).is_none() {
            self.open_endpoint(sender).await?;
        }
        self.notify_unless_full(sender, &notice).await
    }

    /// A notice must not hold up deliveries, which a full disk needs most.
    async fn notify_unless_full(&self, to: &Address, notice: &Notice) -> Result<(), StoreError> {
        match self.notify(Party::Outsider(to.clone()), notice).await {
            Err(StoreError::Full) => Ok(()),
            told => told,
        }
    }

    /// A hosted service can reach its people before they have ever come to it.
    pub(crate) async fn open_hosted(&self, party: &Party) -> Result<(), StoreError> {
        let mut addresses = self.policy.read().directory.caller_for(party).addresses;
        addresses.retain(|address| self.policy.read().is_hosted(address));
        let openings = addresses.iter().map(|address| self.open_endpoint(address));
        try_join_all(openings).await?;
        Ok(())
    }

    /// Makes sure that a notice sent from now on will reach an address.
    pub(crate) async fn open_endpoint(&self, address: &Address) -> Result<(), StoreError> {
        let endpoint = Endpoint {
            asked: Timestamp::now(),
            ..self.endpoint_at(address)
        };
        self.policy
            .record(vec![PolicyRecord::Endpoint(endpoint)])
            .await
    }

    pub(crate) fn endpoint_at(&self, address: &Address) -> Endpoint {
        let state = self.policy.read();
        if let Some(known) = state.endpoint(address) {
            return known.clone();
        }
        Endpoint::new(address.clone(), self.log.head())
    }
}
