//! A client's requests about its subscriptions.

use std::net::SocketAddr;

use futures::FutureExt;
use futures::future::try_join;
use windrose_core::control;
use windrose_core::control::subscriptions::{Consent, SubscribeRequest};
use windrose_core::control::{ControlError, SubscriptionView};
use windrose_core::model::{Audience, Channel, Depth};
use windrose_core::policy::SubscriptionState;

use super::clients::{CLIENTS, Client};
use super::outlet;
use super::request::{Authenticity, Request, Work, immediate, listing};
use super::service::Service;
use crate::naming::{listed_names, request_for};
use crate::wire::{AckKind, Notice, Triple, from_hex};

/// This is enough for a new port's first notice and a few copies of it.
const CREDIT_FOR_EACH_BYTE: usize = 6;

pub(super) fn handle_control(service: &mut Service, request: Request) -> Work {
    let at = request.client_port();
    let notice = &request.notice;
    let sender = request.authentic_sender();
    let owner = service.clients.owner_of(at);
    match (&*notice.opcode, sender) {
        (b"GIMME", _) => list_port(service, request),
        (b"GIMMEDEFS", _) => {
            let defaults = service.port.control().default_requests();
            let triples = defaults.iter().map(|subscribe_request| {
                listed(
                    &subscribe_request.channel,
                    subscribe_request.depth,
                    subscribe_request.audience,
                    &notice.sender,
                )
            });
            immediate(listing(notice.clone(), triples))
        }
        (_, None) => immediate(AckKind::Refused),
        (b"FLUSHSUBS", Some(sender)) => flush_owner(service, &request, sender),
        (b"SUBSCRIBE" | b"SUBSCRIBE_NODEFS" | b"UNSUBSCRIBE" | b"CLEARSUB", _)
            if owner.is_some() && owner != sender =>
        {
            immediate(AckKind::Refused)
        }
        (b"SUBSCRIBE", Some(sender)) => {
            let defaults = service.port.control().default_requests();
            subscribe(service, &request, sender, defaults)
        }
        (b"SUBSCRIBE_NODEFS", Some(sender)) => subscribe(service, &request, sender, Vec::new()),
        (b"UNSUBSCRIBE", Some(sender)) if owner.is_some() => {
            let session = service.session(&request);
            let requests = for_port(requests_in(service, notice), sender, at);
            Box::pin(async move {
                control::subscriptions::unsubscribe_all(&session, requests).await?;
                Ok(AckKind::Sent.into())
            })
        }
        (b"CLEARSUB", _) if owner.is_some() => {
            service.forget(vec![at], Vec::new(), AckKind::Sent.into())
        }
        _ => immediate(AckKind::Lost),
    }
}

fn subscribe(
    service: &mut Service,
    request: &Request,
    owner: &str,
    mut subscriptions: Vec<SubscribeRequest>,
) -> Work {
    let at = request.client_port();
    if at.port() == 0 || service.identify(owner).is_disabled() {
        return immediate(AckKind::Refused);
    }
    if service.clients.owner_of(at).is_none() && !service.clients.has_room_on(at.ip()) {
        return immediate(AckKind::Refused);
    }
    let key = if let Authenticity::Signed(key) = &request.authenticity {
        Some(key.clone())
    } else {
        None
    };
    let client = Client {
        at,
        owner: owner.into(),
        key,
    };
    let request_bytes = request.notice.header_len() + request.notice.body.len();
    service.add_client(client.clone(), CREDIT_FOR_EACH_BYTE * request_bytes);
    subscriptions.extend(requests_in(service, &request.notice));
    let requests = for_port(subscriptions, owner, at);
    let port = service.port.clone();
    let session = service.session(request);
    Box::pin(async move {
        let remembered = port
            .records()
            .put(&CLIENTS.key(&client.at), &client)
            .map(|put| put.map_err(ControlError::from));
        let subscribed = control::subscriptions::subscribe_all(&session, requests);
        try_join(remembered, subscribed).await?;
        Ok(AckKind::Sent.into())
    })
}

fn for_port(
    mut requests: Vec<SubscribeRequest>,
    owner: &str,
    at: SocketAddr,
) -> Vec<SubscribeRequest> {
    let outlet = outlet::of(owner, at);
    for request in &mut requests {
        request.endpoint = Some(outlet.clone());
        request.consent = Consent::OwnProgram;
    }
    requests
}

/// Triples for somebody else's personals, or for another realm, are passed over as zephyrd does.
fn requests_in(service: &Service, notice: &Notice) -> Vec<SubscribeRequest> {
    let subscribe_request = |triple: Triple| {
        let audience = if service.realm.is_everyone(&triple.recipient) {
            Audience::Broadcast
        } else if triple.recipient == notice.sender {
            Audience::Personal
        } else {
            return None;
        };
        request_for(&triple.class, &triple.instance, audience).ok()
    };
    Triple::parse_list(&notice.body)
        .into_iter()
        .filter_map(subscribe_request)
        .collect()
}

fn flush_owner(service: &mut Service, request: &Request, sender: &str) -> Work {
    let named = String::from_utf8_lossy(first_field(&request.notice.body));
    let owner = if named.is_empty() { sender } else { &named };
    if owner != sender && !service.is_from_staff(request) {
        return immediate(AckKind::Refused);
    }
    let ports = service.clients.of_owner(owner).collect();
    service.forget(ports, Vec::new(), AckKind::Sent.into())
}

/// Anybody but the port's owner gets an empty list.
fn list_port(service: &Service, request: Request) -> Work {
    let asked = from_hex(first_field(&request.notice.body)).map(u16::from_be_bytes);
    let at = asked.map(|number| SocketAddr::new(request.from.ip(), number));
    let outlet = match (request.authentic_sender(), at) {
        (Some(sender), Some(at)) => Some(outlet::of(sender, at)),
        _ => None,
    };
    let port = service.port.clone();
    Box::pin(async move {
        let subscriptions = match outlet {
            Some(outlet) => port.subscriptions(Some(&outlet)),
            None => Vec::new(),
        };
        let active = subscriptions
            .iter()
            .filter(|subscription| subscription.state == SubscriptionState::Active);
        let triple = |subscription: &SubscriptionView| {
            let scope = &subscription.scope;
            let holder = &request.notice.sender;
            listed(&scope.channel, scope.depth, subscription.audience, holder)
        };
        Ok(listing(request.notice.clone(), active.map(triple)))
    })
}

fn listed(channel: &Channel, depth: Depth, audience: Audience, holder: &[u8]) -> Vec<u8> {
    let recipient = if audience == Audience::Personal {
        holder.into()
    } else {
        Vec::new()
    };
    let Some([class, instance]) = listed_names(channel, depth) else {
        return Vec::new();
    };
    let triple = Triple {
        class,
        instance,
        recipient,
    };
    triple.encode()
}

fn first_field(body: &[u8]) -> &[u8] {
    body.split(|byte| *byte == 0).next().unwrap_or_default()
}
