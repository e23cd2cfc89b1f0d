//! Something that is done once, when whoever reads a mailbox agrees to it by a link or by a reply.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use windrose_core::control;
use windrose_core::control::subscriptions::Wish;
use windrose_core::control::{Desk, Objection, SubscriptionView};
use windrose_core::log::store::StoreError;
use windrose_core::model::{Channel, Precondition, SubscriptionId};
use windrose_core::policy::{Caller, Standing};

use crate::local::Purpose;
use crate::{Service, endpoint};

pub(super) const PREFIX: &str = "errand/";
const LIFE: SignedDuration = SignedDuration::from_hours(7 * 24);

/// The serde form is the stored format.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Errand {
    Subscribe {
        endpoint: String,
        channel: Channel,
    },
    Unsubscribe {
        mailbox: String,
        channel: Channel,
    },
    /// Somebody has named this address as a subscription's endpoint.
    Consent {
        subscription: SubscriptionId,
        code: String,
    },
    Approve {
        subscription: SubscriptionId,
        owner: String,
    },
    Deny {
        subscription: SubscriptionId,
        owner: String,
    },
}

#[derive(Serialize, Deserialize)]
struct Waiting {
    token: String,
    errand: Errand,
    expires: Timestamp,
}

impl Errand {
    /// Gives its token, which is the same when an occasion comes again, as a mail's does with each retry.
    pub(crate) async fn file(self, service: &Service, occasion: &str) -> Result<String, StoreError> {
        let token = service.tokens.mark(Purpose::Confirm, &serde_json::json!([occasion, self]).to_string());
        let waiting = Waiting { token: token.clone(), errand: self, expires: Timestamp::now() + LIFE };
        service.port.remember(&format!("{PREFIX}{token}"), &waiting).await.map(|()| token)
    }

    /// The question to put, and the word that says yes to it.
    pub(super) fn question(&self, service: &Service) -> Result<(String, &'static str), Objection> {
        Ok(match self {
            Self::Subscribe { endpoint, channel } => {
                (format!("Send the messages of {channel} to {}?", endpoint::mailbox_in(endpoint)), "Subscribe")
            }
            Self::Unsubscribe { mailbox, channel } => (format!("Stop sending {channel} to {mailbox}?"), "Unsubscribe"),
            Self::Consent { subscription, .. } => {
                let held = service.port.subscription(*subscription).ok_or(Objection::NotFound("request any more"))?;
                (format!("Let {} have a channel's messages sent to your address?", holder_of(&held)), "Agree")
            }
            Self::Approve { subscription, owner } => {
                let held = application(service, *subscription, owner)?;
                (format!("Let {} read {}?", holder_of(&held), held.scope.channel), "Approve")
            }
            Self::Deny { subscription, owner } => {
                let held = application(service, *subscription, owner)?;
                (format!("Keep {} out of {}?", holder_of(&held), held.scope.channel), "Deny")
            }
        })
    }

    /// Uses the token up, and says what was done. `reason` is for a denial.
    pub(super) async fn run(self, service: &Service, token: &str, reason: Option<String>) -> Result<String, Objection> {
        let done = match self {
            Self::Subscribe { endpoint, channel } => subscribe(service, &endpoint, channel).await?,
            Self::Unsubscribe { mailbox, channel } => {
                end_all(service, &mailbox, &channel, None).await?;
                format!("{mailbox} is unsubscribed from {channel}")
            }
            Self::Consent { subscription, code } => {
                control::subscriptions::confirm(&service.port.office().desk(Caller::anonymous()), subscription, code)
                    .await?;
                "The subscription is confirmed".into()
            }
            Self::Approve { subscription, owner } => {
                let held =
                    control::approvals::approve(&desk_of(service, &owner), subscription, Precondition::Undecided)
                        .await?;
                format!("{} may now read {}", holder_of(&held), held.scope.channel)
            }
            Self::Deny { subscription, owner } => {
                let held =
                    control::approvals::deny(&desk_of(service, &owner), subscription, reason, Precondition::Undecided)
                        .await?;
                format!("{} is kept out of {}", holder_of(&held), held.scope.channel)
            }
        };
        Ok(service.port.forget(&format!("{PREFIX}{token}")).await.map(|()| done)?)
    }
}

pub(crate) async fn errand_at(service: &Service, token: &str) -> Result<Option<Errand>, StoreError> {
    let waiting = service.port.recall::<Waiting>(&format!("{PREFIX}{token}")).await?;
    Ok(waiting.filter(|waiting| waiting.expires > Timestamp::now()).map(|waiting| waiting.errand))
}

pub(super) async fn forget_expired(service: &Service) -> Result<(), StoreError> {
    for waiting in service.port.recall_all::<Waiting>(PREFIX).await? {
        if waiting.expires <= Timestamp::now() {
            service.port.forget(&format!("{PREFIX}{}", waiting.token)).await?;
        }
    }
    Ok(())
}

/// Ends a subscription, and any other that brings the same channel to the same mailbox.
pub(crate) async fn leave(service: &Service, id: SubscriptionId) -> Result<(), Objection> {
    match service.port.subscription(id) {
        Some(SubscriptionView { endpoint: Some(address), scope, .. }) => {
            end_all(service, endpoint::mailbox_in(address.name()), &scope.channel, None).await
        }
        _ => Ok(()),
    }
}

pub(crate) fn desk_of(service: &Service, mailbox: &str) -> Desk {
    let office = service.port.office();
    office.desk(office.identify(endpoint::proved(mailbox)))
}

/// Asking again resumes a paused subscription, or changes between single messages and digests.
async fn subscribe(service: &Service, name: &str, channel: Channel) -> Result<String, Objection> {
    let mailbox = endpoint::mailbox_in(name);
    let desk = desk_of(service, mailbox);
    let wish = Wish { depth: desk.widest_depth(&channel), ..Wish::new(channel.clone(), Some(endpoint::address(name))) };
    let held = control::subscriptions::subscribe(&desk, wish).await?;
    end_all(service, mailbox, &channel, Some(&held)).await?;
    match held.state {
        Standing::Pending => {
            return Ok(format!("{channel} is secure; its owners are asked, and {mailbox} will be told"));
        }
        Standing::Paused => drop(control::subscriptions::resume(&desk, held.id).await?),
        Standing::Active | Standing::Denied => {}
    }
    Ok(format!("{mailbox} is subscribed to {channel}"))
}

/// With `successor`, only those that it replaces.
async fn end_all(
    service: &Service,
    mailbox: &str,
    channel: &Channel,
    successor: Option<&SubscriptionView>,
) -> Result<(), Objection> {
    let is_replaced = |held: &SubscriptionView| {
        successor.is_none_or(|new| new.id != held.id && (new.audience, &new.filter) == (held.audience, &held.filter))
    };
    let all = service.port.subscriptions_of(&endpoint::address(mailbox)).into_iter();
    service
        .port
        .end_subscriptions(
            all.filter(|held| held.scope.channel == *channel && is_replaced(held)).map(|held| held.id).collect(),
        )
        .await
}

/// A decision that has been made stands, whichever link is followed later.
fn application(service: &Service, id: SubscriptionId, owner: &str) -> Result<SubscriptionView, Objection> {
    match control::subscriptions::get(&desk_of(service, owner), id)? {
        held if held.state == Standing::Pending => Ok(held),
        _ => Err(Objection::Conflict("this request has been decided already".into())),
    }
}

fn holder_of(held: &SubscriptionView) -> String {
    held.principal.as_ref().map_or_else(|| "somebody".into(), ToString::to_string)
}
