//! The key by which the core recognizes a stanza that another gateway sends again after a crash.

use std::fmt::Display;

use windrose_core::text::quote_optional;

/// Writes `TRAIL Some("ID")` or `TRAIL None`.
///
/// The core stores a digest of the key, so the format must never change.
pub(super) fn dedupe_key(trail: impl Display, stanza_id: Option<&str>) -> String {
    format!("{trail} {}", quote_optional(stanza_id))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_of_a_key_never_change() {
        for (id, key) in [
            (None, "trail None"),
            (Some("a\u{200b}"), r#"trail Some("a\u{200b}")"#),
            (Some(""), r#"trail Some("")"#),
            (Some("4f2a-0@7"), r#"trail Some("4f2a-0@7")"#),
            (Some("it's é"), r#"trail Some("it's é")"#),
            (
                Some("a\"b\\c\t\n\r\u{7f}"),
                r#"trail Some("a\"b\\c\t\n\r\u{7f}")"#,
            ),
        ] {
            assert_eq!(dedupe_key("trail", id), key);
        }
    }
}
