//! Tokens that only this gateway can make, and that need not be stored.

use crate::Digest;

/// Each adapter has its own, from [`crate::Port::seal`].
#[derive(Clone)]
pub struct Seal([u8; 32]);

impl From<[u8; 32]> for Seal {
    fn from(key: [u8; 32]) -> Self {
        Self(key)
    }
}

impl Seal {
    /// It says nothing of its subject, and holds for no other purpose.
    pub fn mark(&self, purpose: &str, subject: &str) -> Digest {
        Digest::of(&[&self.0, purpose.as_bytes(), subject.as_bytes()])
    }

    /// Comparing digests keeps the time that it takes from telling anything.
    pub fn is_same(ours: &str, shown: &str) -> bool {
        Digest::of(&[ours.as_bytes()]) == Digest::of(&[shown.as_bytes()])
    }
}
