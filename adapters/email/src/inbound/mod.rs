//! What becomes of a mail that comes in.

mod author;
mod dedupe;
mod parent;
mod posting;
mod recipient;
mod requests;
mod spool;
mod uploads;

use std::net::IpAddr;

use tokio::task::spawn_blocking;
use windrose_core::ingest::Refusal;
use windrose_core::model::ChannelError;
use windrose_core::policy::{Caller, Claim};
use windrose_core::runtime::contain_panic;

use self::author::author_of;
use self::posting::post;
use self::recipient::Role;
pub(crate) use self::recipient::{Recipient, check_recipient};
use self::requests::{answer_request, confirm_by_mail};
pub(crate) use self::spool::Spool;
use self::uploads::Uploads;
pub(crate) use self::uploads::check_room;
use crate::local::LocalPart;
use crate::mail::{Automation, Head, Mail, MailError};
use crate::smtp::{Peer, Protocol, Reply};
use crate::threads::MessageIds;
use crate::{Service, endpoint, lists};

/// A mail with more hops is taken for a loop, as Postfix takes it.
const MAX_HOPS: usize = 50;

/// One mail transaction.
pub(crate) struct Transaction<'a> {
    pub(crate) service: &'a Service,
    pub(crate) peer: &'a Peer,
    /// This is empty for the null sender.
    pub(crate) sender: &'a str,
}

impl Transaction<'_> {
    /// Returns a reply for each recipient, in their order. A reply says 250 only once the mail is
    /// synced.
    pub(crate) async fn deliver(&self, spool: Spool, recipients: &[Recipient]) -> Vec<Reply> {
        let _turn = if spool.is_large() {
            self.service.large_mails.acquire().await.ok()
        } else {
            None
        };
        let mail = match self.read(spool).await {
            Ok(mail) => mail,
            Err(refusal) => return vec![refusal; recipients.len()],
        };
        let uploads = Uploads::new(self.service, &mail);
        let mut replies: Vec<Reply> = Vec::new();
        for recipient in recipients {
            let first = recipients
                .iter()
                .position(|other| other.local == recipient.local);
            let reply = match first.and_then(|first| replies.get(first)) {
                Some(earlier) => earlier.clone(),
                None => match self.deliver_to(recipient, &mail, &uploads).await {
                    Ok(reply) | Err(reply) => reply,
                },
            };
            replies.push(reply);
        }
        replies
    }

    async fn read(&self, spool: Spool) -> Result<Mail, Reply> {
        let data = spool.into_bytes().await?;
        let _turn = self.service.parsers.acquire().await;
        let max_kept_bytes = self.service.settings.max_kept_bytes;
        let read =
            spawn_blocking(move || contain_panic(|| Mail::read(&data, max_kept_bytes))).await;
        let read = read.map_err(|_| Reply::new(451, "4.3.2", "shutting down; try again"))?;
        match read.unwrap_or(Err(MailError::Unreadable)) {
            Err(mail_error) => {
                let refusal = Refusal::invalid(mail_error);
                Err(self.service.port.count_refused(refusal).into())
            }
            Ok(mail) if mail.head.hops > MAX_HOPS => {
                self.service.port.count_refused(Refusal::Loop);
                Err(Reply::new(
                    554,
                    "5.4.6",
                    format_args!("it has passed over {MAX_HOPS} servers; look for a loop"),
                ))
            }
            Ok(mail) => Ok(mail),
        }
    }

    async fn deliver_to(
        &self,
        Recipient { role, local }: &Recipient,
        mail: &Mail,
        uploads: &Uploads<'_>,
    ) -> Result<Reply, Reply> {
        let service = self.service;
        let head = &mail.head;
        match role {
            Role::Bounce(of) => {
                if let Some(status) = mail.failure {
                    if let Some(id) = &mail.failed_id {
                        lists::note_lost(service, of, id, status).await?;
                    }
                    lists::note_failure(service, of, status).await?;
                }
                Ok(Reply::ok("noted"))
            }
            // Mail programs mark what their unsubscribe button sends as automatic.
            Role::Leave(subscription) => {
                lists::leave(service, *subscription).await?;
                Ok(Reply::ok("unsubscribed"))
            }
            _ if self.is_our_own(head) => Err(service.port.count_refused(Refusal::Echo).into()),
            _ if self.is_automatic_reply(head) => Ok(self.drop_automatic()),
            Role::Post(destination) => {
                post(
                    self,
                    destination,
                    mail,
                    uploads,
                    author_of(self, head, local),
                )
                .await
            }
            // A machine must neither be answered, nor agree to anything on its owner's behalf.
            Role::Request(..) | Role::Confirm(_) if head.automation != Automation::None => {
                Ok(self.drop_automatic())
            }
            Role::Request(channel, request) => {
                let author = author_of(self, head, local).claim;
                answer_request(self, channel, *request, head, &author).await
            }
            Role::Confirm(token) => confirm_by_mail(self, token, mail).await,
        }
    }

    /// Returns `None` if the address is not at our domain.
    fn local_in(&self, address: &str) -> Option<Result<LocalPart, ChannelError>> {
        let Some((local, domain)) = address.split_once('@') else {
            let is_postmaster = address.eq_ignore_ascii_case("postmaster");
            return is_postmaster.then(|| address.parse());
        };
        let is_ours = endpoint::spell_domain(domain)? == self.service.settings.domain;
        is_ours.then(|| local.parse())
    }

    /// Returns our MTA's id, if the peer is an MTA whose results we read.
    fn authserv_id(&self) -> Option<&str> {
        let settings = &self.service.settings;
        if let Some(address) = self.peer.address
            && !settings.is_mta(address)
        {
            return None;
        }
        settings.authserv_id.as_deref()
    }

    fn caller(&self, proved: Option<&Caller>, author: Claim) -> Caller {
        let caller = match proved {
            Some(caller) => caller.clone().named(author.name),
            None => self.service.port.control().identify(author),
        };
        match self.network_address() {
            Some(address) => caller.calling_from(address),
            None => caller,
        }
    }

    fn drop_automatic(&self) -> Reply {
        self.service.port.count_refused(Refusal::Loop);
        Reply::ok("dropped: this is an automatic message")
    }

    fn ids(&self) -> MessageIds<'_> {
        MessageIds(&self.service.settings.domain)
    }

    /// Our own mail is known by the marks that are left when a forwarder has taken the trail off.
    fn is_our_own(&self, head: &Head) -> bool {
        let returns_to_us = matches!(self.local_in(self.sender), Some(Ok(LocalPart::Keyed(..))));
        returns_to_us || head.id.as_ref().is_some_and(|id| self.ids().is_ours(id))
    }

    /// Cron, printers and ticket systems also send as machines, or with no return path, and their
    /// mail is wanted.
    fn is_automatic_reply(&self, head: &Head) -> bool {
        let is_like_an_answer =
            head.is_from_mailer() || head.has_responders_marks || head.cited().next().is_some();
        head.automation == Automation::Replied || (self.sender.is_empty() && is_like_an_answer)
    }

    fn cites_ours(&self, head: &Head) -> bool {
        head.cited().any(|id| self.ids().is_ours(id))
    }

    /// Only an MTA speaks LMTP, and its own address says nothing of where a mail is from.
    fn network_address(&self) -> Option<IpAddr> {
        match self.peer.protocol {
            Protocol::Smtp => self.peer.address,
            Protocol::Lmtp => None,
        }
    }
}
