//! All that the settings tell the core.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::rules::Listing;
use crate::state::{FACTS, Fact};
use crate::store::{Store, StoreError};
use crate::{
    Action, Adapter, Audience, Caller, Channel, Credential, Depth, Directory, Discovery, Filter, Finding, Leg, Name,
    Reach, Readership, Rules, Signs, StartError, TokenFiles,
};

/// One site's principals, rules, adapters and links.
#[derive(Debug, Default)]
pub struct Site {
    pub directory: Directory,
    pub rules: Rules,
    pub defaults: Vec<(Name, DefaultSubscription)>,
    pub adapters: Vec<AdapterSite>,
    pub legs: Vec<Arc<Leg>>,
    /// Beyond so many bytes the oldest events are removed, whatever their `retain` time.
    pub max_size: Option<u64>,
    /// What other gateways on the same store call this one.
    pub member: String,
}

/// What the core knows of an adapter before it runs.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct AdapterSite {
    pub name: Name,
    pub kind: &'static str,
    pub account: Option<String>,
    pub protocol: &'static str,
    pub signs: Signs,
    pub reach: Option<Reach>,
    pub amends: bool,
    pub window: usize,
    pub stays: bool,
    pub has_secret_names: bool,
    pub checks_audience: bool,
    pub credentials: &'static [Credential],
}

impl AdapterSite {
    pub fn of<A: Adapter>(name: Name, adapter: &A) -> Self {
        Self {
            name,
            kind: A::TYPE,
            account: adapter.account(),
            protocol: A::PROTOCOL,
            signs: adapter.signs(),
            reach: adapter.reach(),
            amends: A::AMENDS,
            window: A::WINDOW,
            stays: A::STAYS,
            has_secret_names: A::HAS_SECRET_NAMES,
            checks_audience: A::CHECKS_AUDIENCE,
            credentials: A::CREDENTIALS,
        }
    }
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
    /// Tells the rules what the adapters and links mean for listing.
    pub(crate) fn with_listing(mut self) -> Self {
        let hides_undeclared = self.adapters.iter().any(|adapter| adapter.has_secret_names);
        self.rules.listing = Listing::new(hides_undeclared, &self.legs);
        self
    }

    /// Warns of each link whose feeds, queues or unproved authors no rule lets in.
    pub fn examine(&self) -> Vec<Finding> {
        let warn = |leg: &Arc<Leg>| {
            let refuses =
                |channel: &&Channel| !self.rules.decide(&Caller::link(&leg.link), Action::Publish, channel).allows();
            let (link, channel) = (&leg.link, leg.channels.iter().find(refuses)?);
            let advice = format!(
                "what it brings to {channel} with no verified author is refused; to take that, add \"link:{link}\" to `publish`"
            );
            Some(Finding::warning(format!("link {leg}"), advice))
        };
        self.legs.iter().filter(|leg| leg.direction.takes_in()).filter_map(warn).chain(self.examine_root()).collect()
    }

    /// Adds the channels that were made at run time, so that it can be examined without a gateway.
    pub async fn add_made_channels(&mut self, store: &dyn Store) -> Result<(), StoreError> {
        for record in store.records(FACTS.into()).await? {
            if let Fact::Channel(channel, settings) = Fact::of_record(&record, &self.directory)? {
                self.rules.set_made(&channel, settings, &self.directory);
            }
        }
        Ok(())
    }

    /// Release 0.1 imported zephyrd's rules so.
    fn examine_root(&self) -> Option<Finding> {
        let is_open = self.rules.decide(&Caller::anonymous(), Action::Publish, &Channel::root()).allows();
        let advice = "anybody can publish to any class, in every protocol; to leave that to Zephyr's clients, \
                      write publish = [\"authenticated\", \"via:zephyr\"]";
        let has_zephyr_server = self.adapters.iter().any(|adapter| adapter.has_secret_names);
        (is_open && has_zephyr_server).then(|| Finding::warning("channel /", advice))
    }

    /// Like [`crate::Port::readership`], with no grants.
    pub fn readership(&self, legs: &[Arc<Leg>], scheme: &str, discovery: Discovery) -> Readership {
        self.rules.readership(legs, scheme, discovery, &self.directory)
    }

    /// Finds what would keep a gateway from taking it, and gives the tokens that it has read for that.
    pub async fn vet(mut self) -> Result<TokenFiles, StartError> {
        let tokens = self.directory.read_token_files().await?;
        self.directory.add_token_files(&tokens)?;
        Ok(tokens)
    }
}
