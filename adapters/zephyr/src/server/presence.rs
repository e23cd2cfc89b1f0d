//! Our locations as presence for other protocols, and their presence as locations.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use windrose_core::adapter::PresenceChange;
use windrose_core::model::{Party, PrincipalName};
use windrose_core::policy::{Caller, Exposure, Proof};

use super::delivery::datagrams_of;
use super::locations::Location;
use super::outlet;
use super::request::claim;
use super::service::Service;
use crate::SCHEME;
use crate::elsewhere::{LOGIN_CLASS, LOGOUT_OPCODE, TERMINAL, fields_of, login_notice};
use crate::naming::channel_of;
use crate::wire::{Notice, Uid};

const LOGIN_OPCODE: &[u8] = b"USER_LOGIN";

/// Gives the location of a user who is there in another protocol, if the asker may know.
pub(super) fn location_elsewhere(service: &Service, asker: &Caller, user: &str) -> Option<Vec<u8>> {
    if !may_see_visitors(service, asker) {
        return None;
    }
    let located = service.identify(user);
    let report = service.port.presence_elsewhere(located.principal()?)?;
    Some(fields_of(&report, TERMINAL))
}

pub(super) fn handle_change(service: &mut Service, now: Instant, change: &PresenceChange) {
    match change {
        PresenceChange::Of(name) => follow_visitor(service, now, name),
        PresenceChange::All => {
            for user in service.locations.users() {
                service.shown.report(&service.locations, &user);
                follow_disabling(service, now, user);
            }
            let mut names = service.port.people_elsewhere();
            names.extend(service.shown.visitors.keys().cloned());
            for name in &names {
                follow_visitor(service, now, name);
            }
        }
    }
}

fn follow_visitor(service: &mut Service, now: Instant, name: &PrincipalName) {
    let Some(report) = service.port.presence_elsewhere(name) else {
        if let Some((user, fields)) = service.shown.visitors.remove(name) {
            announce(service, now, login_notice(&user, LOGOUT_OPCODE, fields));
        }
        return;
    };
    let party = Party::Member(name.clone());
    if !service.shown.visitors.contains_key(name)
        && let Some(address) = service.port.control().address_of(&party, SCHEME)
    {
        let user = address.name().to_owned();
        let fields = fields_of(&report, TERMINAL);
        announce(
            service,
            now,
            login_notice(&user, LOGIN_OPCODE, fields.clone()),
        );
        service.shown.visitors.insert(name.clone(), (user, fields));
    }
}

/// A disabled user's locations are kept, so that enabling them undoes it.
fn follow_disabling(service: &mut Service, now: Instant, user: String) {
    let opcode = if service.identify(&user).is_disabled() {
        service
            .shown
            .disabled
            .insert(user.clone())
            .then_some(LOGOUT_OPCODE)
    } else {
        service.shown.disabled.remove(&user).then_some(LOGIN_OPCODE)
    };
    let Some(opcode) = opcode else { return };
    let is_announced = |location: &&Location| location.exposure.is_announced();
    let announced: Vec<Location> = service
        .locations
        .of_user(&user)
        .filter(is_announced)
        .cloned()
        .collect();
    for location in announced {
        announce(service, now, login_notice(&user, opcode, location.fields));
    }
}

/// Sends a login or a logout to those of the site's people who subscribe to it.
fn announce(service: &mut Service, now: Instant, notice: Notice) {
    let Ok(channel) = channel_of(LOGIN_CLASS, &notice.instance) else {
        return;
    };
    let listeners = service.port.endpoints_listening_to(channel);
    // Clients drop a notice whose uid they know.
    let next = service.shown.last_uid_time + Duration::from_micros(1);
    service.shown.last_uid_time = next.max(Timestamp::now());
    let uid = Uid::new(service.realm.address(), service.shown.last_uid_time);
    let notice = Notice {
        uid,
        multiuid: uid,
        claims_authentic: true,
        sender: notice.instance.clone(),
        address: Some(service.realm.address().into()),
        ..notice
    };
    let Ok(datagrams) = datagrams_of(notice) else {
        return;
    };
    for endpoint in &listeners {
        if endpoint.scheme() == SCHEME
            && let (owner, Some(at)) = outlet::split(endpoint.name())
            && service.clients.owner_of(at) == Some(owner)
            && may_see_visitors(service, &service.caller(claim(owner, Proof::Trusted), at))
        {
            service
                .retransmitter
                .send_best_effort(now, at, &datagrams, 0);
        }
    }
}

fn may_see_visitors(service: &Service, viewer: &Caller) -> bool {
    service.port.exposure_seen_by(viewer) == Some(Exposure::Site)
}
