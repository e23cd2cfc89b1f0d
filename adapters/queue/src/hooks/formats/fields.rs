//! Reading JSON in which any field may be absent or null.

use serde_json::Value;
use windrose_core::text::{one_line, shorten};

use crate::hooks::error::FormatError;

/// The most that a subject, a tag, a key or a thread takes from a request.
const MAX_LINE_BYTES: usize = 1000;

/// Gives a string that is not blank.
pub(super) fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.trim().is_empty())
}

/// Gives a string, a number or a truth value, as text.
pub(super) fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => text(value).map(str::to_owned),
    }
}

/// Gives the field at a JSON pointer, without which a body of its kind says nothing.
pub(super) fn required(body: &Value, pointer: &str) -> Result<String, FormatError> {
    body.pointer(pointer).and_then(scalar).ok_or_else(|| {
        let field = pointer.trim_start_matches('/').replace('/', ".");
        FormatError::new(format!(
            "the body has no `{field}`, which an event of its kind needs; check the hook's `format`"
        ))
    })
}

/// Gives the elements of an array. Any other value has none.
pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn as_line(text: &str) -> String {
    one_line(&shorten(text.trim(), MAX_LINE_BYTES))
}
