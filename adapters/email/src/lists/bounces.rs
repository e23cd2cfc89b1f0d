//! Mail that could not be delivered. Its return path, and not its text, says whose it was.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use windrose_core::control::ControlError;
use windrose_core::log::SigningKey;
use windrose_core::log::store::StoreError;
use windrose_core::log::stored::{Format, Table};
use windrose_core::model::{Digest, Leg, SubscriptionId, Target};

use crate::local::{LocalPart, Purpose};
use crate::mail::Status;
use crate::threads::MessageIds;
use crate::{Service, endpoint};

pub(super) const BOUNCES: Table<str, BounceDays> = Table::new("bounces/", Format::V1, |mailbox| {
    Digest::of(&[mailbox.as_bytes()]).to_string()
});
const BOUNCE_EXPIRY_DAYS: i64 = 30;

/// What a mail was sent for.
pub(crate) enum ReturnPath {
    Subscription(SubscriptionId),
    Link(Arc<Leg>),
    Notice,
}

/// The days on which one mailbox has failed, counted from the epoch. The serde form is the stored
/// format.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct BounceDays {
    mailbox: String,
    days: Vec<i64>,
}

impl ReturnPath {
    pub(crate) fn at(service: &Service, token: &str) -> Option<Self> {
        if let Some(id) = service.tokens.open(Purpose::Bounce, token) {
            return Some(Self::Subscription(id));
        }
        let links = service.links.all().into_iter();
        let mut others = links
            .map(|link| Self::Link(Arc::clone(&link.leg)))
            .chain([Self::Notice]);
        others.find(|return_path| SigningKey::is_same(&return_path.token(service), token))
    }

    pub(crate) fn path(&self, service: &Service) -> String {
        service.address(&LocalPart::Keyed(Purpose::Bounce, self.token(service)))
    }

    fn token(&self, service: &Service) -> String {
        match self {
            Self::Subscription(id) => service.tokens.sign(Purpose::Bounce, *id),
            Self::Link(leg) => service
                .tokens
                .mark(Purpose::Bounce, &format!("link {}", leg.id())),
            Self::Notice => service.tokens.mark(Purpose::Bounce, "notice"),
        }
    }
}

impl BounceDays {
    /// Tells whether the day is new.
    fn add(&mut self, today: i64) -> bool {
        self.days.retain(|day| today - day < BOUNCE_EXPIRY_DAYS);
        let is_new = !self.days.contains(&today);
        if is_new {
            self.days.push(today);
        }
        is_new
    }
}

/// Makes a dead letter of a mail that the relay had taken.
pub(crate) async fn note_lost(
    service: &Service,
    return_path: &ReturnPath,
    message_id: &str,
    status: Status,
) -> Result<(), ControlError> {
    let target = match return_path {
        ReturnPath::Subscription(id) => service
            .port
            .subscription(*id)
            .and_then(|view| view.endpoint)
            .map(Target::Endpoint),
        ReturnPath::Link(leg) => Some(Target::Leg(leg.id().clone())),
        ReturnPath::Notice => None,
    };
    if let Some(target) = target
        && let Some(event) = MessageIds(&service.settings.domain).event_in(message_id)
    {
        service
            .port
            .report_late_bounce(&target, event, format!("it bounced with {status}"))
            .await?;
    }
    Ok(())
}

/// Pauses a subscriber whose mailbox fails on enough separate days. A link is the operator's, and
/// goes on.
pub(crate) async fn note_failure(
    service: &Service,
    return_path: &ReturnPath,
    status: Status,
) -> Result<(), ControlError> {
    let port = &service.port;
    let address = match return_path {
        ReturnPath::Subscription(id) => port.subscription(*id).and_then(|view| view.endpoint),
        ReturnPath::Link(leg) => {
            port.note_error(
                leg,
                &format!("a mail bounced with {status}; see the relay's log"),
            );
            None
        }
        ReturnPath::Notice => None,
    };
    let Some(address) = address else {
        return Ok(());
    };
    let mailbox = endpoint::mailbox_in(address.name());
    tracing::warn!(to = mailbox, %status, "a mail bounced; see the relay's log");
    if !status.blames_mailbox() {
        return Ok(());
    }
    let key = BOUNCES.key(mailbox);
    let mut bounces = port
        .records()
        .get(&key)
        .await?
        .unwrap_or_else(|| BounceDays {
            mailbox: mailbox.into(),
            days: Vec::new(),
        });
    let is_new = bounces.add(today());
    let days = bounces.days.len();
    if days >= service.settings.bounce_days.get().into() {
        port.suspend(
            endpoint::address(mailbox),
            format!("mail bounced on {days} separate days, last with {status}"),
        )
        .await?;
        port.records().delete(&key).await?;
    } else if is_new {
        port.records().put(&key, &bounces).await?;
    }
    Ok(())
}

pub(super) async fn forget_old(service: &Service) -> Result<(), StoreError> {
    for bounces in service.port.records().list(&BOUNCES.all()).await? {
        let is_old = |day: &i64| today() - day >= BOUNCE_EXPIRY_DAYS;
        if bounces.days.iter().all(is_old) {
            let key = BOUNCES.key(&bounces.mailbox);
            service.port.records().delete(&key).await?;
        }
    }
    Ok(())
}

fn today() -> i64 {
    Timestamp::now().as_second() / 86_400
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::assert_golden;

    use super::*;

    #[test]
    fn a_day_counts_once_and_is_forgiven_after_a_month() {
        let mut bounces = BounceDays {
            mailbox: String::new(),
            days: Vec::new(),
        };
        let counts =
            [100, 100, 101, 129, 130, 200].map(|day| (bounces.add(day), bounces.days.len()));
        assert_eq!(
            counts,
            [
                (true, 1),
                (false, 1),
                (true, 2),
                (true, 3),
                (true, 3),
                (true, 1)
            ]
        );
    }

    #[test]
    fn records_keep_their_stored_form() {
        assert_eq!(
            BOUNCES.key("alice@example.org").as_str(),
            "bounces/c7388295fd2d55d60549fe82cc7e5773"
        );
        assert_golden("bounces", &BOUNCES);
    }
}
