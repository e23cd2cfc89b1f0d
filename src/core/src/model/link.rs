//! The operator's standing ties between channels and things elsewhere.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::channel::{Channel, ChannelError};
use super::digest::Digest;
use super::filter::Filter;
use super::setting::{Name, SettingError};

const PLACEHOLDER: &str = "{channel}";
const ANY: &str = "*";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    In,
    Out,
    #[default]
    Both,
}

impl Direction {
    pub fn takes_in(self) -> bool {
        self != Self::Out
    }

    pub(crate) fn sends_out(self) -> bool {
        self != Self::In
    }
}

/// An entry of a link's `channels`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum LinkedChannel {
    Any,
    Named(Channel),
}

impl FromStr for LinkedChannel {
    type Err = ChannelError;

    /// The channel that is called `*` is written `%2A`.
    fn from_str(written: &str) -> Result<Self, ChannelError> {
        if written.trim_matches('/') == ANY {
            return Ok(Self::Any);
        }
        written.parse().map(Self::Named)
    }
}

impl fmt::Display for LinkedChannel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str(ANY),
            Self::Named(channel) => channel.fmt(f),
        }
    }
}

crate::serde_as_text!(LinkedChannel);

/// The keys that every `[link.NAME]` table has.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct LinkSettings {
    adapter: Name,
    /// On a `zephyr-client`, `*` stands for any class that somebody here is subscribed to.
    channels: Vec<LinkedChannel>,
    remote: String,
    direction: Option<Direction>,
    #[serde(default)]
    filter: Filter,
    /// Lets a narrow channel's events go to a room or node that others can read.
    #[serde(default)]
    wider_audience: bool,
}

impl LinkSettings {
    /// Any other key in the table is the adapter's.
    pub const KEYS: [&str; 6] = [
        "adapter",
        "channels",
        "remote",
        "direction",
        "filter",
        "wider_audience",
    ];

    #[must_use]
    pub fn usually(self, direction: Direction) -> Self {
        Self {
            direction: self.direction.or(Some(direction)),
            ..self
        }
    }

    /// Whether `channels` has `*`.
    pub fn is_on_demand(&self) -> bool {
        self.channels.contains(&LinkedChannel::Any)
    }

    /// One leg for each remote that the link names, and one for `*`.
    pub fn into_legs(self, link: &Name) -> Result<Vec<Arc<Leg>>, SettingError> {
        let refuse = |why: String| Err(SettingError::new("channels", why));
        if self.channels.is_empty() {
            return refuse("this is empty; list the channels to link".into());
        }
        let mut listed = std::collections::HashSet::new();
        let repeated = self
            .channels
            .iter()
            .find(|channel| !listed.insert(*channel));
        if let Some(twice) = repeated {
            return refuse(format!(
                "\"{twice}\" is listed twice (case does not matter); remove one"
            ));
        }
        let leg = |id: String, base: Channel, channels: Vec<Channel>| Leg {
            id: LegId(id.into()),
            link: link.clone(),
            adapter: self.adapter.clone(),
            remote: self.remote.clone(),
            direction: self.direction.unwrap_or_default(),
            filter: self.filter.clone(),
            wider_audience: self.wider_audience,
            base,
            channels,
            is_on_demand: false,
        };
        let mut channels = Vec::new();
        let mut legs = Vec::new();
        for entry in &self.channels {
            match entry {
                LinkedChannel::Named(channel) => channels.push(channel.clone()),
                LinkedChannel::Any if self.remote == PLACEHOLDER => legs.push(Arc::new(Leg {
                    is_on_demand: true,
                    ..leg(
                        format!("{link}/any"),
                        Channel::root(),
                        vec![Channel::root()],
                    )
                })),
                LinkedChannel::Any => {
                    return refuse(format!(
                        "\"*\" takes each class under its own name, and so needs remote = \"{PLACEHOLDER}\"; \
                         for another remote, list the channels"
                    ));
                }
            }
        }
        if !self.remote.contains(PLACEHOLDER) {
            let common = channels
                .iter()
                .cloned()
                .reduce(|a, b| a.common_ancestor(&b));
            let whole = leg(link.to_string(), common.unwrap_or_default(), channels);
            return Ok(vec![Arc::new(whole)]);
        }
        if channels.iter().any(Channel::is_root) {
            return refuse(format!(
                "\"/\" has no name to put in place of {PLACEHOLDER}; list channels"
            ));
        }
        let named = |channel: &Channel| {
            let digest = Digest::of(&[channel.key().as_bytes()]);
            let id = format!("{link}/{:016x}", digest.short());
            Arc::new(leg(id, channel.clone(), vec![channel.clone()]))
        };
        legs.extend(channels.iter().map(named));
        Ok(legs)
    }
}

/// Names a leg, also across restarts.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LegId(Arc<str>);

impl fmt::Display for LegId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The part of a link that goes to one remote: one class, room or node.
///
/// Each leg has its own cursor, so a remote that is stuck delays no other.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Leg {
    pub(crate) id: LegId,
    pub(crate) link: Name,
    pub(crate) adapter: Name,
    pub(crate) remote: String,
    pub(crate) direction: Direction,
    pub(crate) filter: Filter,
    pub(crate) wider_audience: bool,
    /// The channel that the remote stands for. The rest of an event's path travels with it.
    pub(crate) base: Channel,
    pub(crate) channels: Vec<Channel>,
    pub(crate) is_on_demand: bool,
}

impl Leg {
    /// The names of the links that `legs` belong to, given that those of one link stand together.
    pub(crate) fn links_of(legs: &[Arc<Self>]) -> Vec<Name> {
        let mut links: Vec<Name> = legs.iter().map(|leg| leg.link.clone()).collect();
        links.dedup();
        links
    }

    pub fn id(&self) -> &LegId {
        &self.id
    }

    pub fn base(&self) -> &Channel {
        &self.base
    }

    pub fn channels(&self) -> &[Channel] {
        &self.channels
    }

    /// Whether it stands for `*`. Its base is then the root, so each path starts with the name of a class.
    pub fn is_on_demand(&self) -> bool {
        self.is_on_demand
    }

    pub fn direction(&self) -> Direction {
        self.direction
    }

    /// The link's `remote`, with the channel spelled as the adapter's addresses need it.
    pub fn remote(&self, spell: impl FnOnce(&Channel) -> String) -> String {
        if self.is_on_demand {
            return ANY.into();
        }
        self.remote.replace(PLACEHOLDER, &spell(&self.base))
    }

    /// The remote as it is shown in logs, and to all but administrators. The path or the query of a
    /// URL is often a key.
    pub(crate) fn remote_without_secrets(&self) -> String {
        let remote = self.remote(Channel::to_string);
        let Some((scheme, rest)) = remote.split_once("://") else {
            return remote;
        };
        match rest.split_once(['/', '?']) {
            Some((host, path)) if !path.is_empty() => format!("{scheme}://{host}/…"),
            _ => remote,
        }
    }

    /// The deepest of its channels that holds `channel`.
    pub(crate) fn nearest_above(&self, channel: &Channel) -> Option<&Channel> {
        self.channels
            .iter()
            .filter(|linked| linked.contains(channel))
            .max()
    }

    /// Where something lands that came in with `path`. A path that names none of the link's
    /// channels is taken to be below the first.
    pub(crate) fn channel_for(&self, path: &Channel) -> Result<Channel, ChannelError> {
        let named = self.base.join(path)?;
        match self.channels.first() {
            Some(first) if !self.channels.iter().any(|linked| linked.contains(&named)) => {
                first.join(path)
            }
            _ => Ok(named),
        }
    }

    /// Makes a digest that is the same on gateways that keep the same records for their links.
    pub(crate) fn fingerprint_of(legs: &[Arc<Self>]) -> Digest {
        let mut parts: Vec<&[u8]> = Vec::new();
        for leg in legs {
            let direction: &[u8] = match leg.direction {
                Direction::In => b"in",
                Direction::Out => b"out",
                Direction::Both => b"both",
            };
            parts.extend([leg.id.0.as_bytes(), leg.remote.as_bytes(), direction]);
        }
        Digest::of(&parts)
    }
}

impl fmt::Display for Leg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.link, self.remote_without_secrets())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn legs(channels: &str, remote: &str) -> Result<Vec<Arc<Leg>>, SettingError> {
        let table = format!("adapter = 'a'\nchannels = {channels}\nremote = '{remote}'");
        toml::from_str::<LinkSettings>(&table)
            .unwrap()
            .into_legs(&"l".parse().unwrap())
    }

    #[test]
    fn a_placeholder_makes_a_leg_for_each_channel() {
        let remotes: Vec<_> = legs("['help', 'a/b']", "to:{channel}")
            .unwrap()
            .iter()
            .map(|leg| leg.to_string())
            .collect();
        assert_eq!(remotes, ["l (to:help)", "l (to:a/b)"]);
    }

    #[test]
    fn a_leg_keeps_its_id_when_the_list_is_respelled_or_reordered() {
        assert_eq!(
            legs("['a', 'Help']", "{channel}").unwrap()[1].id,
            legs("['help']", "{channel}").unwrap()[0].id
        );
    }

    #[test]
    fn what_comes_from_a_shared_remote_stays_inside_the_link() {
        let leg = &legs("['it/help', 'it/ops']", "one").unwrap()[0];
        let lands = |path: &str| leg.channel_for(&path.parse().unwrap()).unwrap().to_string();
        assert_eq!(
            [lands("ops/disk"), lands("/"), lands("payroll")],
            ["it/ops/disk", "it/help", "it/help/payroll"]
        );
    }

    #[test]
    fn lists_that_make_no_sense_are_refused() {
        for channels in ["[]", "['a', 'A']", "['/']"] {
            assert_eq!(legs(channels, "{channel}").unwrap_err().key, "channels");
        }
    }
}
