//! Reading stored JSON whole or not at all. A field that is passed over may be the one that keeps a reader out.

use serde::de::{DeserializeOwned, IgnoredAny};

/// Why stored bytes cannot be used. It quotes none of them, since they may be a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// They are not JSON.
    #[error("is damaged; check the disk, or restore a backup")]
    Damaged,
    /// They are JSON, with a field, a value or a shape that this version does not know.
    #[error("was written by a newer Windrose; upgrade this gateway")]
    Newer,
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    let mut json = serde_json::Deserializer::from_slice(bytes);
    let mut has_unknown_field = false;
    let decoded = serde_ignored::deserialize(&mut json, |_| has_unknown_field = true);
    match decoded {
        Ok(value) if !has_unknown_field && json.end().is_ok() => Ok(value),
        _ => Err(DecodeError::of(bytes)),
    }
}

impl DecodeError {
    /// Classifies bytes that could not be decoded.
    pub(crate) fn of(bytes: &[u8]) -> Self {
        match serde_json::from_slice::<IgnoredAny>(bytes) {
            Ok(_) => Self::Newer,
            Err(_) => Self::Damaged,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Event;

    #[test]
    fn an_event_is_read_only_if_all_of_it_is_understood() {
        let event = crate::testing::event("help", "hi");
        let stored = serde_json::to_vec(&event).unwrap();
        assert_eq!(decode::<Event>(&stored), Ok(event.clone()));
        assert_eq!(decode::<Event>(&stored[..stored.len() - 1]), Err(DecodeError::Damaged));
        assert_eq!(decode::<Event>(&[&stored[..], b"x"].concat()), Err(DecodeError::Damaged));

        for handling in [json!({"only_for": "staff"}), json!({"amendment": "translation"})] {
            let mut newer = json!(event);
            newer["handling"] = handling;
            assert_eq!(decode::<Event>(newer.to_string().as_bytes()), Err(DecodeError::Newer));
        }
    }
}
