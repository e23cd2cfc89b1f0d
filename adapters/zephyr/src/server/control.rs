//! A client's requests about its subscriptions.

use std::net::SocketAddr;

use futures::FutureExt;
use futures::future::{try_join, try_join_all};
use windrose_core::control;
use windrose_core::control::subscriptions::SubscribeRequest;
use windrose_core::control::{ControlError, SubscriptionView};
use windrose_core::model::{Audience, Channel, Depth};

use super::clients::Client;
use super::locations::Location;
use super::outlet;
use super::service::{Authenticity, Call, Reply, Service, Work, at_once};
use crate::naming::{listed_names, request_for};
use crate::wire::{AckKind, Kind, Notice, Triple, from_hex};

/// Enough for a new port's first notice and a few copies of it.
const CREDIT_FOR_EACH_BYTE: usize = 6;

impl Service {
    pub(super) fn handle_control(&mut self, call: Call) -> Work {
        let (at, notice) = (call.client_port(), &call.notice);
        let (sender, owner) = (call.authentic_sender(), self.clients.owner_of(at));
        match (&*notice.opcode, sender) {
            (b"GIMME", _) => self.list_port(call),
            (b"GIMMEDEFS", _) => {
                let defaults = self.port.control().default_requests();
                let lines = defaults.iter().map(|subscribe_request| {
                    listed(
                        &subscribe_request.channel,
                        subscribe_request.depth,
                        subscribe_request.audience,
                        &notice.sender,
                    )
                });
                at_once(listing(notice.clone(), lines))
            }
            (_, None) => at_once(AckKind::Refused),
            (b"FLUSHSUBS", Some(sender)) => self.flush_owner(&call, sender),
            (b"SUBSCRIBE" | b"SUBSCRIBE_NODEFS" | b"UNSUBSCRIBE" | b"CLEARSUB", _)
                if owner.is_some() && owner != sender =>
            {
                at_once(AckKind::Refused)
            }
            (b"SUBSCRIBE", Some(sender)) => self.subscribe(&call, sender, self.port.control().default_requests()),
            (b"SUBSCRIBE_NODEFS", Some(sender)) => self.subscribe(&call, sender, Vec::new()),
            (b"UNSUBSCRIBE", Some(sender)) if owner.is_some() => {
                let session = self.session(&call);
                let outlet = outlet::of(sender, at);
                let subscribe_requests = self.requests_in(notice);
                Box::pin(async move {
                    control::outlets::unsubscribe(&session, outlet, subscribe_requests).await?;
                    Ok(AckKind::Sent.into())
                })
            }
            (b"CLEARSUB", _) if owner.is_some() => self.forget(vec![at], Vec::new(), AckKind::Sent.into()),
            _ => at_once(AckKind::Lost),
        }
    }

    /// Drops ports with their subscriptions, and the records of locations that were removed.
    pub(super) fn forget(&mut self, ports: Vec<SocketAddr>, locations: Vec<Location>, reply: Reply) -> Work {
        ports.iter().for_each(|at| self.lines.close(*at));
        let gone: Vec<Client> = ports.into_iter().filter_map(|at| self.clients.remove(at)).collect();
        let port = self.port.clone();
        Box::pin(async move {
            for client in &gone {
                port.close_outlet(&outlet::of(&client.owner, client.at)).await?;
            }
            let records = gone.iter().map(Client::record).chain(locations.iter().map(Location::record));
            try_join_all(records.map(|record| port.forget(&record)).collect::<Vec<_>>()).await?;
            Ok(reply)
        })
    }

    fn subscribe(&mut self, call: &Call, owner: &str, mut subscribe_requests: Vec<SubscribeRequest>) -> Work {
        let at = call.client_port();
        if at.port() == 0 {
            return at_once(AckKind::Refused);
        }
        if self.clients.owner_of(at).is_none() && !self.clients.has_room_on(at.ip()) {
            return at_once(AckKind::Refused);
        }
        let key = if let Authenticity::Signed(key) = &call.authenticity { Some(key.clone()) } else { None };
        let client = Client { at, owner: owner.into(), key };
        self.add_client(client.clone(), CREDIT_FOR_EACH_BYTE * (call.notice.header_len() + call.notice.body.len()));
        subscribe_requests.extend(self.requests_in(&call.notice));
        let (port, session) = (self.port.clone(), self.session(call));
        Box::pin(async move {
            let remembered = port.remember(&client.record(), &client).map(|put| put.map_err(ControlError::from));
            try_join(
                remembered,
                control::outlets::subscribe(&session, outlet::of(&client.owner, at), subscribe_requests),
            )
            .await?;
            Ok(AckKind::Sent.into())
        })
    }

    /// Triples for somebody else's personals, or for another realm, are passed over as zephyrd does.
    fn requests_in(&self, notice: &Notice) -> Vec<SubscribeRequest> {
        let subscribe_request = |Triple { class, instance, recipient }: Triple| {
            let audience = match self.realm.is_everyone(&recipient) {
                true => Audience::Broadcast,
                false => (recipient == notice.sender).then_some(Audience::Personal)?,
            };
            request_for(&class, &instance, audience).ok()
        };
        Triple::parse_list(&notice.body).into_iter().filter_map(subscribe_request).collect()
    }

    fn flush_owner(&mut self, call: &Call, sender: &str) -> Work {
        let named = String::from_utf8_lossy(first_field(&call.notice.body));
        let owner = if named.is_empty() { sender } else { &named };
        if owner != sender && !self.is_from_staff(call) {
            return at_once(AckKind::Refused);
        }
        self.forget(self.clients.of_owner(owner).collect(), Vec::new(), AckKind::Sent.into())
    }

    /// Anybody but the port's owner gets an empty list.
    fn list_port(&self, call: Call) -> Work {
        let asked = from_hex(first_field(&call.notice.body)).map(u16::from_be_bytes);
        let at = asked.map(|number| SocketAddr::new(call.from.ip(), number));
        let outlet = call.authentic_sender().zip(at).map(|(sender, at)| outlet::of(sender, at));
        let port = self.port.clone();
        Box::pin(async move {
            let held = outlet.map(|outlet| port.subscriptions(Some(&outlet))).unwrap_or_default();
            let active = held.iter().filter(|held| held.state == windrose_core::policy::SubscriptionState::Active);
            let line = |SubscriptionView { scope, audience, .. }: &SubscriptionView| {
                listed(&scope.channel, scope.depth, *audience, &call.notice.sender)
            };
            Ok(listing(call.notice.clone(), active.map(line)))
        })
    }
}

/// The answer to a request for a list: the request's own header, around the entries.
pub(super) fn listing(request: Notice, entries: impl Iterator<Item = Vec<u8>>) -> Reply {
    let (kind, uid, body) = (Kind::Acked, request.multiuid, entries.flatten().collect());
    let notice = Notice { kind, uid, body, claims_authentic: false, authenticator: Vec::new(), ..request };
    Reply { word: Some(AckKind::Sent), listing: Some(notice) }
}

fn listed(channel: &Channel, depth: Depth, audience: Audience, holder: &[u8]) -> Vec<u8> {
    let recipient = if audience == Audience::Personal { holder.into() } else { Vec::new() };
    listed_names(channel, depth)
        .map(|[class, instance]| Triple { class, instance, recipient }.encode())
        .unwrap_or_default()
}

fn first_field(body: &[u8]) -> &[u8] {
    body.split(|byte| *byte == 0).next().unwrap_or_default()
}
