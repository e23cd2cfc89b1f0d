//! Logging in and out, and being located.

use std::time::Instant;

use windrose_core::policy::Proof;

use super::locations::{Exposure, LOCATIONS, Location};
use super::posting::send_unstored;
use super::presence;
use super::request::{Request, Work, claim, immediate, listing};
use super::service::Service;
use crate::wire::{AckKind, Notice};

pub(super) fn handle_login(service: &mut Service, now: Instant, request: Request) -> Work {
    let at = request.client_port();
    let user = String::from_utf8_lossy(&request.notice.instance).into_owned();
    let is_entitled = request
        .authentic_sender()
        .is_some_and(|sender| sender == user || service.is_from_staff(&request));
    match &*request.notice.opcode {
        // A logout is never signed, so it is believed for coming from the address of the login.
        opcode @ (b"USER_LOGOUT" | b"NONE") if is_entitled || opcode == b"USER_LOGOUT" => {
            let Some(location) = service.locations.remove(&user, at) else {
                return immediate(AckKind::Failed);
            };
            let ack_kind = if opcode == b"USER_LOGOUT" {
                let notice = Notice {
                    sender: user.into(),
                    ..request.notice
                };
                announce(service, now, &location, notice)
            } else {
                AckKind::Sent
            };
            service.forget(Vec::new(), vec![location], ack_kind.into())
        }
        _ if !is_entitled => immediate(AckKind::Refused),
        b"USER_FLUSH" => {
            let locations = service.locations.remove_user(&user);
            service.forget(Vec::new(), locations, AckKind::Sent.into())
        }
        _ if service.identify(&user).is_disabled() => immediate(AckKind::Refused),
        opcode => {
            let Some(exposure) = Exposure::named(opcode) else {
                return immediate(AckKind::Lost);
            };
            let Some(fields) = three_fields(&request.notice.body) else {
                return immediate(AckKind::Lost);
            };
            let location = Location {
                user,
                at,
                exposure,
                fields,
            };
            log_in(service, now, location, request.notice)
        }
    }
}

pub(super) fn handle_locate(service: &Service, request: Request) -> Work {
    if request.notice.opcode != b"LOCATE" {
        return immediate(AckKind::Lost);
    }
    let sender = request.authentic_sender();
    let most_private = match sender.filter(|sender| service.realm.holds(sender)) {
        Some(_) if service.is_from_staff(&request) => Exposure::Opstaff,
        Some(_) => Exposure::RealmVisible,
        None => Exposure::NetVisible,
    };
    let user = String::from_utf8_lossy(&request.notice.instance).into_owned();
    let asker = service.caller(request.claim(), request.from);
    if asker.is_disabled() || service.identify(&user).is_disabled() {
        return immediate(listing(request.notice, std::iter::empty()));
    }
    let shown = service
        .locations
        .of_user(&user)
        .filter(|location| location.exposure >= most_private)
        .map(|location| location.fields.clone())
        .chain(presence::location_elsewhere(service, &asker, &user));
    immediate(listing(request.notice, shown))
}

fn log_in(service: &mut Service, now: Instant, location: Location, notice: Notice) -> Work {
    if !service.locations.set(location.clone()) {
        return immediate(AckKind::Refused);
    }
    service.shown.report(&service.locations, &location.user);
    let notice = Notice {
        opcode: b"USER_LOGIN".into(),
        ..notice
    };
    let ack_kind = announce(service, now, &location, notice);
    let port = service.port.clone();
    Box::pin(async move {
        port.records()
            .put(&LOCATIONS.key(&location), &location)
            .await?;
        Ok(ack_kind.into())
    })
}

/// The login itself holds even where the rules let nobody hear of it.
fn announce(service: &mut Service, now: Instant, location: &Location, notice: Notice) -> AckKind {
    if !location.exposure.is_announced() {
        return AckKind::Sent;
    }
    let caller = service.caller(claim(&location.user, Proof::Trusted), location.at);
    let notice = Notice {
        claims_authentic: true,
        authenticator: Vec::new(),
        recipient: Vec::new(),
        ..notice
    };
    let is_for_all = location.exposure >= Exposure::NetVisible;
    match send_unstored(service, now, &caller, notice, None, is_for_all) {
        AckKind::Sent => AckKind::Sent,
        _ => AckKind::Lost,
    }
}

fn three_fields(body: &[u8]) -> Option<Vec<u8>> {
    let fields: Vec<&[u8]> = body
        .split_inclusive(|byte| *byte == 0)
        .take(3)
        .filter(|it| it.ends_with(&[0]))
        .collect();
    (fields.len() == 3).then(|| fields.concat())
}
