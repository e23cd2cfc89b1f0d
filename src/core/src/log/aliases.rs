//! Keeping the id that a place has given to a message on its delivery.

use std::sync::Arc;

use super::store::{Batch, Lookup, StoreError, StoreFuture};
use super::{Changes, Log};
use crate::model::{Alias, Content, Digest, Event, EventId, EventKind, Name, Sender};

/// Stores an alias on its message's channel, so that it lasts as long. The entry is queued by the call itself if the
/// event is recent, and so a run of these share a sync.
pub(crate) fn store_alias(
    log: &Arc<Log>,
    link: &Name,
    event: EventId,
    alias: Alias,
) -> StoreFuture<()> {
    if let Some(recent) = log.store.tail().find(event) {
        return append(log, link, &recent.event, alias);
    }
    let log = Arc::clone(log);
    let link = link.clone();
    Box::pin(async move {
        let found = match log.store.find(Lookup::Id(event)).await? {
            Some(entry) => Some(entry),
            // It was deleted on its way there, and must be named to be deleted there too.
            None => Changes::load(&log, event).await?.deletion,
        };
        match found {
            Some(entry) => append(&log, &link, &entry.event, alias).await,
            None => Ok(()),
        }
    })
}

fn append(log: &Log, link: &Name, delivered: &Event, alias: Alias) -> StoreFuture<()> {
    let target = delivered.message_id();
    let kind = EventKind::Aliases { target };
    let mut entry = log.own_event(
        kind,
        &Sender::gateway(),
        delivered.channel.clone(),
        Content::default(),
    );
    let dedupe = Digest::of(&[target.as_bytes(), alias.digest().as_bytes()]);
    entry.origin.link = Some(link.clone());
    entry.origin.aliases = vec![alias];
    let batch = Batch {
        events: vec![Arc::new(entry)],
        dedupe: Some(dedupe),
        fingerprint: None,
    };
    let stored = log.store.append(batch);
    Box::pin(async {
        match async { stored?.await }.await {
            // An alias must not hold up deliveries, which a full disk needs most.
            Ok(_) | Err(StoreError::Full) => Ok(()),
            Err(error) => Err(error),
        }
    })
}
