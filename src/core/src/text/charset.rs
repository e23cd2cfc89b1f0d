//! Turning bytes into text.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::Encoding;

/// Labels that programs write when they know nothing of the text.
const UNINFORMATIVE_LABELS: [&str; 3] = ["us-ascii", "ascii", "ansi_x3.4-1968"];
/// Microsoft's names for what the Encoding Standard has under others.
const ALIASES: [(&str, &str); 4] = [
    ("cp932", "ms932"),
    ("cp936", "gbk"),
    ("cp949", "euc-kr"),
    ("cp950", "big5"),
];
/// Short Western phrases are told apart best with a Western hint.
const WESTERN_DOMAIN: &[u8] = b"fr";

/// The encoding that a label names, unless it says nothing.
pub fn named(label: &str) -> Option<&'static Encoding> {
    let label = label.trim().to_ascii_lowercase();
    let standard = ALIASES
        .iter()
        .find(|(alias, _)| *alias == label)
        .map_or(label.as_str(), |(_, standard)| standard);
    if says_nothing(standard) {
        return None;
    }
    Encoding::for_label_no_replacement(standard.as_bytes())
}

pub fn says_nothing(label: &str) -> bool {
    UNINFORMATIVE_LABELS
        .iter()
        .any(|empty| label.trim().eq_ignore_ascii_case(empty))
}

/// A byte order mark counts first, then the encoding that the input names. Without either, the
/// detector decides.
pub fn decode(bytes: &[u8], encoding: Option<&'static Encoding>) -> String {
    let encoding = encoding.unwrap_or_else(|| detect(bytes));
    let (text, _, _) = encoding.decode(bytes);
    text.into_owned()
}

pub fn detect(bytes: &[u8]) -> &'static Encoding {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, true);
    detector.guess(Some(WESTERN_DOMAIN), Utf8Detection::Allow)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_is_obeyed_unless_it_says_nothing() {
        for (bytes, label, text) in [
            (&b"\x8e\x86"[..], "CP932", "紙"),
            ("grüße".as_bytes(), "iso-8859-1", "grÃ¼ÃŸe"),
            ("grüße".as_bytes(), "US-ASCII", "grüße"),
            (b"gr\xfc\xdfe", "us-ascii", "grüße"),
            (b"caf\xe9", "x-unknown", "café"),
        ] {
            assert_eq!(decode(bytes, named(label)), text);
        }
    }
}
