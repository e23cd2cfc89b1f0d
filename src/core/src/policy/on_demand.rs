//! Which channels a link's `*` stands for.
//!
//! Each channel at the top of the tree stands for the far side's class of the same name.

use std::collections::HashSet;
use std::sync::Arc;

use super::adapter_info::AdapterInfo;
use super::rules::Rules;
use crate::model::{Channel, Leg, is_in_chat_channel};

/// The leg of a link's `*`, with what the settings leave out of it.
pub(crate) struct OnDemandLink {
    pub(crate) leg: Arc<Leg>,
    is_possible_class: fn(&str) -> bool,
    /// The channels and the remotes that links of the same type of adapter name. Two such adapters may be in one realm.
    named: HashSet<Channel>,
}

impl OnDemandLink {
    pub(crate) fn all(legs: &[Arc<Leg>], adapters: &[AdapterInfo]) -> Vec<Self> {
        let adapter_of = |leg: &Leg| adapters.iter().find(|adapter| adapter.name == leg.adapter);
        let link_of = |leg: &Arc<Leg>| {
            let adapter = adapter_of(leg)?;
            let mut named = HashSet::new();
            for other in legs.iter().filter(|other| !other.is_on_demand) {
                if adapter_of(other).is_some_and(|theirs| theirs.kind == adapter.kind) {
                    named.extend(other.channels.iter().cloned());
                    named.extend(other.remote(Channel::to_string).parse::<Channel>());
                }
            }
            // A link on the root takes everything to one class, and names no other.
            named.remove(&Channel::root());
            Some(Self {
                leg: Arc::clone(leg),
                is_possible_class: adapter.on_demand?,
                named,
            })
        };
        legs.iter()
            .filter(|leg| leg.is_on_demand)
            .filter_map(link_of)
            .collect()
    }

    /// Whether it carries a channel while the channel's class is in demand.
    pub(crate) fn covers(&self, rules: &Rules, channel: &Channel) -> bool {
        !channel.is_root()
            && (self.is_possible_class)(channel.folded_top())
            && !is_in_chat_channel(channel)
            && !channel.lineage().any(|key| self.named.contains(key))
            && rules.rises_to_class(channel).is_ok()
    }
}
