//! Notices that are for other people.

use std::time::Instant;

use windrose_core::control::ControlError;
use windrose_core::ingest::{Accepted, Draft, Inbound, Reachability, Refusal, Submission};
use windrose_core::model::{Content, Party, Payload};
use windrose_core::policy::{Caller, Claim, Proof};

use super::delivery::datagrams_of;
use super::request::{Request, Work, claim, immediate};
use super::service::Service;
use super::{outlet, outsiders};
use crate::naming::channel_of;
use crate::wire::{AckKind, Fragments, Notice};
use crate::{SCHEME, translate};

/// libzephyr keeps no more.
const MAX_EXTRA_FIELDS: usize = 10;

pub(super) fn handle_post(service: &mut Service, now: Instant, request: Request) -> Work {
    let author = request.claim();
    let is_authentic = request.authentic_sender().is_some();
    let mut notice = Notice {
        claims_authentic: is_authentic,
        authenticator: Vec::new(),
        ..request.notice
    };
    notice.extra.truncate(MAX_EXTRA_FIELDS);
    let recipient = party_named(service, &notice.recipient);
    if service.realm.is_everyone(&notice.recipient) {
        notice.recipient.clear();
    } else if recipient.is_none() {
        return immediate(AckKind::Lost);
    }
    if translate::is_ping(&notice) {
        let caller = service.caller(author, request.from);
        let ack_kind = send_unstored(service, now, &caller, notice, recipient, true);
        return immediate(ack_kind);
    }
    let channel = channel_of(&notice.class, &notice.instance);
    let inbound = translate::inbound(&notice, is_authentic, service.realm.charset);
    let Ok(channel) = channel else {
        return refuse_as_invalid(service);
    };
    let Ok(inbound) = inbound else {
        return refuse_as_invalid(service);
    };
    let Inbound {
        content,
        author: signed,
        sent,
        native_id: Some(native_id),
        trail,
        ..
    } = inbound
    else {
        return refuse_as_invalid(service);
    };
    if Fragments::of_delivery(notice.clone()).is_err() {
        return refuse_as_invalid(service);
    }
    let claim = Claim {
        name: signed.and_then(|signed| signed.name),
        ..author
    };
    let caller = service.caller(claim, request.from);
    let payload = Some(Payload {
        media_type: translate::ORIGINAL.into(),
        bytes: notice.encode(),
    });
    let draft = Draft {
        content: Content { payload, ..content },
        recipient,
        sent,
        trail,
        ..Draft::default()
    };
    let submission = Submission {
        reachability: Reachability::Now,
        ..Submission::of_one(draft, Some(native_id.as_bytes()))
    };
    let verdict = service.port.publish(&caller, &channel, submission);
    Box::pin(async move {
        match verdict.await {
            Ok(Accepted::Unheard(_)) => Ok(AckKind::Lost.into()),
            Ok(_) => Ok(AckKind::Sent.into()),
            Err(refusal) if refusal.is_retryable() => Err(ControlError::from(refusal)),
            Err(refusal) => Ok(ack_for(&refusal).into()),
        }
    })
}

/// Gives the verdict that a stored notice would get, and sends this one to the matching ports
/// alone. Unless it `is_for_all`, their owners must be of this realm.
pub(super) fn send_unstored(
    service: &mut Service,
    now: Instant,
    caller: &Caller,
    notice: Notice,
    recipient: Option<Party>,
    is_for_all: bool,
) -> AckKind {
    let Ok(channel) = channel_of(&notice.class, &notice.instance) else {
        return AckKind::Refused;
    };
    let Ok(datagrams) = datagrams_of(notice) else {
        return AckKind::Refused;
    };
    let draft = Draft {
        recipient,
        ..Draft::default()
    };
    let listeners = match service.port.listeners(caller, &channel, draft) {
        Ok(listeners) => listeners,
        Err(refusal) => return ack_for(&refusal),
    };
    for endpoint in &listeners.endpoints {
        if endpoint.scheme() == SCHEME
            && let (owner, Some(at)) = outlet::split(endpoint.name())
            && service.clients.owner_of(at) == Some(owner)
            && (is_for_all || service.realm.holds(owner))
        {
            service
                .retransmitter
                .send_best_effort(now, at, &datagrams, 0);
        }
    }
    if listeners.any {
        AckKind::Sent
    } else {
        AckKind::Lost
    }
}

/// zephyrd ignores case here. So do we, unless a port belongs to just that spelling.
fn party_named(service: &Service, recipient: &[u8]) -> Option<Party> {
    let written = str::from_utf8(recipient).ok()?;
    // A client answers somebody from outside the site under the address that it was shown.
    if written.contains(':')
        && let Some(party) = service
            .port
            .control()
            .party_called(&outsiders::unescape(written))
    {
        return Some(party);
    }
    let typed = translate::parse_endpoint(written).ok()?.name;
    let name = match typed.split_once('@') {
        Some((local, _))
            if service.realm.holds(&typed) && service.clients.of_owner(&typed).next().is_none() =>
        {
            format!("{}@{}", local.to_ascii_lowercase(), service.realm.name)
        }
        _ => typed,
    };
    service
        .port
        .control()
        .identify(claim(&name, Proof::Checked))
        .party()
}

fn ack_for(refusal: &Refusal) -> AckKind {
    match refusal {
        // It has been here, and its sender must not try again.
        Refusal::Echo | Refusal::Loop => AckKind::Sent,
        Refusal::Unreachable => AckKind::Lost,
        _ => AckKind::Refused,
    }
}

fn refuse_as_invalid(service: &Service) -> Work {
    service.port.count_invalid();
    immediate(AckKind::Refused)
}
