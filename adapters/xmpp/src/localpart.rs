//! Any text as the part of a JID before the `@` (XEP-0106).

const SPECIAL: &str = " \"&'/:<>@\\";

/// Escaping every backslash keeps two names from sharing a JID.
pub(crate) fn escape(name: &str) -> String {
    let escape = |character: char| {
        if SPECIAL.contains(character) {
            format!("\\{:02x}", u32::from(character))
        } else {
            character.to_string()
        }
    };
    name.chars().map(escape).collect()
}

pub(crate) fn unescape(localpart: &str) -> String {
    let mut pieces = localpart.split('\\');
    let mut name = pieces.next().unwrap_or_default().to_owned();
    for after_backslash in pieces {
        let (character, rest) = split_escape(after_backslash).unwrap_or(('\\', after_backslash));
        name.push(character);
        name.push_str(rest);
    }
    name
}

/// Returns the special character whose code starts the text, and the rest of the text.
fn split_escape(text: &str) -> Option<(char, &str)> {
    let (code, rest) = text.split_at_checked(2)?;
    let character = char::from(u8::from_str_radix(code, 16).ok()?);
    SPECIAL.contains(character).then_some((character, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_comes_back() {
        for name in ["help/2nd floor", r"c:\5commas\20", "é\\", ""] {
            assert_eq!(unescape(&escape(name)), name);
        }
        assert_eq!(unescape(r"a\b\41\é"), r"a\b\41\é");
    }
}
