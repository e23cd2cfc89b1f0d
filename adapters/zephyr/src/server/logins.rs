//! Logging in and out, and being located.

use std::time::Instant;

use windrose_core::policy::Proof;

use super::locations::{Exposure, Location};
use super::posting::send_unstored;
use super::request::{Call, Work, at_once, claim, listing};
use super::service::Service;
use crate::wire::{AckKind, Notice};

pub(super) fn handle_login(service: &mut Service, now: Instant, call: Call) -> Work {
    let (at, user) = (call.client_port(), String::from_utf8_lossy(&call.notice.instance).into_owned());
    let is_entitled = call.authentic_sender().is_some_and(|sender| sender == user || service.is_from_staff(&call));
    match &*call.notice.opcode {
        // It is never signed, so it is believed for coming from the address of the login.
        opcode @ (b"USER_LOGOUT" | b"NONE") if is_entitled || opcode == b"USER_LOGOUT" => {
            let Some(location) = service.locations.remove(&user, at) else { return at_once(AckKind::Failed) };
            let word = match opcode == b"USER_LOGOUT" {
                true => announce(service, now, &location, Notice { sender: user.into(), ..call.notice }),
                false => AckKind::Sent,
            };
            service.forget(Vec::new(), vec![location], word.into())
        }
        _ if !is_entitled => at_once(AckKind::Refused),
        b"USER_FLUSH" => {
            let locations = service.locations.remove_user(&user);
            service.forget(Vec::new(), locations, AckKind::Sent.into())
        }
        opcode => match Exposure::named(opcode).zip(three_fields(&call.notice.body)) {
            Some((exposure, fields)) => log_in(service, now, Location { user, at, exposure, fields }, call.notice),
            None => at_once(AckKind::Lost),
        },
    }
}

pub(super) fn handle_locate(service: &Service, call: Call) -> Work {
    if call.notice.opcode != b"LOCATE" {
        return at_once(AckKind::Lost);
    }
    let most_private = match call.authentic_sender().filter(|sender| service.realm.holds(sender)) {
        Some(_) if service.is_from_staff(&call) => Exposure::Opstaff,
        Some(_) => Exposure::RealmVisible,
        None => Exposure::NetVisible,
    };
    let user = String::from_utf8_lossy(&call.notice.instance).into_owned();
    let shown = service.locations.of_user(&user).filter(|location| location.exposure >= most_private);
    at_once(listing(call.notice, shown.map(|location| location.fields.clone())))
}

fn log_in(service: &mut Service, now: Instant, location: Location, notice: Notice) -> Work {
    if !service.locations.set(location.clone()) {
        return at_once(AckKind::Refused);
    }
    let word = announce(service, now, &location, Notice { opcode: b"USER_LOGIN".into(), ..notice });
    let port = service.port.clone();
    Box::pin(async move {
        port.remember(&location.record(), &location).await?;
        Ok(word.into())
    })
}

/// The login itself holds even where the rules let nobody hear of it.
fn announce(service: &mut Service, now: Instant, location: &Location, notice: Notice) -> AckKind {
    if !location.exposure.is_announced() {
        return AckKind::Sent;
    }
    let caller = service.caller(claim(&location.user, Proof::Trusted), location.at);
    let notice = Notice { claims_authentic: true, authenticator: Vec::new(), recipient: Vec::new(), ..notice };
    let is_for_all = location.exposure >= Exposure::NetVisible;
    match send_unstored(service, now, &caller, notice, None, is_for_all) {
        AckKind::Sent => AckKind::Sent,
        _ => AckKind::Lost,
    }
}

fn three_fields(body: &[u8]) -> Option<Vec<u8>> {
    let fields: Vec<&[u8]> = body.split_inclusive(|byte| *byte == 0).take(3).filter(|it| it.ends_with(&[0])).collect();
    (fields.len() == 3).then(|| fields.concat())
}
