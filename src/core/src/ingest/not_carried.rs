//! Telling people what a link's `*` does not carry for them. They chose the class, so the operator may never have heard of it.

use serde_json::json;

use super::notifier::{Notice, Notifier};
use crate::log::store::StoreError;
use crate::model::{Channel, Event, NoticeKind, Party};
use crate::policy::{Subscription, SubscriptionState};

impl Notifier {
    /// Tells a subscriber, once, that nothing comes in from their class.
    pub(crate) async fn notify_of_missing_class(
        &self,
        held: &Subscription,
        protocol: &str,
        reason: &str,
    ) -> Result<(), StoreError> {
        let Some(recipient) = seat_of(held).or(held.terms.holder.clone()) else {
            return Ok(());
        };
        let class = held.terms.scope.channel.truncated(1);
        let notice = Notice {
            subject: format!("You will not see what is said on the {protocol} class {class}"),
            advice: reason.into(),
            occasion: Some(format!("{} {} {reason}", held.id, held.changed)),
            ..notice_about(&class)
        };
        self.notify_anywhere(recipient, &notice).await
    }

    /// Tells a sender that the far side has refused their message.
    pub(crate) async fn notify_of_refusing_class(
        &self,
        event: &Event,
        protocol: &str,
        reason: &str,
    ) -> Result<(), StoreError> {
        let Some(sender) = event.sender.party().filter(|_| event.has_words()) else {
            return Ok(());
        };
        let mut recipients: Vec<Party> = {
            let state = self.policy.read();
            let theirs = state.subscriptions.held_by(&sender);
            theirs
                .filter(|held| held.state == SubscriptionState::Active && held.is_for(event))
                .filter_map(|held| seat_of(held))
                .collect()
        };
        if recipients.is_empty() {
            recipients.push(sender);
        }
        let class = event.channel.truncated(1);
        let notice = Notice {
            subject: format!("Your message did not reach the {protocol} class {class}"),
            advice: reason.into(),
            occasion: Some(event.id.to_string()),
            ..notice_about(&class)
        };
        for recipient in recipients {
            match self.notify_anywhere(recipient, &notice).await {
                // A notice must not hold up deliveries, which a full disk needs most.
                Ok(()) | Err(StoreError::Full) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn notify_anywhere(&self, recipient: Party, notice: &Notice) -> Result<(), StoreError> {
        if matches!(recipient, Party::Member(_)) {
            self.open_hosted(&recipient).await?;
        }
        self.notify(recipient, notice).await
    }
}

/// An occupant is told in the room.
fn seat_of(held: &Subscription) -> Option<Party> {
    held.delivery_options.nick.as_ref()?;
    held.terms.endpoint.clone().map(Party::Outsider)
}

fn notice_about(class: &Channel) -> Notice {
    Notice {
        tag: "not-carried",
        details: json!({"channel": class}),
        notice_kind: Some(NoticeKind::NotCarried {
            channel: class.clone(),
        }),
        ..Notice::default()
    }
}
