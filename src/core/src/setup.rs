//! Putting a site's settings into effect, at the start and on each reload.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::future::{join_all, try_join_all};

use crate::adapter_ids::AdapterIds;
use crate::adapter_state::{AdapterState, STOP_WITHIN};
use crate::delivery::{Destination, Position, open_leg};
use crate::gateway::Core;
use crate::meters::Meters;
use crate::store::StoreError;
use crate::{AdapterId, AdapterSite, DefaultSubscription, Leg, LegId, Name, Site};

/// The adapters and links of the settings that are in effect.
#[derive(Default)]
pub(crate) struct Setup {
    pub(crate) defaults: Vec<(Name, DefaultSubscription)>,
    pub(crate) adapters: BTreeMap<Name, Arc<AdapterState>>,
    pub(crate) legs: Vec<Arc<Leg>>,
    pub(crate) outward_legs: HashMap<LegId, Arc<Destination>>,
    pub(crate) max_size: Option<u64>,
}

impl Setup {
    pub(crate) fn adapter_with(&self, id: &AdapterId) -> Option<&Arc<AdapterState>> {
        self.adapters.values().find(|adapter| adapter.id == *id)
    }

    /// One that the settings no longer have goes by its id.
    pub(crate) fn name_of(&self, id: &AdapterId) -> Name {
        self.adapter_with(id).map_or(id.as_name(), |adapter| &adapter.name).clone()
    }

    /// The adapter that delivers to each scheme of address.
    pub(crate) fn carriers(&self) -> HashMap<&'static str, Arc<AdapterState>> {
        let mut carriers = HashMap::new();
        for (adapter, reach) in self.adapters.values().filter_map(|adapter| Some((adapter, adapter.reach?))) {
            for scheme in reach.schemes() {
                if reach.hosts().is_some() || !carriers.contains_key(scheme) {
                    carriers.insert(scheme, Arc::clone(adapter));
                }
            }
        }
        carriers
    }
}

impl Core {
    pub(crate) fn setup(&self) -> Arc<Setup> {
        Arc::clone(&self.state.read().setup)
    }

    /// Adapters that run and are named again go on, and so do the couriers of legs that are the same.
    /// Returns the destinations that are new.
    pub(crate) async fn install(&self, site: Site, ids: &AdapterIds) -> Result<Vec<Arc<Destination>>, StoreError> {
        let Site { directory, rules, defaults, adapters: sites, legs, max_size, .. } = site.with_listing();
        let earlier = self.setup();
        let adapter_for = |site: AdapterSite| {
            let id = ids.get(&site.name)?;
            let running = earlier.adapters.get(&site.name).filter(|adapter| !adapter.workers.stop.is_cancelled());
            let new = || AdapterState::new(site.clone(), id.clone(), self.duty_for(id), Meters::new(&site.name));
            let adapter = running.cloned().unwrap_or_else(new);
            *adapter.signs.lock() = site.signs;
            Some((site.name, adapter))
        };
        let adapters: BTreeMap<_, _> = sites.into_iter().filter_map(adapter_for).collect();
        let outward = legs.iter().filter(|leg| leg.direction.sends_out());
        let wanted: Vec<_> = outward.filter_map(|leg| Some((leg, adapters.get(&leg.adapter)?))).collect();

        let mut outward_legs: HashMap<LegId, Arc<Destination>> = HashMap::new();
        for (leg, adapter) in &wanted {
            let is_same = |to: &&Arc<Destination>| to.leg.as_ref() == Some(leg) && to.is_served_by(adapter);
            outward_legs
                .extend(earlier.outward_legs.get(&leg.id).filter(is_same).map(|to| (leg.id.clone(), Arc::clone(to))));
        }
        let retired = earlier.outward_legs.iter().filter(|(leg, _)| !outward_legs.contains_key(leg));
        join_all(Vec::from_iter(retired.map(|(_, to)| to.crew.disband(STOP_WITHIN)))).await;

        let new = wanted.iter().filter(|(leg, _)| !outward_legs.contains_key(&leg.id));
        let opened =
            try_join_all(Vec::from_iter(new.map(|(leg, adapter)| open_leg(&self.records, leg, adapter)))).await?;
        let mut fresh: Vec<_> = opened.iter().map(|(_, to)| Arc::clone(to)).collect();
        outward_legs.extend(opened);

        for adapter in adapters.values() {
            adapter.health.set_legs(legs.iter().filter(|leg| leg.adapter == adapter.name));
        }
        let cursors = Position::of_endpoints(&self.records).await?;
        let setup = Setup { defaults, adapters, legs, outward_legs, max_size };
        let mut state = self.state.write();
        for endpoint in state.take_settings(directory, rules, setup) {
            endpoint.start_from(&cursors);
            fresh.push(endpoint);
        }
        Ok(fresh)
    }
}
