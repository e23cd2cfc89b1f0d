//! Who may read a channel, for a place elsewhere that must admit the same people.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::sync::Arc;

use super::Rules;
use super::decision::Action;
use super::list::ListEntry;
use super::table::{Key, Rule};
use crate::model::{Address, Channel, Depth, Event, Leg, ParseError, Party};
use crate::policy::directory::{Caller, Directory, DisabledCause};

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
    type Err = ParseError;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        let all = [Self::Open, Self::Restricted, Self::Secure, Self::Deleted];
        all.into_iter()
            .find(|privacy| privacy.as_str() == written)
            .ok_or(ParseError::Privacy)
    }
}

/// Whom a linked place, such as a room, must admit and keep out, by their addresses in its
/// protocol.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Readership {
    /// Only `members` may be let in, since a linked channel is not [`Privacy::Open`].
    pub is_narrow: bool,
    /// Whether events must be held while the place is open to others, since those of a channel that
    /// is not open go there.
    pub holds_while_open: bool,
    /// Whether all of the place's links say `wider_audience`.
    pub accepts_wider_audience: bool,
    /// The secure channels whose events go there.
    pub gates: BTreeSet<Channel>,
    /// Those whom the rules or grants name, and who may read all of the channels.
    pub members: BTreeSet<Address>,
    /// Those whom a `!` keeps out of any, and those whom an administrator has disabled.
    /// One with no local part stands for its whole domain.
    pub outcasts: BTreeSet<Address>,
    /// The entries that stand for people who cannot be listed.
    pub unlistable: BTreeSet<String>,
}

/// Whether strangers can find a place without knowing its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Discovery {
    Hidden,
    /// An unlisted channel's name protects nothing there, so the channel counts as narrow.
    Listed,
}

impl Rules {
    pub(crate) fn privacy(
        &self,
        channel: &Channel,
        depth: Depth,
        directory: &Directory,
    ) -> Privacy {
        let may_read = |caller: &Caller| {
            self.decide(caller, Action::Subscribe(depth), channel)
                .allows()
        };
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

    /// Works out the readership of the one place that `legs` go to. A link carries whole trees, so
    /// its readers are those who may read those trees.
    pub(crate) fn readership(
        &self,
        legs: &[Arc<Leg>],
        scheme: &str,
        discovery: Discovery,
        directory: &Directory,
    ) -> Readership {
        let is_narrow = |channel: &Channel| {
            self.privacy(channel, Depth::Tree, directory) != Privacy::Open
                || (discovery == Discovery::Listed
                    && self.unlisted_name(channel, &Channel::root()).is_some())
        };
        let channels = legs
            .iter()
            .filter(|leg| leg.direction.sends_out())
            .flat_map(|leg| &leg.channels);
        let gates = channels
            .flat_map(|channel| self.gates(channel))
            .map(|gate| gate.channel.clone())
            .collect();
        let closing: Vec<&Arc<Leg>> = legs
            .iter()
            .filter(|leg| !leg.wider_audience && leg.channels.iter().any(is_narrow))
            .collect();
        let mut readership = Readership {
            is_narrow: !closing.is_empty(),
            holds_while_open: closing.iter().any(|leg| leg.direction.sends_out()),
            accepts_wider_audience: legs.iter().all(|leg| leg.wider_audience),
            gates,
            ..Readership::default()
        };

        // A link that accepts a wider audience has no say in who is let into a place that another
        // link closes.
        let deciding = if closing.is_empty() {
            legs.iter().collect()
        } else {
            closing
        };
        let deciding: Vec<&Channel> = deciding.into_iter().flat_map(|leg| &leg.channels).collect();
        for channel in &deciding {
            let candidates = self.possible_readers(channel, directory, &mut readership.unlistable);
            for party in &candidates {
                let caller = directory.caller_for(party);
                let reads_all = deciding
                    .iter()
                    .all(|channel| self.reads_tree(&caller, channel));
                if reads_all {
                    readership.members.extend(addresses_in(scheme, caller));
                }
            }
        }
        if !readership.is_narrow {
            readership.unlistable.clear();
        }
        for channel in legs.iter().flat_map(|leg| &leg.channels) {
            self.add_outcasts(channel, scheme, directory, &mut readership);
        }
        // One who has merely left is a stranger, whom an open place admits like any other.
        for disabled in directory
            .all_disabled()
            .filter(|it| it.cause == DisabledCause::ByHand)
        {
            let addresses = addresses_in(scheme, directory.member(&disabled.principal));
            readership
                .outcasts
                .extend(addresses.filter(|_| !readership.is_narrow));
        }
        readership
            .members
            .retain(|member| !readership.outcasts.contains(member));
        readership
    }

    /// Those whom a channel's lists and grants name. The entries that admit others go into
    /// `unlistable`.
    fn possible_readers(
        &self,
        channel: &Channel,
        directory: &Directory,
        unlistable: &mut BTreeSet<String>,
    ) -> BTreeSet<Party> {
        let mut parties: BTreeSet<Party> = self
            .gates(channel)
            .flat_map(|gate| self.grants.on(&gate.channel))
            .cloned()
            .collect();
        let is_secure = self.gates(channel).next().is_some();
        for (rule, entry) in self.reader_entries(channel) {
            if entry.denies {
                continue;
            }
            // On a secure channel `subscribe` only says who may apply. Elsewhere a site-wide entry
            // narrows nothing.
            let admits_by_itself =
                rule.key == Key::Owners || !(is_secure || entry.is_site_wide(directory));
            match entry.parties(directory) {
                Some(named) => parties.extend(named),
                None if admits_by_itself => {
                    unlistable.insert(entry.to_string());
                }
                None => {}
            }
        }
        parties
    }

    fn add_outcasts(
        &self,
        channel: &Channel,
        scheme: &str,
        directory: &Directory,
        readership: &mut Readership,
    ) {
        let denials = self
            .reader_entries(channel)
            .filter(|(rule, entry)| entry.denies && rule.key != Key::Owners);
        // An owner reads in spite of a denial, so the rules are asked about each party.
        let addresses_if_denied = |party: &Party| {
            let caller = directory.caller_for(party);
            if self.reads_tree(&caller, channel) {
                Vec::new()
            } else {
                addresses_in(scheme, caller).collect()
            }
        };
        for (_, entry) in denials {
            if let Some(parties) = entry.parties(directory) {
                for party in &parties {
                    readership.outcasts.extend(addresses_if_denied(party));
                }
            } else if let Some(domain) = entry.whole_domain()
                && domain.scheme() == scheme
            {
                readership.outcasts.insert(domain);
            } else if !readership.is_narrow {
                for member in directory.known().map(Party::Member) {
                    readership.outcasts.extend(addresses_if_denied(&member));
                }
                readership.unlistable.insert(entry.to_string());
            }
        }
    }

    fn reads_tree(&self, caller: &Caller, channel: &Channel) -> bool {
        self.decide(caller, Action::Subscribe(Depth::Tree), channel)
            .allows()
    }

    /// Whether an event was written behind a gate that has been opened since.
    pub(crate) fn has_lost_a_gate(&self, event: &Event) -> bool {
        event
            .metadata
            .secure_depths
            .iter()
            .any(|depth| !self.is_secure(&event.channel.truncated(*depth)))
    }

    /// Those whom a channel's own lists name one by one, and those who hold a grant for it.
    pub(crate) fn named_on(&self, channel: &Channel, directory: &Directory) -> BTreeSet<Party> {
        let own = self
            .reader_entries(channel)
            .filter(|(rule, entry)| rule.set_on.channel == *channel && !entry.denies);
        let named = own
            .filter_map(|(_, entry)| entry.parties(directory))
            .flatten();
        named.chain(self.grants.on(channel).cloned()).collect()
    }

    /// The entries of every list that has a say in who reads a channel.
    fn reader_entries<'a>(
        &'a self,
        channel: &'a Channel,
    ) -> impl Iterator<Item = (&'a Rule, &'a ListEntry)> {
        let keys = [Key::Subscribe, Key::SubscribeTree, Key::Owners];
        let rules = keys.into_iter().flat_map(|key| self.chain(key, channel));
        rules.flat_map(|rule| rule.list.entries().map(move |entry| (&**rule, entry)))
    }
}

fn addresses_in(scheme: &str, caller: Caller) -> impl Iterator<Item = Address> {
    caller
        .addresses
        .into_iter()
        .filter(move |address| address.scheme() == scheme)
}
