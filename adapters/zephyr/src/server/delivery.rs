//! Events as the notices that ports get.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Instant;

use windrose_core::delivery::{Outcome, Parcel, Window};
use windrose_core::model::{Audience, NoticeKind, Party, Target};
use windrose_core::policy::SubscriptionState;
use windrose_core::text::one_line;

use super::request::{Reply, Work};
use super::retransmitter::{Datagrams, Receipt};
use super::service::Service;
use super::{outlet, outsiders};
use crate::naming::{ServerClass, names_of};
use crate::wire::{Fragments, Notice, TooLarge};
use crate::{SCHEME, translate};

const MAX_SENDER_BYTES: usize = 128;
/// This is for a client that shows a notice as its sender says.
const FORMAT: &str = "$class / $instance, from $sender at $time:\n\n$2";

pub(super) fn datagrams_of(notice: Notice) -> Result<Datagrams, TooLarge> {
    Ok(Fragments::of_delivery(notice)?
        .map(|fragment| fragment.prepared())
        .collect())
}

/// Gives the work of closing an outlet that has no port.
pub(super) fn handle_window(
    service: &mut Service,
    now: Instant,
    Window { to, parcels }: Window,
) -> Option<Work> {
    let Target::Endpoint(address) = to else {
        return None;
    };
    match outlet::split(address.name()) {
        (owner, Some(at)) if service.clients.owner_of(at) == Some(owner) => {
            for parcel in parcels {
                deliver_to_port(service, now, owner, at, parcel);
            }
        }
        (name, None) => deliver_to_person(service, now, name, parcels),
        (_, Some(_)) => {
            for parcel in parcels {
                if parcel.event.is_notice() {
                    parcel.report(Outcome::Done);
                }
            }
            let port = service.port.clone();
            return Some(Box::pin(async move {
                port.close_outlet(&address).await.map(|()| Reply::default())
            }));
        }
    }
    None
}

fn deliver_to_port(
    service: &mut Service,
    now: Instant,
    owner: &str,
    at: SocketAddr,
    parcel: Parcel,
) {
    let event = &parcel.event;
    let cache_key = parcel.cache_key().filter(|_| event.is_broadcast());
    let cached = cache_key.and_then(|key| service.notice_cache.peek(&key));
    if let Some(datagrams) = cached.and_then(Weak::upgrade) {
        return service
            .retransmitter
            .deliver(now, at, &datagrams, Receipt::new(parcel));
    }
    let recipient = if event.is_broadcast() { "" } else { owner };
    let notice = translate::original_notice(&parcel).or_else(|| {
        // Zephyr has no way to tell of a changed subscription, and only the server speaks in its
        // own classes.
        let [class, instance] =
            names_of(&event.channel).filter(|[class, _]| ServerClass::named(class).is_none())?;
        if matches!(event.notice_kind(), Some(NoticeKind::Change { .. })) {
            return None;
        }
        let notice = translate::compose(&parcel, &class, &instance, recipient);
        Some(signed(service, &parcel, notice))
    });
    match notice.map(datagrams_of) {
        // A personal that is done counts as received.
        None if event.recipient.is_some() && !event.is_notice() => parcel.report(
            Outcome::Undeliverable("its channel is no class that Zephyr delivers on".into()),
        ),
        None => parcel.report(Outcome::Done),
        Some(Err(error)) => parcel.report(Outcome::Undeliverable(error.to_string())),
        Some(Ok(datagrams)) => {
            if let Some(key) = cache_key {
                service.notice_cache.insert(key, Arc::downgrade(&datagrams));
            }
            service
                .retransmitter
                .deliver(now, at, &datagrams, Receipt::new(parcel));
        }
    }
}

/// Sends the parcels as personals, to each of their ports that takes those.
fn deliver_to_person(service: &mut Service, now: Instant, name: &str, parcels: Vec<Parcel>) {
    let takes_personals = |at: &SocketAddr| {
        let subscriptions = service.port.subscriptions(Some(&outlet::of(name, *at)));
        subscriptions.iter().any(|subscription| {
            subscription.audience == Audience::Personal
                && subscription.state == SubscriptionState::Active
        })
    };
    let ports: Vec<SocketAddr> = service
        .clients
        .of_owner(name)
        .filter(takes_personals)
        .collect();
    for parcel in parcels {
        let event = &parcel.event;
        let away = "they are not logged in to Zephyr";
        let notice = match translate::original_notice(&parcel) {
            Some(original) if !event.is_broadcast() => original,
            _ => signed(service, &parcel, translate::personal(&parcel, name)),
        };
        match datagrams_of(notice) {
            Err(error) => parcel.report(Outcome::Undeliverable(error.to_string())),
            Ok(_) if ports.is_empty() && event.is_notice() => {
                parcel.report(Outcome::Undeliverable(away.into()))
            }
            Ok(_) if ports.is_empty() => parcel.report(Outcome::Retry(away.into())),
            Ok(datagrams) => {
                let receipt = Receipt::new(parcel);
                for at in &ports {
                    service
                        .retransmitter
                        .deliver(now, *at, &datagrams, receipt.clone());
                }
            }
        }
    }
}

/// A principal with a name in the realm is authentic under it. Anybody else appears under an
/// address with its scheme, which no name in the realm can be taken for.
fn signed(service: &Service, parcel: &Parcel, notice: Notice) -> Notice {
    let event = &parcel.event;
    let member = event.sender.principal.clone().map(Party::Member);
    let own = member.and_then(|member| service.port.control().address_of(&member, SCHEME));
    let own = own.filter(|address| service.realm.holds(address.name()));
    let mut foreign = event.sender.address.to_string();
    if !event.is_broadcast() {
        foreign = outsiders::escape(&foreign);
    }
    let foreign = &foreign[..foreign.floor_char_boundary(MAX_SENDER_BYTES)];
    let sender = one_line(own.as_ref().map_or(foreign, |address| address.name()));
    Notice {
        // The uid is the same by every route, so that a client shows an event once.
        uid: translate::uid_of(parcel, &[]),
        claims_authentic: own.is_some(),
        sender: sender.into(),
        address: Some(service.realm.address().into()),
        format: FORMAT.into(),
        ..notice
    }
}
