//! Putting settings into effect, and taking delivery up where the last run left it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use futures::future::{join_all, try_join_all};

use super::Delivery;
use crate::delivery::adapter::{AdapterState, Adapters, STOP_WITHIN};
use crate::delivery::cursors::{SavedCursors, saved_cursor_of};
use crate::delivery::dead_letters::DeadLetters;
use crate::delivery::destination::Destination;
use crate::delivery::history::close_link_terms;
use crate::log::store::{Expect, StoreError};
use crate::log::stored::DeadLetterState;
use crate::log::stored::tables::{CURSORS, FLOODS, LEG_RECORDS, LINK_STARTS, bookmarks};
use crate::model::{AdapterId, Channel, Leg, Name, Target};
use crate::monitoring::metrics;
use crate::policy::{LinkRoute, LinkRoutes, OnDemandLink, PolicyState, Site, SiteSettings, Starts};
use crate::runtime::{Ownership, TaskGroup};

/// A leg that sends out, with its place in the log.
type OpenLeg = (Arc<LinkRoute>, Arc<Destination>);

impl Delivery {
    /// Puts a site's settings into effect. Adapters that run and are named again go on, and so do
    /// the workers of legs that are the same. Returns the destinations that are new.
    pub(crate) async fn install(
        &self,
        site: Site,
        ids: &BTreeMap<Name, AdapterId>,
        ownership_of: impl Fn(&AdapterId) -> Ownership,
    ) -> Result<Vec<Arc<Destination>>, StoreError> {
        let Site {
            directory,
            rules,
            defaults,
            adapters: described,
            legs,
            max_size,
            files,
            pages,
            ..
        } = site.completed();
        let earlier = self.adapters();
        let mut adapters = Adapters::default();
        let mut setup = SiteSettings {
            defaults,
            adapters: BTreeMap::new(),
            on_demand: OnDemandLink::all(&legs, &described),
            legs,
            max_size,
            files,
            pages,
        };
        for mut info in described {
            let Some(id) = ids.get(&info.name) else {
                continue;
            };
            let running = earlier
                .named(&info.name)
                .filter(|adapter| !adapter.own_tasks.stop.is_cancelled());
            if let Some(running) = running {
                info.endpoint_check = running.info.endpoint_check.clone();
            }
            let info = Arc::new(info);
            let adapter = running.cloned().unwrap_or_else(|| {
                AdapterState::new(
                    Arc::clone(&info),
                    id.clone(),
                    ownership_of(id),
                    self.log.head(),
                )
            });
            adapters.0.insert(info.name.clone(), adapter);
            setup.adapters.insert(info.name.clone(), info);
        }

        let (kept, opened) = self.open_legs(&setup.legs, &adapters).await?;
        let mut fresh: Vec<Arc<Destination>> = opened
            .iter()
            .map(|(_, destination)| Arc::clone(destination))
            .collect();
        let mut routes = LinkRoutes::default();
        let mut outward = Vec::new();
        for (route, destination) in kept.into_iter().chain(opened) {
            routes.add(&route);
            outward.push(destination);
        }
        for adapter in adapters.all() {
            let legs = setup
                .legs
                .iter()
                .filter(|leg| leg.adapter == adapter.info.name);
            adapter.monitor.health.set_legs(legs);
        }

        let cursors = SavedCursors::load(&self.log.records).await?;
        self.policy.apply(|state| {
            let effects = state.take_settings(directory, rules, setup, routes);
            for endpoint in self.destinations.replace(state, adapters, outward) {
                start_from_saved(state, &endpoint, &cursors);
                fresh.push(endpoint);
            }
            effects
        });
        Ok(fresh)
    }

    /// Gives the legs that go on as they were, and those that are new. The workers of all others
    /// have then ended.
    async fn open_legs(
        &self,
        legs: &[Arc<Leg>],
        adapters: &Adapters,
    ) -> Result<(Vec<OpenLeg>, Vec<OpenLeg>), StoreError> {
        let mut kept: Vec<OpenLeg> = Vec::new();
        let mut new = Vec::new();
        for leg in legs.iter().filter(|leg| leg.direction.sends_out()) {
            let Some(adapter) = adapters.named(&leg.adapter) else {
                continue;
            };
            let route = self.policy.read().legs.get(&leg.id).cloned();
            let route = route.filter(|route| route.leg == *leg);
            let destination = self
                .destination(&Target::Leg(leg.id.clone()))
                .filter(|to| to.is_served_by(adapter));
            match (route, destination) {
                (Some(route), Some(destination)) => kept.push((route, destination)),
                _ => new.push((leg, adapter)),
            }
        }
        let staying: HashSet<&Target> = kept.iter().map(|(route, _)| &route.target).collect();
        let retired = self
            .destinations
            .select(|to| to.leg.is_some() && !staying.contains(&to.target));
        let endings: Vec<_> = retired
            .iter()
            .map(|to| to.tasks.shut_down(STOP_WITHIN))
            .collect();
        join_all(endings).await;
        // If that fails, those that start anew repeat their last events.
        let _ = self.context.checkpointer.save().await;
        let openings: Vec<_> = new
            .into_iter()
            .map(|(leg, adapter)| self.open_leg(leg, adapter))
            .collect();
        Ok((kept, try_join_all(openings).await?))
    }

    /// Each of a leg's channels starts at the point where it first appears in the settings.
    async fn open_leg(
        &self,
        leg: &Arc<Leg>,
        adapter: &Arc<AdapterState>,
    ) -> Result<OpenLeg, StoreError> {
        let records = &self.log.records;
        let head = self.log.head();
        let start_key = LINK_STARTS.key(&leg.id);
        let follow_settings = |starts: &mut Starts| {
            let earlier = |channel: &Channel| {
                starts
                    .iter()
                    .filter(|(top, _)| top.contains(channel))
                    .map(|(_, at)| *at)
                    .min()
            };
            *starts = leg
                .channels
                .iter()
                .map(|channel| (channel.clone(), earlier(channel).unwrap_or(head)))
                .collect();
        };
        records.update(&start_key, follow_settings).await?;
        let starts = records.get(&start_key).await?.unwrap_or_default();
        let route = LinkRoute::new(Arc::clone(leg), starts);
        let saved = saved_cursor_of(records, &Target::Leg(leg.id.clone())).await?;
        let destination = Destination::of_leg(&route, Arc::clone(adapter), saved);
        Ok((route, destination))
    }

    /// Gives all destinations, once the stored policy has been loaded and they have their saved
    /// cursors.
    pub(crate) async fn load_cursors(&self) -> Result<Vec<Arc<Destination>>, StoreError> {
        let cursors = SavedCursors::load(&self.log.records).await?;
        let state = self.policy.read();
        let destinations = self.destinations.select(|_| true);
        for destination in &destinations {
            start_from_saved(&state, destination, &cursors);
        }
        Ok(destinations)
    }

    /// Wakes the destinations that no worker has served yet, and takes up the replays of dead
    /// letters.
    pub(crate) async fn resume(
        self: &Arc<Self>,
        fresh: Vec<Arc<Destination>>,
        background: &TaskGroup,
    ) -> Result<(), StoreError> {
        let (legs, endpoints): (Vec<_>, Vec<_>) =
            fresh.into_iter().partition(|to| to.leg.is_some());
        for leg in &legs {
            self.wake(leg);
        }
        background.spawn_until_stopped(Arc::clone(self).resume_endpoints(endpoints));
        self.resume_summaries().await?;
        let mut pages = DeadLetters(&self.log.records).pages(None);
        let mut dead = 0;
        while let Some(page) = pages.next().await? {
            for letter in &page {
                if letter.state == DeadLetterState::Dead {
                    dead += 1;
                } else if letter.state == DeadLetterState::Replaying
                    && let Some(destination) = self.destination(&letter.target)
                {
                    self.replay(&destination, letter.event);
                }
            }
        }
        metrics::dead_letters().set(dead as f64);
        Ok(())
    }

    async fn resume_summaries(self: &Arc<Self>) -> Result<(), StoreError> {
        for record in self.log.records.list(&FLOODS.all()).await? {
            if record.next_end().is_some()
                && let Some(destination) = self.destination(&record.target)
            {
                destination.progress.lock().may_owe_summary = true;
                self.wake(&destination);
            }
        }
        Ok(())
    }

    /// Wakes each endpoint that has a backlog. Asking one at a time keeps a large site's start from
    /// taking a task for every endpoint.
    async fn resume_endpoints(self: Arc<Self>, destinations: Vec<Arc<Destination>>) {
        for destination in destinations {
            let scopes = self.policy.read().scopes_of(&destination.target);
            let cursor = destination.progress.lock().cursor;
            let page = self.log.read(&scopes, cursor, 1).await;
            let is_caught_up = page.is_ok_and(|page| page.entries.is_empty());
            if !is_caught_up {
                self.wake(&destination);
            }
            tokio::task::coop::consume_budget().await;
        }
    }

    /// A link that is removed and later put back must not relay what was said in between.
    pub(crate) async fn forget_removed_legs(&self) -> Result<(), StoreError> {
        let legs = &self.policy.setup().legs;
        let backlog_control = self.policy.read().orphaned_backlog_controls();
        let mut in_use: HashSet<String> = HashSet::new();
        for leg in legs {
            in_use.insert(bookmarks::<()>().key(leg).as_str().to_owned());
            if leg.direction.sends_out() {
                let target = Target::Leg(leg.id.clone());
                in_use.insert(CURSORS.key(&target).as_str().to_owned());
                in_use.insert(LINK_STARTS.key(&leg.id).as_str().to_owned());
            }
        }
        close_link_terms(&self.log, &self.policy, &self.adapters()).await?;
        let store = &self.log.store;
        let mut stale = store.records(LEG_RECORDS.into()).await?;
        stale.retain(|record| !in_use.contains(&record.key));
        let deletions = stale
            .into_iter()
            .map(|record| store.swap(record.key, Expect::Anything, None));
        try_join_all(deletions).await?;
        self.policy.erase(backlog_control).await
    }
}

fn start_from_saved(state: &PolicyState, destination: &Destination, saved: &SavedCursors) {
    if let Target::Endpoint(address) = &destination.target
        && let Some(endpoint) = state.endpoint(address)
    {
        destination.start_from(saved.of(endpoint));
    }
}
