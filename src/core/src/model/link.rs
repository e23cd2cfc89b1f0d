//! The operator's standing ties between channels and things elsewhere.

use std::fmt;

use std::path::{Path, PathBuf};

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::abilities::Abilities;
use super::channel::{Channel, ChannelError};
use super::digest::Digest;
use super::filter::Filter;
use super::flood_control::FloodControl;
use super::setting::Name;
use super::templates::LinkTemplates;

pub(super) const PLACEHOLDER: &str = "{channel}";
pub(super) const ANY: &str = "*";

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

/// Names a leg, also across restarts.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LegId(pub(super) Arc<str>);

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
    pub(crate) remote_file: Option<PathBuf>,
    /// It is set for a plain webhook.
    pub(crate) webhook: Option<Abilities>,
    pub(crate) templates: LinkTemplates,
    pub(crate) flood_control: Option<Box<FloodControl>>,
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

    /// The file that holds a plain webhook's URL, if `remote` does not.
    pub fn remote_file(&self) -> Option<&Path> {
        self.remote_file.as_deref()
    }

    /// The remote as administrators see it.
    pub(crate) fn shown_remote(&self) -> String {
        match self.webhook {
            Some(_) => self.remote_without_secrets(),
            None => self.remote(Channel::to_string),
        }
    }

    /// The remote as it is shown in logs, and to all but administrators. The path or the query of a
    /// URL is often a key.
    pub(crate) fn remote_without_secrets(&self) -> String {
        if let Some(file) = &self.remote_file {
            return format!("the URL in {}", file.display());
        }
        let remote = self.remote(Channel::to_string);
        let Some((scheme, rest)) = remote.split_once("://") else {
            return remote;
        };
        match rest.split_once(['/', '?', '#', '\\']) {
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
