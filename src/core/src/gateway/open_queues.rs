//! The queues that format 1 made under their makers' names with no rules of their own. They stay as
//! open as they were.
//!
//! Format 1 did not mark them, so they are looked for once, when its store is first opened.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;

use crate::log::store::{Store, StoreError};
use crate::log::stored::tables::{ADAPTER_RECORDS, OPEN_QUEUES, POLICY, split_adapter_key};
use crate::log::{Records, Scan, decode_policy_record};
use crate::model::{Channel, Cursor, Entry, Finding, PrincipalName, Scope};
use crate::policy::{Caller, PolicyRecord, Site, is_named_after};

/// Where format 1 kept what a queue has beside its events.
const PROFILES: &str = "queue/";
const PAGE: usize = 1024;

#[derive(Deserialize)]
struct Profile {
    is_created: bool,
}

/// Gives the open queues, and records them, if this is the store's first start in this format.
pub(crate) async fn load_open_queues(
    records: &Records,
    site: &Site,
) -> Result<BTreeSet<Channel>, StoreError> {
    let queues = find(records, site).await?;
    records.get_or_put(&OPEN_QUEUES.only(), queues).await
}

/// Warns of each open queue that the settings give no table. It writes nothing.
pub async fn examine_queues(
    store: Arc<dyn Store>,
    site: &Site,
) -> Result<Vec<Finding>, StoreError> {
    let queues = find(&Records::new(store), site).await?;
    let undecided = queues
        .iter()
        .filter(|queue| site.rules.file_settings(queue).is_none());
    let advice = "Windrose 0.1 made it, so it is not its maker's alone; give it a [channel] table that says who may use it";
    let warnings = undecided.map(|queue| Finding::warning(format!("queue {queue}"), advice));
    Ok(warnings.collect())
}

async fn find(records: &Records, site: &Site) -> Result<BTreeSet<Channel>, StoreError> {
    if let Some(recorded) = records.get(&OPEN_QUEUES.only()).await? {
        return Ok(recorded);
    }
    let created = created_queues(&*records.store).await?;
    let mut queues = last_posted_to(&*records.store).await?;
    for name in token_holders(&*records.store, site).await? {
        let Ok(top) = Channel::from_segments([name.as_str()]) else {
            continue;
        };
        queues.extend(created.iter().filter(|queue| top.contains(queue)).cloned());
        queues.extend(posted_to(&*records.store, top).await?);
    }
    Ok(queues)
}

/// Only a token gave a queue its maker's name.
async fn token_holders(
    store: &dyn Store,
    site: &Site,
) -> Result<BTreeSet<PrincipalName>, StoreError> {
    let mut holders: BTreeSet<PrincipalName> = site.directory.listed().cloned().collect();
    for record in store.records(POLICY.prefix().into()).await? {
        if let PolicyRecord::Token(issued) = decode_policy_record(&record, &site.directory)? {
            holders.insert(issued.principal.clone());
        }
    }
    Ok(holders)
}

async fn created_queues(store: &dyn Store) -> Result<Vec<Channel>, StoreError> {
    let mut created = Vec::new();
    for record in store.records(ADAPTER_RECORDS.into()).await? {
        if split_adapter_key(&record.key).is_some_and(|(_, name)| name.starts_with(PROFILES))
            && let Ok((queue, Profile { is_created: true })) = serde_json::from_slice(&record.value)
        {
            created.push(queue);
        }
    }
    Ok(created)
}

/// This finds the queues of makers whose tokens have all ended.
async fn last_posted_to(store: &dyn Store) -> Result<BTreeSet<Channel>, StoreError> {
    let mut queues = BTreeSet::new();
    let mut after = None;
    loop {
        let newest = store
            .newest_by_channel(Channel::root(), after, PAGE)
            .await?;
        let Some(last) = newest.last() else {
            return Ok(queues);
        };
        after = Some(last.event.channel.clone());
        queues.extend(own_posts(&newest));
    }
}

/// Only a post to a queue names the program that made it.
fn own_posts(entries: &[Entry]) -> impl Iterator<Item = Channel> {
    let posts = entries
        .iter()
        .map(|entry| &entry.event)
        .filter(|event| event.origin.program.is_some());
    let own = posts
        .filter(|event| is_named_after(&Caller::of_sender(event.sender.clone()), &event.channel));
    own.map(|event| event.channel.clone())
}

async fn posted_to(store: &dyn Store, top: Channel) -> Result<BTreeSet<Channel>, StoreError> {
    let mut scan = Scan::new(store, [Scope::tree(top)], Cursor::START, Cursor::END);
    let mut queues = BTreeSet::new();
    while let Some(page) = scan.next_page().await? {
        queues.extend(own_posts(&page));
    }
    Ok(queues)
}
