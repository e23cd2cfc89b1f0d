//! Fixed-size names for things of any size.

use std::fmt;
use std::str::FromStr;

use sha2::{Digest as _, Sha256};

/// A collision-resistant digest of several parts, such as what identifies a message in its
/// protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Digest([u8; 16]);

impl Digest {
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut hash = Sha256::new();
        for part in parts {
            hash.update((part.len() as u64).to_be_bytes());
            hash.update(part);
        }
        Self::starting(&hash.finalize())
    }

    /// The first bytes of a longer hash.
    pub(crate) fn starting(hash: &[u8]) -> Self {
        Self(std::array::from_fn(|index| hash[index]))
    }

    /// The parts as one message, which no other parts give.
    pub(crate) fn frame(parts: &[&[u8]]) -> Vec<u8> {
        let mut message = Vec::new();
        for part in parts {
            message.extend((part.len() as u64).to_be_bytes());
            message.extend_from_slice(part);
        }
        message
    }

    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    pub fn as_bytes(&self) -> &[u8; 16] {
        &self.0
    }

    /// The first half, for where space is short and a collision does little harm.
    pub fn short(&self) -> u64 {
        u64::from_be_bytes(std::array::from_fn(|index| self.0[index]))
    }
}

impl FromStr for Digest {
    type Err = hex::FromHexError;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(written).map(Self)
    }
}

crate::serde_as_text!(Digest);

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}
