//! Tracks the presence of contacts, which decides whether they get events at once.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tokio_xmpp::jid::BareJid;
use tokio_xmpp::parsers::ns;
use windrose_core::adapter::Port;
use windrose_core::log::store::StoreError;
use windrose_core::log::stored::{Format, Table};
use windrose_core::model::Digest;
use windrose_core::policy::Availability;

use super::address::Peer;
use super::wire::stanza;
use crate::xml::{Build, Element};

/// The JIDs of those who let us subscribe to their presence.
pub(super) const FOLLOWED: Table<BareJid, String> = Table::new("contact/", Format::V1, |jid| {
    Digest::of(&[jid.as_str().as_bytes()]).to_string()
});
const MAX_CONTACTS: usize = 100_000;
const MAX_DEVICES: usize = 32;
/// ejabberd does not answer for one who is offline.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);
const GRACE_PER_PROBE: Duration = Duration::from_millis(1);

#[derive(Default)]
struct Contact {
    /// Each device is keyed by its resource, and has a priority.
    devices: HashMap<String, (i8, Availability)>,
    /// They let us subscribe to their presence.
    is_followed: bool,
    awaited_until: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Contacts(HashMap<BareJid, Contact>);

impl Contacts {
    pub(super) async fn recall(port: &Port) -> Result<Self, StoreError> {
        let mut contacts = Self::default();
        for stored in port.records().list(&FOLLOWED.all()).await? {
            if let Ok(jid) = stored.parse() {
                contacts.0.entry(jid).or_default().is_followed = true;
            }
        }
        Ok(contacts)
    }

    pub(super) fn probe_all(&mut self, domain: &str, now: Instant) -> Vec<Element> {
        self.0.retain(|_, contact| contact.is_followed);
        let awaited_until = Some(now + ANSWER_TIMEOUT + GRACE_PER_PROBE * self.0.len() as u32);
        let mut probes = Vec::new();
        for (jid, contact) in &mut self.0 {
            *contact = Contact {
                devices: HashMap::new(),
                is_followed: true,
                awaited_until,
            };
            probes.push(probe(domain, jid));
        }
        probes
    }

    pub(super) fn is_awaited(&self, jid: &BareJid, now: Instant) -> bool {
        self.0
            .get(jid)
            .and_then(|contact| contact.awaited_until)
            .is_some_and(|until| now < until)
    }

    /// Returns the availability of their preferred device. It is unknown if they do not show us
    /// their presence.
    pub(super) fn availability(&self, jid: &BareJid) -> Option<Availability> {
        let devices = self
            .0
            .get(jid)?
            .devices
            .values()
            .filter(|(priority, _)| *priority >= 0);
        let first = devices.min_by_key(|(priority, availability)| (-priority, *availability));
        Some(first.map_or(Availability::Offline, |(_, availability)| *availability))
    }

    /// One who once sent us their presence need not send it when they come back.
    pub(super) fn handle_activity(&mut self, jid: &BareJid) {
        if let Some(contact) = self.0.get(jid)
            && !contact.is_followed
            && contact.devices.is_empty()
        {
            self.0.remove(jid);
        }
    }

    pub(super) fn request_to_follow(&self, domain: &str, jid: &BareJid) -> Option<Element> {
        let is_followed = self.0.get(jid).is_some_and(|contact| contact.is_followed);
        (!is_followed).then(|| stanza("presence", domain, jid).with("type", "subscribe"))
    }

    /// Tells whether the device has only now come online.
    pub(super) fn handle_available(
        &mut self,
        from: &Peer,
        presence: &Element,
        now: Instant,
    ) -> bool {
        let was_probed = self.is_awaited(&from.bare, now);
        let Some(contact) = self.entry(&from.bare) else {
            return false;
        };
        let device = from.resource.clone().unwrap_or_default();
        let part = |name| {
            presence
                .get_child(name, ns::JABBER_CLIENT)
                .map(Element::text)
                .unwrap_or_default()
        };
        contact.awaited_until = None;
        let priority = part("priority").trim().parse().unwrap_or(0);
        let availability = availability_shown(part("show").trim());
        let has_room = contact.devices.len() < MAX_DEVICES || contact.devices.contains_key(&device);
        if !has_room {
            return false;
        }
        let earlier = contact.devices.insert(device, (priority, availability));
        earlier.is_none() && !was_probed
    }

    pub(super) fn handle_unavailable(&mut self, from: &Peer) {
        if let Some(contact) = self.0.get_mut(&from.bare) {
            contact
                .devices
                .retain(|device, _| from.resource.as_ref().is_some_and(|gone| gone != device));
            contact.awaited_until = None;
        }
    }

    /// Returns whether they were not followed before.
    pub(super) fn follow(&mut self, jid: &BareJid, now: Instant) -> bool {
        let Some(contact) = self.entry(jid) else {
            return false;
        };
        contact.awaited_until = contact.devices.is_empty().then_some(now + ANSWER_TIMEOUT);
        let is_new = !contact.is_followed;
        contact.is_followed = true;
        is_new
    }

    /// Returns whether they were a contact.
    pub(super) fn remove(&mut self, jid: &BareJid) -> bool {
        self.0.remove(jid).is_some()
    }

    fn entry(&mut self, jid: &BareJid) -> Option<&mut Contact> {
        if self.0.len() >= MAX_CONTACTS && !self.0.contains_key(jid) {
            return None;
        }
        Some(self.0.entry(jid.clone()).or_default())
    }
}

pub(super) fn key_of_followed(jid: &str) -> Option<String> {
    Some(FOLLOWED.key(&jid.parse().ok()?).as_str().into())
}

pub(super) fn probe(domain: &str, jid: &BareJid) -> Element {
    stanza("presence", domain, jid).with("type", "probe")
}

fn availability_shown(show: &str) -> Availability {
    match show {
        "chat" => Availability::Chatty,
        "away" => Availability::Away,
        "xa" => Availability::LongAway,
        "dnd" => Availability::Busy,
        _ => Availability::Online,
    }
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::assert_golden;

    use super::*;
    use crate::xml::stanza as parsed;

    fn device(name: &str) -> Peer {
        Peer::parse(&format!("bob@example.org/{name}")).unwrap()
    }

    #[test]
    fn the_device_that_comes_first_speaks_for_its_user() {
        let mut contacts = Contacts::default();
        let bob = device("a").bare;
        let now = Instant::now();
        let mut show = |name: &str, inside: &str| {
            contacts.handle_available(
                &device(name),
                &parsed(&format!("<presence>{inside}</presence>")),
                now,
            );
            contacts.availability(&bob).unwrap()
        };
        assert_eq!(
            show("script", "<priority>-128</priority>"),
            Availability::Offline
        );
        assert_eq!(show("phone", "<show>xa</show>"), Availability::LongAway);
        assert_eq!(show("desk", ""), Availability::Online);
        assert_eq!(
            show("phone", "<show>dnd</show><priority>5</priority>"),
            Availability::Busy
        );
    }

    #[test]
    fn one_who_does_not_answer_a_probe_is_offline() {
        let mut contacts = Contacts::default();
        let bob = device("a");
        let now = Instant::now();
        contacts.follow(&bob.bare, now);
        contacts.handle_available(&bob, &parsed("<presence/>"), now);
        assert_eq!(contacts.probe_all("bridge", now).len(), 1);
        assert!(
            contacts.is_awaited(&bob.bare, now)
                && !contacts.is_awaited(&bob.bare, now + ANSWER_TIMEOUT * 2)
        );
        assert_eq!(
            contacts.availability(&bob.bare),
            Some(Availability::Offline)
        );
    }

    #[test]
    fn records_keep_their_stored_form() {
        assert_eq!(
            FOLLOWED.key(&"bob@example.org".parse().unwrap()).as_str(),
            "contact/ede584e6ae43f2f83aef72f7f8243bfc"
        );
        assert_golden("contacts", &FOLLOWED);
    }
}
