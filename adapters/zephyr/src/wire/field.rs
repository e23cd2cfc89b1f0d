//! The two ways in which a header field spells bytes.

/// The error names the part that keeps a datagram from being a notice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("its {0} is malformed")]
pub(crate) struct Malformed(pub(super) &'static str);

/// Writes upper case, in groups of four bytes. zephyrd drops a datagram with a lower-case digit.
pub(super) fn to_hex(bytes: &[u8]) -> Vec<u8> {
    const DIGITS: &[u8; 16] = b"0123456789ABCDEF";
    let mut field = Vec::with_capacity(bytes.len() * 3);
    for group in bytes.chunks(4) {
        field.extend_from_slice(if field.is_empty() { b"0x" } else { b" 0x" });
        for byte in group {
            field.push(DIGITS[usize::from(byte >> 4)]);
            field.push(DIGITS[usize::from(byte & 15)]);
        }
    }
    field
}

pub(crate) fn from_hex<const N: usize>(field: &[u8]) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    let mut groups = field.split(|byte| *byte == b' ');
    for part in bytes.chunks_mut(4) {
        hex::decode_to_slice(groups.next()?.strip_prefix(b"0x")?, part).ok()?;
    }
    groups.next().is_none().then_some(bytes)
}

/// Writes the bytes as they are, but for NUL and the escape itself.
pub(super) fn to_zcode(bytes: &[u8]) -> Vec<u8> {
    let mut field = Vec::with_capacity(1 + 2 * bytes.len());
    field.push(b'Z');
    for byte in bytes {
        match byte {
            0x00 => field.extend([0xff, 0xf0]),
            0xff => field.extend([0xff, 0xf1]),
            _ => field.push(*byte),
        }
    }
    field
}

pub(super) fn from_zcode(field: &[u8]) -> Option<Vec<u8>> {
    let mut coded = field.strip_prefix(b"Z")?.iter();
    let mut bytes = Vec::with_capacity(field.len());
    while let Some(byte) = coded.next() {
        bytes.push(match byte {
            0xff => match coded.next()? {
                0xf0 => 0x00,
                0xf1 => 0xff,
                _ => return None,
            },
            _ => *byte,
        });
    }
    Some(bytes)
}
