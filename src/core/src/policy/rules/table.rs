//! The keys that one channel sets. The others are inherited.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::item_rules::ItemRules;
use super::list::{Known, List, ListEntry, SUBSCRIBER};
use crate::model::{Channel, Party, SettingError, Version};
use crate::policy::directory::{Caller, Directory};
use crate::text::fold;

/// A `[channel."PATH"]` table, or the same for a channel made at run time.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ChannelSettings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) publish: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) publish_anywhere: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) subscribe: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) subscribe_tree: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) create: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) owners: Option<Vec<String>>,
    pub(crate) secure: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) listed: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) retain: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) description: Option<String>,
    #[serde(skip_serializing_if = "ItemRules::is_default")]
    pub(crate) items: ItemRules,
}

impl ChannelSettings {
    pub(super) fn owned_by(owners: Vec<String>) -> Self {
        Self {
            owners: Some(owners),
            ..Self::default()
        }
    }

    /// Puts somebody first among the owners, unless they are listed there.
    pub(crate) fn with_owner(mut self, owner: &Party) -> Self {
        let owner = owner.to_string();
        let owners = self.owners.get_or_insert_default();
        if !owners.contains(&owner) {
            owners.insert(0, owner);
        }
        self
    }

    pub(crate) fn check(&self, known: &Known<'_>) -> Result<(), SettingError> {
        for (key, written) in self.lists() {
            List::check(written, known).map_err(|why| SettingError::new(key.name(), why))?;
            let names_subscribers =
                |entry: &String| entry.to_ascii_lowercase().contains(SUBSCRIBER);
            if key != Key::Publish && written.iter().any(names_subscribers) {
                let why = format!("`{SUBSCRIBER}` belongs in `publish` alone");
                return Err(SettingError::new(key.name(), why));
            }
        }
        if let Some(max) = self.items.max
            && !(1..=ItemRules::MOST).contains(&max)
        {
            let why = format!(
                "`max` must be from 1 to {}; to keep none, set `persist = false`",
                ItemRules::MOST
            );
            return Err(SettingError::new("items", why));
        }
        self.retain()?;
        Ok(())
    }

    pub(crate) fn private_to(owner: &Party) -> Self {
        let list = Some(vec![owner.to_string()]);
        Self {
            publish: list.clone(),
            subscribe: list.clone(),
            owners: list,
            ..Self::default()
        }
    }

    /// Whether every stored value means something to this version.
    pub(crate) fn is_understood(&self, directory: &Directory) -> bool {
        self.lists()
            .all(|(_, written)| List::is_understood(written, directory))
            && self.retain().is_ok()
    }

    /// Whether it keeps out some who could read the channel above.
    pub(crate) fn is_private(&self) -> bool {
        self.secure
            || self.narrows_readers()
            || self.subscribe_tree.is_some()
            || self.listed == Some(false)
    }

    pub(crate) fn sets_retain(&self) -> bool {
        self.retain.is_some()
    }

    pub(crate) fn version(&self) -> Version {
        Version::of(&serde_json::to_vec(self).unwrap_or_default())
    }

    /// Gives nothing if no list has such an entry.
    pub(super) fn without_entries(&self, is_unwanted: &impl Fn(&str) -> bool) -> Option<Self> {
        if !self
            .lists()
            .flat_map(|(_, list)| list)
            .any(|entry| is_unwanted(entry))
        {
            return None;
        }
        let mut rest = self.clone();
        let lists = [
            &mut rest.publish,
            &mut rest.publish_anywhere,
            &mut rest.subscribe,
            &mut rest.subscribe_tree,
            &mut rest.create,
            &mut rest.owners,
        ];
        for list in lists.into_iter().flatten() {
            list.retain(|entry| !is_unwanted(entry));
        }
        Some(rest)
    }

    fn lists(&self) -> impl Iterator<Item = (Key, &Vec<String>)> {
        let lists = [
            (Key::Publish, &self.publish),
            (Key::PublishAnywhere, &self.publish_anywhere),
            (Key::Subscribe, &self.subscribe),
            (Key::SubscribeTree, &self.subscribe_tree),
            (Key::Create, &self.create),
            (Key::Owners, &self.owners),
        ];
        lists
            .into_iter()
            .filter_map(|(key, list)| Some((key, list.as_ref()?)))
    }

    pub(super) fn retain(&self) -> Result<Option<Duration>, SettingError> {
        let Some(written) = &self.retain else {
            return Ok(None);
        };
        if let Ok(time) = humantime::parse_duration(written)
            && time >= Duration::from_secs(1)
        {
            return Ok(Some(time));
        }
        let why =
            format!("{written:?} is not a time of a second or more; write it as \"7d\" or \"12h\"");
        Err(SettingError::new("retain", why))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Key {
    Publish,
    PublishAnywhere,
    Subscribe,
    SubscribeTree,
    Create,
    Owners,
}

impl Key {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Publish => "publish",
            Self::PublishAnywhere => "publish_anywhere",
            Self::Subscribe => "subscribe",
            Self::SubscribeTree => "subscribe_tree",
            Self::Create => "create",
            Self::Owners => "owners",
        }
    }
}

/// Where a key is set.
#[derive(Debug, Clone)]
pub(super) struct Setting {
    pub(super) channel: Channel,
    /// The place as `FILE:LINE`, or `None` for a channel made at run time.
    pub(super) place: Option<String>,
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = self.place.as_deref().unwrap_or("set at run time");
        write!(f, "{:?} ({place})", self.channel)
    }
}

/// One list of one channel.
#[derive(Debug)]
pub(super) struct Rule {
    pub(super) key: Key,
    pub(super) set_on: Setting,
    pub(super) list: List,
}

impl Rule {
    pub(super) fn admits(&self, caller: &Caller) -> bool {
        self.list
            .deciding(caller)
            .is_some_and(|entry: &ListEntry| !entry.denies)
    }

    /// Whether a `!` names the caller.
    pub(super) fn denies(&self, caller: &Caller) -> bool {
        self.list.deciding(caller).is_some_and(|entry| entry.denies)
    }

    pub(super) fn is_in_file(&self) -> bool {
        self.set_on.place.is_some()
    }
}

/// One channel's settings, with its lists parsed. The other fields are derived from `settings`, so
/// a change makes a new table.
#[derive(Debug, Clone)]
pub(super) struct Table {
    pub(super) settings: ChannelSettings,
    /// The depth of its channel.
    pub(super) depth: usize,
    pub(super) is_in_file: bool,
    pub(super) secure: Option<Setting>,
    pub(super) retain: Option<Duration>,
    /// A search compares every channel's title, so each is folded only once.
    pub(super) folded_title: Option<String>,
    rules: Vec<Arc<Rule>>,
}

impl Table {
    /// `place_of` finds a key in the file. There is none for a channel made at run time.
    pub(super) fn new(
        channel: &Channel,
        settings: ChannelSettings,
        directory: &Directory,
        place_of: Option<&dyn Fn(&str) -> String>,
    ) -> Self {
        let set_on = |key: &str| Setting {
            channel: channel.clone(),
            place: place_of.map(|place_of| place_of(key)),
        };
        let rule = |(key, written): (Key, &Vec<String>)| Rule {
            key,
            set_on: set_on(key.name()),
            list: List::of(written, directory),
        };
        Self {
            depth: channel.depth(),
            is_in_file: place_of.is_some(),
            secure: settings.secure.then(|| set_on("secure")),
            retain: settings.retain().unwrap_or_default(),
            folded_title: settings.title.as_deref().map(fold),
            rules: settings.lists().map(rule).map(Arc::new).collect(),
            settings,
        }
    }

    pub(super) fn rules(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.rules.iter()
    }

    pub(super) fn chooses_readers(&self) -> bool {
        let has_subscribe = self.rule(Key::Subscribe).is_some()
            && (self.is_in_file || self.settings.narrows_readers());
        has_subscribe || self.rule(Key::SubscribeTree).is_some()
    }

    pub(super) fn rule(&self, key: Key) -> Option<&Arc<Rule>> {
        self.rules.iter().find(|rule| rule.key == key)
    }
}
