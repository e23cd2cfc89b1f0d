//! Sending events as mail. Each recipient gets a message of their own.

mod body;
mod digest;
mod headers;
mod list;
mod message;
mod notice;
mod relay;
mod send_error;
mod thread;

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join;
use hashlink::LruCache;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;
use windrose_core::delivery::{Outbox, Outcome, Parcel, SendOne, Window, send_one_by_one};
use windrose_core::log::store::StoreError;
use windrose_core::model::{EventId, Finding, NoticeKind, Target};
use windrose_core::monitoring::LegHealth;
use windrose_core::runtime::{Backoff, Reconnector, StartError};

use self::list::ListMember;
use self::message::OutgoingMail;
use self::relay::{Relay, RelayPermit};
use self::send_error::SendError;
use self::thread::ThreadPosition;
use crate::lists::{self, ReturnPath};
use crate::{Service, Settings, endpoint};

/// The relay is probed this often, so that one which goes down while there is nothing to send is
/// noticed.
const PROBE_EVERY: Duration = Duration::from_secs(60);
/// The cache holds one window's mails, so that a fan-out writes each once.
const MAIL_CACHE_SIZE: usize = 32;

pub(crate) struct MailSender {
    service: Service,
    relay: Relay,
    probe_requested: Notify,
    mail_cache: Mutex<LruCache<(EventId, EventId), Arc<OutgoingMail>>>,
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
    Some(Finding::of(
        "relay",
        probed.map(|()| "it answers, and takes our login if we have one"),
    ))
}

impl MailSender {
    /// There is none without a relay.
    pub(crate) async fn new(service: &Service) -> Result<Option<Self>, StartError> {
        let mail_cache = Mutex::new(LruCache::new(MAIL_CACHE_SIZE));
        let relay = Relay::new(&service.settings).await?;
        Ok(relay.map(|relay| Self {
            service: service.clone(),
            relay,
            probe_requested: Notify::new(),
            mail_cache,
        }))
    }

    pub(crate) async fn run(&self, outbox: Outbox) {
        join(send_one_by_one(outbox, self), self.watch_relay()).await;
    }

    pub(crate) fn request_probe(&self) {
        self.probe_requested.notify_one();
    }

    /// While the adapter is down, the core holds all events.
    async fn watch_relay(&self) {
        // A refused login that is tried every few seconds gets the gateway banned.
        let backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
        let mut reconnector = Reconnector::new(backoff, Duration::ZERO);
        loop {
            match self.relay.probe().await {
                Ok(()) => {
                    report_up(&self.service);
                    reconnector.handle_connected(Instant::now());
                    let _ = timeout(PROBE_EVERY, self.probe_requested.notified()).await;
                }
                Err(why) => {
                    self.service.port.disconnected(why);
                    tokio::time::sleep(reconnector.handle_failure(Instant::now())).await;
                }
            }
        }
    }

    async fn write(
        &self,
        to: &Target,
        member: &ListMember,
        parcel: &Parcel,
    ) -> Result<String, StoreError> {
        let mail = self.mail_for(parcel).await?;
        let cited = mail.cited.as_deref();
        let position = ThreadPosition::find(&self.service, to, parcel, cited).await?;
        Ok(mail.addressed_to(&self.service, member, &parcel.event, &position))
    }

    async fn mail_for(&self, parcel: &Parcel) -> Result<Arc<OutgoingMail>, StoreError> {
        let key = parcel.cache_key();
        if let Some(key) = &key
            && let Some(written) = self.mail_cache.lock().get(key)
        {
            return Ok(Arc::clone(written));
        }
        let mail = Arc::new(OutgoingMail::of(&parcel.event).await?);
        if let Some(key) = key {
            self.mail_cache.lock().insert(key, Arc::clone(&mail));
        }
        Ok(mail)
    }

    async fn submit(
        &self,
        permit: RelayPermit<'_>,
        mailbox: &str,
        return_path: &ReturnPath,
        message: &str,
    ) -> Outcome {
        self.service.port.expect_answer(&endpoint::address(mailbox));
        let from = return_path.path(&self.service);
        match permit.send(&from, mailbox, message).await {
            Ok(()) => Outcome::Done,
            Err(SendError::Relay(why)) => {
                self.request_probe();
                Outcome::Retry(why)
            }
            Err(SendError::Transient(why)) => Outcome::Retry(why),
            Err(SendError::Policy(why)) => Outcome::Broken(why),
            Err(SendError::Message(why)) => Outcome::Undeliverable(why),
            Err(SendError::Mailbox(why, status)) => {
                match lists::note_failure(&self.service, return_path, status).await {
                    Ok(()) => Outcome::Undeliverable(why),
                    Err(error) => Outcome::Retry(error.to_string()),
                }
            }
        }
    }

    /// Sends one digest for each list that the parcels come from.
    async fn send_digests(&self, to: &Target, mut parcels: Vec<Parcel>) {
        while let Some(first) = parcels.first()
            && let Some(member) = ListMember::of(&self.service, to, first)
        {
            let is_on_list = |parcel: &mut Parcel| {
                ListMember::of(&self.service, to, parcel).is_some_and(|it| it.list == member.list)
            };
            let batch: Vec<Parcel> = parcels.extract_if(.., is_on_list).collect();
            let permit = self.relay.permit().await;
            let message = digest::write(&self.service, &member, &batch);
            let outcome = self
                .submit(permit, &member.mailbox, &member.return_path, &message)
                .await;
            for parcel in batch {
                parcel.report(outcome.clone());
            }
        }
    }
}

impl SendOne for MailSender {
    async fn send(&self, to: &Target, parcel: &Parcel) -> Outcome {
        let Some(member) = ListMember::of(&self.service, to, parcel) else {
            return Outcome::Broken("its link is not in the settings".into());
        };
        // Its holder is told at their own address.
        if matches!(parcel.event.notice_kind(), Some(NoticeKind::Change { .. })) {
            return Outcome::Done;
        }
        // The permit comes first, so that only a few messages are in memory at a time.
        let permit = self.relay.permit().await;
        let message = if parcel.event.is_notice() {
            notice::write(&self.service, &member.mailbox, &parcel.event).await
        } else {
            self.write(to, &member, parcel).await
        };
        match message {
            Ok(message) => {
                self.submit(permit, &member.mailbox, &member.return_path, &message)
                    .await
            }
            Err(error) => Outcome::Retry(error.to_string()),
        }
    }

    async fn send_window(&self, Window { to, mut parcels }: Window) {
        let member = parcels
            .first()
            .and_then(|first| ListMember::of(&self.service, &to, first));
        if member.is_some_and(|member| member.takes_digests) {
            let news = parcels
                .extract_if(.., |parcel| !parcel.event.is_notice())
                .collect();
            self.send_digests(&to, news).await;
        }
        Window { to, parcels }.send_each(self).await;
    }
}
