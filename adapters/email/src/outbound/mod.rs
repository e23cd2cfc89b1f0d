//! Sending events as mail. Each recipient gets a message of their own.

mod body;
mod digest;
mod headers;
mod letter;
mod list;
mod notice;
mod refusal;
mod relay;

use std::sync::Arc;
use std::time::Duration;

use futures::future::join;
use hashlink::LruCache;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;
use windrose_core::delivery::{Outbox, Outcome, Parcel, SendOne, Window, send_one_by_one};
use windrose_core::log::store::StoreError;
use windrose_core::model::{EventId, Finding, NoticeKind, Target};
use windrose_core::monitoring::LegHealth;
use windrose_core::runtime::{Backoff, StartError};

use self::letter::OutgoingMail;
use self::list::Reader;
use self::refusal::Failure;
use self::relay::{Relay, RelayPermit};
use crate::lists::{self, ReturnPath};
use crate::{Service, Settings, endpoint};

/// So that a relay which goes down while there is nothing to send is noticed.
const PROBE_EVERY: Duration = Duration::from_secs(60);
/// One window's, so that a fan-out writes each once.
const LETTERS_KEPT: usize = 32;

pub(crate) struct MailSender {
    service: Service,
    relay: Relay,
    relay_in_doubt: Notify,
    letters: Mutex<LruCache<EventId, Arc<OutgoingMail>>>,
}

pub(crate) fn report_up(service: &Service) {
    service.port.connected();
    for link in service.links.all() {
        service.port.set_health(&link.leg, &LegHealth::Up);
    }
}

pub(crate) async fn examine(settings: &Settings) -> Option<Finding> {
    let relay = match Relay::new(settings).await {
        Ok(relay) => relay?,
        Err(error) => return Some(Finding::failure("relay", error)),
    };
    let probed = relay.probe().await;
    Some(Finding::of("relay", probed.map(|()| "it answers, and takes our login if we have one")))
}

impl MailSender {
    /// There is none without a relay.
    pub(crate) async fn new(service: &Service) -> Result<Option<Self>, StartError> {
        let letters = Mutex::new(LruCache::new(LETTERS_KEPT));
        let relay = Relay::new(&service.settings).await?;
        Ok(relay.map(|relay| Self { service: service.clone(), relay, relay_in_doubt: Notify::new(), letters }))
    }

    pub(crate) async fn run(&self, outbox: Outbox) {
        join(send_one_by_one(outbox, self), self.watch_relay()).await;
    }

    pub(crate) fn look_at_relay(&self) {
        self.relay_in_doubt.notify_one();
    }

    /// While the adapter is down, the core holds all events.
    async fn watch_relay(&self) {
        // A refused login that is tried every few seconds gets the gateway banned.
        let mut backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
        loop {
            match self.relay.probe().await {
                Ok(()) => {
                    report_up(&self.service);
                    backoff.reset();
                    let _ = timeout(PROBE_EVERY, self.relay_in_doubt.notified()).await;
                }
                Err(why) => {
                    self.service.port.disconnected(why);
                    tokio::time::sleep(backoff.next_wait()).await;
                }
            }
        }
    }

    async fn letter_of(&self, parcel: &Parcel) -> Result<Arc<OutgoingMail>, StoreError> {
        if let Some(written) = self.letters.lock().get(&parcel.event.id) {
            return Ok(Arc::clone(written));
        }
        let letter = Arc::new(OutgoingMail::of(&self.service, parcel).await?);
        self.letters.lock().insert(parcel.event.id, Arc::clone(&letter));
        Ok(letter)
    }

    async fn hand_over(&self, permit: RelayPermit<'_>, mailbox: &str, returned: &ReturnPath, message: &str) -> Outcome {
        self.service.port.expect_answer(&endpoint::address(mailbox));
        match permit.send(&returned.path(&self.service), mailbox, message).await {
            Ok(()) => Outcome::Done,
            Err(Failure::Relay(why)) => {
                self.look_at_relay();
                Outcome::Retry(why)
            }
            Err(Failure::Passing(why)) => Outcome::Retry(why),
            Err(Failure::Policy(why)) => Outcome::Broken(why),
            Err(Failure::Message(why)) => Outcome::Undeliverable(why),
            Err(Failure::Mailbox(why, status)) => match lists::note_failure(&self.service, returned, status).await {
                Ok(()) => Outcome::Undeliverable(why),
                Err(error) => Outcome::Retry(error.to_string()),
            },
        }
    }

    /// One for each list that the parcels come from.
    async fn send_digests(&self, to: &Target, mut parcels: Vec<Parcel>) {
        while let Some(reader) = parcels.first().and_then(|first| Reader::of(&self.service, to, first)) {
            let is_on_list =
                |parcel: &mut Parcel| Reader::of(&self.service, to, parcel).is_some_and(|it| it.list == reader.list);
            let issue: Vec<Parcel> = parcels.extract_if(.., is_on_list).collect();
            let permit = self.relay.permit().await;
            let message = digest::write(&self.service, &reader, &issue);
            let outcome = self.hand_over(permit, &reader.mailbox, &reader.returned, &message).await;
            for parcel in issue {
                parcel.report(outcome.clone());
            }
        }
    }
}

impl SendOne for MailSender {
    async fn send(&self, to: &Target, parcel: &Parcel) -> Outcome {
        let Some(reader) = Reader::of(&self.service, to, parcel) else {
            return Outcome::Broken("its link is not in the settings".into());
        };
        // Its holder is told at their own address.
        if matches!(parcel.event.notice_kind(), Some(NoticeKind::Change { .. })) {
            return Outcome::Done;
        }
        // First, so that only a few messages are in memory at a time.
        let permit = self.relay.permit().await;
        let message = if parcel.event.is_notice() {
            notice::write(&self.service, &reader.mailbox, &parcel.event).await
        } else {
            self.letter_of(parcel).await.map(|letter| letter.addressed_to(&self.service, &reader, parcel))
        };
        match message {
            Ok(message) => self.hand_over(permit, &reader.mailbox, &reader.returned, &message).await,
            Err(error) => Outcome::Retry(error.to_string()),
        }
    }

    async fn send_window(&self, Window { to, mut parcels }: Window) {
        let reader = parcels.first().and_then(|first| Reader::of(&self.service, &to, first));
        if reader.is_some_and(|reader| reader.takes_digests) {
            let news = parcels.extract_if(.., |parcel| !parcel.event.is_notice()).collect();
            self.send_digests(&to, news).await;
        }
        Window { to, parcels }.send_each(self).await;
    }
}
