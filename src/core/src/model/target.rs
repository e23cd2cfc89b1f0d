//! Where events are delivered.

use serde::{Deserialize, Serialize};

use super::address::Address;
use super::digest::Digest;
use super::link::LegId;

/// Where a window goes.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    Leg(LegId),
    /// An address within the adapter's reach.
    Endpoint(Address),
}

impl Target {
    pub(crate) fn leg(&self) -> Option<&LegId> {
        match self {
            Self::Leg(leg) => Some(leg),
            Self::Endpoint(_) => None,
        }
    }

    /// What administrators call it by. It gives nothing of an address away.
    pub(crate) fn id(&self) -> String {
        let digest = Digest::of(&[self.key().as_bytes()]);
        format!("{:016x}", digest.short())
    }

    /// Names it in the keys of records.
    pub(crate) fn key(&self) -> String {
        match self {
            Self::Leg(leg) => format!("leg/{leg}"),
            Self::Endpoint(address) => {
                format!("endpoint/{}", Digest::of(&[address.as_str().as_bytes()]))
            }
        }
    }
}
