//! People who are shut out of everything.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

use crate::model::{Address, Digest, PrincipalName};

/// A principal who may do nothing, whatever the rules say. All that they hold stays, so enabling them undoes it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Disabled {
    pub(crate) principal: PrincipalName,
    pub(crate) cause: DisabledCause,
    pub(crate) time: Timestamp,
    /// Those that the directory gave them. Without these they could come back as a stranger.
    pub(crate) addresses: Vec<Address>,
    /// An erasure leaves only these of their addresses.
    pub(crate) erased_addresses: Vec<Digest>,
}

impl Disabled {
    pub(crate) fn new(principal: PrincipalName, cause: DisabledCause) -> Self {
        Self {
            principal,
            cause,
            time: Timestamp::now(),
            addresses: Vec::new(),
            erased_addresses: Vec::new(),
        }
    }

    #[must_use]
    pub(crate) fn with_addresses(mut self, more: &[Address]) -> Self {
        self.addresses.extend_from_slice(more);
        self.addresses.sort();
        self.addresses.dedup();
        self
    }

    #[must_use]
    pub(crate) fn with_addresses_erased(self) -> Self {
        let digests: BTreeSet<Digest> = self.address_digests().collect();
        Self {
            addresses: Vec::new(),
            erased_addresses: digests.into_iter().collect(),
            ..self
        }
    }

    pub(super) fn address_digests(&self) -> impl Iterator<Item = Digest> {
        self.addresses
            .iter()
            .map(digest_of)
            .chain(self.erased_addresses.iter().copied())
    }
}

pub(super) fn digest_of(address: &Address) -> Digest {
    Digest::of(&[address.as_str().as_bytes()])
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DisabledCause {
    /// Only an administrator enables them again.
    ByHand,
    /// They are enabled again if they come back to it.
    LeftDirectory,
}
