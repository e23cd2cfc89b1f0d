//! Checks that several kinds of request share.

use std::time::Duration;

use jiff::Timestamp;

use super::error::{ControlError, ControlResult};

/// The end of something that lasts for the seconds given under `key`.
pub(crate) fn end_after(key: &str, seconds: Option<u64>) -> ControlResult<Option<Timestamp>> {
    let end = |seconds| {
        Timestamp::now()
            .checked_add(Duration::from_secs(seconds))
            .ok()
            .filter(|_| seconds > 0)
    };
    let invalid = || {
        ControlError::Invalid(format!(
            "`{key}` must be at least a second, and end before the year 10000; or leave it out"
        ))
    };
    seconds
        .map(|seconds| end(seconds).ok_or_else(invalid))
        .transpose()
}

pub(crate) fn check_length(key: &str, text: Option<&str>) -> ControlResult<()> {
    const MAX_BYTES: usize = 1024;
    match text.is_none_or(|text| text.len() <= MAX_BYTES) {
        true => Ok(()),
        false => Err(ControlError::Invalid(format!(
            "`{key}` may hold {MAX_BYTES} bytes; shorten it"
        ))),
    }
}
