//! Deleting channels that were made at run time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::timeout;

use super::members::Members;
use super::{Answer, Desk, Objection, carry_out, check_length};
use crate::delivery::{Destination, Target};
use crate::gateway::Core;
use crate::rules::Deletion;
use crate::state::{Fact, State};
use crate::store::{Cursor, Entry, StoreError};
use crate::subscription::Subscription;
use crate::{Channel, Deed, Precondition, Turn, retention};

/// How long a deletion waits for what was published before it to go out.
const DRAIN_WITHIN: Duration = Duration::from_secs(3);

/// What deleting a channel comes to.
struct Removal {
    /// The facts that take the place of its rules.
    remains: Vec<Fact>,
    belongings: Vec<Fact>,
    tables: Vec<Fact>,
    ended: Vec<Arc<Subscription>>,
    /// Of each private channel.
    members: Vec<Members>,
    /// Its events no longer go to those who read from above it either.
    erases: bool,
}

impl Desk {
    /// Hides the events at and below it from readers, and removes the rules, grants and subscriptions there.
    /// The names of the private channels among them are closed. `successor` tells subscribers where to go instead.
    /// Returns how many deliveries that were still waiting it has cancelled.
    pub async fn delete_channel(
        self,
        channel: Channel,
        successor: Option<String>,
        expected: Precondition,
    ) -> Answer<usize> {
        check_length("successor", successor.as_deref())?;
        self.made_by_caller(&channel, &expected)?;
        drop(timeout(DRAIN_WITHIN, self.drain(&channel)).await);
        carry_out(self.core.turn_alone().await?, async move {
            let announced = self.made_by_caller(&channel, &expected)?.items.announce_deletion;
            let actor = self.party()?;
            let Removal { remains, belongings, tables, ended, members, erases } = self.plan_removal(&channel)?;
            let cancelled = self.count_cancelled(&channel, erases).await?;
            self.note(Deed::Delete, &channel);
            // In this order, neither a crash halfway nor an event that comes meanwhile is exposed.
            self.core.record(remains).await?;
            self.core.erase(belongings).await?;
            self.core.erase(tables).await?;
            self.core.close_deletions().await?;
            self.core.retain_changed.notify_one();
            for (to, backlog) in &cancelled {
                to.adapter.meters.deliveries.skipped.increment(*backlog as u64);
                tracing::warn!(%to, backlog, "a channel was deleted, and what waited from it is given up");
            }
            self.core.spawn(|core| erase_events(core, channel));
            self.core.tell_outlets(&ended, |_| Turn::Deleted { announced, successor: successor.clone() }).await?;
            for members in members {
                self.core.tell_of_deletion(members, &actor).await?;
            }
            Ok(cancelled.iter().map(|(_, backlog)| backlog).sum())
        })
        .await
    }

    /// Waits for the destinations that are merely behind, and not held up. The caller's own may be waiting for this.
    async fn drain(&self, top: &Channel) {
        let party = self.caller.party();
        let behind = self.core.state.read().destinations_of(top, |held| held.terms.holder != party);
        self.core.drain(behind).await;
    }

    /// The destinations that deleting a channel would deprive of events, and of how many.
    async fn count_cancelled(&self, top: &Channel, erases: bool) -> Answer<Vec<(Arc<Destination>, usize)>> {
        let destinations = self.core.state.read().destinations_of(top, |_| true);
        let mut cancelled = Vec::new();
        for to in destinations {
            let is_cancelled = |state: &State, entry: &Entry| {
                top.contains(&entry.event.channel) && (erases || !state.is_wanted_from_above(&to, entry, top))
            };
            if let (backlog @ 1.., _) = self.core.count_waiting_where(&to, is_cancelled).await? {
                cancelled.push((to, backlog));
            }
        }
        Ok(cancelled)
    }

    fn plan_removal(&self, top: &Channel) -> Answer<Removal> {
        let state = self.core.state.read();
        let rules = &state.rules;
        if rules.in_file_under(top).next().is_some() || state.linked_under(top).next().is_some() {
            return Err(Objection::Conflict("the settings file now names a channel here; ask the operator".into()));
        }
        let (deletion, tombstones) = rules.plan_deletion(top, Timestamp::now());
        let actor = self.caller.party();
        let members = tombstones.iter().map(|closed| state.members_of(&closed.channel, actor.as_ref())).collect();
        let subscriptions = state.subscriptions.under(top).cloned().map(Fact::Subscription);
        let grants = rules.grants.under(top).cloned().map(Fact::Grant);
        let tables = rules.made_under(top).map(|(made, settings)| Fact::Channel(made.clone(), settings.clone()));
        Ok(Removal {
            erases: deletion.private_through == Cursor::END,
            remains: tombstones.into_iter().map(Fact::Tombstone).chain([Fact::Deletion(deletion)]).collect(),
            belongings: subscriptions.chain(grants).collect(),
            tables: tables.collect(),
            ended: state.subscriptions.under(top).filter(|held| !state.is_shut_out(held)).cloned().collect(),
            members,
        })
    }
}

impl State {
    /// The links above a channel, and the endpoints of the chosen subscriptions above or below it.
    fn destinations_of(&self, top: &Channel, is_chosen: impl Fn(&Subscription) -> bool) -> Vec<Arc<Destination>> {
        let chosen =
            self.subscriptions.under(top).chain(self.subscriptions.covering(top)).filter(|held| is_chosen(held));
        let endpoints = chosen.filter_map(|held| self.destination_at(held.terms.endpoint.as_ref()?));
        let once_each: HashMap<&Target, &Arc<Destination>> =
            endpoints.chain(self.legs.above(top)).map(|to| (&to.target, to)).collect();
        once_each.into_values().cloned().collect()
    }
}

/// If this fails, the next upkeep does it.
async fn erase_events(core: Arc<Core>, deleted: Channel) {
    let deletion = core.state.read().rules.deletions.get(&deleted).cloned();
    if let Some(deletion) = deletion
        && let Err(error) = retention::erase_deleted(&core, &deletion).await
    {
        tracing::error!(%error, "cannot erase a deleted channel's events; trying again later");
    }
}

impl Core {
    /// A deletion starts out hiding all events to come. This ends it at the present.
    pub(super) async fn close_deletions(&self) -> Result<(), StoreError> {
        let is_open = |deletion: &&Deletion| deletion.through == Cursor::END;
        let open: Vec<Deletion> = self.state.read().rules.deletions.values().filter(is_open).cloned().collect();
        if open.is_empty() {
            return Ok(());
        }
        // After this, all that the old rules let in is behind the head.
        self.flush().await?;
        let head = self.head();
        let close =
            |open: Deletion| Deletion { through: head, private_through: open.private_through.min(head), ..open };
        self.record(open.into_iter().map(close).map(Fact::Deletion).collect()).await
    }
}
