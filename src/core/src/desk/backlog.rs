//! An administrator's dealings with what waits for a destination.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::status::age;
use super::{Answer, Desk, Listed, Objection, carry_out};
use crate::delivery::{Destination, Steering, Target};
use crate::state::Fact;
use crate::{Address, Digest, Name};

#[derive(Debug, Serialize, JsonSchema)]
pub struct BacklogView {
    pub id: String,
    pub adapter: Name,
    pub destination: String,
    pub paused: bool,
    pub backlog: usize,
    pub backlog_oldest_seconds: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Steer {
    /// Holds its events.
    Pause,
    Resume,
    /// Gives up all that waits for it now.
    Skip,
}

impl Desk {
    /// The destinations that are paused, or for which events wait. Those that have waited longest come first.
    pub async fn backlogs(&self) -> Answer<Listed<BacklogView>> {
        self.require_admin()?;
        let setup = self.core.setup();
        let mut targets: HashSet<Target> =
            setup.adapters.values().flat_map(|adapter| self.core.backlog_of(adapter).waiting).collect();
        targets.extend(self.core.state.read().steering.values().filter(|it| it.is_paused).map(|it| it.target.clone()));
        let mut listed =
            self.views_of(&Vec::from_iter(targets.iter().filter_map(|target| self.core.destination(target)))).await?;
        listed.items.sort_by_key(|view| (Reverse(view.backlog_oldest_seconds), view.id.clone()));
        Ok(listed)
    }

    /// `wanted` is a link's name, an endpoint's address or an id from the list. A skip shows what it gave up.
    pub async fn steer(self, wanted: String, steer: Steer) -> Answer<Listed<BacklogView>> {
        self.require_admin()?;
        carry_out(self.core.turn_alone().await?, async move {
            let (chosen, head) = (self.destinations_called(&wanted)?, self.core.head());
            let mut listed = self.views_of(&chosen).await?;
            for (destination, view) in chosen.iter().zip(&mut listed.items) {
                let earlier = self.core.state.read().steering.get(&destination.target).map(|it| it.skipped);
                let mut skipped = earlier.unwrap_or_default();
                if steer == Steer::Skip {
                    let cursor = destination.progress.lock().cursor;
                    skipped = (if cursor <= skipped.1 { skipped.0 } else { cursor }, head);
                } else {
                    (view.paused, view.reason) = (steer == Steer::Pause, None);
                }
                let steering = Steering { target: destination.target.clone(), is_paused: view.paused, skipped };
                self.core.record(vec![Fact::Steering(steering)]).await?;
                if steer == Steer::Skip {
                    destination.adapter.meters.deliveries.skipped.increment(view.backlog as u64);
                }
                tracing::warn!(to = %destination, action = ?steer, backlog = view.backlog, "an administrator steered a destination");
            }
            Ok(listed)
        })
        .await
    }

    fn destinations_called(&self, wanted: &str) -> Answer<Vec<Arc<Destination>>> {
        let state = self.core.state.read();
        let endpoint =
            wanted.parse::<Address>().ok().map(|it| Target::Endpoint(state.spell_endpoint(&it).unwrap_or(it)));
        let is_called = |to: &&Arc<Destination>| {
            Some(&to.target) == endpoint.as_ref()
                || to.leg.iter().any(|leg| leg.link.as_str().eq_ignore_ascii_case(wanted))
                || id_of(to).eq_ignore_ascii_case(wanted)
        };
        let found: Vec<_> = state.all_destinations().filter(is_called).cloned().collect();
        let unknown =
            Objection::NotFound("destination; give a link that sends, a subscriber's address, or an id from the list");
        if found.is_empty() { Err(unknown) } else { Ok(found) }
    }

    async fn views_of(&self, destinations: &[Arc<Destination>]) -> Answer<Listed<BacklogView>> {
        let mut items = Vec::new();
        for to in destinations {
            let (backlog, oldest) = self.core.count_waiting(to).await?;
            items.push(BacklogView {
                id: id_of(to),
                adapter: to.adapter.name.clone(),
                destination: to.to_string(),
                paused: self.core.state.read().is_paused(&to.target),
                backlog,
                backlog_oldest_seconds: age(oldest),
                reason: to.obstacle(),
            });
        }
        Ok(Listed { items, next: None })
    }
}

fn id_of(destination: &Destination) -> String {
    format!("{:016x}", Digest::of(&[destination.target.key().as_bytes()]).short())
}
