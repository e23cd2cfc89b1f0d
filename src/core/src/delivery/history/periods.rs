//! Terms that no longer hold, with the stretch of the log for which they did. They are kept as long
//! as its events.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::terms::{Consumer, LinkTerms};
use crate::delivery::adapter::Adapters;
use crate::delivery::omissions::Omissions;
use crate::delivery::saved_cursor::SavedCursor;
use crate::log::store::{Expect, StoreError};
use crate::log::{Log, PolicyStore, Records, decode_record};
use crate::model::{Channel, Cursor, Digest, LegId, Scope, Target};
use crate::policy::{Ending, Subscription};

const ENDED: &str = "history/ended/";
/// The terms under which each leg's cursor moves now. The settings that gave them may be gone when
/// they end.
const LINKS: &str = "history/link/";
const PAGE: usize = 256;
/// A backlog is counted by reading it, so the count stops here.
const COUNT_UP_TO: usize = 10_000;

/// The serde form is the stored format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct EndedTerms {
    pub(crate) target: Target,
    pub(crate) consumer: Consumer,
    /// The destination's cursor when they ended.
    pub(crate) reached: Cursor,
    /// The head of the log then. What lay between the two was cancelled, unless other terms took
    /// over.
    pub(crate) head: Cursor,
    pub(crate) ending: Ending,
    pub(crate) omissions: Omissions,
}

impl EndedTerms {
    /// Those that may have covered an event on this channel, oldest first.
    pub(crate) async fn above(
        records: &Records,
        channel: &Channel,
    ) -> Result<Vec<Self>, StoreError> {
        let mut found: Vec<Self> = Vec::new();
        for top in channel.lineage() {
            found.extend(records.list::<Self>(&prefix_of(top)).await?);
        }
        found.sort_by_key(|ended| (ended.reached, ended.head));
        Ok(found)
    }

    /// Those of one destination, on exactly this channel.
    pub(crate) async fn of(
        records: &Records,
        target: &Target,
        top: &Channel,
    ) -> Result<Vec<Self>, StoreError> {
        records
            .list(&format!("{}{}/", prefix_of(top.key()), target.key()))
            .await
    }

    /// The one earlier period that format 1 noted in a subscription.
    pub(crate) fn of_format_1(subscription: &Subscription) -> Option<Self> {
        let (since, reached) = subscription.last_run;
        let target = Target::Endpoint(
            subscription
                .terms
                .endpoint
                .clone()
                .filter(|_| since < reached)?,
        );
        let consumer = Consumer::Subscription(Arc::new(Subscription {
            since,
            ..subscription.clone()
        }));
        Some(Self {
            target,
            consumer,
            reached,
            head: reached,
            ending: Ending::Removed,
            omissions: Omissions::default(),
        })
    }

    /// Stores it, with what the store knows of its destination, unless nothing came while it held.
    pub(crate) async fn save(mut self, records: &Records) -> Result<(), StoreError> {
        let (scope, since) = match &self.consumer {
            Consumer::Link(_) => (Scope::tree(self.consumer.top().clone()), Cursor::START),
            Consumer::Subscription(subscription) => {
                (subscription.terms.scope.clone(), subscription.since)
            }
        };
        let first = records.0.read([scope].into(), since, 1).await?;
        if first
            .entries
            .first()
            .is_none_or(|first| first.cursor > self.head)
        {
            return Ok(());
        }
        if self.reached == Cursor::START {
            let saved: Option<SavedCursor> = records.get(&SavedCursor::key(&self.target)).await?;
            self.reached = saved
                .map(|SavedCursor(_, cursor)| cursor)
                .unwrap_or_default();
        }
        self.omissions = records
            .get(&Omissions::key(&self.target))
            .await?
            .unwrap_or_default();
        let name = self.consumer.digest();
        let key = format!(
            "{}{}/{}-{name}",
            prefix_of(self.consumer.top().key()),
            self.target.key(),
            self.reached
        );
        records.put(&key, Expect::Absent, &self).await?;
        Ok(())
    }
}

fn prefix_of(channel_key: &str) -> String {
    format!("{ENDED}{}/", Digest::of(&[channel_key.as_bytes()]))
}

/// Notes a leg's terms before its cursor moves under them, and ends those that it had before.
pub(crate) async fn open_link_terms(records: &Records, terms: LinkTerms) -> Result<(), StoreError> {
    let key = link_key(&terms.leg);
    match records.get::<LinkTerms>(&key).await? {
        Some(earlier) if earlier == terms => return Ok(()),
        Some(earlier) => end_link_terms(records, earlier).await?,
        None => {}
    }
    records.put(&key, Expect::Anything, &terms).await?;
    Ok(())
}

/// Ends the terms of the legs that have left the settings. Their cursors must still be stored.
pub(crate) async fn close_link_terms(
    log: &Log,
    policy: &PolicyStore,
    adapters: &Adapters,
) -> Result<(), StoreError> {
    let records = &log.records;
    for terms in records.list::<LinkTerms>(LINKS).await? {
        let leg = terms.leg.clone();
        if policy.read().legs.get(&leg).is_none() {
            report_abandoned(log, adapters, &terms).await?;
            end_link_terms(records, terms).await?;
            records.delete(&link_key(&leg)).await?;
            records.delete(&Omissions::key(&Target::Leg(leg))).await?;
        }
    }
    Ok(())
}

async fn report_abandoned(
    log: &Log,
    adapters: &Adapters,
    terms: &LinkTerms,
) -> Result<(), StoreError> {
    let saved: Option<SavedCursor> = log
        .records
        .get(&SavedCursor::key(&Target::Leg(terms.leg.clone())))
        .await?;
    let reached = saved
        .map(|SavedCursor(_, cursor)| cursor)
        .unwrap_or_default();
    let backlog = count_selected(
        log,
        &Consumer::Link(terms.clone().into()),
        reached,
        log.head(),
    )
    .await?;
    if backlog > 0 {
        if let Some(adapter) = adapters.with_id(&terms.adapter) {
            adapter
                .monitor
                .metrics
                .deliveries
                .skipped
                .increment(backlog as u64);
        }
        tracing::warn!(link = %terms.link, backlog, "a link was removed, and what waited for it is given up");
    }
    Ok(())
}

async fn end_link_terms(records: &Records, terms: LinkTerms) -> Result<(), StoreError> {
    let target = Target::Leg(terms.leg.clone());
    let head = *records.0.head().borrow();
    let consumer = Consumer::Link(terms.into());
    let omissions = Omissions::default();
    EndedTerms {
        target,
        consumer,
        reached: Cursor::START,
        head,
        ending: Ending::Removed,
        omissions,
    }
    .save(records)
    .await
}

fn link_key(leg: &LegId) -> String {
    format!("{LINKS}{leg}")
}

/// Removes the ended terms whose events have all left the log.
pub(crate) async fn drop_outlived(records: &Records) -> Result<(), StoreError> {
    let mut after = String::new();
    loop {
        let page = records.0.records_after(ENDED.into(), after, PAGE).await?;
        let Some(last) = page.last() else {
            return Ok(());
        };
        after = last.key.clone();
        let mut oldest: HashMap<Channel, Cursor> = HashMap::new();
        let mut outlived: Vec<&str> = Vec::new();
        for record in &page {
            let ended: EndedTerms = decode_record(record)?;
            let top = ended.consumer.top();
            if !oldest.contains_key(top) {
                oldest.insert(
                    top.clone(),
                    records.oldest_event_in(Scope::tree(top.clone())).await?,
                );
            }
            if oldest.get(top).is_some_and(|oldest| *oldest > ended.head) {
                outlived.push(&record.key);
            }
        }
        try_join_all(outlived.into_iter().map(|key| records.delete(key))).await?;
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
