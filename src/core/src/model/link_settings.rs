//! The table `[link.NAME]`, and the legs that it comes to.

use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::abilities::Abilities;
use super::channel::{Channel, ChannelError};
use super::digest::Digest;
use super::filter::Filter;
use super::flood_control::{FloodControl, Rate};
use super::interval::Interval;
use super::link::{ANY, Direction, Leg, LegId, PLACEHOLDER};
use super::setting::{Name, SettingError};
use super::templates::LinkTemplates;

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
            (_, Some(file)) if file.to_string_lossy().contains("://") => {
                ("remote_file", "this names a file; give a URL as `remote`")
            }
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

    /// Whether `channels` has `*`.
    pub fn is_on_demand(&self) -> bool {
        self.channels.contains(&LinkedChannel::Any)
    }

    /// One leg for each remote that the link names, and one for `*`.
    pub fn into_legs(self, link: &Name) -> Result<Vec<Arc<Leg>>, SettingError> {
        self.check()?;
        let templates =
            LinkTemplates::new(self.template.as_deref(), self.subject_template.as_deref())?;
        let flood_control = self.flood_control()?;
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
            remote_file: self.remote_file.clone(),
            webhook: self.webhook,
            templates: templates.clone(),
            flood_control: flood_control.clone(),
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
