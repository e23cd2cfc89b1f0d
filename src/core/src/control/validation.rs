//! Checks that several kinds of request share.

use std::time::Duration;

use jiff::Timestamp;

use super::error::{ControlError, ControlResult};

/// The end of something that lasts for the seconds given under `key`.
pub(crate) fn end_after(key: &str, seconds: Option<u64>) -> ControlResult<Option<Timestamp>> {
    let Some(seconds) = seconds else {
        return Ok(None);
    };
    match Timestamp::now().checked_add(Duration::from_secs(seconds)) {
        Ok(end) if seconds > 0 => Ok(Some(end)),
        _ => Err(ControlError::invalid(format!(
            "`{key}` must be at least a second, and end before the year 10000; or leave it out"
        ))),
    }
}

pub(crate) fn check_length(key: &str, text: Option<&str>) -> ControlResult<()> {
    const MAX_BYTES: usize = 1024;
    if text.is_some_and(|text| text.len() > MAX_BYTES) {
        return Err(ControlError::invalid(format!(
            "`{key}` may hold {MAX_BYTES} bytes; shorten it"
        )));
    }
    Ok(())
}
