//! Keeping requests out of private networks.

use std::error::Error;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};
use std::vec;

use futures::future::BoxFuture;
use hyper_util::client::legacy::connect::dns::Name;
use tower::Service;
use url::{Host, Url};
use windrose_core::model::Network;

use super::error::RequestError;

/// These networks are not the public internet. Of IPv6, only 2000::/3 is.
pub(super) static PRIVATE: LazyLock<Vec<Network>> = LazyLock::new(|| {
    let networks = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
        192.0.2.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
        ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16";
    networks
        .split_whitespace()
        .filter_map(|network| network.parse().ok())
        .collect()
});

/// The private networks that may be reached.
#[derive(Clone)]
pub(super) struct AddressFilter(pub(super) Arc<[Network]>);

impl AddressFilter {
    fn allows(&self, address: IpAddr) -> bool {
        let contains_it = |network: &Network| network.contains(address.to_canonical());
        !PRIVATE.iter().any(contains_it) || self.0.iter().any(contains_it)
    }

    /// An address that is written out never comes to the resolver.
    pub(super) fn check(&self, url: &Url) -> Result<(), RequestError> {
        let address: IpAddr = match url.host() {
            Some(Host::Ipv4(address)) => address.into(),
            Some(Host::Ipv6(address)) => address.into(),
            Some(Host::Domain("localhost")) => Ipv4Addr::LOCALHOST.into(),
            _ => return Ok(()),
        };
        if !self.allows(address) {
            return Err(RequestError::Private);
        }
        Ok(())
    }
}

/// The connection is made to just the addresses that passed, so a name cannot change in between.
impl Service<Name> for AddressFilter {
    type Response = vec::IntoIter<SocketAddr>;
    type Error = Box<dyn Error + Send + Sync>;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        let guard = self.clone();
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let allowed: Vec<SocketAddr> =
                found.filter(|address| guard.allows(address.ip())).collect();
            if allowed.is_empty() {
                return Err(RequestError::Private.into());
            }
            Ok(allowed.into_iter())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_gets_a_private_address_past_the_guard() {
        let guard = AddressFilter(["10.1.0.0/16".parse().unwrap()].into());
        let passes = |host: &str| {
            guard
                .check(&format!("http://{host}/").parse().unwrap())
                .is_ok()
        };
        for host in [
            "127.1",
            "2130706433",
            "0x7f.1",
            "0",
            "10.2.0.1",
            "169.254.0.9",
            "LOCALHOST",
            "[::1]",
            "[::]",
            "[::ffff:127.0.0.1]",
            "[64:ff9b::7f00:1]",
            "[fd00::1]",
            "[fe80::1]",
            "[2002:7f00:1::]",
        ] {
            assert!(!passes(host), "{host}");
        }
        assert!(
            passes("10.1.0.1")
                && passes("11.0.0.1")
                && passes("[2600::1]")
                && passes("example.org")
        );
        assert_eq!(PRIVATE.len(), 19);
    }
}
