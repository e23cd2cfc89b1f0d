//! The addresses that we deliver to, and the subscriptions that they start with.

use jiff::Timestamp;

use super::{Answer, Objection};
use crate::gateway::Core;
use crate::state::{Endpoint, Fact, State};
use crate::store::StoreError;
use crate::subscription::{Subscription, Terms};
use crate::{Address, DefaultSubscription, Party, Ruling, Scope};

const MAX_ADDRESS_BYTES: usize = 1024;

impl State {
    /// An address as its adapter spells it, so that one endpoint has one name.
    pub(super) fn spell_endpoint(&self, written: &Address) -> Answer<Address> {
        let Some(reach) = self.carriers.get(written.scheme()).and_then(|carrier| carrier.reach) else {
            let mut schemes: Vec<String> = self.carriers.keys().map(|scheme| format!("{scheme}:")).collect();
            schemes.sort();
            let known = if schemes.is_empty() { "none".into() } else { schemes.join(", ") };
            let why =
                format!("no adapter here delivers to that kind of address (kinds: {known}); use another, or poll");
            return Err(Objection::Invalid(why));
        };
        if written.as_str().len() > MAX_ADDRESS_BYTES {
            return Err(Objection::Invalid(format!("an address may hold {MAX_ADDRESS_BYTES} bytes; use another")));
        }
        (reach.spell)(written.name()).map(|name| Address::new(reach.scheme, &name)).map_err(Objection::Invalid)
    }
}

impl Core {
    /// Makes sure that a notice sent from now on will reach an address.
    pub(super) async fn open_endpoint(&self, address: &Address) -> Result<(), StoreError> {
        self.record(vec![Fact::Endpoint(Endpoint { asked: Timestamp::now(), ..self.endpoint_at(address) })]).await
    }

    /// Notes that an address is used by its own holder, and gives it each default subscription once.
    pub(super) async fn welcome(&self, address: &Address) -> Result<(), StoreError> {
        let mut endpoint = self.endpoint_at(address);
        let is_new = endpoint.defaults.is_none();
        let given = endpoint.defaults.clone().unwrap_or_default();
        let missing: Vec<_> = self.defaults.iter().filter(|(name, _)| !given.contains(name)).collect();
        if is_new {
            endpoint.defaults = Some(Vec::new());
            self.record(vec![Fact::Endpoint(endpoint.clone())]).await?;
        }
        if missing.is_empty() {
            return Ok(());
        }
        let subscriptions = missing.iter().filter_map(|(_, default)| self.default_for(address, default));
        self.record(subscriptions.map(|default| Fact::Subscription(default.into())).collect()).await?;
        // Last, so that a crash before this gives them again.
        endpoint.defaults = Some(given.into_iter().chain(missing.iter().map(|(name, _)| name.clone())).collect());
        self.record(vec![Fact::Endpoint(endpoint)]).await
    }

    fn default_for(&self, address: &Address, default: &DefaultSubscription) -> Option<Subscription> {
        let DefaultSubscription { channel, depth, audience, filter } = default.clone();
        let state = self.state.read();
        let holder = Some(Party::Member(state.directory.principal_at(address)?));
        let scope = Scope { channel, depth };
        let wanted = Subscription::pending(Terms { holder, scope, audience, filter, endpoint: Some(address.clone()) });
        let is_due = state.subscriptions.get(wanted.id).is_none() && state.ruling_on(&wanted) == Ruling::Allow;
        state.settled(&wanted, self.head()).filter(|_| is_due)
    }

    fn endpoint_at(&self, address: &Address) -> Endpoint {
        let new = || Endpoint { address: address.clone(), start: self.head(), asked: Timestamp::now(), defaults: None };
        self.state.read().endpoint(address).cloned().unwrap_or_else(new)
    }
}
