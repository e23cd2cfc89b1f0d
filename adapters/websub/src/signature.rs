//! `X-Hub-Signature`: an HMAC of the bytes that are delivered.

use aws_lc_rs::hmac;
use schemars::JsonSchema;
use serde::Deserialize;

pub(crate) const HEADER: &str = "x-hub-signature";

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Hash {
    Sha1,
    #[default]
    Sha256,
    Sha384,
    Sha512,
}

impl Hash {
    fn parts(self) -> (&'static str, hmac::Algorithm) {
        match self {
            Self::Sha1 => ("sha1", hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY),
            Self::Sha256 => ("sha256", hmac::HMAC_SHA256),
            Self::Sha384 => ("sha384", hmac::HMAC_SHA384),
            Self::Sha512 => ("sha512", hmac::HMAC_SHA512),
        }
    }

    pub(crate) fn sign(self, secret: &str, body: &[u8]) -> String {
        let (name, algorithm) = self.parts();
        let key = hmac::Key::new(algorithm, secret.as_bytes());
        format!("{name}={}", hex::encode(hmac::sign(&key, body)))
    }
}

pub(crate) fn verify(header: &str, secret: &str, body: &[u8]) -> bool {
    let Some((name, tag)) = header.split_once('=') else {
        return false;
    };
    let Ok(tag) = hex::decode(tag) else {
        return false;
    };
    let mut known = [Hash::Sha1, Hash::Sha256, Hash::Sha384, Hash::Sha512]
        .into_iter()
        .map(Hash::parts);
    let Some((_, algorithm)) = known.find(|(known, _)| known.eq_ignore_ascii_case(name)) else {
        return false;
    };
    hmac::verify(&hmac::Key::new(algorithm, secret.as_bytes()), body, &tag).is_ok()
}
