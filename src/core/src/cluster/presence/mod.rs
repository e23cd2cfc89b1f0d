//! Who is there just now. It is held in memory, and is no part of the log.
//!
//! The gateways of a cluster copy it to each other through records, which no backup holds.

mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio::time::sleep;

use self::table::Table;
use super::membership::Cluster;
use crate::log::Log;
use crate::log::store::{Observer, StoreError};
use crate::log::stored::tables::PRESENCE;
use crate::log::stored::{MemberId, PersonsPresence, PresenceShard};
use crate::model::PrincipalName;
use crate::policy::PresenceReport;

const SHARE_EVERY: Duration = Duration::from_millis(500);
/// A listener that falls further behind looks at everybody again.
const MAX_CHANGES: usize = 1024;

/// Whose presence may have changed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum PresenceChange {
    Of(PrincipalName),
    /// Anybody's may have, and so may the rules on who sees it.
    All,
}

pub(crate) struct Presences {
    table: Mutex<Table>,
    pub(crate) changes: broadcast::Sender<PresenceChange>,
}

impl Presences {
    pub(crate) fn new(own: MemberId) -> Self {
        Self {
            table: Mutex::new(Table::new(own)),
            changes: broadcast::Sender::new(MAX_CHANGES),
        }
    }

    pub(crate) fn reports_on(&self, name: &PrincipalName) -> Vec<PresenceReport> {
        let table = self.table.lock();
        let entries = table.entries_of(name);
        entries
            .flat_map(|entry| entry.reports.values().cloned())
            .collect()
    }

    pub(crate) fn names_where(
        &self,
        is_wanted: impl Fn(&PersonsPresence) -> bool,
    ) -> BTreeSet<PrincipalName> {
        let table = self.table.lock();
        let wanted = table.entries().filter(|(_, entry)| is_wanted(entry));
        wanted.map(|(name, _)| name.clone()).collect()
    }

    pub(crate) fn change(&self, name: &PrincipalName, change: impl FnOnce(&mut PersonsPresence)) {
        self.table.lock().change_own(name, change);
        self.announce(PresenceChange::Of(name.clone()));
    }

    fn announce(&self, change: PresenceChange) {
        // It fails only if nobody listens.
        let _ = self.changes.send(change);
    }

    fn take_shard(&self, shard: PresenceShard) {
        let changed = self.table.lock().handle_shard(shard);
        for name in changed {
            self.announce(PresenceChange::Of(name));
        }
    }

    /// Exchanges presence with the other gateways. It ends at once if there can be none.
    pub(crate) async fn share(self: &Arc<Self>, log: &Log, cluster: &Cluster) {
        if log.is_alone() {
            return;
        }
        let observer = self.observer();
        log.observers.add(PRESENCE.prefix().into(), &observer);
        while self.load(log).await.is_err() {
            sleep(SHARE_EVERY).await;
        }
        // A store that is slow to take our writes must not keep a dead gateway's people online.
        tokio::join!(
            self.follow_members(log, cluster),
            self.keep_saved(log, cluster)
        );
    }

    fn observer(self: &Arc<Self>) -> Arc<Observer> {
        let presences = Arc::clone(self);
        Arc::new(Box::new(move |change| {
            match change.decoded::<PresenceShard>()? {
                [_, Some(new)] => presences.take_shard(new),
                [Some(old), None] => presences.take_shard(empty_shard(old.member, old.number)),
                [None, None] => {}
            }
            Ok(())
        }))
    }

    async fn load(&self, log: &Log) -> Result<(), StoreError> {
        for shard in log.records.list(&PRESENCE.all()).await? {
            // What the observer has brought meanwhile is newer.
            let mut table = self.table.lock();
            if !table.has_shard(shard.member, shard.number) {
                table.handle_shard(shard);
            }
        }
        Ok(())
    }

    async fn follow_members(&self, log: &Log, cluster: &Cluster) {
        loop {
            let alive = match log.require_current() {
                Ok(()) => cluster.member_ids(),
                Err(_) => BTreeSet::new(),
            };
            if self.table.lock().handle_members(alive) {
                self.announce(PresenceChange::All);
            }
            sleep(SHARE_EVERY).await;
        }
    }

    async fn keep_saved(&self, log: &Log, cluster: &Cluster) {
        loop {
            sleep(SHARE_EVERY).await;
            let unsaved = self.table.lock().take_unsaved();
            let save = async |shard: PresenceShard| {
                let key = PRESENCE.key(&(shard.member, shard.number));
                let saved = if shard.people.is_empty() {
                    log.records.delete(&key).await
                } else {
                    log.records.put(&key, &shard).await
                };
                if saved.is_err() {
                    self.take_shard(shard);
                }
            };
            join_all(unsaved.into_iter().map(save)).await;
            if cluster.is_leader() && log.require_current().is_ok() {
                self.remove_shards_of_the_gone(log).await;
            }
        }
    }

    async fn remove_shards_of_the_gone(&self, log: &Log) {
        let gone = self.table.lock().shards_of_the_gone();
        for (member, number) in gone {
            let key = PRESENCE.key(&(member, number));
            if log.records.delete(&key).await.is_ok() {
                self.take_shard(empty_shard(member, number));
            }
        }
    }
}

fn empty_shard(member: MemberId, number: u8) -> PresenceShard {
    PresenceShard {
        member,
        number,
        people: BTreeMap::new(),
    }
}
