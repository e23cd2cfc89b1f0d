//! Mail that could not be delivered. Its return path, and not its text, says whose it was.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use windrose_core::control::ControlError;
use windrose_core::log::SigningKey;
use windrose_core::log::store::StoreError;
use windrose_core::model::{Digest, Leg, SubscriptionId, Target};

use crate::local::{Local, Purpose};
use crate::mail::Status;
use crate::threads::Ids;
use crate::{Service, endpoint};

const PREFIX: &str = "bounces/";
const FORGIVEN_AFTER_DAYS: i64 = 30;

/// What a mail was sent for.
pub(crate) enum ReturnPath {
    Subscription(SubscriptionId),
    Link(Arc<Leg>),
    Notice,
}

/// The days on which one mailbox has failed, counted from the epoch. The serde form is the stored format.
#[derive(Debug, Serialize, Deserialize)]
struct Strikes {
    mailbox: String,
    days: Vec<i64>,
}

impl ReturnPath {
    pub(crate) fn at(service: &Service, token: &str) -> Option<Self> {
        let mut unnumbered =
            service.links.all().into_iter().map(|link| Self::Link(Arc::clone(&link.leg))).chain([Self::Notice]);
        let subscription = service.tokens.open(Purpose::Bounce, token).map(Self::Subscription);
        subscription.or_else(|| unnumbered.find(|returned| SigningKey::is_same(&returned.token(service), token)))
    }

    pub(crate) fn path(&self, service: &Service) -> String {
        service.address(&Local::Keyed(Purpose::Bounce, self.token(service)))
    }

    fn token(&self, service: &Service) -> String {
        match self {
            Self::Subscription(id) => service.tokens.sign(Purpose::Bounce, *id),
            Self::Link(leg) => service.tokens.mark(Purpose::Bounce, &format!("link {}", leg.id())),
            Self::Notice => service.tokens.mark(Purpose::Bounce, "notice"),
        }
    }
}

impl Strikes {
    /// Tells whether the day is new.
    fn add(&mut self, today: i64) -> bool {
        self.days.retain(|day| today - day < FORGIVEN_AFTER_DAYS);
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
    returned: &ReturnPath,
    message_id: &str,
    status: Status,
) -> Result<(), ControlError> {
    let target = match returned {
        ReturnPath::Subscription(id) => {
            service.port.subscription(*id).and_then(|held| held.endpoint).map(Target::Endpoint)
        }
        ReturnPath::Link(leg) => Some(Target::Leg(leg.id().clone())),
        ReturnPath::Notice => None,
    };
    if let Some((target, event)) = target.zip(Ids(&service.settings.domain).event_in(message_id)) {
        service.port.report_late_bounce(&target, event, format!("it bounced with {status}")).await?;
    }
    Ok(())
}

/// Pauses a subscriber whose mailbox fails on enough separate days. A link is the operator's, and goes on.
pub(crate) async fn note_failure(service: &Service, returned: &ReturnPath, status: Status) -> Result<(), ControlError> {
    let port = &service.port;
    let address = match returned {
        ReturnPath::Subscription(id) => port.subscription(*id).and_then(|held| held.endpoint),
        ReturnPath::Link(leg) => {
            port.note_error(leg, &format!("a mail bounced with {status}; see the relay's log"));
            None
        }
        ReturnPath::Notice => None,
    };
    let Some(mailbox) = address.as_ref().map(|address| endpoint::mailbox_in(address.name())) else { return Ok(()) };
    tracing::warn!(to = mailbox, %status, "a mail bounced; see the relay's log");
    if !status.blames_mailbox() {
        return Ok(());
    }
    let key = key_of(mailbox);
    let mut strikes = port.recall(&key).await?.unwrap_or_else(|| Strikes { mailbox: mailbox.into(), days: Vec::new() });
    let is_new = strikes.add(today());
    let days = strikes.days.len();
    if days >= service.settings.bounce_days.get().into() {
        port.suspend(endpoint::address(mailbox), format!("mail bounced on {days} separate days, last with {status}"))
            .await?;
        port.forget(&key).await?;
    } else if is_new {
        port.remember(&key, &strikes).await?;
    }
    Ok(())
}

pub(super) async fn forget_old(service: &Service) -> Result<(), StoreError> {
    for strikes in service.port.recall_all::<Strikes>(PREFIX).await? {
        if strikes.days.iter().all(|day| today() - day >= FORGIVEN_AFTER_DAYS) {
            service.port.forget(&key_of(&strikes.mailbox)).await?;
        }
    }
    Ok(())
}

fn key_of(mailbox: &str) -> String {
    format!("{PREFIX}{}", Digest::of(&[mailbox.as_bytes()]))
}

fn today() -> i64 {
    Timestamp::now().as_second() / 86_400
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_counts_once_and_is_forgiven_after_a_month() {
        let mut strikes = Strikes { mailbox: String::new(), days: Vec::new() };
        let counts = [100, 100, 101, 129, 130, 200].map(|day| (strikes.add(day), strikes.days.len()));
        assert_eq!(counts, [(true, 1), (false, 1), (true, 2), (true, 3), (true, 3), (true, 1)]);
    }
}
