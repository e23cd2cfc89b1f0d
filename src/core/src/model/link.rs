//! The operator's standing ties between channels and things elsewhere.

use std::fmt;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::abilities::Abilities;
use super::channel::{Channel, ChannelError};
use super::digest::Digest;
use super::filter::Filter;
use super::flood_control::{FloodControl, Interval, Rate};
use super::setting::{Name, SettingError};
use super::templates::LinkTemplates;

const PLACEHOLDER: &str = "{channel}";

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

/// The keys that every `[link.NAME]` table has.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct LinkSettings {
    adapter: Name,
    channels: Vec<Channel>,
    #[serde(default)]
    remote: String,
    /// A file that holds the URL of a plain webhook, in place of `remote`.
    remote_file: Option<PathBuf>,
    direction: Option<Direction>,
    #[serde(default)]
    filter: Filter,
    /// Lets a narrow channel's events go to a room or node that others can read.
    #[serde(default)]
    wider_audience: bool,
    /// Writes each message's text, in the language of minijinja.
    template: Option<String>,
    subject_template: Option<String>,
    /// A longer text is cut, and ends in a link to the message.
    max_lines: Option<NonZeroU32>,
    /// For so long after a message, such as "5m", its repeats are only counted.
    collapse_repeats: Option<Interval>,
    /// The most messages in a time, such as "10/1m".
    rate: Option<Rate>,
    /// The messages that pass `rate` all the same.
    urgent: Option<Filter>,
    #[serde(skip)]
    webhook: Option<Abilities>,
}

impl LinkSettings {
    /// Any other key in the table is the adapter's.
    pub const KEYS: [&str; 13] = [
        "adapter",
        "channels",
        "remote",
        "direction",
        "filter",
        "wider_audience",
        "remote_file",
        "template",
        "subject_template",
        "max_lines",
        "collapse_repeats",
        "rate",
        "urgent",
    ];

    #[must_use]
    pub fn usually(self, direction: Direction) -> Self {
        Self {
            direction: self.direction.or(Some(direction)),
            ..self
        }
    }

    /// Makes it a plain webhook, if that has any abilities. Such a link only sends, and its URL is a secret.
    #[must_use]
    pub fn as_webhook(self, webhook: Option<Abilities>) -> Self {
        let direction = self.direction.or(webhook.map(|_| Direction::Out));
        Self {
            direction,
            webhook,
            ..self
        }
    }

    fn check(&self) -> Result<(), SettingError> {
        let is_webhook = self.webhook.is_some();
        let (key, why) = match (self.remote.is_empty(), &self.remote_file) {
            (_, Some(_)) if !is_webhook => (
                "remote_file",
                "only a plain webhook has this; set `format` on a queue adapter's link, or use `remote`",
            ),
            (false, Some(_)) => ("remote_file", "set `remote` or `remote_file`, not both"),
            (true, None) => ("remote", "this is missing; name the place to link to"),
            _ if is_webhook && self.direction != Some(Direction::Out) => {
                ("direction", "a plain webhook only sends; remove this")
            }
            _ => return Ok(()),
        };
        Err(SettingError::new(key, why))
    }

    fn flood_control(&self) -> Result<Option<Box<FloodControl>>, SettingError> {
        let control = FloodControl {
            max_lines: self.max_lines,
            collapse_repeats: self.collapse_repeats,
            rate: self.rate,
            urgent: self.urgent.clone(),
        };
        control.check()?;
        Ok(control.boxed())
    }

    /// One leg for each remote that the link names.
    pub fn into_legs(self, link: &Name) -> Result<Vec<Arc<Leg>>, SettingError> {
        self.check()?;
        let templates =
            LinkTemplates::new(self.template.as_deref(), self.subject_template.as_deref())?;
        let flood_control = self.flood_control()?;
        let refuse = |why: String| Err(SettingError::new("channels", why));
        let channels = self.channels.iter().cloned();
        let Some(common) = channels.reduce(|a, b| a.common_ancestor(&b)) else {
            return refuse("this is empty; list the channels to link".into());
        };
        let mut listed = std::collections::HashSet::new();
        let repeated = self
            .channels
            .iter()
            .find(|channel| !listed.insert(*channel));
        if let Some(twice) = repeated {
            return refuse(format!(
                "{twice:?} is listed twice (case does not matter); remove one"
            ));
        }
        let leg = |id: String, base: Channel, channels: Vec<Channel>| {
            Arc::new(Leg {
                id: LegId(id.into()),
                link: link.clone(),
                adapter: self.adapter.clone(),
                remote: self.remote.clone(),
                direction: self.direction.unwrap_or_default(),
                filter: self.filter.clone(),
                wider_audience: self.wider_audience,
                remote_file: self.remote_file.clone(),
                webhook: self.webhook,
                templates: templates.clone(),
                flood_control: flood_control.clone(),
                base,
                channels,
            })
        };
        if !self.remote.contains(PLACEHOLDER) {
            return Ok(vec![leg(link.to_string(), common, self.channels.clone())]);
        }
        if self.channels.iter().any(Channel::is_root) {
            return refuse(format!(
                "\"/\" has no name to put in place of {PLACEHOLDER}; list channels"
            ));
        }
        let named = |channel: &Channel| {
            let digest = Digest::of(&[channel.key().as_bytes()]);
            let id = format!("{link}/{:016x}", digest.short());
            leg(id, channel.clone(), vec![channel.clone()])
        };
        Ok(self.channels.iter().map(named).collect())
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
    pub(crate) remote_file: Option<PathBuf>,
    /// It is set for a plain webhook.
    pub(crate) webhook: Option<Abilities>,
    pub(crate) templates: LinkTemplates,
    pub(crate) flood_control: Option<Box<FloodControl>>,
    /// The channel that the remote stands for. The rest of an event's path travels with it.
    pub(crate) base: Channel,
    pub(crate) channels: Vec<Channel>,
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

    pub fn direction(&self) -> Direction {
        self.direction
    }

    /// The link's `remote`, with the channel spelled as the adapter's addresses need it.
    pub fn remote(&self, spell: impl FnOnce(&Channel) -> String) -> String {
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
