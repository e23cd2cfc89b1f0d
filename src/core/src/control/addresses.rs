//! Joining further addresses to a principal, by proof.

use schemars::JsonSchema;
use serde::Serialize;

use super::codes::{Purpose, wrong_code};
use super::error::{ControlError, ControlResult};
use super::paging::ListPage;
use super::session::Session;
use super::{confirmation, endpoints, settling};
use crate::model::{Address, Channel};
use crate::policy::PolicyRecord;

const MAX_PROVED: usize = 32;

#[derive(Debug, Serialize, JsonSchema)]
pub struct AddressView {
    pub address: Address,
    /// Whether it was joined by proof. If not, the settings join it.
    pub proved: bool,
}

pub fn list(session: &Session) -> ControlResult<ListPage<AddressView>> {
    let principal = session.principal()?;
    let directory = &session.services.policy.read().directory;
    let view = |address: Address| AddressView {
        proved: directory.proved_by(principal).contains(&address),
        address,
    };
    let addresses = directory.member(principal).addresses;
    Ok(ListPage {
        items: addresses.into_iter().map(view).collect(),
        next: None,
    })
}

/// Sends the address a code for [`join`].
pub async fn claim(session: &Session, address: Address) -> ControlResult<()> {
    session
        .change_own(async move |session| {
            let address = free_address(&session, &address)?;
            let purpose = Purpose::Joining(&address, session.principal()?);
            confirmation::send_code(&session, &address, &purpose).await
        })
        .await
}

pub async fn join(session: &Session, address: Address, code: String) -> ControlResult<()> {
    session
        .change_alone(async move |session| {
            let services = &session.services;
            let address = free_address(&session, &address)?;
            let principal = session.principal()?;
            let purpose = Purpose::Joining(&address, principal);
            if !services.codes.is_right(&code, &purpose) {
                return Err(wrong_code());
            }
            let proof = PolicyRecord::Proof(address.clone(), principal.clone());
            services.policy.record(vec![proof]).await?;
            endpoints::welcome(services, &address).await?;
            settling::settle_under(services, &Channel::root()).await?;
            Ok(())
        })
        .await
}

/// Gives up a proved address, and ends the caller's subscriptions that go there.
pub async fn leave(session: &Session, address: Address) -> ControlResult<()> {
    session
        .change_alone(async move |session| {
            let services = &session.services;
            let party = session.party()?;
            let principal = session.principal()?;
            let policy_records = {
                let state = services.policy.read();
                let address = state.spell_endpoint(&address).unwrap_or(address);
                if !state.directory.proved_by(principal).contains(&address) {
                    return Err(ControlError::NotFound("address joined by proof"));
                }
                let is_there = |endpoint: &Address| state.person_at(endpoint) == address;
                let going_there = state
                    .subscriptions
                    .held_by(&party)
                    .filter(|held| held.terms.endpoint.iter().any(is_there));
                let mut ended: Vec<PolicyRecord> = going_there
                    .cloned()
                    .map(PolicyRecord::Subscription)
                    .collect();
                ended.push(PolicyRecord::Proof(address, principal.clone()));
                ended
            };
            Ok(services.policy.erase(policy_records).await?)
        })
        .await
}

/// Spells the address, and refuses it unless the caller could join it.
fn free_address(session: &Session, written: &Address) -> ControlResult<Address> {
    let principal = session.principal()?;
    let state = session.services.policy.read();
    let address = state.spell_endpoint(written)?;
    let address = state.person_at(&address);
    state
        .directory
        .spell_address(&address)
        .map_err(ControlError::invalid)?;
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
