//! One datagram: header fields that each end in a NUL, and then the body.

use std::error::Error;
use std::net::{IpAddr, Ipv4Addr};

use super::Uid;
use super::field::{Malformed, from_hex, from_zcode, to_hex, to_zcode};

const VERSION: &[u8] = b"ZEPH0.2";
const ANY_MINOR_VERSION: &[u8] = b"ZEPH0.";
const CHECKSUM_FIELD: usize = 14;
/// Zephyr 2 sends no address and no charset.
const FEWEST_FIELDS: usize = 17;
const STANDARD_FIELDS: usize = 19;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    Unsafe,
    Unacked,
    #[default]
    Acked,
    HostAck,
    HostControl,
    ServerAck,
    ServerNak,
    ClientAck,
    Statistics,
}

impl Kind {
    const BY_NUMBER: [Self; 9] = [
        Self::Unsafe,
        Self::Unacked,
        Self::Acked,
        Self::HostAck,
        Self::HostControl,
        Self::ServerAck,
        Self::ServerNak,
        Self::ClientAck,
        Self::Statistics,
    ];
}

/// A part says where a fragment's body lies in the whole.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Part {
    pub(crate) offset: usize,
    pub(crate) total: usize,
}

impl Part {
    fn parse(field: &[u8]) -> Option<Self> {
        let (offset, total) = str::from_utf8(field).ok()?.split_once('/')?;
        Some(Self {
            offset: offset.parse().ok()?,
            total: total.parse().ok()?,
        })
    }
}

/// Names are bytes, since the protocol declares no encoding for them. None may hold a NUL.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Notice {
    pub(crate) kind: Kind,
    pub(crate) uid: Uid,
    /// The sender takes deliveries at this port.
    pub(crate) port: u16,
    /// This is only a claim, until the checksum is checked.
    pub(crate) claims_authentic: bool,
    pub(crate) authenticator: Vec<u8>,
    pub(crate) class: Vec<u8>,
    pub(crate) instance: Vec<u8>,
    pub(crate) opcode: Vec<u8>,
    pub(crate) sender: Vec<u8>,
    /// An empty recipient means everyone.
    pub(crate) recipient: Vec<u8>,
    pub(crate) format: Vec<u8>,
    pub(crate) part: Option<Part>,
    /// This is the uid of the first fragment.
    pub(crate) multiuid: Uid,
    /// The address is the sender's own claim, so it proves nothing.
    pub(crate) address: Option<IpAddr>,
    /// This is IANA's number, in either byte order, or 0.
    pub(crate) charset: u16,
    pub(crate) extra: Vec<Vec<u8>>,
    pub(crate) body: Vec<u8>,
}

/// This holds a datagram's checksum, and the bytes that it should cover.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Checksum {
    pub(crate) value: Vec<u8>,
    pub(crate) covered: Vec<u8>,
}

/// This is a datagram less its checksum, written once for any number of keys.
#[derive(Debug)]
pub(crate) struct PreparedDatagram {
    pub(crate) uid: Uid,
    pub(crate) is_authentic: bool,
    pub(crate) covered: Vec<u8>,
    gap: usize,
}

impl PreparedDatagram {
    pub(crate) fn with_checksum(&self, checksum: Option<&[u8]>) -> Vec<u8> {
        let (before, after) = self.covered.split_at(self.gap);
        let field = match checksum {
            Some(checksum) => to_zcode(checksum),
            None => to_hex(&[0; 4]),
        };
        [before, &field, &[0], after].concat()
    }
}

/// The cause is boxed, so that the wire code need not know of Kerberos.
#[derive(Debug, thiserror::Error)]
#[error("cannot sign a notice: {0}")]
pub(crate) struct SignError(#[source] pub(crate) Box<dyn Error + Send + Sync>);

/// A signer makes the datagram in which a client sends a notice.
pub(crate) trait Signer: Send {
    fn sign(&self, notice: &Notice) -> Result<Vec<u8>, SignError>;

    /// Returns the most that signing adds to a datagram.
    fn overhead(&self) -> usize;
}

/// This signer is for a realm without Kerberos, where the claim alone is believed.
pub(crate) struct Unsigned;

impl Signer for Unsigned {
    fn sign(&self, notice: &Notice) -> Result<Vec<u8>, SignError> {
        Ok(Notice {
            claims_authentic: true,
            ..notice.clone()
        }
        .encode())
    }

    fn overhead(&self) -> usize {
        0
    }
}

impl Notice {
    pub(crate) fn parse(datagram: &[u8]) -> Result<(Self, Option<Checksum>), Malformed> {
        let (header, body) = split(datagram)?;
        let field = |index: usize| header.get(index).copied().unwrap_or_default();
        let number = |index: usize| from_hex(field(index)).map(u32::from_be_bytes);
        let uid = from_hex(field(3)).map(Uid).ok_or(Malformed("uid"))?;
        let notice = Self {
            kind: *number(2)
                .and_then(|kind| Kind::BY_NUMBER.get(kind as usize))
                .ok_or(Malformed("kind"))?,
            uid,
            port: from_hex(field(4))
                .map(u16::from_be_bytes)
                .ok_or(Malformed("port"))?,
            claims_authentic: number(5).ok_or(Malformed("auth flag"))? != 0,
            authenticator: from_zcode(field(7)).unwrap_or_default(),
            class: field(8).into(),
            instance: field(9).into(),
            opcode: field(10).into(),
            sender: field(11).into(),
            recipient: field(12).into(),
            format: field(13).into(),
            part: Part::parse(field(15)),
            multiuid: from_hex(field(16)).map_or(uid, Uid),
            address: Some(address_in(field(17)).unwrap_or(uid.address().into())),
            charset: from_hex(field(18)).map_or(0, u16::from_be_bytes),
            extra: header
                .iter()
                .skip(STANDARD_FIELDS)
                .map(|field| field.to_vec())
                .collect(),
            body: body.into(),
        };
        let checksum = from_zcode(field(CHECKSUM_FIELD)).map(|value| Checksum {
            value,
            covered: covered(&header, body),
        });
        Ok((notice, checksum))
    }

    /// Returns the datagram, with no checksum.
    pub(crate) fn encode(&self) -> Vec<u8> {
        join(&self.header(), &self.body)
    }

    /// Returns the datagram, with the checksum that `checksum_of` makes of all the rest.
    pub(crate) fn encode_signed<E>(
        &self,
        checksum_of: impl FnOnce(&[u8]) -> Result<Vec<u8>, E>,
    ) -> Result<Vec<u8>, E> {
        let prepared = self.prepared();
        Ok(prepared.with_checksum(Some(&checksum_of(&prepared.covered)?)))
    }

    pub(crate) fn prepared(&self) -> PreparedDatagram {
        let header = self.header();
        let gap = header
            .iter()
            .take(CHECKSUM_FIELD)
            .map(|field| field.len() + 1)
            .sum();
        PreparedDatagram {
            uid: self.uid,
            is_authentic: self.claims_authentic,
            covered: covered(&header, &self.body),
            gap,
        }
    }

    pub(crate) fn is_fragment(&self) -> bool {
        self.part.is_some_and(|part| part.offset > 0) || self.has_more_fragments()
    }

    pub(crate) fn has_more_fragments(&self) -> bool {
        self.part
            .is_some_and(|part| part.offset.saturating_add(self.body.len()) < part.total)
    }

    /// Returns the length of the header, before it is signed.
    pub(crate) fn header_len(&self) -> usize {
        self.header().iter().map(|field| field.len() + 1).sum()
    }

    fn header(&self) -> Vec<Vec<u8>> {
        let number = |number: usize| to_hex(&(number as u32).to_be_bytes());
        let standard: [Vec<u8>; STANDARD_FIELDS] = [
            VERSION.into(),
            number(STANDARD_FIELDS + self.extra.len()),
            number(self.kind as usize),
            to_hex(&self.uid.0),
            to_hex(&self.port.to_be_bytes()),
            number(self.claims_authentic.into()),
            number(self.authenticator.len()),
            if self.authenticator.is_empty() {
                Vec::new()
            } else {
                to_zcode(&self.authenticator)
            },
            self.class.clone(),
            self.instance.clone(),
            self.opcode.clone(),
            self.sender.clone(),
            self.recipient.clone(),
            self.format.clone(),
            number(0),
            self.part
                .map(|Part { offset, total }| format!("{offset}/{total}"))
                .unwrap_or_default()
                .into(),
            to_hex(&self.multiuid.0),
            match self.address.unwrap_or(Ipv4Addr::UNSPECIFIED.into()) {
                IpAddr::V4(address) => to_zcode(&address.octets()),
                IpAddr::V6(address) => to_zcode(&address.octets()),
            },
            to_hex(&self.charset.to_be_bytes()),
        ];
        standard
            .into_iter()
            .chain(self.extra.iter().cloned())
            .collect()
    }
}

fn address_in(field: &[u8]) -> Option<IpAddr> {
    let bytes = from_zcode(field).or_else(|| from_hex::<4>(field).map(Vec::from))?;
    if let Ok(octets) = <[u8; 4]>::try_from(&bytes[..]) {
        return Some(octets.into());
    }
    let octets = <[u8; 16]>::try_from(&bytes[..]).ok()?;
    Some(octets.into())
}

/// Returns the header's fields, and the body.
fn split(datagram: &[u8]) -> Result<(Vec<&[u8]>, &[u8]), Malformed> {
    let is_nul = |byte: &u8| *byte == 0;
    if !datagram.starts_with(ANY_MINOR_VERSION) {
        return Err(Malformed("version"));
    }
    let count = datagram
        .split(is_nul)
        .nth(1)
        .and_then(from_hex)
        .map(|count| u32::from_be_bytes(count) as usize);
    let count = count
        .filter(|count| (FEWEST_FIELDS..datagram.len()).contains(count))
        .ok_or(Malformed("field count"))?;
    let mut header: Vec<&[u8]> = datagram.splitn(count + 1, is_nul).collect();
    match header.pop() {
        Some(body) if header.len() == count => Ok((header, body)),
        _ => Err(Malformed("header")),
    }
}

fn join<'a, F: AsRef<[u8]> + 'a>(
    header: impl IntoIterator<Item = &'a F>,
    body: &'a [u8],
) -> Vec<u8> {
    header
        .into_iter()
        .map(AsRef::as_ref)
        .chain([body])
        .collect::<Vec<_>>()
        .join(&0)
}

fn covered<F: AsRef<[u8]>>(header: &[F], body: &[u8]) -> Vec<u8> {
    let before = header.iter().take(CHECKSUM_FIELD);
    let after = header.iter().skip(CHECKSUM_FIELD + 1);
    join(before.chain(after), body)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::wire::captures;

    #[test]
    fn captured_datagrams_read_as_libzephyr_reads_them() {
        for capture in captures::all() {
            let (notice, _) = Notice::parse(&capture.datagram).unwrap();
            let names = [
                &notice.class,
                &notice.instance,
                &notice.opcode,
                &notice.sender,
                &notice.recipient,
            ];
            for (name, read) in ["class", "instance", "opcode", "sender", "recipient"]
                .into_iter()
                .zip(names)
            {
                assert_eq!(
                    capture.fields[name],
                    *String::from_utf8_lossy(read),
                    "{name} of {}",
                    capture.name
                );
            }
        }
    }

    #[test]
    fn captured_datagrams_are_written_again_byte_for_byte() {
        for capture in captures::all() {
            let written = match Notice::parse(&capture.datagram).unwrap() {
                (notice, None) => notice.encode(),
                (notice, Some(checksum)) => (notice.encode_signed(|covered| {
                    assert_eq!(covered, checksum.covered, "{}", capture.name);
                    Ok::<_, ()>(checksum.value.clone())
                }))
                .unwrap(),
            };
            assert_eq!(
                written.escape_ascii().to_string(),
                capture.datagram.escape_ascii().to_string()
            );
        }
    }

    #[test]
    fn a_header_of_seventeen_fields_leaves_the_rest_to_the_body() {
        let mut header = Notice {
            uid: Uid([7; 12]),
            ..Notice::default()
        }
        .header();
        header.truncate(FEWEST_FIELDS);
        header[1] = b"0x00000011".into();
        let (notice, _) = Notice::parse(&join(&header, b"sig\0text\0more")).unwrap();
        assert_eq!(
            (notice.address, notice.charset, &notice.body[..]),
            (Some([7; 4].into()), 0, &b"sig\0text\0more"[..])
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn a_damaged_datagram_is_refused_or_reads_the_same_twice(
            damage in prop::collection::vec(
                (0..200_usize, prop::sample::select(&b"\0\xffZ0F/ x"[..])),
                0..4,
            ),
            length in 0..250_usize,
        ) {
            let part = Some(Part { offset: 10, total: 20 });
            let mut datagram = Notice { part, body: vec![b'x'; 100], ..Notice::default() }.encode();
            for (at, byte) in damage {
                datagram[at] = byte;
            }
            datagram.truncate(length);
            if let Ok((notice, _)) = Notice::parse(&datagram) {
                let (again, _) = Notice::parse(&notice.encode()).unwrap();
                prop_assert_eq!(again, notice);
            }
        }
    }
}
