//! Endpoints, and the people behind them.

use std::collections::BTreeSet;

use super::PolicyState;
use crate::model::Address;
use crate::policy::directory::Caller;
use crate::policy::endpoint::Availability;
use crate::policy::reach::EndpointError;
use crate::policy::subscription::Subscription;

const MAX_ADDRESS_BYTES: usize = 4096;

impl PolicyState {
    /// An address as its adapter spells it, so that one endpoint has one name.
    pub(crate) fn spell_endpoint(&self, written: &Address) -> Result<Address, EndpointError> {
        let Some(reach) = self.reach_of(written) else {
            let mut known: Vec<&'static str> = self.carriers.keys().copied().collect();
            known.sort_unstable();
            return Err(EndpointError::UnknownScheme { known });
        };
        if written.as_str().len() > MAX_ADDRESS_BYTES {
            return Err(EndpointError::TooLong {
                most: MAX_ADDRESS_BYTES,
            });
        }
        let parsed = (reach.parse)(written.name())?;
        let address = Address::new(written.scheme(), &parsed.name);
        if let Some(carrier) = self.carriers.get(address.scheme()) {
            carrier.endpoint_check.run(&address)?;
        }
        Ok(address)
    }

    /// The address of the person at an endpoint: the endpoint itself, unless it is an outlet.
    pub(crate) fn person_at(&self, endpoint: &Address) -> Address {
        match self.people.get(endpoint) {
            Some(person) => person.clone(),
            None => self.parse_person(endpoint),
        }
    }

    pub(super) fn parse_person(&self, endpoint: &Address) -> Address {
        if let Some(reach) = self.reach_of(endpoint)
            && reach.hosts().is_some()
            && let Ok(parsed) = (reach.parse)(endpoint.name())
            && let Some(person) = parsed.person
        {
            return Address::new(endpoint.scheme(), &person);
        }
        endpoint.clone()
    }

    pub(crate) fn is_hosted(&self, address: &Address) -> bool {
        self.reach_of(address)
            .is_some_and(|reach| reach.hosts().is_some())
    }

    /// Whether a subscription's endpoint has yet to agree. `holder` is its holder as of today,
    /// whose addresses may have changed.
    pub(crate) fn awaits_confirmation(&self, subscription: &Subscription, holder: &Caller) -> bool {
        let is_anothers =
            |endpoint: &Address| !holder.addresses.contains(&self.person_at(endpoint));
        let endpoint = subscription.terms.endpoint.as_ref();
        !subscription.confirmed && endpoint.is_some_and(is_anothers)
    }

    /// Only an endpoint's adapter knows whose it is. While a cluster's settings are being changed,
    /// another gateway may have that adapter.
    pub(crate) fn surely_awaits_confirmation(&self, subscription: &Subscription) -> bool {
        let endpoint = subscription.terms.endpoint.as_ref();
        endpoint.is_some_and(|endpoint| self.carrier_of(endpoint).is_some())
            && self.awaits_confirmation(subscription, &self.caller_of(subscription))
    }

    pub(crate) fn news_while(&self, endpoint: &Address) -> BTreeSet<Availability> {
        let chosen = self
            .endpoint(endpoint)
            .and_then(|endpoint| endpoint.news_while.clone());
        chosen.unwrap_or_else(|| Availability::TAKE_NEWS_BY_DEFAULT.into())
    }
}
