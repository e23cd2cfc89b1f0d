//! Something that is done once, when whoever reads a mailbox agrees to it by a link or by a reply.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;
use windrose_core::control;
use windrose_core::control::subscriptions::SubscribeRequest;
use windrose_core::control::{ControlError, Session, SubscriptionView};
use windrose_core::log::store::StoreError;
use windrose_core::log::stored::{Format, Table};
use windrose_core::model::{Channel, Precondition, SubscriptionId};
use windrose_core::policy::{Caller, SubscriptionState};

use crate::local::Purpose;
use crate::{Service, endpoint};

/// Each is under its token.
pub(super) const ACTIONS: Table<str, StoredAction> =
    Table::new("errand/", Format::V1, str::to_owned);
const LIFE: SignedDuration = SignedDuration::from_hours(7 * 24);

/// The serde form is the stored format.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum PendingAction {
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
pub(super) struct StoredAction {
    token: String,
    #[serde(rename = "errand")]
    action: PendingAction,
    expires: Timestamp,
}

impl PendingAction {
    /// Gives its token, which is the same when an occasion comes again, as a mail's does with each
    /// retry.
    pub(crate) async fn store(
        self,
        service: &Service,
        occasion: &str,
    ) -> Result<String, StoreError> {
        let token = service
            .tokens
            .mark(Purpose::Confirm, &self.token_subject(occasion));
        let stored = StoredAction {
            token: token.clone(),
            action: self,
            expires: Timestamp::now() + LIFE,
        };
        service
            .port
            .records()
            .put(&ACTIONS.key(&token), &stored)
            .await?;
        Ok(token)
    }

    /// A mail that is retried after an upgrade must hold the same links, so this text may never
    /// change.
    fn token_subject(&self, occasion: &str) -> String {
        let (kind, [first, second]) = match self {
            Self::Subscribe { endpoint, channel } => (
                "subscribe",
                [
                    ("channel", channel.to_string()),
                    ("endpoint", endpoint.clone()),
                ],
            ),
            Self::Unsubscribe { mailbox, channel } => (
                "unsubscribe",
                [
                    ("channel", channel.to_string()),
                    ("mailbox", mailbox.clone()),
                ],
            ),
            Self::Consent { subscription, code } => (
                "consent",
                [
                    ("code", code.clone()),
                    ("subscription", subscription.to_string()),
                ],
            ),
            Self::Approve {
                subscription,
                owner,
            } => (
                "approve",
                [
                    ("owner", owner.clone()),
                    ("subscription", subscription.to_string()),
                ],
            ),
            Self::Deny {
                subscription,
                owner,
            } => (
                "deny",
                [
                    ("owner", owner.clone()),
                    ("subscription", subscription.to_string()),
                ],
            ),
        };
        let member = |(name, value): (&str, String)| format!("\"{name}\":{}", json!(value));
        format!(
            r#"[{},{{"{kind}":{{{},{}}}}}]"#,
            json!(occasion),
            member(first),
            member(second)
        )
    }

    /// Returns the question to put, and the word that says yes to it.
    pub(super) fn question(
        &self,
        service: &Service,
    ) -> Result<(String, &'static str), ControlError> {
        Ok(match self {
            Self::Subscribe { endpoint, channel } => (
                format!(
                    "Send the messages of {channel} to {}?",
                    endpoint::mailbox_in(endpoint)
                ),
                "Subscribe",
            ),
            Self::Unsubscribe { mailbox, channel } => (
                format!("Stop sending {channel} to {mailbox}?"),
                "Unsubscribe",
            ),
            Self::Consent { subscription, .. } => {
                let view = service
                    .port
                    .subscription(*subscription)
                    .ok_or(ControlError::NotFound("request any more"))?;
                (
                    format!(
                        "Let {} have a channel's messages sent to your address?",
                        holder_of(&view)
                    ),
                    "Agree",
                )
            }
            Self::Approve {
                subscription,
                owner,
            } => {
                let view = application(service, *subscription, owner)?;
                (
                    format!("Let {} read {}?", holder_of(&view), view.scope.channel),
                    "Approve",
                )
            }
            Self::Deny {
                subscription,
                owner,
            } => {
                let view = application(service, *subscription, owner)?;
                (
                    format!("Keep {} out of {}?", holder_of(&view), view.scope.channel),
                    "Deny",
                )
            }
        })
    }

    /// Uses the token up, and says what was done. `reason` is for a denial.
    pub(crate) async fn run(
        self,
        service: &Service,
        token: &str,
        reason: Option<String>,
    ) -> Result<String, ControlError> {
        let done = match self {
            Self::Subscribe { endpoint, channel } => subscribe(service, &endpoint, channel).await?,
            Self::Unsubscribe { mailbox, channel } => {
                end_all(service, &mailbox, &channel, None).await?;
                format!("{mailbox} is unsubscribed from {channel}")
            }
            Self::Consent { subscription, code } => {
                let session = service.port.control().session(Caller::anonymous());
                control::subscriptions::confirm(&session, subscription, code).await?;
                "The subscription is confirmed".into()
            }
            Self::Approve {
                subscription,
                owner,
            } => {
                let session = session_of(service, &owner);
                let view =
                    control::approvals::approve(&session, subscription, Precondition::Undecided)
                        .await?;
                format!("{} may now read {}", holder_of(&view), view.scope.channel)
            }
            Self::Deny {
                subscription,
                owner,
            } => {
                let session = session_of(service, &owner);
                let view = control::approvals::deny(
                    &session,
                    subscription,
                    reason,
                    Precondition::Undecided,
                )
                .await?;
                format!("{} is kept out of {}", holder_of(&view), view.scope.channel)
            }
        };
        service.port.records().delete(&ACTIONS.key(token)).await?;
        Ok(done)
    }
}

pub(crate) async fn action_at(
    service: &Service,
    token: &str,
) -> Result<Option<PendingAction>, StoreError> {
    let stored = service.port.records().get(&ACTIONS.key(token)).await?;
    Ok(stored
        .filter(|stored| stored.expires > Timestamp::now())
        .map(|stored| stored.action))
}

pub(super) async fn forget_expired(service: &Service) -> Result<(), StoreError> {
    for stored in service.port.records().list(&ACTIONS.all()).await? {
        if stored.expires <= Timestamp::now() {
            service
                .port
                .records()
                .delete(&ACTIONS.key(&stored.token))
                .await?;
        }
    }
    Ok(())
}

/// Ends a subscription, and any other that brings the same channel to the same mailbox.
pub(crate) async fn leave(service: &Service, id: SubscriptionId) -> Result<(), ControlError> {
    let Some(view) = service.port.subscription(id) else {
        return Ok(());
    };
    let Some(address) = &view.endpoint else {
        return Ok(());
    };
    let mailbox = endpoint::mailbox_in(address.name());
    end_all(service, mailbox, &view.scope.channel, None).await
}

pub(crate) fn session_of(service: &Service, mailbox: &str) -> Session {
    let control = service.port.control();
    control.session(control.identify(endpoint::proved(mailbox)))
}

/// Asking again resumes a paused subscription, or changes between single messages and digests.
async fn subscribe(
    service: &Service,
    name: &str,
    channel: Channel,
) -> Result<String, ControlError> {
    let mailbox = endpoint::mailbox_in(name);
    let session = session_of(service, mailbox);
    let subscribe_request = SubscribeRequest {
        depth: session.widest_depth(&channel),
        ..SubscribeRequest::new(channel.clone(), Some(endpoint::address(name)))
    };
    let view = control::subscriptions::subscribe(&session, subscribe_request).await?;
    end_all(service, mailbox, &channel, Some(&view)).await?;
    match view.state {
        SubscriptionState::Pending => {
            return Ok(format!(
                "{channel} is secure; its owners are asked, and {mailbox} will be told"
            ));
        }
        SubscriptionState::Paused => {
            control::subscriptions::resume(&session, view.id).await?;
        }
        SubscriptionState::Active | SubscriptionState::Denied => {}
    }
    Ok(format!("{mailbox} is subscribed to {channel}"))
}

/// Ends a mailbox's subscriptions to a channel or, with `successor`, only those that it replaces.
async fn end_all(
    service: &Service,
    mailbox: &str,
    channel: &Channel,
    successor: Option<&SubscriptionView>,
) -> Result<(), ControlError> {
    let is_replaced = |view: &SubscriptionView| {
        successor.is_none_or(|new| {
            new.id != view.id && (new.audience, &new.filter) == (view.audience, &view.filter)
        })
    };
    let all = service
        .port
        .subscriptions_of(&endpoint::address(mailbox))
        .into_iter();
    let ended = all.filter(|view| view.scope.channel == *channel && is_replaced(view));
    service
        .port
        .end_subscriptions(ended.map(|view| view.id).collect())
        .await
}

/// A decision that has been made stands, whichever link is followed later.
fn application(
    service: &Service,
    id: SubscriptionId,
    owner: &str,
) -> Result<SubscriptionView, ControlError> {
    match control::subscriptions::get(&session_of(service, owner), id)? {
        view if view.state == SubscriptionState::Pending => Ok(view),
        _ => Err(ControlError::Conflict(
            "this request has been decided already".into(),
        )),
    }
}

fn holder_of(view: &SubscriptionView) -> String {
    match &view.principal {
        Some(principal) => principal.to_string(),
        None => "somebody".into(),
    }
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::assert_golden;

    use super::*;

    #[test]
    fn the_subject_of_a_token_never_changes() {
        let channel: Channel = "Help/a%2Fb".parse().unwrap();
        let subscription: SubscriptionId = "00112233445566778899aabbccddeeff".parse().unwrap();
        for (action, expected) in [
            (
                PendingAction::Subscribe {
                    endpoint: "é@b?digest=daily".into(),
                    channel: channel.clone(),
                },
                r#"["now",{"subscribe":{"channel":"Help/a%2Fb","endpoint":"é@b?digest=daily"}}]"#,
            ),
            (
                PendingAction::Unsubscribe {
                    mailbox: "a@b".into(),
                    channel,
                },
                r#"["now",{"unsubscribe":{"channel":"Help/a%2Fb","mailbox":"a@b"}}]"#,
            ),
            (
                PendingAction::Consent {
                    subscription,
                    code: "1\"2".into(),
                },
                r#"["now",{"consent":{"code":"1\"2","subscription":"00112233445566778899aabbccddeeff"}}]"#,
            ),
            (
                PendingAction::Approve {
                    subscription,
                    owner: "a@b".into(),
                },
                r#"["now",{"approve":{"owner":"a@b","subscription":"00112233445566778899aabbccddeeff"}}]"#,
            ),
            (
                PendingAction::Deny {
                    subscription,
                    owner: "a@b".into(),
                },
                r#"["now",{"deny":{"owner":"a@b","subscription":"00112233445566778899aabbccddeeff"}}]"#,
            ),
        ] {
            assert_eq!(action.token_subject("now"), expected);
        }
    }

    #[test]
    fn records_keep_their_stored_form() {
        assert_eq!(ACTIONS.key("00f1").as_str(), "errand/00f1");
        assert_golden("actions", &ACTIONS);
    }
}
