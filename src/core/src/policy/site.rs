//! All that the settings tell the core.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::adapter_info::AdapterInfo;
use super::directory::{Caller, Directory};
use super::error::PolicyError;
use super::explain::{Explanation, Question};
use super::files::FileSettings;
use super::on_demand::OnDemandLink;
use super::rules::{Action, Discovery, Listing, Readership, Rules};
use crate::format::pages::Pages;
use crate::model::{Audience, Channel, Depth, Filter, Finding, Leg, Name, PrincipalName};

/// One site's principals, rules, adapters and links.
#[derive(Debug, Default)]
pub struct Site {
    pub directory: Directory,
    pub rules: Rules,
    pub defaults: Vec<(Name, DefaultSubscription)>,
    pub adapters: Vec<AdapterInfo>,
    pub legs: Vec<Arc<Leg>>,
    /// Beyond so many bytes the oldest events are removed, whatever their `retain` time.
    pub max_size: Option<u64>,
    pub files: FileSettings,
    pub pages: Pages,
    /// What other gateways on the same store call this one.
    pub member: String,
}

/// A `[default_subscription.NAME]` table: what each endpoint of the site's principals starts with.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DefaultSubscription {
    pub(crate) channel: Channel,
    #[serde(default)]
    pub(crate) depth: Depth,
    #[serde(default)]
    pub(crate) audience: Audience,
    #[serde(default)]
    pub(crate) filter: Filter,
}

impl Site {
    /// Works out what follows from several tables together: whom the filters name, and which channels are listed.
    pub(crate) fn completed(mut self) -> Self {
        for leg in self.legs.iter_mut().map(Arc::make_mut) {
            leg.filter = self.directory.spell_filter(&leg.filter);
            if let Some(control) = &mut leg.flood_control {
                self.directory.spell_urgent(control);
            }
        }
        for (_, default) in &mut self.defaults {
            default.filter = self.directory.spell_filter(&default.filter);
        }
        let hides_undeclared = self.adapters.iter().any(|adapter| adapter.has_secret_names)
            || self.legs.iter().any(|leg| leg.is_on_demand);
        self.rules.listing = Listing::new(hides_undeclared, &self.legs);
        self
    }

    /// Warns of each link whose feeds, queues or unproved authors no rule lets in.
    pub fn examine(&self) -> Vec<Finding> {
        let warn = |leg: &Arc<Leg>| {
            let refuses = |channel: &&Channel| {
                let caller = Caller::link(&leg.link);
                !self
                    .rules
                    .decide(&caller, Action::Publish, channel)
                    .allows()
            };
            let link = &leg.link;
            let channel = leg.channels.iter().find(refuses)?;
            let advice = format!(
                "what it brings to {channel} with no verified author is refused; to take that, add \"link:{link}\" to `publish`"
            );
            Some(Finding::warning(format!("link {leg}"), advice))
        };
        let inward = self.legs.iter().filter(|leg| leg.direction.takes_in());
        let mut findings: Vec<Finding> = inward.filter_map(warn).collect();
        findings.extend(self.examine_root());
        findings
    }

    /// Says why a principal may not publish on a channel, if that is so.
    pub fn refusal_to_publish(
        &self,
        principal: &PrincipalName,
        channel: &Channel,
    ) -> Option<String> {
        let decision =
            self.rules
                .decide(&self.directory.member(principal), Action::Publish, channel);
        (!decision.allows()).then(|| decision.for_caller())
    }

    /// Warns of groups that nobody defines, and of tokens whose holders nobody lists.
    pub fn examine_people(&self) -> Vec<Finding> {
        let warnings = people_warnings(&self.directory, &self.rules).into_iter();
        warnings
            .map(|warning| Finding::warning("people", warning))
            .collect()
    }

    /// Warns if anybody may publish anywhere, which is how release 0.1 imported zephyrd's rules.
    fn examine_root(&self) -> Option<Finding> {
        let is_open = self
            .rules
            .decide(&Caller::anonymous(), Action::Publish, &Channel::root())
            .allows();
        let advice = "anybody can publish to any class, in every protocol; to leave that to Zephyr's clients, \
                      write publish = [\"authenticated\", \"via:zephyr\"]";
        let has_zephyr_server = self.adapters.iter().any(|adapter| adapter.has_secret_names);
        (is_open && has_zephyr_server).then(|| Finding::warning("channel /", advice))
    }

    /// Answers as [`crate::Port::readership`] does, but knows no grants.
    pub fn readership(&self, legs: &[Arc<Leg>], scheme: &str, discovery: Discovery) -> Readership {
        self.rules
            .readership(legs, scheme, discovery, &self.directory)
    }

    /// Answers from the settings alone, which know no grant and no channel made at run time.
    pub fn explain(self, question: &Question) -> Result<Explanation, PolicyError> {
        let site = self.completed();
        let on_demand = OnDemandLink::all(&site.legs, &site.adapters);
        question.answer(&site.directory, &site.rules, &site.legs, &on_demand)
    }
}

pub(crate) fn people_warnings(directory: &Directory, rules: &Rules) -> Vec<String> {
    let mut warnings = rules.group_problems(directory);
    for address in directory.contested_addresses() {
        warnings.push(format!(
            "the directory gives {address} to one person and another has confirmed it, so it stands for neither; have one give it up"
        ));
    }
    for name in directory.unknown_token_holders() {
        warnings.push(format!(
            "{name} holds a token, and is in neither the directory nor [principal]; list them, or run `windrose principal disable {name}`"
        ));
    }
    warnings
}

/// The part of a [`Site`] that is neither its directory nor its rules.
#[derive(Default)]
pub(crate) struct SiteSettings {
    pub(crate) defaults: Vec<(Name, DefaultSubscription)>,
    pub(crate) adapters: BTreeMap<Name, Arc<AdapterInfo>>,
    pub(crate) legs: Vec<Arc<Leg>>,
    pub(crate) on_demand: Vec<OnDemandLink>,
    pub(crate) max_size: Option<u64>,
    pub(crate) files: FileSettings,
    pub(crate) pages: Pages,
}

impl SiteSettings {
    /// An adapter has at most one link with `*`.
    pub(crate) fn on_demand_link(&self, adapter: &Name) -> Option<&OnDemandLink> {
        self.on_demand
            .iter()
            .find(|link| link.leg.adapter == *adapter)
    }

    /// The adapter that delivers to each scheme of address.
    pub(crate) fn carriers(&self) -> HashMap<&'static str, Arc<AdapterInfo>> {
        let mut carriers = HashMap::new();
        for adapter in self.adapters.values() {
            let Some(reach) = adapter.reach else {
                continue;
            };
            for scheme in reach.schemes() {
                if reach.hosts().is_some() || !carriers.contains_key(scheme) {
                    carriers.insert(scheme, Arc::clone(adapter));
                }
            }
        }
        carriers
    }
}
