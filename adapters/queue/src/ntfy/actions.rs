//! ntfy's action buttons. One that opens a URL becomes a line of text.

use serde::{Deserialize, Serialize};
use windrose_http::Problem;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Button {
    action: String,
    pub(super) label: String,
    pub(super) url: String,
}

/// Reads a JSON array, or the short form `view, LABEL, URL; …`.
pub(super) fn buttons_in(written: &str) -> Result<Vec<Button>, Problem> {
    let buttons = if written.starts_with('[') {
        serde_json::from_str(written)
            .map_err(|error| Problem::bad_request(format!("`actions` is not valid: {error}")))?
    } else {
        short_forms(written)
    };
    for button in &buttons {
        let Button { action, url, .. } = button;
        if !action.eq_ignore_ascii_case("view") || url.is_empty() {
            return Err(Problem::bad_request(
                "of `actions`, only `view` with a URL can be shown here; leave the others out",
            ));
        }
    }
    Ok(buttons)
}

fn short_forms(written: &str) -> Vec<Button> {
    let definitions = split_unquoted(written, ';').into_iter();
    let definitions = definitions.filter(|definition| !definition.is_empty());
    definitions.map(short_form).collect()
}

fn short_form(definition: &str) -> Button {
    let mut button = Button::default();
    for (place, term) in split_unquoted(definition, ',').into_iter().enumerate() {
        let named = term.split_once('=');
        let named = named.map(|(key, value)| (key.trim().to_lowercase(), value.trim()));
        let (field, value) = match (&named, place) {
            (Some((key, value)), _) if key == "action" => (&mut button.action, *value),
            (Some((key, value)), _) if key == "label" => (&mut button.label, *value),
            (Some((key, value)), _) if key == "url" => (&mut button.url, *value),
            (Some((key, _)), _) if key == "clear" => continue,
            (_, 0) => (&mut button.action, term),
            (_, 1) => (&mut button.label, term),
            (_, 2) => (&mut button.url, term),
            _ => continue,
        };
        *field = unquoted(value).to_owned();
    }
    button
}

/// A quote counts only at the start of a value, so that a label may hold an apostrophe.
fn split_unquoted(text: &str, separator: char) -> Vec<&str> {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut open_quote = None;
    let mut previous = ',';
    for (at, character) in text.char_indices() {
        match open_quote {
            Some(quote) if character == quote && previous != '\\' => open_quote = None,
            None if "\"'".contains(character) && ",;=".contains(previous) => {
                open_quote = Some(character);
            }
            None if character == separator => {
                parts.push(text[start..at].trim());
                start = at + 1;
            }
            _ => {}
        }
        if !character.is_whitespace() {
            previous = character;
        }
    }
    parts.push(text[start..].trim());
    parts
}

fn unquoted(value: &str) -> &str {
    let within = |quote: char| value.strip_prefix(quote)?.strip_suffix(quote);
    within('"').or(within('\'')).unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_form_and_json_say_the_same() {
        let short = r#"view, Bob's log, https://a.example/?x=1, clear=true; action=view, label="a; b, c", url=u;"#;
        let json = r#"[{"action": "view", "label": "Bob's log", "url": "https://a.example/?x=1", "clear": true},
            {"action": "view", "label": "a; b, c", "url": "u"}]"#;
        assert_eq!(buttons_in(short).unwrap(), buttons_in(json).unwrap());
        assert!(buttons_in("http, Close, https://a.example").is_err());
        assert!(buttons_in("view, Nowhere").is_err());
    }
}
