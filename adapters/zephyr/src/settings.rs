//! The keys that both roles have.

use encoding_rs::Encoding;
use windrose_core::model::SettingError;

pub(crate) fn check_realm(realm: &str) -> Result<(), SettingError> {
    if !is_plain(realm) {
        return Err(SettingError::new(
            "realm",
            "write the realm's bare name, such as EXAMPLE.ORG",
        ));
    }
    Ok(())
}

/// Reads the setting for the charset of notices that name none.
pub(crate) fn charset_named(
    label: Option<String>,
) -> Result<Option<&'static Encoding>, SettingError> {
    let Some(label) = label else {
        return Ok(None);
    };
    match Encoding::for_label(label.as_bytes()) {
        Some(charset) if charset.is_ascii_compatible() => Ok(Some(charset)),
        _ => Err(SettingError::new(
            "charset",
            "name a charset that extends ASCII, such as latin1",
        )),
    }
}

/// Returns whether a name can be one half of NAME@REALM.
pub(crate) fn is_plain(name: &str) -> bool {
    !name.is_empty()
        && !name.contains(|c: char| "@*?".contains(c) || c.is_whitespace() || c.is_control())
}
