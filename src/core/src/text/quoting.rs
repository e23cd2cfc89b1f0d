//! Quoting a text inside a dedupe key.

/// Writes a text in double quotes, with Rust's escapes. Stores hold keys that were made so, and
/// this must therefore never change.
pub fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '\'' => quoted.push(character),
            _ => quoted.extend(character.escape_debug()),
        }
    }
    quoted.push('"');
    quoted
}

/// Writes `Some("TEXT")` or `None`.
pub fn quote_optional(text: Option<&str>) -> String {
    match text {
        Some(text) => format!("Some({})", quote(text)),
        None => "None".into(),
    }
}
