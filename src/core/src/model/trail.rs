//! The mark that an event carries from gateway to gateway.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::digest::Digest;

/// The mark has to fit in a datagram's header beside everything else.
const MAX_HOPS: usize = 8;

/// Names a gateway. Gateways that share a store share it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct GatewayId(u32);

impl GatewayId {
    pub(crate) fn generate() -> Self {
        Self(rand::random())
    }
}

impl fmt::Display for GatewayId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}", self.0)
    }
}

/// Which message this is a copy of, and the gateways that the copy has passed.
///
/// Written as hexadecimal numbers with commas between. Anyone can forge one, so a trail can only
/// stop the message that carries it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Trail {
    pub(crate) original: u64,
    gateways: Vec<GatewayId>,
}

impl Trail {
    /// The trail of a message that no gateway has relayed. All who see it derive the same one.
    pub fn of_original(id: Digest) -> Self {
        Self {
            original: id.short(),
            gateways: Vec::new(),
        }
    }

    /// The trail of a message that this gateway has written itself.
    pub(crate) fn starting_at(gateway: GatewayId, id: Digest) -> Self {
        Self {
            gateways: vec![gateway],
            ..Self::of_original(id)
        }
    }

    /// Adds this gateway, unless the message has gone round.
    pub(crate) fn pass(mut self, gateway: GatewayId) -> Result<Self, LoopError> {
        if self.gateways.last() == Some(&gateway) {
            Err(LoopError::Echo)
        } else if self.gateways.contains(&gateway) || self.gateways.len() >= MAX_HOPS {
            Err(LoopError::Loop)
        } else {
            self.gateways.push(gateway);
            Ok(self)
        }
    }

    pub fn was_relayed(&self) -> bool {
        self.gateways.len() > 1
    }
}

impl fmt::Display for Trail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.original)?;
        for gateway in &self.gateways {
            write!(f, ",{gateway}")?;
        }
        Ok(())
    }
}

impl FromStr for Trail {
    type Err = ParseIntError;

    fn from_str(written: &str) -> Result<Self, ParseIntError> {
        let mut numbers = written.split(',');
        let original = u64::from_str_radix(numbers.next().unwrap_or_default(), 16)?;
        let gateways = numbers
            .take(MAX_HOPS)
            .map(|id| u32::from_str_radix(id, 16).map(GatewayId));
        Ok(Self {
            original,
            gateways: gateways.collect::<Result<_, _>>()?,
        })
    }
}

crate::serde_as_text!(Trail);

/// Why a message may not pass this gateway.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LoopError {
    /// This gateway was the last to send it.
    Echo,
    Loop,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pass(trail: &str) -> Result<String, LoopError> {
        trail
            .parse::<Trail>()
            .unwrap()
            .pass(GatewayId(0xa))
            .map(|trail| trail.to_string())
    }

    #[test]
    fn a_gateway_takes_a_message_once_and_within_the_hop_limit() {
        assert_eq!(pass("1,b").unwrap(), "0000000000000001,0000000b,0000000a");
        assert_eq!(pass("1,b,a"), Err(LoopError::Echo));
        assert_eq!(pass("1,a,b"), Err(LoopError::Loop));
        assert!(pass("0,1,2,3,4,5,6,7").is_ok());
        assert_eq!(pass("0,1,2,3,4,5,6,7,8"), Err(LoopError::Loop));
    }
}
