//! A range of IP addresses, as settings give it.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

use super::parse_error::ParseError;

/// `ADDRESS/BITS`, or one address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Network(IpNet);

impl Network {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&address)
    }
}

impl FromStr for Network {
    type Err = ParseError;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        let network = written
            .parse()
            .or_else(|_| written.parse::<IpAddr>().map(IpNet::from));
        network
            .map(Self)
            .map_err(|_| ParseError::Network(written.into()))
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

crate::serde_as_text!(Network);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_is_a_network_of_one() {
        let holds = |network: &str, address: &str| {
            network
                .parse::<Network>()
                .unwrap()
                .contains(address.parse().unwrap())
        };
        assert!(
            holds("192.0.2.7", "192.0.2.7")
                && holds("::1", "::1")
                && holds("192.0.2.0/24", "192.0.2.8")
        );
        assert!(!holds("192.0.2.7", "192.0.2.8"));
        assert!(
            "localhost"
                .parse::<Network>()
                .unwrap_err()
                .to_string()
                .contains("192.0.2.0/24")
        );
    }
}
