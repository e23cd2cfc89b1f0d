//! Writing down terms that no longer hold. They are kept as long as the events that they covered.

use std::collections::{HashMap, HashSet};

use futures::future::try_join_all;

use crate::delivery::adapter::Adapters;
use crate::delivery::cursors::saved_cursor_of;
use crate::log::store::{Expect, StoreError};
use crate::log::stored::tables::{ENDED_TERMS, FLOODS, LINK_TERMS, OMISSIONS};
use crate::log::stored::{Consumer, EndedTerms, LinkTerms, Omissions};
use crate::log::{Log, PolicyStore, Records};
use crate::model::{Channel, Cursor, Scope, Target};
use crate::policy::Ending;

const PAGE: usize = 256;
/// A backlog is counted by reading it, so the count stops here.
const COUNT_UP_TO: usize = 10_000;

/// Finds the ended terms that may have covered an event on this channel, oldest first.
pub(crate) async fn ended_terms_above(
    records: &Records,
    channel: &Channel,
) -> Result<Vec<EndedTerms>, StoreError> {
    let mut found: Vec<EndedTerms> = Vec::new();
    for top in channel.lineage() {
        let start = EndedTerms::name_start(top, None);
        found.extend(records.list(&ENDED_TERMS.starting_with(&start)).await?);
    }
    found.sort_by_key(|ended| (ended.reached, ended.head));
    Ok(found)
}

/// Finds the ended terms of one destination, on exactly this channel.
pub(crate) async fn ended_terms_of(
    records: &Records,
    target: &Target,
    top: &Channel,
) -> Result<Vec<EndedTerms>, StoreError> {
    let start = EndedTerms::name_start(top.key(), Some(target));
    records.list(&ENDED_TERMS.starting_with(&start)).await
}

/// Stores terms with what the store knows of their destination, unless nothing came while they
/// held.
pub(crate) async fn save_ended_terms(
    records: &Records,
    mut ended: EndedTerms,
) -> Result<(), StoreError> {
    let (scope, since) = match &ended.consumer {
        Consumer::Link(_) => (Scope::tree(ended.consumer.top().clone()), Cursor::START),
        Consumer::Subscription(subscription) => {
            (subscription.terms.scope.clone(), subscription.since)
        }
    };
    let page = records.store.read([scope].into(), since, 1).await?;
    let first = page.entries.first();
    if first.is_none_or(|first| first.cursor > ended.head) {
        return Ok(());
    }
    let omissions = records.get(&OMISSIONS.key(&ended.target)).await?;
    ended.omissions = omissions.unwrap_or_default();
    let key = ENDED_TERMS.key(&ended);
    records.put_if(&key, Expect::Absent, &ended).await?;
    Ok(())
}

/// Notes a leg's terms before its cursor moves under them, and ends those that it had before.
pub(crate) async fn open_link_terms(records: &Records, terms: LinkTerms) -> Result<(), StoreError> {
    let key = LINK_TERMS.key(&terms.leg);
    match records.get(&key).await? {
        Some(earlier) if earlier == terms => return Ok(()),
        Some(earlier) => end_link_terms(records, earlier).await?,
        None => {}
    }
    records.put(&key, &terms).await
}

/// Ends the terms of the legs that have left the settings. Their cursors must still be stored.
pub(crate) async fn close_link_terms(
    log: &Log,
    policy: &PolicyStore,
    adapters: &Adapters,
) -> Result<(), StoreError> {
    let records = &log.records;
    for terms in records.list(&LINK_TERMS.all()).await? {
        let leg = terms.leg.clone();
        if policy.read().legs.get(&leg).is_none() {
            report_abandoned(log, adapters, &terms).await?;
            end_link_terms(records, terms).await?;
            records.delete(&LINK_TERMS.key(&leg)).await?;
            let target = Target::Leg(leg);
            records.delete(&OMISSIONS.key(&target)).await?;
            records.delete(&FLOODS.key(&target)).await?;
        }
    }
    Ok(())
}

async fn report_abandoned(
    log: &Log,
    adapters: &Adapters,
    terms: &LinkTerms,
) -> Result<(), StoreError> {
    let target = Target::Leg(terms.leg.clone());
    let reached = saved_cursor_of(&log.records, &target)
        .await?
        .unwrap_or_default();
    let consumer = Consumer::Link(terms.clone().into());
    let backlog = count_selected(log, &consumer, reached, log.head()).await?;
    if backlog > 0 {
        if let Some(adapter) = adapters.with_id(&terms.adapter) {
            let skipped = &adapter.monitor.metrics.deliveries.skipped;
            skipped.increment(backlog as u64);
        }
        tracing::warn!(
            link = %terms.link,
            backlog,
            "a link was removed, and what waited for it is given up"
        );
    }
    Ok(())
}

async fn end_link_terms(records: &Records, terms: LinkTerms) -> Result<(), StoreError> {
    let target = Target::Leg(terms.leg.clone());
    let ended = EndedTerms {
        reached: saved_cursor_of(records, &target).await?.unwrap_or_default(),
        target,
        consumer: Consumer::Link(terms.into()),
        head: *records.store.head().borrow(),
        ending: Ending::Removed,
        omissions: Omissions::default(),
    };
    save_ended_terms(records, ended).await
}

/// Removes the ended terms whose events have all left the log.
pub(crate) async fn drop_outlived(records: &Records) -> Result<(), StoreError> {
    let mut after = None;
    loop {
        let page = records
            .page(&ENDED_TERMS.all(), after.as_ref(), PAGE)
            .await?;
        let Some(last) = page.last() else {
            return Ok(());
        };
        after = Some(ENDED_TERMS.key(last));
        let mut oldest: HashMap<&Channel, Cursor> = HashMap::new();
        let mut outlived = Vec::new();
        for ended in &page {
            let top = ended.consumer.top();
            if !oldest.contains_key(top) {
                let cursor = records.oldest_event_in(Scope::tree(top.clone())).await?;
                oldest.insert(top, cursor);
            }
            if oldest.get(top).is_some_and(|oldest| *oldest > ended.head) {
                outlived.push(ENDED_TERMS.key(ended));
            }
        }
        try_join_all(outlived.iter().map(|key| records.delete(key))).await?;
    }
}

/// Removes certain ended terms, and gives their destinations.
pub(crate) async fn drop_ended_terms(
    records: &Records,
    is_unwanted: impl Fn(&EndedTerms) -> bool,
) -> Result<HashSet<Target>, StoreError> {
    let mut targets = HashSet::new();
    let mut after = None;
    loop {
        let mut page = records
            .page(&ENDED_TERMS.all(), after.as_ref(), PAGE)
            .await?;
        let Some(last) = page.last() else {
            return Ok(targets);
        };
        after = Some(ENDED_TERMS.key(last));
        page.retain(&is_unwanted);
        try_join_all(
            page.iter()
                .map(|ended| records.delete(&ENDED_TERMS.key(ended))),
        )
        .await?;
        targets.extend(page.into_iter().map(|ended| ended.target));
    }
}

/// How many events after one cursor and up to another a link or a subscription has asked for.
pub(crate) async fn count_selected(
    log: &Log,
    consumer: &Consumer,
    after: Cursor,
    through: Cursor,
) -> Result<usize, StoreError> {
    let mut scan = log.scan([Scope::tree(consumer.top().clone())], after, through);
    let mut count = 0;
    while count < COUNT_UP_TO
        && let Some(page) = scan.next_page().await?
    {
        count += page
            .iter()
            .filter(|entry| consumer.covers(entry) && consumer.selects(entry).is_ok())
            .count();
    }
    Ok(count)
}
