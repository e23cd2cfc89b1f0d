//! Joining further addresses to a principal, by proof.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;

use super::codes::{Purpose, wrong_code};
use super::{Answer, Desk, Listed, Objection, carry_out};
use crate::state::Fact;
use crate::{Address, Availability, Channel, PrincipalName};

const MAX_PROVED: usize = 32;

#[derive(Debug, Serialize, JsonSchema)]
pub struct AddressView {
    pub address: Address,
    /// If not, the settings join it.
    pub proved: bool,
}

/// A way in which the caller can be sent events.
#[derive(Debug)]
pub struct Delivery {
    pub endpoint: Address,
    /// Set if it holds news back by its reader's presence: the states in which it does not.
    pub news_while: Option<BTreeSet<Availability>>,
}

impl Desk {
    /// The caller's addresses that an adapter delivers to, each followed by its usual digests.
    pub fn deliveries(&self) -> Vec<Delivery> {
        let (state, mut ways) = (self.core.state.read(), Vec::new());
        for address in &self.caller.addresses {
            let Some(reach) = state.reach_of(address) else { continue };
            let named = [""]
                .iter()
                .chain(reach.digests)
                .map(|end| Address::new(address.scheme(), &[address.name(), end].concat()));
            ways.extend(named.filter_map(|endpoint| state.spell_endpoint(&endpoint).ok()).map(|endpoint| Delivery {
                news_while: reach.heeds_presence.then(|| state.news_while(&endpoint)),
                endpoint,
            }));
        }
        ways
    }

    pub fn addresses(&self) -> Answer<Listed<AddressView>> {
        let (principal, directory) = (self.principal()?, &self.core.state.read().directory);
        let view =
            |address: Address| AddressView { proved: directory.proved_by(principal).contains(&address), address };
        Ok(Listed { items: directory.member(principal).addresses.into_iter().map(view).collect(), next: None })
    }

    /// Sends the address a code for [`Self::join_address`].
    pub async fn claim_address(self, address: Address) -> Answer<()> {
        carry_out(self.core.shared_turn().await?, async move {
            let address = self.free_address(&address)?;
            self.send_code(&address, &Purpose::Joining(&address, self.principal()?)).await
        })
        .await
    }

    pub async fn join_address(self, address: Address, code: String) -> Answer<()> {
        carry_out(self.core.turn_alone().await?, async move {
            let (address, principal) = (self.free_address(&address)?, self.principal()?);
            if !self.core.codes.is_right(&code, &Purpose::Joining(&address, principal)) {
                return Err(wrong_code());
            }
            self.core.record(vec![Fact::Proof(address.clone(), principal.clone())]).await?;
            self.core.welcome(&address).await?;
            self.core.settle_under(&Channel::root()).await?;
            Ok(())
        })
        .await
    }

    /// Also ends the caller's subscriptions that go there.
    pub async fn leave_address(self, address: Address) -> Answer<()> {
        carry_out(self.core.turn_alone().await?, async move {
            let (party, principal) = (self.party()?, self.principal()?);
            let facts = {
                let state = self.core.state.read();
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
            Ok(self.core.erase(facts).await?)
        })
        .await
    }

    fn free_address(&self, written: &Address) -> Answer<Address> {
        let (principal, state) = (self.principal()?, self.core.state.read());
        let address = state.spell_endpoint(written)?;
        let address = state.person_at(&address);
        state.directory.spell_address(&address).map_err(Objection::Invalid)?;
        match state.directory.principal_at(&address) {
            Some(holder) if holder == *principal => Err(Objection::Conflict("that address is yours already".into())),
            Some(_) => {
                Err(Objection::Conflict("that address is another principal's; they must give it up first".into()))
            }
            None if state.directory.proved_by(principal).len() < MAX_PROVED => Ok(address),
            None => Err(Objection::TooMany(format!("a principal may join {MAX_PROVED} addresses; remove one"))),
        }
    }

    fn principal(&self) -> Answer<&PrincipalName> {
        self.caller.principal().ok_or_else(|| Objection::Denied("this is for a principal of this site".into()))
    }
}
