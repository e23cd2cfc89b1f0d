//! The lists of who may do something.

use std::fmt;

use wildmatch::WildMatch;

use crate::{Caller, Directory, Name, Network, Party, PrincipalName};

pub(super) const ANYONE: &str = "anyone";
pub(super) const SUBSCRIBER: &str = "role:subscriber";

const MAX_ENTRIES: usize = 10_000;
const MAX_ENTRY_BYTES: usize = 512;

/// What the names in a list may refer to.
pub(crate) struct Known<'a> {
    pub(crate) directory: &'a Directory,
    pub(crate) links: &'a [Name],
}

#[derive(Debug, Clone)]
enum Who {
    Anyone,
    Authenticated,
    Principal(PrincipalName),
    Group(Name),
    Addresses(WildMatch),
    Network(Network),
    AnyLink,
    Link(Name),
    Subscriber,
}

impl Who {
    fn parse(written: &str, known: &Known<'_>) -> Result<Self, String> {
        let Some((kind, value)) = written.split_once(':') else {
            return match written.to_ascii_lowercase().as_str() {
                ANYONE => Ok(Self::Anyone),
                "authenticated" => Ok(Self::Authenticated),
                _ => written.parse().map(Self::Principal),
            };
        };
        match kind.to_ascii_lowercase().as_str() {
            _ if written.eq_ignore_ascii_case(SUBSCRIBER) => Ok(Self::Subscriber),
            "group" => match value.parse()? {
                group if known.directory.has_group(&group) => Ok(Self::Group(group)),
                group => Err(format!("nobody is in the group `{group}`; add it to a principal's `groups`")),
            },
            "link" if value == "*" => Ok(Self::AnyLink),
            "link" => match value.parse()? {
                link if known.links.contains(&link) => Ok(Self::Link(link)),
                link => Err(format!("there is no [link.{link}]; name a link, or use `link:*`")),
            },
            "net" => value.parse().map(Self::Network),
            _ if value.contains(['[', ']']) => {
                Err(format!("{written:?} is not a pattern; only `*` and `?` are wildcards"))
            }
            _ if value.contains(char::is_whitespace)
                || !value.contains(['@', '*'])
                || value.starts_with('@')
                || value.ends_with('@') =>
            {
                Err(format!("{written:?} can match no address; write it as SCHEME:NAME@DOMAIN"))
            }
            _ => {
                let pattern = known.directory.spell_setting(&written.parse()?)?;
                Ok(Self::Addresses(WildMatch::new(pattern.as_str())))
            }
        }
    }

    fn includes(&self, caller: &Caller) -> bool {
        match self {
            Self::Anyone => true,
            Self::Authenticated => caller.principal().is_some(),
            Self::Principal(name) => caller.principal() == Some(name),
            Self::Group(group) => caller.groups.contains(group),
            Self::Addresses(pattern) => caller.addresses.iter().any(|address| pattern.matches(address.as_str())),
            Self::Network(network) => caller.network_address.is_some_and(|at| network.contains(at)),
            Self::AnyLink => caller.link.is_some(),
            Self::Link(link) => caller.link.as_ref() == Some(link),
            Self::Subscriber => caller.is_subscriber,
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Entry {
    written: String,
    who: Who,
    pub(super) denies: bool,
}

impl Entry {
    fn parse(written: &str, known: &Known<'_>) -> Result<Self, String> {
        let written = written.trim();
        if written.len() > MAX_ENTRY_BYTES {
            return Err(format!("an entry may hold {MAX_ENTRY_BYTES} bytes; shorten it"));
        }
        let denied = written.strip_prefix('!');
        let who = Who::parse(denied.unwrap_or(written).trim_start(), known)?;
        if denied.is_some() && matches!(who, Who::Subscriber) {
            return Err(format!("`{SUBSCRIBER}` cannot be denied, since anybody can unsubscribe; remove it"));
        }
        Ok(Self { written: written.to_owned(), who, denies: denied.is_some() })
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

#[derive(Debug, Clone)]
pub(super) struct List(Vec<Entry>);

impl List {
    pub(super) fn check(written: &[String], known: &Known<'_>) -> Result<(), String> {
        if written.len() > MAX_ENTRIES {
            return Err(format!("a list may have {MAX_ENTRIES} entries; use a group or a pattern"));
        }
        written.iter().try_for_each(|written| Entry::parse(written, known).map(drop))
    }

    /// A stored entry may name a group or link that has since left the settings. It matches nobody.
    pub(super) fn of(written: &[String], known: &Known<'_>) -> Self {
        Self(written.iter().filter_map(|written| Entry::parse(written, known).ok()).collect())
    }

    /// Those whom it names one by one.
    pub(super) fn named(&self, directory: &Directory) -> impl Iterator<Item = Party> {
        self.0.iter().filter_map(|entry| match &entry.who {
            Who::Principal(name) => Some(Party::Member(name.clone())),
            Who::Addresses(pattern) => {
                directory.holder_of(directory.spell_address(&pattern.to_string().parse().ok()?).ok()?).party()
            }
            _ => None,
        })
    }

    /// The entry that decides for `caller`: a denial wins wherever it stands.
    pub(super) fn deciding(&self, caller: &Caller) -> Option<&Entry> {
        let mut matching = self.0.iter().filter(|entry| entry.who.includes(caller));
        let first = matching.next()?;
        Some(if first.denies { first } else { matching.find(|entry| entry.denies).unwrap_or(first) })
    }
}
