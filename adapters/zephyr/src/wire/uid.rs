//! What names a datagram, and carries a notice's only timestamp.

use std::net::Ipv4Addr;

use jiff::Timestamp;
use windrose_core::model::Digest;

/// This is 240.0.0.0/4, in which no host has an address.
const RESERVED: u32 = 0xf000_0000;

/// A uid holds an IPv4 address, seconds and microseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Uid(pub(crate) [u8; 12]);

impl Uid {
    pub(crate) fn new(address: Ipv4Addr, time: Timestamp) -> Self {
        let words = [
            address.to_bits(),
            time.as_second() as u32,
            time.subsec_microsecond().cast_unsigned(),
        ];
        Self(std::array::from_fn(|index| {
            words[index / 4].to_be_bytes()[index % 4]
        }))
    }

    /// The uid is the same whenever it is made from the same seed, so that receivers drop a repeat,
    /// even one that follows our restart.
    pub(crate) fn derived(seed: Digest, time: Timestamp) -> Self {
        Self::new(Ipv4Addr::from_bits(RESERVED | seed.short() as u32), time)
    }

    /// Returns the uid of a fragment of this notice. Fragments cut to another size get other uids,
    /// since a receiver that mixed the two would assemble nonsense.
    pub(super) fn of_fragment(self, size: usize, index: usize) -> Self {
        let first = Digest::of(&[&self.0, &size.to_be_bytes()]).short() as u32;
        let mut uid = self;
        uid.0[..4].copy_from_slice(&(RESERVED | first.wrapping_add(index as u32)).to_be_bytes());
        uid
    }

    pub(super) fn address(self) -> Ipv4Addr {
        std::array::from_fn::<_, 4, _>(|index| self.0[index]).into()
    }

    pub(crate) fn time(self) -> Option<Timestamp> {
        let word_at = |at: usize| {
            let bytes = std::array::from_fn(|index| self.0[at + index]);
            i64::from(u32::from_be_bytes(bytes))
        };
        let seconds = word_at(4);
        let microseconds = word_at(8);
        Timestamp::from_microsecond(seconds * 1_000_000 + microseconds).ok()
    }
}
