//! Who may do what on which channel.

mod list;

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use serde::Deserialize;

use self::list::{Entry, Known, List};
use crate::{Caller, Channel, Directory, Name, SettingError};

const DEFAULT_RETAIN: Duration = Duration::from_secs(7 * 24 * 3600);

/// A `[channel."PATH"]` table.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ChannelSettings {
    publish: Option<Vec<String>>,
    subscribe: Option<Vec<String>>,
    retain: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Action {
    Publish,
    Subscribe,
}

impl Action {
    fn key(self) -> &'static str {
        match self {
            Self::Publish => "publish",
            Self::Subscribe => "subscribe",
        }
    }
}

/// The keys that one channel sets. The others are inherited.
#[derive(Debug)]
struct Table {
    channel: Channel,
    publish: Option<List>,
    subscribe: Option<List>,
    retain: Option<Duration>,
}

impl Table {
    fn list(&self, action: Action) -> Option<&List> {
        match action {
            Action::Publish => self.publish.as_ref(),
            Action::Subscribe => self.subscribe.as_ref(),
        }
    }
}

/// The answer of the rules. Its `Display` is the reason.
#[derive(Debug)]
pub(crate) struct Decision<'a> {
    action: Action,
    set_on: Option<&'a Channel>,
    entry: Option<&'a Entry>,
}

impl Decision<'_> {
    pub(crate) fn allows(&self) -> bool {
        self.entry.is_some_and(|entry| !entry.denies)
    }
}

impl fmt::Display for Decision<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = self.action.key();
        match (self.set_on, self.entry) {
            (None, _) => write!(f, "no `{key}` rule covers this channel"),
            (Some(channel), None) => write!(f, "the `{key}` rule of {channel:?} does not list this caller"),
            (Some(channel), Some(entry)) => write!(f, "the `{key}` rule of {channel:?} lists `{entry}`"),
        }
    }
}

/// The rules of all channels. What none of them allows is denied.
#[derive(Debug, Default)]
pub struct Rules {
    tables: HashMap<String, Table>,
}

impl Rules {
    pub fn add(
        &mut self,
        channel: Channel,
        settings: ChannelSettings,
        directory: &Directory,
        links: &[Name],
    ) -> Result<(), SettingError> {
        let known = Known { directory, links };
        let list = |key: &str, written: Option<Vec<String>>| {
            let list = written.map(|written| List::parse(&written, &known));
            list.transpose().map_err(|why| SettingError::new(key, why))
        };
        let table = Table {
            publish: list("publish", settings.publish)?,
            subscribe: list("subscribe", settings.subscribe)?,
            retain: settings.retain.as_deref().map(parse_retain).transpose()?,
            channel,
        };
        self.tables.insert(table.channel.key().to_owned(), table);
        Ok(())
    }

    pub(crate) fn decide(&self, caller: &Caller, action: Action, channel: &Channel) -> Decision<'_> {
        let rule = self.above(channel).find_map(|table| Some((&table.channel, table.list(action)?)));
        Decision {
            action,
            set_on: rule.map(|(set_on, _)| set_on),
            entry: rule.and_then(|(_, list)| list.deciding(caller)),
        }
    }

    /// Whether a link to `linked` takes what is said on `channel` below it. It does not where a
    /// channel in between chooses its own readers.
    pub(crate) fn rises_to_link(&self, channel: &Channel, linked: &Channel) -> bool {
        linked.contains(channel)
            && (self.above(channel).take_while(|table| !table.channel.contains(linked)))
                .all(|table| table.subscribe.is_none())
    }

    pub(crate) fn retain(&self, channel: &Channel) -> Duration {
        self.above(channel).find_map(|table| table.retain).unwrap_or(DEFAULT_RETAIN)
    }

    /// Every time for which some channel keeps its events.
    pub(crate) fn retain_times(&self) -> impl Iterator<Item = Duration> {
        let set = self.tables.values().filter_map(|table| table.retain);
        set.chain([self.retain(&Channel::root())])
    }

    /// The tables of a channel and its ancestors, nearest first.
    fn above<'a>(&'a self, channel: &Channel) -> impl Iterator<Item = &'a Table> {
        channel.lineage().filter_map(|key| self.tables.get(key))
    }
}

fn parse_retain(written: &str) -> Result<Duration, SettingError> {
    match humantime::parse_duration(written) {
        Ok(time) if time >= Duration::from_secs(1) => Ok(time),
        _ => Err(SettingError::new(
            "retain",
            format!("{written:?} is not a time of a second or more; write it as \"7d\" or \"12h\""),
        )),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::Proof;
    use crate::identity::tests::{directory, identify};

    fn rules(tables: &str) -> Result<Rules, SettingError> {
        let mut rules = Rules::default();
        for (channel, table) in toml::from_str::<BTreeMap<String, ChannelSettings>>(tables).unwrap() {
            rules.add(channel.parse().unwrap(), table, &directory(), &["rooms".parse().unwrap()])?;
        }
        Ok(rules)
    }

    fn may_publish(list: &str, caller: &Caller) -> bool {
        let rules = rules(&format!("'/'.publish = {list}")).unwrap();
        rules.decide(caller, Action::Publish, &"a/b".parse().unwrap()).allows()
    }

    #[test]
    fn each_form_lists_whom_it_says() {
        let by_link = |caller| Caller { link: Some("rooms".parse().unwrap()), ..caller };
        let callers = [
            identify("realm:frank@EXAMPLE.ORG", Proof::Checked),
            by_link(identify("realm:frank@EXAMPLE.ORG", Proof::None)),
            identify("chat:eve@other.example", Proof::Checked).calling_from([192, 0, 2, 7].into()),
        ];
        for (list, expected) in [
            ("[]", [false, false, false]),
            ("['anyone']", [true, true, true]),
            ("['Authenticated']", [true, false, false]),
            ("['frank']", [true, false, false]),
            ("['group:OPS']", [true, false, false]),
            ("['chat:*@Elsewhere.example']", [true, false, false]),
            ("['chat:*']", [true, false, true]),
            ("['net:192.0.2.0/24']", [false, false, true]),
            ("['link:rooms']", [false, true, false]),
            ("['link:*']", [false, true, false]),
            ("['anyone', '!frank']", [false, true, true]),
            ("['!link:*', 'anyone']", [true, false, true]),
        ] {
            assert_eq!(callers.each_ref().map(|caller| may_publish(list, caller)), expected, "{list}");
        }
    }

    #[test]
    fn each_key_comes_from_the_nearest_channel_that_sets_it() {
        let rules = rules("'/' = {publish = ['anyone'], retain = '1h'}\n'A' = {publish = ['frank']}").unwrap();
        let alice = identify("realm:alice@EXAMPLE.ORG", Proof::Checked);
        let decide = |action, channel: &str| rules.decide(&alice, action, &channel.parse().unwrap());
        assert!(decide(Action::Publish, "ab").allows());
        assert_eq!(decide(Action::Publish, "a/b").to_string(), "the `publish` rule of \"A\" does not list this caller");
        assert!(!decide(Action::Subscribe, "ab").allows());
        assert_eq!(rules.retain(&"a/b".parse().unwrap()), Duration::from_secs(3600));
    }

    #[test]
    fn a_link_leaves_out_children_that_choose_their_readers() {
        let rules = rules("a.subscribe = []\n'a/b'.subscribe = ['anyone']").unwrap();
        let rises = |from: &str, to: &str| rules.rises_to_link(&from.parse().unwrap(), &to.parse().unwrap());
        assert!(rises("a", "a") && rises("a/c", "a") && rises("a/b/c", "a/b"));
        assert!(!rises("a/B", "a") && !rises("a/b/c", "a") && !rises("b", "a"));
    }

    #[test]
    fn an_entry_that_could_never_match_is_refused() {
        for (entry, cause) in [
            ("group:nobody", "nobody is in the group"),
            ("link:other", "there is no [link.other]"),
            ("net:10.0.0.0/33", "is not a network"),
            ("!Mallory", "lower case"),
            ("alice@example.org", "bare name"),
            ("realm:alice", "can match no address"),
            ("realm:*@example.org", "write EXAMPLE.ORG"),
            ("grup:*", "no known scheme"),
        ] {
            let error = rules(&format!("a.publish = ['{entry}']")).unwrap_err();
            assert!(error.message.contains(cause), "{entry}: {error}");
        }
    }
}
