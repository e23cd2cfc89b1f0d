//! Who may read a channel, for a place elsewhere that must admit the same people.

use std::collections::BTreeSet;
use std::str::FromStr;

use super::list::Entry;
use super::table::{Key, Rule};
use super::{Action, Rules};
use crate::{Address, Caller, Channel, Depth, Directory, Party};

/// How far a channel's readers are limited. Each is narrower than the one before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Privacy {
    /// All of the site's people may read it, other than those whom a `!` names.
    Open,
    Restricted,
    Secure,
    /// It was private and is deleted, so it takes no posts.
    Deleted,
}

impl Privacy {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Restricted => "restricted",
            Self::Secure => "secure",
            Self::Deleted => "deleted",
        }
    }
}

impl FromStr for Privacy {
    type Err = &'static str;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        let all = [Self::Open, Self::Restricted, Self::Secure, Self::Deleted];
        all.into_iter().find(|privacy| privacy.as_str() == written).ok_or("use open, restricted, secure or deleted")
    }
}

/// The readers of some channels, by their addresses in one protocol.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Readership {
    /// Some of the channels are not [`Privacy::Open`].
    pub is_narrow: bool,
    /// Those whom the rules or grants name, and who may read all of the channels.
    pub members: BTreeSet<Address>,
    /// Those whom a `!` keeps out of any. One with no local part stands for its whole domain.
    pub outcasts: BTreeSet<Address>,
    /// The entries that stand for people who cannot be listed.
    pub unlistable: BTreeSet<String>,
}

impl Rules {
    pub(crate) fn privacy(&self, channel: &Channel, depth: Depth, directory: &Directory) -> Privacy {
        let may_read = |caller: &Caller| self.decide(caller, Action::Subscribe(depth), channel).allows();
        if self.closed_name(channel).is_some() {
            Privacy::Deleted
        } else if self.gates(channel).next().is_some() {
            Privacy::Secure
        } else if directory.unnamed_members().iter().all(may_read) {
            Privacy::Open
        } else {
            Privacy::Restricted
        }
    }

    /// A link carries each channel's whole tree, so its readers are those who may read that.
    pub(crate) fn readership(&self, channels: &[&Channel], scheme: &str, directory: &Directory) -> Readership {
        let mut readership = Readership::default();
        let mut named: BTreeSet<Party> = BTreeSet::new();
        let mut denied: BTreeSet<Party> = BTreeSet::new();
        for channel in channels {
            let privacy = self.privacy(channel, Depth::Tree, directory);
            readership.is_narrow |= privacy != Privacy::Open;
            named.extend(self.gates(channel).flat_map(|gate| self.grants.on(&gate.channel)).cloned());
            for (rule, entry) in self.reader_entries(channel) {
                let decides_members =
                    privacy == Privacy::Restricted || (privacy == Privacy::Secure && rule.key == Key::Owners);
                let is_listed = match (entry.denies, entry.parties(directory)) {
                    (true, _) if rule.key == Key::Owners => true,
                    (true, Some(parties)) => {
                        denied.extend(parties);
                        true
                    }
                    (true, None) => match entry.whole_domain().filter(|domain| domain.scheme() == scheme) {
                        Some(domain) => {
                            readership.outcasts.insert(domain);
                            true
                        }
                        // A list of members keeps them out anyway.
                        None => privacy != Privacy::Open,
                    },
                    (false, Some(parties)) => {
                        named.extend(parties);
                        true
                    }
                    (false, None) => !decides_members || entry.is_site_wide(directory),
                };
                if !is_listed {
                    readership.unlistable.insert(entry.to_string());
                }
            }
        }

        let reads_all = |caller: &Caller| {
            channels.iter().all(|channel| self.decide(caller, Action::Subscribe(Depth::Tree), channel).allows())
        };
        let addresses = |caller: Caller| caller.addresses.into_iter().filter(|address| address.scheme() == scheme);
        let callers = |parties: BTreeSet<Party>| parties.into_iter().map(|party| directory.caller_for(&party));
        readership.members.extend(callers(named).filter(reads_all).flat_map(addresses));
        readership.outcasts.extend(callers(denied).filter(|caller| !reads_all(caller)).flat_map(addresses));
        readership
    }

    /// Those whom a channel's own lists name one by one, and those who hold a grant for it.
    pub(crate) fn named_on(&self, channel: &Channel, directory: &Directory) -> BTreeSet<Party> {
        let own = self.reader_entries(channel).filter(|(rule, entry)| rule.set_on.channel == *channel && !entry.denies);
        let named = own.filter_map(|(_, entry)| entry.parties(directory)).flatten();
        named.chain(self.grants.on(channel).cloned()).collect()
    }

    /// Those of every list that has a say in who reads a channel.
    fn reader_entries<'a>(&'a self, channel: &'a Channel) -> impl Iterator<Item = (&'a Rule, &'a Entry)> {
        let keys = [Key::Subscribe, Key::SubscribeTree, Key::Owners];
        let rules = keys.into_iter().flat_map(|key| self.chain(key, channel));
        rules.flat_map(|rule| rule.list.entries().map(move |entry| (&**rule, entry)))
    }
}
