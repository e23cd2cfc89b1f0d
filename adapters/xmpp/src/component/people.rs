//! Shows our people to those who have them as contacts, as far as each may know.

use std::collections::HashMap;

use tokio_xmpp::jid::BareJid;
use tokio_xmpp::parsers::ns;
use windrose_core::adapter::PresenceChange;
use windrose_core::control;
use windrose_core::model::PrincipalName;
use windrose_core::policy::{Availability, Exposure};

use super::address::{Peer, jid_of_person};
use super::context::StanzaContext;
use super::service::Service;
use super::watchers::{Added, Status, WATCHES, Watch};
use super::wire::stanza;
use crate::error_reply::ErrorReply;
use crate::xml::{Build, Element, element};

/// Anybody may add any name as a contact, so that the answer does not tell who exists.
pub(super) async fn handle_presence(
    context: &mut StanzaContext,
    person: &PrincipalName,
    presence: &Element,
) -> Result<(), ErrorReply> {
    let service = context.service.clone();
    let watcher = context.from.bare.clone();
    let Some(jid) = jid_of_person(person, &service.domain) else {
        return Ok(());
    };
    let answer = |kind: &str| stanza("presence", &jid, &watcher).with("type", kind);
    match presence.attr("type") {
        Some("subscribe") => {
            let added = watch(context, person).await?;
            let kind = if added == Some(Added::NoRoom) {
                "unsubscribed"
            } else {
                "subscribed"
            };
            context.send([answer(kind)]);
        }
        // A probe also brings the contacts that were added before the gateway kept a record of them.
        Some("probe") => {
            watch(context, person).await?;
        }
        Some("unsubscribe") => {
            context.send([answer("unavailable"), answer("unsubscribed")]);
            return unwatch(&service, &watcher, person).await;
        }
        _ => return Ok(()),
    }
    let exposure = service.port.exposure_seen_by(context.session.caller());
    let status = status_of(&service, person, exposure);
    // One who would not be told of the person's leaving is not told of their being there.
    let is_watching = service
        .watchers
        .lock()
        .note_shown(&watcher, person, &status);
    context.send([write(&jid, &watcher, &status.filter(|_| is_watching))]);
    Ok(())
}

async fn watch(
    context: &StanzaContext,
    person: &PrincipalName,
) -> Result<Option<Added>, ErrorReply> {
    let StanzaContext {
        service,
        session,
        from,
        ..
    } = context;
    // Anybody on any server can ask, under any number of names. A stranger is shown nobody, and so is not remembered.
    let sees_nobody = service.port.exposure_seen_by(session.caller()).is_none();
    if !control::unread::is_known(session) || sees_nobody {
        return Ok(None);
    }
    let added = service.watchers.lock().add(&from.bare, person);
    if added == Added::Now {
        service.reporter.lock().watch(person);
        let watch = record_of(&from.bare, person);
        service
            .port
            .records()
            .put(&WATCHES.key(&watch), &watch)
            .await?;
    }
    Ok(Some(added))
}

async fn unwatch(
    service: &Service,
    watcher: &BareJid,
    person: &PrincipalName,
) -> Result<(), ErrorReply> {
    if !service.watchers.lock().remove(watcher, person) {
        return Ok(());
    }
    if !service.watchers.lock().is_watched(person) {
        service.reporter.lock().unwatch(person);
    }
    let key = WATCHES.key(&record_of(watcher, person));
    Ok(service.port.records().delete(&key).await?)
}

fn record_of(watcher: &BareJid, person: &PrincipalName) -> Watch {
    Watch {
        jid: watcher.to_string(),
        person: person.clone(),
    }
}

/// Returns what tells the watchers of a change.
pub(super) fn handle_change(service: &Service, change: &PresenceChange) -> Vec<Element> {
    let people = match change {
        PresenceChange::Of(person) => vec![person.clone()],
        PresenceChange::All => {
            service.report_all_contacts();
            service.watchers.lock().people()
        }
    };
    let mut exposures: HashMap<BareJid, Option<Exposure>> = HashMap::new();
    let mut stanzas = Vec::new();
    for person in &people {
        let to_site = status_of(service, person, Some(Exposure::Site));
        let to_outside = status_of(service, person, Some(Exposure::Outside));
        for (watcher, shown) in service.watchers.lock().of(person) {
            let exposure = *exposures
                .entry(watcher.clone())
                .or_insert_with(|| exposure_seen_by(service, watcher));
            let status = match exposure {
                Some(Exposure::Site) => &to_site,
                Some(Exposure::Outside) => &to_outside,
                None => &None,
            };
            if shown != status
                && let Some(jid) = jid_of_person(person, &service.domain)
            {
                stanzas.push(write(&jid, watcher, status));
                shown.clone_from(status);
            }
        }
    }
    stanzas
}

/// Returns what shows those as offline who are shown as online, since we are about to stop.
pub(super) fn withdraw_shown(service: &Service) -> Vec<Element> {
    withdraw(service, Status::is_some)
}

/// Returns what shows everybody as offline. An earlier run or connection may have left any of them online.
pub(super) fn withdraw_all(service: &Service) -> Vec<Element> {
    withdraw(service, |_| true)
}

fn withdraw(service: &Service, is_due: fn(&Status) -> bool) -> Vec<Element> {
    let mut watchers = service.watchers.lock();
    let mut stanzas = Vec::new();
    for person in watchers.people() {
        let Some(jid) = jid_of_person(&person, &service.domain) else {
            continue;
        };
        for (watcher, shown) in watchers.of(&person).filter(|(_, shown)| is_due(shown)) {
            *shown = None;
            stanzas.push(write(&jid, watcher, shown));
        }
    }
    stanzas
}

fn exposure_seen_by(service: &Service, watcher: &BareJid) -> Option<Exposure> {
    let peer = Peer {
        bare: watcher.clone(),
        resource: None,
    };
    service
        .port
        .exposure_seen_by(service.session(&peer).caller())
}

fn status_of(service: &Service, person: &PrincipalName, exposure: Option<Exposure>) -> Status {
    let reports = service.port.presence_of(person, exposure?);
    let first = reports.into_iter().next()?;
    Some((first.presence.availability, first.protocol))
}

fn write(from: &str, to: &BareJid, status: &Status) -> Element {
    let presence = stanza("presence", from, to);
    let Some((availability, protocol)) = status else {
        return presence.with("type", "unavailable");
    };
    let show = match availability {
        Availability::Chatty => Some("chat"),
        Availability::Away => Some("away"),
        Availability::LongAway => Some("xa"),
        Availability::Busy => Some("dnd"),
        Availability::Online | Availability::Offline => None,
    };
    let part = |name: &str, text: &str| element(name, ns::JABBER_CLIENT).with_text(text);
    presence
        .with_children(show.map(|show| part("show", show)))
        .with_child(part("status", &format!("On {protocol}")))
}
