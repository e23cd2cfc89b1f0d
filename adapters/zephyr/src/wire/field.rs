//! The two ways in which a header field spells bytes.

/// Why a datagram is not a notice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("its {0} is malformed")]
pub(crate) struct Malformed(pub(super) &'static str);

/// Upper case, in groups of four bytes. zephyrd drops a datagram with a lower-case digit.
pub(super) fn to_hex(bytes: &[u8]) -> Vec<u8> {
    let groups: Vec<String> = bytes.chunks(4).map(|group| format!("0x{}", hex::encode_upper(group))).collect();
    groups.join(" ").into_bytes()
}

pub(super) fn from_hex<const N: usize>(field: &[u8]) -> Option<[u8; N]> {
    let groups: Option<Vec<&[u8]>> = field.split(|byte| *byte == b' ').map(|group| group.strip_prefix(b"0x")).collect();
    let mut bytes = [0; N];
    hex::decode_to_slice(groups?.concat(), &mut bytes).ok().map(|()| bytes)
}

/// The bytes as they are, but for NUL and the escape itself.
pub(super) fn to_zcode(bytes: &[u8]) -> Vec<u8> {
    let mut field = vec![b'Z'];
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
