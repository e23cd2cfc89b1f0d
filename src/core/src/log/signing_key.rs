//! Tokens that only this gateway can make, and that need not be stored.

use std::sync::Arc;

use aws_lc_rs::{constant_time, hmac};

use super::records::Records;
use super::store::StoreError;
use super::stored::tables::{FORMAT_1_SIGNING_KEYS, SIGNING_KEYS};
use crate::model::Digest;

/// A key for making tokens. Each adapter has its own, from [`crate::Port::signing_key`].
#[derive(Clone)]
pub struct SigningKey(Key);

#[derive(Clone)]
enum Key {
    Hmac(Arc<hmac::Key>),
    /// A key that format 1 stored. Webhooks' secrets and mail addresses were made of it, and people
    /// hold those.
    Format1(Arc<[u8]>),
}

impl SigningKey {
    pub fn new(key: &[u8]) -> Self {
        Self(Key::Hmac(Arc::new(hmac::Key::new(hmac::HMAC_SHA256, key))))
    }

    /// Makes the key on the first call.
    pub(crate) async fn open(records: &Records, name: &str) -> Result<Self, StoreError> {
        if let Some(key) = records.get(&FORMAT_1_SIGNING_KEYS.key(name)).await? {
            return Ok(Self(Key::Format1(key.into())));
        }
        let key = records
            .get_or_put(&SIGNING_KEYS.key(name), rand::random())
            .await?;
        Ok(Self::new(&key))
    }

    /// Makes a mark that says nothing of its subject, and holds for no other purpose.
    pub fn mark(&self, purpose: &str, subject: &str) -> Digest {
        self.mark_parts(&[purpose.as_bytes(), subject.as_bytes()])
    }

    pub fn mark_parts(&self, parts: &[&[u8]]) -> Digest {
        match &self.0 {
            Key::Hmac(key) => Digest::starting(hmac::sign(key, &Digest::frame(parts)).as_ref()),
            Key::Format1(key) => Digest::of(&[&[&**key], parts].concat()),
        }
    }

    /// A key of its own for one subject.
    #[must_use]
    pub fn derive(&self, purpose: &str, subject: &str) -> Self {
        let key = self.mark(purpose, subject);
        match self.0 {
            Key::Hmac(_) => Self::new(key.as_bytes()),
            Key::Format1(_) => Self(Key::Format1(key.as_bytes()[..].into())),
        }
    }

    /// Compares two marks. The time that it takes tells nothing of where they differ.
    pub fn is_same(ours: &str, shown: &str) -> bool {
        constant_time::verify_slices_are_equal(ours.as_bytes(), shown.as_bytes()).is_ok()
    }
}
