//! Endpoints, and the people behind them.

use std::collections::BTreeSet;

use super::PolicyState;
use crate::model::Address;
use crate::policy::directory::Caller;
use crate::policy::endpoint::Availability;
use crate::policy::subscription::Subscription;

const MAX_ADDRESS_BYTES: usize = 4096;

/// Says why an address cannot be an endpoint.
#[derive(Debug)]
pub(crate) struct InvalidEndpoint(pub(crate) String);

impl PolicyState {
    /// An address as its adapter spells it, so that one endpoint has one name.
    pub(crate) fn spell_endpoint(&self, written: &Address) -> Result<Address, InvalidEndpoint> {
        let Some(reach) = self.reach_of(written) else {
            let mut schemes: Vec<String> = self
                .carriers
                .keys()
                .map(|scheme| format!("{scheme}:"))
                .collect();
            schemes.sort();
            let known = if schemes.is_empty() {
                "none".into()
            } else {
                schemes.join(", ")
            };
            let why = format!(
                "no adapter here delivers to that kind of address (kinds: {known}); use another, or poll"
            );
            return Err(InvalidEndpoint(why));
        };
        if written.as_str().len() > MAX_ADDRESS_BYTES {
            return Err(InvalidEndpoint(format!(
                "an address may hold {MAX_ADDRESS_BYTES} bytes; use another"
            )));
        }
        let address = Address::new(
            written.scheme(),
            &(reach.spell)(written.name()).map_err(InvalidEndpoint)?,
        );
        if let Some(carrier) = self.carriers.get(address.scheme()) {
            carrier
                .endpoint_check
                .run(&address)
                .map_err(InvalidEndpoint)?;
        }
        Ok(address)
    }

    /// The address of the person at an endpoint: the endpoint itself, unless it is an outlet.
    pub(crate) fn person_at(&self, endpoint: &Address) -> Address {
        match self
            .reach_of(endpoint)
            .map(|reach| reach.person_in(endpoint.name()))
        {
            Some(person) if person != endpoint.name() => Address::new(endpoint.scheme(), person),
            _ => endpoint.clone(),
        }
    }

    pub(crate) fn is_hosted(&self, address: &Address) -> bool {
        self.reach_of(address)
            .is_some_and(|reach| reach.hosts().is_some())
    }

    /// `holder` is its holder as of today, whose addresses may have changed.
    pub(crate) fn awaits_confirmation(&self, subscription: &Subscription, holder: &Caller) -> bool {
        let is_anothers =
            |endpoint: &Address| !holder.addresses.contains(&self.person_at(endpoint));
        !subscription.confirmed
            && subscription
                .terms
                .endpoint
                .as_ref()
                .is_some_and(is_anothers)
    }

    pub(crate) fn news_while(&self, endpoint: &Address) -> BTreeSet<Availability> {
        let chosen = self
            .endpoint(endpoint)
            .and_then(|endpoint| endpoint.news_while.clone());
        chosen.unwrap_or_else(|| Availability::TAKE_NEWS_BY_DEFAULT.into())
    }
}
