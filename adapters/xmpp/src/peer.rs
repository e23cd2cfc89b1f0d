//! JIDs as servers write them.

use std::fmt;

use tokio_xmpp::jid::BareJid;
use windrose_core::model::Address;
use windrose_core::policy::{Claim, Proof};

use crate::SCHEME;

const MAX_RESOURCE_BYTES: usize = 1023;

/// The resource is kept as its server spelled it, because servers differ in what they allow there.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Peer {
    pub(crate) bare: BareJid,
    pub(crate) resource: Option<String>,
}

impl Peer {
    pub(crate) fn parse(written: &str) -> Option<Self> {
        let (bare, resource) = match written.split_once('/') {
            Some((bare, resource)) => (bare, Some(resource)),
            None => (written, None),
        };
        let is_valid = |resource: &str| {
            (1..=MAX_RESOURCE_BYTES).contains(&resource.len())
                && !resource.contains(char::is_control)
        };
        if !resource.is_none_or(is_valid) {
            return None;
        }
        Some(Self {
            bare: bare.parse().ok()?,
            resource: resource.map(str::to_owned),
        })
    }

    pub(crate) fn without_resource(&self) -> Self {
        Self {
            bare: self.bare.clone(),
            resource: None,
        }
    }

    pub(crate) fn address(&self) -> Address {
        Address::new(SCHEME, self.bare.as_str())
    }

    /// The claim counts as checked, since the peer's server vouches for the JID.
    pub(crate) fn claim(&self) -> Claim {
        Claim {
            address: self.address(),
            proof: Proof::Checked,
            name: None,
            handle: None,
        }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.bare.as_str())?;
        if let Some(resource) = &self.resource {
            write!(f, "/{resource}")?;
        }
        Ok(())
    }
}
