//! The addresses that we deliver to, and the subscriptions that they start with.

use jiff::Timestamp;

use super::{Answer, Desk, Objection, carry_out};
use crate::gateway::Core;
use crate::reserved::chat_channel;
use crate::state::{Endpoint, Fact, State};
use crate::store::StoreError;
use crate::subscription::{Subscription, Terms};
use crate::{Address, Audience, Caller, Channel, DefaultSubscription, Depth, Filter, Party, Ruling, Scope};

const MAX_ADDRESS_BYTES: usize = 4096;

impl State {
    /// An address as its adapter spells it, so that one endpoint has one name.
    pub(super) fn spell_endpoint(&self, written: &Address) -> Answer<Address> {
        let Some(reach) = self.reach_of(written) else {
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
        let address = Address::new(written.scheme(), &(reach.spell)(written.name()).map_err(Objection::Invalid)?);
        let vet = self.carriers.get(address.scheme()).and_then(|carrier| carrier.vet.get());
        vet.map_or(Ok(()), |vet| vet(&address)).map(|()| address).map_err(Objection::Invalid)
    }

    /// The address of the person at an endpoint: the endpoint itself, unless it is an outlet.
    pub(crate) fn person_at(&self, endpoint: &Address) -> Address {
        match self.reach_of(endpoint).map(|reach| reach.person_in(endpoint.name())) {
            Some(person) if person != endpoint.name() => Address::new(endpoint.scheme(), person),
            _ => endpoint.clone(),
        }
    }

    pub(crate) fn is_hosted(&self, address: &Address) -> bool {
        self.reach_of(address).is_some_and(|reach| reach.hosts().is_some())
    }

    /// `holder` is its holder as of today, whose addresses may have changed.
    pub(crate) fn awaits_confirmation(&self, subscription: &Subscription, holder: &Caller) -> bool {
        let is_anothers = |endpoint: &Address| !holder.addresses.contains(&self.person_at(endpoint));
        !subscription.confirmed && subscription.terms.endpoint.as_ref().is_some_and(is_anothers)
    }
}

impl Desk {
    /// Whether the caller is a principal who has not been greeted at the address that they come from.
    pub fn is_newcomer(&self) -> bool {
        let state = self.core.state.read();
        self.caller.principal().is_some() && !state.endpoint(&self.caller.sender.address).is_some_and(|it| it.greeted)
    }

    /// For a newcomer to a hosted service. Their address gets the default subscriptions and, unless it has one, one to their personal events.
    pub async fn greet(self) -> Answer<()> {
        carry_out(self.core.shared_turn().await?, async move {
            let address = self.caller.sender.address.clone();
            // First, since the defaults may hold a narrower one.
            let personal = self.core.personal_default_for(&address).map(|held| Fact::Subscription(held.into()));
            self.core.welcome(&address).await?;
            self.core.record(personal.into_iter().collect()).await?;
            let endpoint = Endpoint { greeted: true, ..self.core.endpoint_at(&address) };
            Ok(self.core.record(vec![Fact::Endpoint(endpoint)]).await?)
        })
        .await
    }
}

impl Core {
    /// Makes sure that a notice sent from now on will reach an address.
    pub(super) async fn open_endpoint(&self, address: &Address) -> Result<(), StoreError> {
        self.record(vec![Fact::Endpoint(Endpoint { asked: Timestamp::now(), ..self.endpoint_at(address) })]).await
    }

    /// Like [`Self::welcome`], for an endpoint that may be an outlet.
    pub(super) async fn welcome_at(&self, endpoint: &Address) -> Result<(), StoreError> {
        let person = self.state.read().person_at(endpoint);
        if person != *endpoint && self.state.read().endpoint(endpoint).is_none() {
            self.open_endpoint(endpoint).await?;
        }
        self.welcome(&person).await
    }

    /// Notes that an address is used by its own holder, and gives it each default subscription once.
    pub(super) async fn welcome(&self, address: &Address) -> Result<(), StoreError> {
        let mut endpoint = self.endpoint_at(address);
        let is_new = endpoint.defaults.is_none();
        let given = endpoint.defaults.clone().unwrap_or_default();
        let setup = self.setup();
        let missing: Vec<_> = setup.defaults.iter().filter(|(name, _)| !given.contains(name)).collect();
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

    /// As wide as the rules allow.
    fn personal_default_for(&self, address: &Address) -> Option<Subscription> {
        if self.state.read().subscriptions.delivered_to(address).any(|held| held.terms.audience == Audience::Personal) {
            return None;
        }
        [Channel::root(), chat_channel()].into_iter().find_map(|channel| {
            let (depth, audience, filter) = (Depth::Tree, Audience::Personal, Filter::default());
            self.default_for(address, &DefaultSubscription { channel, depth, audience, filter })
        })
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

    pub(super) fn endpoint_at(&self, address: &Address) -> Endpoint {
        let new = || Endpoint {
            address: address.clone(),
            start: self.head(),
            asked: Timestamp::now(),
            defaults: None,
            greeted: false,
            news_while: None,
        };
        self.state.read().endpoint(address).cloned().unwrap_or_else(new)
    }
}
