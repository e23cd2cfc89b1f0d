//! A peer's place on the network, as settings give it.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use super::parse_error::ParseError;

/// `HOST` or `HOST:PORT`. Nothing is looked up until it is used.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Host {
    name: String,
    port: Option<u16>,
}

impl Host {
    /// The name and port to connect to.
    pub fn or_port(&self, default: u16) -> (&str, u16) {
        (&self.name, self.port.unwrap_or(default))
    }
}

impl FromStr for Host {
    type Err = ParseError;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        let refusal = || ParseError::Host(written.into());
        let is_in_name =
            |character: char| character.is_ascii_alphanumeric() || "-._".contains(character);
        let (name, port) = if let Ok(address) = written.parse::<SocketAddr>() {
            (address.ip().to_string(), Some(address.port()))
        } else if let Some((name, port)) = written.split_once(':')
            && written.parse::<IpAddr>().is_err()
        {
            (name.to_owned(), Some(port.parse().map_err(|_| refusal())?))
        } else {
            (written.to_owned(), None)
        };
        let is_name =
            name.parse::<IpAddr>().is_ok() || (!name.is_empty() && name.chars().all(is_in_name));
        if is_name && port != Some(0) {
            Ok(Self { name, port })
        } else {
            Err(refusal())
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) if self.name.contains(':') => write!(f, "[{}]:{port}", self.name),
            Some(port) => write!(f, "{}:{port}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

crate::serde_as_text!(Host);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_port_may_be_left_out() {
        for (written, place) in [
            ("a.example", ("a.example", 1)),
            ("a:2", ("a", 2)),
            ("[::1]:2", ("::1", 2)),
            ("::1", ("::1", 1)),
        ] {
            assert_eq!(written.parse::<Host>().unwrap().or_port(1), place);
        }
        for written in ["", ":2", "a:", "a:0", "a:65536", "a b", "udp://a"] {
            assert!(written.parse::<Host>().is_err(), "{written}");
        }
    }
}
