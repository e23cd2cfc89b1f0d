//! The HTML of a mail whose payload is only its headers.
//!
//! Programs know such a payload as `text/rfc822-headers`, so the HTML is one more field of it, in
//! base64.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::parts::MAX_HEAD_BYTES;

const START: &str = "Windrose-Html:";
/// So many bytes fill a line of base64.
const LINE_BYTES: usize = 57;
/// A reply's payload gains a Content-Type.
const SPARE_BYTES: usize = 1024;

/// Adds the field, unless the headers would grow too long to be kept or read.
pub(super) fn append(head: &mut Vec<u8>, html: &str, max_kept_bytes: usize) {
    let mut field = format!("{START}\r\n");
    for line in html.as_bytes().chunks(LINE_BYTES) {
        field.push(' ');
        BASE64_STANDARD.encode_string(line, &mut field);
        field.push_str("\r\n");
    }
    if head.len() + field.len() <= max_kept_bytes.min(MAX_HEAD_BYTES - SPARE_BYTES) {
        head.extend_from_slice(field.as_bytes());
    }
}

pub(super) fn read(head: &[u8]) -> Option<String> {
    let head = String::from_utf8_lossy(head);
    let following = head.lines().skip_while(|line| *line != START).skip(1);
    let encoded: String = following.map_while(|line| line.strip_prefix(' ')).collect();
    let html = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    (!html.is_empty()).then_some(html)
}
