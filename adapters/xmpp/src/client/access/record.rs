//! What the gateway remembers of one room or node. The serde form is the stored format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use windrose_core::model::Channel;

/// This maps each field of a configuration form to its values.
pub(super) type Configuration = BTreeMap<String, Vec<String>>;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::client) struct Record {
    pub(super) ownership: Ownership,
    /// Whoever else has a remote of this name may be a stranger who took it.
    pub(super) was_ours: bool,
    /// These are the secure channels whose events it may hold.
    pub(super) gates: BTreeSet<Channel>,
    /// The rest describes a remote of ours, so that it can come back as it was if the server loses
    /// it.
    pub(super) configuration: Configuration,
    pub(super) is_closed: bool,
    /// This holds the affiliations that people set by hand, by JID. The others follow from the
    /// rules.
    pub(super) affiliations: BTreeMap<String, Affiliation>,
    /// These are the bans that the gateway placed, which are the only ones that it lifts.
    pub(super) bans: BTreeSet<String>,
}

impl Record {
    pub(super) fn become_theirs(&mut self) {
        let gates = std::mem::take(&mut self.gates);
        *self = Self {
            ownership: Ownership::Theirs,
            was_ours: self.was_ours,
            gates,
            ..Self::default()
        };
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Ownership {
    /// The gateway has not seen it there.
    #[default]
    Unknown,
    /// The gateway is making it, and has yet to give it its configuration.
    Creating,
    /// The gateway's account owns it.
    Ours,
    Theirs,
    /// An owner destroyed it, or may have.
    Destroyed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Affiliation {
    Owner,
    Admin,
    Publisher,
    PublishOnly,
    Member,
    Outcast,
    None,
}

impl Affiliation {
    const NAMES: [(Self, &str); 7] = [
        (Self::Owner, "owner"),
        (Self::Admin, "admin"),
        (Self::Publisher, "publisher"),
        (Self::PublishOnly, "publish-only"),
        (Self::Member, "member"),
        (Self::Outcast, "outcast"),
        (Self::None, "none"),
    ];

    /// An unknown affiliation counts as membership, since it may well let its holder read.
    pub(super) fn named(name: &str) -> Self {
        Self::NAMES
            .iter()
            .find(|(_, known)| *known == name)
            .map_or(Self::Member, |(affiliation, _)| *affiliation)
    }

    pub(super) fn name(self) -> &'static str {
        Self::NAMES
            .iter()
            .find(|(known, _)| *known == self)
            .map_or("none", |(_, name)| name)
    }
}
