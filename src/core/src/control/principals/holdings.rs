//! Removing the records that are about one person.

use std::collections::HashSet;

use super::person::Person;
use crate::control::endpoints;
use crate::control::services::Services;
use crate::delivery::{DeadLetters, drop_ended_terms};
use crate::log::store::StoreError;
use crate::log::stored::tables::INBOXES;
use crate::log::stored::{Consumer, EndedTerms};
use crate::model::{Address, Channel, Target};
use crate::policy::{PolicyRecord, PolicyState};

/// The policy's records that are a person's, with other people's subscriptions that go to their addresses.
pub(super) fn holdings(state: &PolicyState, person: &Person) -> Vec<PolicyRecord> {
    let root = Channel::root();
    let grants = state
        .rules
        .grants
        .under(&root)
        .filter(|grant| person.is(&grant.principal));
    let tokens = state
        .directory
        .issued
        .values()
        .filter(|issued| issued.principal == person.name);
    let proved = state.directory.proved_by(&person.name).iter();
    let mut records: Vec<PolicyRecord> = person
        .subscriptions(state)
        .cloned()
        .map(PolicyRecord::Subscription)
        .collect();
    records.extend(grants.cloned().map(PolicyRecord::Grant));
    records.extend(tokens.cloned().map(PolicyRecord::Token));
    records.extend(proved.map(|address| PolicyRecord::Proof(address.clone(), person.name.clone())));
    records
}

/// Gives the endpoints that were theirs alone.
pub(super) async fn remove_holdings(
    services: &Services,
    person: &Person,
) -> Result<Vec<Address>, StoreError> {
    let _lock = services.locks.lock_alone().await?;
    // Whoever gets the name next must not get the channels that it was let into.
    let unlisted = services
        .policy
        .read()
        .rules
        .made_without(|entry| person.is_listed_as(entry));
    let channels = unlisted
        .into_iter()
        .map(|(channel, settings)| PolicyRecord::Channel(channel, settings));
    services.policy.record(channels.collect()).await?;

    let records = holdings(&services.policy.read(), person);
    let endpoint_of = |record: &PolicyRecord| match record {
        PolicyRecord::Subscription(held) => held.terms.endpoint.clone(),
        _ => None,
    };
    let mut used: Vec<Address> = records.iter().filter_map(endpoint_of).collect();
    services.policy.erase(records).await?;
    for record in person.adapters_records(services).await? {
        record.delete(services).await?;
    }
    used.extend(person.addresses.iter().cloned());
    used.retain(|endpoint| is_unused(services, endpoint));
    endpoints::forget(services, used.clone()).await?;
    Ok(used)
}

/// Removes what was kept for traces of their subscriptions, the dead letters for their endpoints, and their inbox's marks.
pub(super) async fn remove_history(
    services: &Services,
    person: &Person,
    endpoints: &[Address],
) -> Result<(), StoreError> {
    let records = &services.log.records;
    records.delete(&INBOXES.key(&person.name)).await?;
    let is_theirs = |ended: &EndedTerms| match &ended.consumer {
        Consumer::Subscription(held) => person.has_subscription(&services.policy.read(), held),
        Consumer::Link(_) => false,
    };
    let mut targets: HashSet<Target> = drop_ended_terms(records, is_theirs).await?;
    targets.retain(
        |target| matches!(target, Target::Endpoint(endpoint) if is_unused(services, endpoint)),
    );
    targets.extend(endpoints.iter().cloned().map(Target::Endpoint));
    DeadLetters(records).drop_those_for(&targets).await
}

fn is_unused(services: &Services, endpoint: &Address) -> bool {
    services
        .policy
        .read()
        .subscriptions
        .count_delivered_to(endpoint)
        == 0
}
