//! Comparing distinguished names (RFC 4514).

use std::fmt::Write;

/// Writes a DN so that its spellings are equal: in lower case, with one form of escaping, and no idle spaces.
pub(crate) fn normalize(dn: &str) -> String {
    // `uniqueMember` may end in an id.
    let dn = match dn.rsplit_once("#'") {
        Some((name, id)) if id.ends_with("'B") => name,
        _ => dn,
    };
    if !dn.contains(['\\', ' ']) {
        return dn.to_lowercase();
    }
    let mut normal = String::new();
    let mut piece = Vec::new();
    let mut is_in_value = false;
    let mut rest = dn.as_bytes();
    while let [byte, later @ ..] = rest {
        rest = later;
        match byte {
            b'\\' => rest = unescape(rest, &mut piece),
            b',' | b'+' | b'=' if *byte != b'=' || !is_in_value => {
                write_piece(&mut normal, &std::mem::take(&mut piece));
                normal.push(char::from(*byte));
                is_in_value = *byte == b'=';
            }
            _ => piece.push(*byte),
        }
    }
    write_piece(&mut normal, &piece);
    normal
}

/// Takes what follows a backslash, and gives the rest.
fn unescape<'a>(escaped: &'a [u8], piece: &mut Vec<u8>) -> &'a [u8] {
    let pair = escaped.get(..2).and_then(|pair| str::from_utf8(pair).ok());
    let is_hex = |pair: &&str| pair.bytes().all(|digit| digit.is_ascii_hexdigit());
    if let Some(byte) = pair
        .filter(is_hex)
        .and_then(|pair| u8::from_str_radix(pair, 16).ok())
    {
        piece.push(byte);
        return &escaped[2..];
    }
    piece.extend(escaped.first());
    escaped.get(1..).unwrap_or_default()
}

fn write_piece(normal: &mut String, piece: &[u8]) {
    let text = String::from_utf8_lossy(piece).to_lowercase();
    let words: Vec<&str> = text.split(' ').filter(|word| !word.is_empty()).collect();
    for character in words.join(" ").chars() {
        match character {
            ',' | '+' | '\\' => {
                // Writing to a string cannot fail.
                let _ = write!(normal, "\\{character}");
            }
            _ => normal.push(character),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_name_are_equal() {
        for (one, other) in [
            (
                "UID=John.Smith, OU = People,dc=x",
                "uid=john.smith,ou=people,dc=x",
            ),
            ("cn=Smith\\, John,dc=x", "cn=Smith\\2C  John,dc=x"),
            ("cn=Ren\\C3\\89,dc=x", "cn=rené,dc=x"),
            ("uid=a,dc=x#'0101'B", "uid=a,dc=x"),
            ("cn=a\\=b,dc=x", "cn=a=b,dc=x"),
        ] {
            assert_eq!(normalize(one), normalize(other));
        }
    }

    #[test]
    fn an_escaped_comma_starts_no_part() {
        assert_ne!(normalize("cn=a\\,ou=b,dc=x"), normalize("cn=a,ou=b,dc=x"));
        assert_eq!(normalize("cn=a\\"), "cn=a");
    }
}
