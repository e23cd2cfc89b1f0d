//! Reading stored JSON whole or not at all. A field that is passed over may be the one that keeps a
//! reader out.

use serde::de::{DeserializeOwned, IgnoredAny};

/// Why stored bytes cannot be used. It quotes none of them, since they may be a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// They are not JSON, or a value in them is missing or garbled.
    #[error("is damaged; check the disk, or restore a backup")]
    Damaged,
    /// They are JSON, with a field, a variant or a shape that this version does not know.
    #[error("was written by a newer Windrose; upgrade this gateway")]
    Newer,
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    let mut json = serde_json::Deserializer::from_slice(bytes);
    let mut has_unknown_field = false;
    let decoded = serde_ignored::deserialize(&mut json, |_| has_unknown_field = true);
    match decoded.and_then(|value| json.end().map(|()| value)) {
        Ok(value) if !has_unknown_field => Ok(value),
        Ok(_) => Err(DecodeError::Newer),
        Err(_) if has_unknown_field && is_json(bytes) => Err(DecodeError::Newer),
        Err(error) => Err(DecodeError::of(bytes, &error)),
    }
}

impl DecodeError {
    /// Classifies bytes that could not be decoded. Serde tells its errors apart only by their text.
    fn of(bytes: &[u8], error: &serde_json::Error) -> Self {
        let message = error.to_string();
        let is_unknown = ["unknown field", "unknown variant", "invalid type"]
            .iter()
            .any(|it| message.starts_with(it));
        if is_unknown && is_json(bytes) {
            Self::Newer
        } else {
            Self::Damaged
        }
    }
}

fn is_json(bytes: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(bytes).is_ok()
}
