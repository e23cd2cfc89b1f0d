//! Telling what is one person's.

use serde_json::Value;
use std::sync::Arc;

use crate::control::error::{ControlError, ControlResult};
use crate::control::services::Services;
use crate::control::session::Session;
use crate::log::store::{Change, Expect, Record, StoreError};
use crate::model::{Address, AuditAction, Channel, Event, EventKind, Party, PrincipalName};
use crate::policy::{Directory, Disabled, DisabledCause, PersonalTable, PolicyState, Subscription};

/// A principal, with every address that they hold or held when they left.
pub(super) struct Person {
    pub(super) name: PrincipalName,
    pub(super) addresses: Vec<Address>,
}

/// A record that an adapter keeps about somebody.
pub(super) struct PersonalRecord {
    pub(super) table: PersonalTable,
    pub(super) value: Value,
    record: Record,
}

impl Person {
    pub(super) fn of(services: &Services, name: &PrincipalName) -> Self {
        let directory = &services.policy.read().directory;
        let mut addresses = directory.member(name).addresses;
        for former in directory
            .disabled(name)
            .into_iter()
            .flat_map(|it| &it.addresses)
        {
            if !addresses.contains(former) && directory.principal_at(former).as_ref() == Some(name)
            {
                addresses.push(former.clone());
            }
        }
        Self {
            name: name.clone(),
            addresses,
        }
    }

    /// Many people can edit their addresses in the directory, and must not get a stranger's words by that.
    pub(super) fn as_seen_by(session: &Session, name: &PrincipalName) -> Self {
        let mut person = Self::of(&session.services, name);
        if !session.caller.admin {
            let directory = &session.services.policy.read().directory;
            let claimed = directory.addresses_in_copy(name);
            person.addresses.retain(|address| {
                !claimed.contains(address) || directory.proved_by(name).contains(address)
            });
        }
        person
    }

    /// Those that they hold, and other people's that go to their addresses.
    pub(super) fn subscriptions<'a>(
        &'a self,
        state: &'a PolicyState,
    ) -> impl Iterator<Item = &'a Arc<Subscription>> {
        state
            .subscriptions
            .all()
            .filter(|held| self.has_subscription(state, held))
    }

    pub(super) fn has_subscription(
        &self,
        state: &PolicyState,
        subscription: &Subscription,
    ) -> bool {
        let terms = &subscription.terms;
        let goes_to_them = |endpoint| self.addresses.contains(&state.person_at(endpoint));
        terms.holder.as_ref().is_some_and(|holder| self.is(holder))
            || terms.endpoint.as_ref().is_some_and(goes_to_them)
    }

    /// They were an outsider at an address until they proved it.
    pub(super) fn is(&self, party: &Party) -> bool {
        match party {
            Party::Member(name) => *name == self.name,
            Party::Outsider(address) => self.addresses.contains(address),
        }
    }

    pub(super) fn has_sent(&self, event: &Event) -> bool {
        event.sender.party().is_some_and(|sender| self.is(&sender))
    }

    pub(super) fn is_recipient_of(&self, event: &Event) -> bool {
        match &event.kind {
            EventKind::Notice { to, .. } => self.is(to),
            _ => event
                .recipient
                .as_ref()
                .is_some_and(|recipient| self.is(recipient)),
        }
    }

    pub(super) async fn adapters_records(
        &self,
        services: &Services,
    ) -> Result<Vec<PersonalRecord>, StoreError> {
        let mut found = Vec::new();
        for adapter in services.delivery.adapters().all() {
            let records = services.log.records.of_adapter(&adapter.id);
            for table in adapter.info.personal_tables {
                for record in records.store.records(records.qualify(table.prefix)).await? {
                    let value: Value = serde_json::from_slice(&record.value).unwrap_or_default();
                    let named = value.pointer(table.person).and_then(Value::as_str);
                    if named.is_some_and(|named| self.is_called(named)) {
                        found.push(PersonalRecord {
                            table: *table,
                            value,
                            record,
                        });
                    }
                }
            }
        }
        Ok(found)
    }

    /// Whether an entry of a rule list names them.
    pub(super) fn is_listed_as(&self, entry: &str) -> bool {
        let mut spellings = self
            .addresses
            .iter()
            .map(Address::as_str)
            .chain([self.name.as_str()]);
        spellings.any(|spelling| spelling.eq_ignore_ascii_case(entry.trim()))
    }

    fn is_called(&self, name: &str) -> bool {
        self.name.as_str() == name || self.addresses.iter().any(|address| address.name() == name)
    }
}

impl PersonalRecord {
    pub(super) async fn delete(self, services: &Services) -> Result<(), StoreError> {
        let Record { key, value, .. } = self.record;
        services
            .log
            .store
            .swap(key.clone(), Expect::Anything, None)
            .await?;
        // The store reports only what other gateways change, and the adapter may have a copy.
        let change = Change {
            key: &key,
            old: Some(&value),
            new: None,
        };
        services
            .log
            .observers
            .tell(change)
            .map_err(|cause| StoreError::undecodable_record(&key, cause))
    }
}

/// An administrator who shut themselves out might leave nobody to let them in again.
pub(super) fn require_other(session: &Session, name: &PrincipalName) -> ControlResult<()> {
    session.require_admin()?;
    if session.caller.principal() == Some(name) {
        return Err(ControlError::Conflict(
            "that is your own name; have another administrator do it".into(),
        ));
    }
    Ok(())
}

pub(super) fn require_admin_or_self(session: &Session, name: &PrincipalName) -> ControlResult<()> {
    if session.caller.is_proved() && session.principal().is_ok_and(|own| own == name) {
        return Ok(());
    }
    session.require_admin()
}

/// Keeps the addresses of any earlier record.
pub(super) fn disabled_by_hand(directory: &Directory, name: &PrincipalName) -> Disabled {
    let cause = DisabledCause::ByHand;
    match directory.disabled(name) {
        Some(earlier) => Disabled {
            cause,
            ..earlier.clone()
        },
        None => {
            Disabled::new(name.clone(), cause).with_addresses(&directory.addresses_in_copy(name))
        }
    }
}

pub(super) fn note(session: &Session, action: AuditAction, name: &PrincipalName) {
    let holder = Party::Member(name.clone());
    session
        .services
        .audit
        .note_grant(&session.caller, action, &Channel::root(), &holder);
}
