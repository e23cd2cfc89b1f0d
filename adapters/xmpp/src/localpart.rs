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
    let unescape = |after_backslash: &str| {
        let escaped = after_backslash
            .split_at_checked(2)
            .and_then(|(code, rest)| {
                let character = char::from(u8::from_str_radix(code, 16).ok()?);
                SPECIAL
                    .contains(character)
                    .then(|| format!("{character}{rest}"))
            });
        escaped.unwrap_or_else(|| format!("\\{after_backslash}"))
    };
    let mut pieces = localpart.split('\\');
    pieces
        .next()
        .map(str::to_owned)
        .into_iter()
        .chain(pieces.map(unescape))
        .collect()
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
