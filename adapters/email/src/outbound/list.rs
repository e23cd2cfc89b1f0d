//! The list that a reader is on, and the headers that say so (RFC 2369, 2919 and 8058).

use std::sync::Arc;

use windrose_core::delivery::Parcel;
use windrose_core::model::{Channel, Event, EventId, Target};
use windrose_core::policy::Action;

use super::headers::Headers;
use crate::lists::{ReturnPath, session_of, unsubscribe_url};
use crate::local::{self, LocalPart, Purpose, Request};
use crate::{Link, Service, endpoint};

pub(super) struct ListMember {
    pub(super) mailbox: String,
    pub(super) takes_digests: bool,
    /// This is the channel that they subscribed to, or that is linked.
    pub(super) list: Channel,
    pub(super) return_path: ReturnPath,
    link: Option<Arc<Link>>,
}

/// Where an answer to a mail is to go.
#[derive(Clone, Copy)]
pub(super) enum AnswerTo<'a> {
    List(&'a Channel),
    /// It goes to the sender of this personal message alone.
    SenderOf(EventId),
    Nobody,
}

impl<'a> AnswerTo<'a> {
    pub(super) fn of(event: &'a Event) -> Self {
        if event.is_broadcast() {
            Self::List(&event.channel)
        } else if event.sender.party().is_some() {
            Self::SenderOf(event.id)
        } else {
            Self::Nobody
        }
    }
}

impl ListMember {
    pub(super) fn of(service: &Service, to: &Target, parcel: &Parcel) -> Option<Self> {
        let interest = if parcel.event.is_notice() {
            None
        } else {
            parcel.interest.as_ref()
        };
        let (name, list, return_path, link) = match (to, interest) {
            (Target::Leg(leg), _) => {
                let link = service.link(leg)?;
                (
                    link.remote.clone(),
                    link.leg.base().clone(),
                    ReturnPath::Link(Arc::clone(&link.leg)),
                    Some(link),
                )
            }
            (Target::Endpoint(address), Some(interest)) => (
                address.name().into(),
                interest.channel.clone(),
                ReturnPath::Subscription(interest.subscription),
                None,
            ),
            (Target::Endpoint(address), None) => (
                address.name().into(),
                Channel::root(),
                ReturnPath::Notice,
                None,
            ),
        };
        let takes_digests = endpoint::period_in(&name).is_some();
        Some(Self {
            mailbox: endpoint::mailbox_in(&name).into(),
            takes_digests,
            list,
            return_path,
            link,
        })
    }

    pub(super) fn put_headers(
        &self,
        service: &Service,
        headers: &mut Headers,
        shown: &str,
        answer_to: AnswerTo<'_>,
    ) {
        let channel = match answer_to {
            AnswerTo::List(channel) => Some(channel),
            AnswerTo::SenderOf(_) | AnswerTo::Nobody => None,
        };
        let listens = service.settings.listens();
        let from = channel.map_or(LocalPart::NoReply, LocalPart::nearest);
        let by_link = self.link.as_ref().and_then(|link| service.secret_of(link));
        let may_post = |channel: &&Channel| {
            listens
                && (self.link.is_some()
                    || session_of(service, &self.mailbox).may(Action::Publish, channel))
        };
        let post = channel
            .filter(may_post)
            .map(|_| service.address(by_link.as_ref().unwrap_or(&from)));
        let reply_to = match answer_to {
            AnswerTo::SenderOf(message) if listens => {
                let token = service.tokens.sign_reply(message);
                Some(service.address(&LocalPart::Keyed(Purpose::Reply, token)))
            }
            _ => post.clone(),
        };
        headers.put_named("From", shown, &service.address(&from));
        headers.put("To", &self.mailbox);
        headers.put_bracketed("Reply-To", ",", reply_to.as_slice());
        headers.put_named(
            "List-Id",
            &format!("{:.80}", self.list.to_string()),
            &local::list_id(&self.list, &service.settings.domain),
        );
        let list_post = match post {
            Some(address) => format!("<mailto:{address}>"),
            None => "NO".into(),
        };
        headers.put("List-Post", list_post);
        headers.put("Precedence", "list");
        headers.put("X-Auto-Response-Suppress", "All");

        let ReturnPath::Subscription(subscription) = self.return_path else {
            return;
        };
        let mailto = |local: LocalPart| {
            (listens && local.fits()).then(|| format!("mailto:{}", service.address(&local)))
        };
        for (name, request) in [
            ("List-Help", Request::Help),
            ("List-Subscribe", Request::Subscribe),
        ] {
            let uri = mailto(LocalPart::Request(self.list.clone(), request));
            headers.put_bracketed(name, ",", uri.as_slice());
        }
        let token = service.tokens.sign(Purpose::Leave, subscription);
        let url = unsubscribe_url(service, &token);
        if url.is_some() {
            headers.put("List-Unsubscribe-Post", "List-Unsubscribe=One-Click");
        }
        let by_mail = mailto(LocalPart::Keyed(Purpose::Leave, token));
        let ways: Vec<String> = url.into_iter().chain(by_mail).collect();
        headers.put_bracketed("List-Unsubscribe", ",", &ways);
    }
}
