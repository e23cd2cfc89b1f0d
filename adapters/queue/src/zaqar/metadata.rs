//! A queue's metadata, and the reserved keys in it that limit its messages.

use std::ops::RangeInclusive;

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::error::ZaqarError;
use super::request::within;

/// Zaqar allows a message to live for this many seconds.
pub(super) const TTLS: RangeInclusive<u32> = 60..=1_209_600;

/// A key of the metadata that sets a limit.
pub(super) struct ReservedKey {
    pub(super) name: &'static str,
    pub(super) default: u32,
    range: RangeInclusive<u32>,
}

pub(super) const DEFAULT_TTL: ReservedKey = ReservedKey {
    name: "_default_message_ttl",
    default: 3600,
    range: TTLS,
};
pub(super) const POST_SIZE: ReservedKey = ReservedKey {
    name: "_max_messages_post_size",
    default: 262_144,
    range: 1..=262_144,
};
/// Zaqar acts on these. We would only keep them, which nobody who sets one expects.
const UNSUPPORTED: [&str; 4] = [
    "_default_message_delay",
    "_max_claim_count",
    "_dead_letter_queue",
    "_enable_encrypt_messages",
];
const MAX_METADATA_BYTES: usize = 65_536;

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub(super) enum Patch {
    Add { path: String, value: Value },
    Replace { path: String, value: Value },
    Remove { path: String },
}

pub(super) fn setting(metadata: &Map<String, Value>, key: ReservedKey) -> u32 {
    metadata
        .get(key.name)
        .and_then(|value| u32::deserialize(value).ok())
        .unwrap_or(key.default)
}

pub(super) fn apply(
    mut metadata: Map<String, Value>,
    patch: Patch,
) -> Result<Map<String, Value>, ZaqarError> {
    let (Patch::Add { path, .. } | Patch::Replace { path, .. } | Patch::Remove { path }) = &patch;
    let key = path
        .strip_prefix("/metadata/")
        .ok_or_else(|| ZaqarError::invalid("a `path` is /metadata/KEY"))?;
    let key = key.replace("~1", "/").replace("~0", "~");
    // The reserved keys are always shown, and the client removes all that it was shown.
    let is_there =
        metadata.remove(&key).is_some() || [DEFAULT_TTL.name, POST_SIZE.name].contains(&&*key);
    if !is_there && !matches!(patch, Patch::Add { .. }) {
        return Err(ZaqarError::new(
            StatusCode::CONFLICT,
            "the metadata has no such key; only `add` can name a new one",
        ));
    }
    if let Patch::Add { value, .. } | Patch::Replace { value, .. } = patch {
        metadata.insert(key, value);
    }
    Ok(metadata)
}

pub(super) fn checked(metadata: Map<String, Value>) -> Result<Map<String, Value>, ZaqarError> {
    for key in [DEFAULT_TTL, POST_SIZE] {
        if let Some(value) = metadata.get(key.name) {
            within(key.name, u32::deserialize(value).unwrap_or(0), key.range)?;
        }
    }
    let is_set = |key: &&str| {
        metadata
            .get(*key)
            .is_some_and(|value| ![json!(null), json!(0), json!(false)].contains(value))
    };
    if let Some(key) = UNSUPPORTED.into_iter().find(is_set) {
        return Err(ZaqarError::invalid(format!(
            "{key} is not supported here; leave it out"
        )));
    }
    if json!(metadata).to_string().len() > MAX_METADATA_BYTES {
        return Err(ZaqarError::invalid(format!(
            "metadata may hold {MAX_METADATA_BYTES} bytes; keep less"
        )));
    }
    Ok(metadata)
}
