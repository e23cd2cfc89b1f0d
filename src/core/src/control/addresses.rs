//! Joining further addresses to a principal, by proof.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;

use super::codes::{Purpose, wrong_code};
use super::error::{ControlResult, Objection};
use super::paging::Listed;
use super::session::Desk;
use super::{confirmation, endpoints, settling};
use crate::model::{Address, Channel};
use crate::policy::{Availability, Fact};

const MAX_PROVED: usize = 32;

#[derive(Debug, Serialize, JsonSchema)]
pub struct AddressView {
    pub address: Address,
    /// If not, the settings join it.
    pub proved: bool,
}

/// A way in which the caller can be sent events.
#[derive(Debug)]
pub struct DeliveryAddress {
    pub endpoint: Address,
    /// Set if it holds news back by its reader's presence: the states in which it does not.
    pub news_while: Option<BTreeSet<Availability>>,
}

/// The caller's addresses that an adapter delivers to, each followed by its usual digests.
pub fn deliveries(desk: &Desk) -> Vec<DeliveryAddress> {
    let (state, mut ways) = (desk.services.policy.read(), Vec::new());
    for address in &desk.caller.addresses {
        let Some(reach) = state.reach_of(address) else { continue };
        let named =
            [""].iter().chain(reach.digests).map(|end| Address::new(address.scheme(), &[address.name(), end].concat()));
        ways.extend(named.filter_map(|endpoint| state.spell_endpoint(&endpoint).ok()).map(|endpoint| {
            DeliveryAddress { news_while: reach.heeds_presence.then(|| state.news_while(&endpoint)), endpoint }
        }));
    }
    ways
}

pub fn list(desk: &Desk) -> ControlResult<Listed<AddressView>> {
    let (principal, directory) = (desk.principal()?, &desk.services.policy.read().directory);
    let view = |address: Address| AddressView { proved: directory.proved_by(principal).contains(&address), address };
    Ok(Listed { items: directory.member(principal).addresses.into_iter().map(view).collect(), next: None })
}

/// Sends the address a code for [`join`].
pub async fn claim(desk: &Desk, address: Address) -> ControlResult<()> {
    desk.change_own(async move |desk| {
        let address = free_address(&desk, &address)?;
        confirmation::send_code(&desk, &address, &Purpose::Joining(&address, desk.principal()?)).await
    })
    .await
}

pub async fn join(desk: &Desk, address: Address, code: String) -> ControlResult<()> {
    desk.change_alone(async move |desk| {
        let (address, principal) = (free_address(&desk, &address)?, desk.principal()?);
        if !desk.services.codes.is_right(&code, &Purpose::Joining(&address, principal)) {
            return Err(wrong_code());
        }
        desk.services.policy.record(vec![Fact::Proof(address.clone(), principal.clone())]).await?;
        endpoints::welcome(&desk.services, &address).await?;
        settling::settle_under(&desk.services, &Channel::root()).await?;
        Ok(())
    })
    .await
}

/// Also ends the caller's subscriptions that go there.
pub async fn leave(desk: &Desk, address: Address) -> ControlResult<()> {
    desk.change_alone(async move |desk| {
        let (party, principal) = (desk.party()?, desk.principal()?);
        let facts = {
            let state = desk.services.policy.read();
            let address = state.spell_endpoint(&address).unwrap_or(address);
            if !state.directory.proved_by(principal).contains(&address) {
                return Err(Objection::NotFound("address joined by proof"));
            }
            let is_there = |endpoint: &Address| state.person_at(endpoint) == address;
            let going_there =
                state.subscriptions.held_by(&party).filter(|held| held.terms.endpoint.iter().any(is_there));
            let subscriptions: Vec<Fact> = going_there.cloned().map(Fact::Subscription).collect();
            [subscriptions, vec![Fact::Proof(address, principal.clone())]].concat()
        };
        Ok(desk.services.policy.erase(facts).await?)
    })
    .await
}

fn free_address(desk: &Desk, written: &Address) -> ControlResult<Address> {
    let (principal, state) = (desk.principal()?, desk.services.policy.read());
    let address = state.spell_endpoint(written)?;
    let address = state.person_at(&address);
    state.directory.spell_address(&address).map_err(Objection::Invalid)?;
    match state.directory.principal_at(&address) {
        Some(holder) if holder == *principal => Err(Objection::Conflict("that address is yours already".into())),
        Some(_) => Err(Objection::Conflict("that address is another principal's; they must give it up first".into())),
        None if state.directory.proved_by(principal).len() < MAX_PROVED => Ok(address),
        None => Err(Objection::TooMany(format!("a principal may join {MAX_PROVED} addresses; remove one"))),
    }
}
