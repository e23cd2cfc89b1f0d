//! The lists of who may do something.

use std::fmt;

use wildmatch::WildMatch;

use crate::model::{Address, GroupName, Name, Network, Party, PrincipalName};
use crate::policy::directory::{Assumption, Caller, Directory, Doubt};
use crate::policy::error::PolicyError;

pub(super) const ANYONE: &str = "anyone";
pub(super) const SUBSCRIBER: &str = "role:subscriber";

const MAX_ENTRIES: usize = 10_000;
const MAX_ENTRY_BYTES: usize = 512;

/// What the names in a list may refer to.
pub(crate) struct Known<'a> {
    pub(crate) directory: &'a Directory,
    pub(crate) links: &'a [Name],
    /// Whether a group that nobody defines may be named all the same.
    pub(crate) may_be_undefined: Box<dyn Fn(&GroupName) -> bool + 'a>,
}

#[derive(Debug, Clone)]
enum Who {
    Anyone,
    Authenticated,
    Principal(PrincipalName),
    Group(GroupName),
    Addresses(WildMatch),
    Network(Network),
    /// Whoever comes by the protocol of this scheme, perhaps only from one network.
    Via(&'static str, Option<Network>),
    AnyLink,
    Link(Name),
    Subscriber,
}

impl Who {
    /// The result does not depend on which groups and links there are, so a stored entry reads the
    /// same for good.
    fn parse(written: &str, directory: &Directory) -> Result<Self, PolicyError> {
        let Some((kind, value)) = written.split_once(':') else {
            return match written.to_ascii_lowercase().as_str() {
                ANYONE => Ok(Self::Anyone),
                "authenticated" => Ok(Self::Authenticated),
                _ => Ok(Self::Principal(PrincipalName::in_any_case(written)?)),
            };
        };
        match kind.to_ascii_lowercase().as_str() {
            _ if written.eq_ignore_ascii_case(SUBSCRIBER) => Ok(Self::Subscriber),
            "group" => Ok(Self::Group(value.parse()?)),
            "link" if value == "*" => Ok(Self::AnyLink),
            "link" => Ok(Self::Link(value.parse()?)),
            "net" => Ok(Self::Network(value.parse()?)),
            "via" => match value.split_once(':') {
                Some((scheme, network)) => {
                    let scheme = directory.scheme_named(scheme)?;
                    Ok(Self::Via(scheme, Some(network.parse()?)))
                }
                None => Ok(Self::Via(directory.scheme_named(value)?, None)),
            },
            _ if value.contains(['[', ']']) => Err(PolicyError::BadWildcard {
                written: written.into(),
            }),
            _ if !can_match_an_address(value) => Err(PolicyError::MatchesNothing {
                written: written.into(),
            }),
            _ => {
                let pattern = directory.spell_pattern(&written.parse()?)?;
                Ok(Self::Addresses(WildMatch::new(pattern.as_str())))
            }
        }
    }

    /// Refuses a new entry that is probably a typing mistake.
    fn check(&self, written: &str, known: &Known<'_>) -> Result<(), PolicyError> {
        match self {
            // Without a directory, a name with capitals is that of somebody from outside.
            Self::Principal(_) if known.directory.source().is_none() => {
                written.parse::<PrincipalName>()?;
                Ok(())
            }
            Self::Group(group)
                if known.directory.count_groups_called(group) == 0
                    && !(known.may_be_undefined)(group) =>
            {
                Err(PolicyError::EmptyGroup(group.clone()))
            }
            Self::Link(link) if !known.links.contains(link) => {
                Err(PolicyError::UnknownLinkInList(link.clone()))
            }
            Self::Addresses(pattern) => known.directory.check_case(&pattern.to_string().parse()?),
            _ => Ok(()),
        }
    }

    fn includes(&self, caller: &Caller) -> bool {
        let is_in = |network: &Network| {
            caller
                .network_address
                .is_some_and(|at| network.contains(at))
        };
        match self {
            Self::Anyone => true,
            Self::Authenticated => caller.is_authenticated,
            Self::Principal(name) => caller.principal() == Some(name),
            Self::Group(group) => caller.groups.contains(group),
            Self::Addresses(pattern) => caller
                .addresses
                .iter()
                .any(|address| pattern.matches(address.as_str())),
            Self::Network(network) => is_in(network),
            Self::Via(scheme, network) => {
                caller.via == Some(scheme) && network.as_ref().is_none_or(is_in)
            }
            Self::AnyLink => caller.link.is_some(),
            Self::Link(link) => caller.link.as_ref() == Some(link),
            Self::Subscriber => caller.is_subscriber,
        }
    }

    /// Whether it may stand for a caller whom it is not known to include.
    fn may_include(&self, doubt: &Doubt) -> bool {
        match (self, doubt) {
            (Self::Group(group), Doubt::Groups(doubtful)) => doubtful.contains(group),
            (_, Doubt::Groups(_)) => false,
            (Self::Authenticated | Self::Group(_), _)
            | (Self::Principal(_) | Self::Addresses(_), Doubt::Identity) => true,
            (Self::Addresses(pattern), Doubt::Entry { address_scheme }) => {
                pattern.to_string().starts_with(address_scheme)
            }
            _ => false,
        }
    }
}

fn can_match_an_address(pattern: &str) -> bool {
    pattern.contains(['@', '*'])
        && !pattern.contains(char::is_whitespace)
        && !pattern.starts_with('@')
        && !pattern.ends_with('@')
}

#[derive(Debug, Clone)]
pub(super) struct ListEntry {
    written: String,
    who: Who,
    pub(super) denies: bool,
}

impl ListEntry {
    fn parse(written: &str, directory: &Directory) -> Result<Self, PolicyError> {
        let written = written.trim();
        if written.len() > MAX_ENTRY_BYTES {
            return Err(PolicyError::EntryTooLong {
                most: MAX_ENTRY_BYTES,
            });
        }
        let denied = written.strip_prefix('!');
        let who = Who::parse(denied.unwrap_or(written).trim_start(), directory)?;
        if denied.is_some() && matches!(who, Who::Subscriber) {
            return Err(PolicyError::CannotDeny { entry: SUBSCRIBER });
        }
        Ok(Self {
            written: written.to_owned(),
            who,
            denies: denied.is_some(),
        })
    }

    fn applies_to(&self, caller: &Caller) -> bool {
        let counts_in_doubt = self.denies == (caller.assumption == Assumption::Worst);
        self.who.includes(caller) || (counts_in_doubt && self.who.may_include(&caller.doubt))
    }

    pub(super) fn group(&self) -> Option<&GroupName> {
        match &self.who {
            Who::Group(group) => Some(group),
            _ => None,
        }
    }

    /// The people whom it stands for, if they can be listed.
    pub(super) fn parties(&self, directory: &Directory) -> Option<Vec<Party>> {
        match &self.who {
            Who::Principal(name) => Some(vec![Party::Member(name.clone())]),
            Who::Group(group) => {
                let members = directory.members_of(group);
                Some(members.map(Party::Member).collect())
            }
            Who::Addresses(_) if self.written.contains(['*', '?']) => None,
            Who::Addresses(pattern) => {
                let address = pattern.to_string().parse().ok()?;
                let party = directory.holder_of(address).party();
                Some(party.into_iter().collect())
            }
            // These match what comes in, and no reader.
            Who::AnyLink | Who::Link(_) | Who::Subscriber => Some(Vec::new()),
            Who::Anyone | Who::Authenticated | Who::Network(_) | Who::Via(..) => None,
        }
    }

    /// Returns the address `SCHEME:DOMAIN` if the entry is `SCHEME:*@DOMAIN`.
    pub(super) fn whole_domain(&self) -> Option<Address> {
        let Who::Addresses(pattern) = &self.who else {
            return None;
        };
        let pattern: Address = pattern.to_string().parse().ok()?;
        let domain = pattern.name().strip_prefix("*@")?;
        if domain.contains(['*', '?']) {
            return None;
        }
        Some(Address::new(pattern.scheme(), domain))
    }

    pub(super) fn is_site_wide(&self, directory: &Directory) -> bool {
        directory
            .unnamed_members()
            .iter()
            .all(|member| self.who.includes(member))
    }
}

impl fmt::Display for ListEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

#[derive(Debug, Clone)]
pub(super) struct List(Vec<ListEntry>);

impl List {
    pub(super) fn check(written: &[String], known: &Known<'_>) -> Result<(), PolicyError> {
        if written.len() > MAX_ENTRIES {
            return Err(PolicyError::ListTooLong { most: MAX_ENTRIES });
        }
        for entry in written {
            let entry = ListEntry::parse(entry, known.directory)?;
            entry
                .who
                .check(entry.written.trim_start_matches('!').trim_start(), known)?;
        }
        Ok(())
    }

    pub(super) fn is_understood(written: &[String], directory: &Directory) -> bool {
        written
            .iter()
            .all(|written| ListEntry::parse(written, directory).is_ok())
    }

    /// An entry that cannot be read may be a denial, so it denies everybody.
    pub(super) fn of(written: &[String], directory: &Directory) -> Self {
        let read = |written: &String| {
            let denying_all = |_| ListEntry {
                written: written.clone(),
                who: Who::Anyone,
                denies: true,
            };
            ListEntry::parse(written, directory).unwrap_or_else(denying_all)
        };
        Self(written.iter().map(read).collect())
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &ListEntry> {
        self.0.iter()
    }

    /// The entry that decides for `caller`: a denial wins wherever it stands.
    pub(super) fn deciding(&self, caller: &Caller) -> Option<&ListEntry> {
        let mut matching = self.0.iter().filter(|entry| entry.applies_to(caller));
        let first = matching.next()?;
        if first.denies {
            return Some(first);
        }
        matching.find(|entry| entry.denies).or(Some(first))
    }
}
