//! The changes that bring a remote of ours into step with its channels' readers.

use std::collections::{BTreeMap, BTreeSet};

use tokio_xmpp::jid::BareJid;
use windrose_core::model::{Address, Channel};
use windrose_core::policy::Readership;

use super::record::{Affiliation, Configuration, Ownership, Record};
use super::requests::{self, Subscriber, WHOIS};
use crate::client::remote::RemoteId;
use crate::xml::Element;

/// Only this many affiliations that people set by hand are remembered, since a record must stay
/// small.
const MAX_REMEMBERED_AFFILIATIONS: usize = 2000;

/// A room or node shows these to its owner alone.
#[derive(Debug, Default)]
pub(super) struct OwnerView {
    pub(super) configuration: Configuration,
    pub(super) affiliations: BTreeMap<String, Affiliation>,
    pub(super) subscribers: Vec<Subscriber>,
}

/// The planner compares one view with what the rules want. It sends nothing, and changes nothing.
pub(super) struct Planner<'a> {
    remote: &'a RemoteId,
    account: &'a str,
    view: &'a OwnerView,
    record: &'a Record,
    is_narrow: bool,
    gates: BTreeSet<Channel>,
    /// The room or node holds events from behind a gate that has been opened since, and a new
    /// member could read them.
    pub(super) is_sealed: bool,
    members: BTreeSet<String>,
    outcasts: BTreeSet<String>,
}

impl<'a> Planner<'a> {
    pub(super) fn new(
        remote: &'a RemoteId,
        account: &'a str,
        view: &'a OwnerView,
        record: &'a Record,
        readership: &Readership,
    ) -> Self {
        let jids = |addresses: &BTreeSet<Address>| {
            let jids = addresses
                .iter()
                .filter_map(|address| address.name().parse::<BareJid>().ok());
            jids.map(|jid| jid.to_string())
                .filter(|jid| jid != account)
                .collect()
        };
        let members = jids(&readership.members);
        let outcasts = jids(&readership.outcasts);
        let mut gates = readership.gates.clone();
        if !readership.accepts_wider_audience {
            gates.extend(record.gates.iter().cloned());
        }
        let is_sealed = gates != readership.gates;
        Self {
            remote,
            account,
            view,
            record,
            is_narrow: readership.is_narrow,
            gates,
            is_sealed,
            members,
            outcasts,
        }
    }

    /// Returns the requests to make, in order. `is_repeat` says that earlier ones did not have
    /// their effect.
    pub(super) fn requests(&self, is_repeat: bool) -> Vec<Element> {
        // Prosody refuses to change the affiliation of somebody who would be left subscribed
        // without a right.
        let unsubscribing = self
            .unwanted_subscribers()
            .map(|subscriber| requests::remove_subscriber(self.remote, subscriber));
        let affiliations = self.affiliation_changes(is_repeat);
        let affiliating = affiliations
            .iter()
            .map(|(jid, affiliation)| requests::set_affiliation(self.remote, jid, *affiliation));
        let people: Vec<Element> = unsubscribing.chain(affiliating).collect();

        // A server refuses a whole form for one field, so closing has a form of its own.
        let forms = [self.closing_changes(), self.other_changes()];
        let mut configuring: Vec<Element> = forms
            .iter()
            .filter(|form| !form.is_empty())
            .map(|form| requests::configure(self.remote, form))
            .collect();
        if self.record.ownership != Ownership::Creating {
            // Closing a room removes the occupants who are not members yet.
            return [people, configuring].concat();
        }
        if !is_repeat && self.remote.node.is_none() {
            // A new room stays locked until a form is accepted, and an empty one always is.
            configuring.push(requests::configure(self.remote, &Configuration::new()));
        }
        [configuring, people].concat()
    }

    /// Returns whether the room or node keeps out all whom it must.
    pub(super) fn is_restricted(&self) -> bool {
        let lets_in = |affiliation: &Affiliation| *affiliation == Affiliation::Member;
        let was_closed = self.record.ownership == Ownership::Creating && self.record.is_closed;
        self.closing_changes().is_empty()
            && (self.is_closed() || !(self.is_narrow || was_closed))
            && self.unwanted_subscribers().next().is_none()
            && self.changes_for_rules(true).values().all(lets_in)
    }

    pub(super) fn is_closed(&self) -> bool {
        requests::is_configured_as_closed(self.remote, &self.view.configuration)
    }

    pub(super) fn is_anonymous(&self) -> bool {
        self.view
            .configuration
            .get(WHOIS)
            .is_some_and(|values| *values != ["anyone"])
    }

    /// Returns the other owners whom the rules do not name. People chose them, so the gateway
    /// leaves them be.
    pub(super) fn unnamed_owners(&self) -> impl Iterator<Item = &str> {
        let owners = self
            .view
            .affiliations
            .iter()
            .filter(|(_, affiliation)| **affiliation == Affiliation::Owner);
        owners
            .map(|(jid, _)| jid.as_str())
            .filter(|jid| self.is_narrow && *jid != self.account && !self.members.contains(*jid))
    }

    /// Returns the bans that are the gateway's once the requests have been made.
    pub(super) fn bans(&self) -> BTreeSet<String> {
        let is_banned = |jid: &&String| self.affiliation_of(jid) == Affiliation::Outcast;
        let placed = self.record.bans.iter().filter(is_banned);
        let due = self.outcasts.iter().filter(|jid| !is_banned(jid));
        placed.chain(due).cloned().collect()
    }

    /// Returns a record from which the room or node can be restored as it is now.
    pub(super) fn snapshot(&self) -> Record {
        let bans = self.bans();
        let follows_from_rules = |jid: &String, affiliation: Affiliation| {
            bans.contains(jid) || (affiliation == Affiliation::Member && self.members.contains(jid))
        };
        let mut by_hand: Vec<_> = self
            .view
            .affiliations
            .iter()
            .filter(|(jid, it)| *jid != self.account && !follows_from_rules(jid, **it))
            .map(|(jid, affiliation)| (jid.clone(), *affiliation))
            .collect();
        // If some must be forgotten, it is plain members, which lets nobody in.
        by_hand.sort_by_key(|(_, affiliation)| *affiliation == Affiliation::Member);
        Record {
            ownership: Ownership::Ours,
            was_ours: true,
            gates: self.gates.clone(),
            configuration: self.view.configuration.clone(),
            is_closed: self.is_closed(),
            affiliations: by_hand
                .into_iter()
                .take(MAX_REMEMBERED_AFFILIATIONS)
                .collect(),
            bans,
        }
    }

    fn closing_changes(&self) -> Configuration {
        self.differing(self.closing_fields())
    }

    fn closing_fields(&self) -> Configuration {
        let mut fields = if self.is_narrow {
            requests::closing_fields(self.remote)
        } else {
            Configuration::new()
        };
        if self.is_narrow || !self.outcasts.is_empty() {
            fields.extend(requests::enforcing_fields(&self.view.configuration));
        }
        fields
    }

    fn other_changes(&self) -> Configuration {
        let mut wanted = match self.record.ownership {
            Ownership::Creating => self.record.configuration.clone(),
            Ownership::Ours => Configuration::new(),
            Ownership::Unknown | Ownership::Theirs | Ownership::Destroyed => {
                requests::adopting_fields(self.remote)
            }
        };
        let closing = self.closing_fields();
        wanted.retain(|field, _| !closing.contains_key(field));
        self.differing(wanted)
    }

    /// Keeps the fields that the server has with another value, since it would refuse a form with
    /// an unknown one.
    fn differing(&self, mut wanted: Configuration) -> Configuration {
        wanted.retain(|field, values| {
            self.view
                .configuration
                .get(field)
                .is_some_and(|current| current != values)
        });
        wanted
    }

    fn affiliation_changes(&self, is_repeat: bool) -> BTreeMap<&str, Affiliation> {
        let mut changes = BTreeMap::new();
        if self.record.ownership == Ownership::Creating {
            for (jid, &remembered) in &self.record.affiliations {
                if self.affiliation_of(jid) != remembered && self.may_hold(jid, remembered) {
                    changes.insert(jid.as_str(), remembered);
                }
            }
        }
        for (jid, affiliation) in self.changes_for_rules(is_repeat) {
            // What people set by hand says more than plain membership.
            if affiliation != Affiliation::Member || !changes.contains_key(jid) {
                changes.insert(jid, affiliation);
            }
        }
        changes
    }

    fn changes_for_rules(&self, is_repeat: bool) -> BTreeMap<&str, Affiliation> {
        let needs_members = (self.is_narrow || self.is_closed()) && !self.is_sealed;
        let mut changes = BTreeMap::new();
        let affiliated = self.view.affiliations.keys();
        for jid in affiliated.chain(&self.members).chain(&self.outcasts) {
            let current = self.affiliation_of(jid);
            let plain = if needs_members && self.members.contains(jid) {
                Affiliation::Member
            } else {
                Affiliation::None
            };
            let wanted = match current {
                _ if self.outcasts.contains(jid) => Affiliation::Outcast,
                Affiliation::Outcast if self.record.bans.contains(jid) => plain,
                Affiliation::None => plain,
                _ if self.may_hold(jid, current) => current,
                // Not every server has this affiliation.
                Affiliation::Publisher if !is_repeat => Affiliation::PublishOnly,
                _ => Affiliation::None,
            };
            if wanted != current {
                changes.insert(jid.as_str(), wanted);
            }
        }
        changes
    }

    fn may_hold(&self, jid: &str, affiliation: Affiliation) -> bool {
        let is_the_rules_to_give = matches!(
            affiliation,
            Affiliation::Admin | Affiliation::Publisher | Affiliation::Member
        );
        !(self.is_narrow && is_the_rules_to_give) || self.members.contains(jid)
    }

    fn unwanted_subscribers(&self) -> impl Iterator<Item = &Subscriber> {
        self.view
            .subscribers
            .iter()
            .filter(|Subscriber { jid, .. }| {
                let bare = jid.bare.clone().to_string();
                let is_outcast = self.outcasts.contains(&bare)
                    || self.outcasts.contains(jid.bare.domain().as_str());
                let is_named = self.members.contains(&bare)
                    || self.affiliation_of(&bare) == Affiliation::Owner;
                bare != self.account && (is_outcast || (self.is_narrow && !is_named))
            })
    }

    fn affiliation_of(&self, jid: &str) -> Affiliation {
        self.view
            .affiliations
            .get(jid)
            .copied()
            .unwrap_or(Affiliation::None)
    }
}
