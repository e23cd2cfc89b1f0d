//! Sending events as mail. Each recipient gets a message of their own.

mod attachment;
mod body;
mod connection;
mod digest;
mod headers;
mod list;
mod message;
mod notice;
mod relay;
mod send_error;
mod thread;
mod wire;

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
use self::wire::Wire;
use crate::lists::{self, ReturnPath};
use crate::{Service, Settings, endpoint};

/// The relay is probed this often, so that one which goes down while there is nothing to send is
/// noticed.
const PROBE_EVERY: Duration = Duration::from_secs(60);
/// The cache holds one window's mails, so that a fan-out writes each once.
const MAIL_CACHE_SIZE: usize = 32;
/// A relay counts its own headers and signature towards its limit.
const RELAY_HEADER_BYTES: u64 = 4096;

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

    async fn send_event(
        &self,
        permit: &RelayPermit<'_>,
        to: &Target,
        member: &ListMember,
        parcel: &Parcel,
    ) -> Result<(), SendError> {
        let service = &self.service;
        if parcel.event.is_notice() {
            let notice = notice::write(service, &member.mailbox, &parcel.event).await?;
            return self.submit(permit, member, &notice.into()).await;
        }
        let mail = self.mail_for(parcel).await?;
        let position = ThreadPosition::find(service, to, parcel, mail.cited.as_deref()).await?;
        let head = mail.head_for(service, member, &parcel.event, &position);
        let with_head = |body| {
            let mut message = Wire::from(head.clone());
            message.append(body);
            message
        };
        // A correction's readers have had its files.
        let is_correction = parcel
            .relations
            .as_ref()
            .is_some_and(|it| it.target.is_some());
        let room = if is_correction {
            0
        } else {
            self.relay
                .max_size()
                .saturating_sub(head.len() as u64 + RELAY_HEADER_BYTES)
        };
        let message = with_head(mail.body.within(room, &service.port).await?);
        match self.submit(permit, member, &message).await {
            // A limit that the relay has not announced, or its filter of files, must not cost the
            // reader the message.
            Err(SendError::Message(_) | SendError::Policy(_)) if message.has_files() => {
                let message = with_head(mail.body.within(0, &service.port).await?);
                self.submit(permit, member, &message).await
            }
            sent => sent,
        }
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
        permit: &RelayPermit<'_>,
        member: &ListMember,
        message: &Wire,
    ) -> Result<(), SendError> {
        let reader = endpoint::address(&member.mailbox);
        self.service.port.expect_answer(&reader);
        let from = member.return_path.path(&self.service);
        permit.send(&from, &member.mailbox, message).await
    }

    async fn outcome_of(&self, sent: Result<(), SendError>, return_path: &ReturnPath) -> Outcome {
        match sent {
            Ok(()) => Outcome::Done,
            Err(SendError::Relay(why)) => {
                self.request_probe();
                Outcome::Retry(why)
            }
            Err(SendError::Transient(why) | SendError::Store(why)) => Outcome::Retry(why),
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
            let sent = self.submit(&permit, &member, &message.into()).await;
            drop(permit);
            let outcome = self.outcome_of(sent, &member.return_path).await;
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
        let sent = self.send_event(&permit, to, &member, parcel).await;
        drop(permit);
        self.outcome_of(sent, &member.return_path).await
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
