//! Joining further addresses to a principal, by proof.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;

use super::codes::{Purpose, wrong_code};
use super::error::{ControlError, ControlResult};
use super::paging::ListPage;
use super::session::Session;
use super::{confirmation, endpoints, settling};
use crate::model::{Address, Channel};
use crate::policy::{Availability, PolicyRecord};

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
pub fn deliveries(session: &Session) -> Vec<DeliveryAddress> {
    let state = session.services.policy.read();
    let mut ways = Vec::new();
    for address in &session.caller.addresses {
        let Some(reach) = state.reach_of(address) else {
            continue;
        };
        let named = [""]
            .iter()
            .chain(reach.digests)
            .map(|end| Address::new(address.scheme(), &[address.name(), end].concat()));
        ways.extend(
            named
                .filter_map(|endpoint| state.spell_endpoint(&endpoint).ok())
                .map(|endpoint| DeliveryAddress {
                    news_while: reach.heeds_presence.then(|| state.news_while(&endpoint)),
                    endpoint,
                }),
        );
    }
    ways
}

pub fn list(session: &Session) -> ControlResult<ListPage<AddressView>> {
    let principal = session.principal()?;
    let directory = &session.services.policy.read().directory;
    let view = |address: Address| AddressView {
        proved: directory.proved_by(principal).contains(&address),
        address,
    };
    Ok(ListPage {
        items: directory
            .member(principal)
            .addresses
            .into_iter()
            .map(view)
            .collect(),
        next: None,
    })
}

/// Sends the address a code for [`join`].
pub async fn claim(session: &Session, address: Address) -> ControlResult<()> {
    session
        .change_own(async move |session| {
            let address = free_address(&session, &address)?;
            confirmation::send_code(
                &session,
                &address,
                &Purpose::Joining(&address, session.principal()?),
            )
            .await
        })
        .await
}

pub async fn join(session: &Session, address: Address, code: String) -> ControlResult<()> {
    session
        .change_alone(async move |session| {
            let address = free_address(&session, &address)?;
            let principal = session.principal()?;
            if !session
                .services
                .codes
                .is_right(&code, &Purpose::Joining(&address, principal))
            {
                return Err(wrong_code());
            }
            session
                .services
                .policy
                .record(vec![PolicyRecord::Proof(
                    address.clone(),
                    principal.clone(),
                )])
                .await?;
            endpoints::welcome(&session.services, &address).await?;
            settling::settle_under(&session.services, &Channel::root()).await?;
            Ok(())
        })
        .await
}

/// Also ends the caller's subscriptions that go there.
pub async fn leave(session: &Session, address: Address) -> ControlResult<()> {
    session
        .change_alone(async move |session| {
            let party = session.party()?;
            let principal = session.principal()?;
            let policy_records = {
                let state = session.services.policy.read();
                let address = state.spell_endpoint(&address).unwrap_or(address);
                if !state.directory.proved_by(principal).contains(&address) {
                    return Err(ControlError::NotFound("address joined by proof"));
                }
                let is_there = |endpoint: &Address| state.person_at(endpoint) == address;
                let going_there = state
                    .subscriptions
                    .held_by(&party)
                    .filter(|held| held.terms.endpoint.iter().any(is_there));
                let subscriptions: Vec<PolicyRecord> = going_there
                    .cloned()
                    .map(PolicyRecord::Subscription)
                    .collect();
                [
                    subscriptions,
                    vec![PolicyRecord::Proof(address, principal.clone())],
                ]
                .concat()
            };
            Ok(session.services.policy.erase(policy_records).await?)
        })
        .await
}

fn free_address(session: &Session, written: &Address) -> ControlResult<Address> {
    let principal = session.principal()?;
    let state = session.services.policy.read();
    let address = state.spell_endpoint(written)?;
    let address = state.person_at(&address);
    state
        .directory
        .spell_address(&address)
        .map_err(|error| ControlError::Invalid(error.to_string()))?;
    match state.directory.principal_at(&address) {
        Some(holder) if holder == *principal => Err(ControlError::Conflict(
            "that address is yours already".into(),
        )),
        Some(_) => Err(ControlError::Conflict(
            "that address is another principal's; they must give it up first".into(),
        )),
        None if state.directory.proved_by(principal).len() < MAX_PROVED => Ok(address),
        None => Err(ControlError::TooMany(format!(
            "a principal may join {MAX_PROVED} addresses; remove one"
        ))),
    }
}
