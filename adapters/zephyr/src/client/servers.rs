//! Finding the realm's servers.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use futures::{Stream, stream};
use tokio::net::{UdpSocket, lookup_host};
use tokio::time::sleep;
use windrose_core::model::Host;
use windrose_core::runtime::Backoff;

const DEFAULT_PORT: u16 = 2103;
const LOOKUP_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Server {
    pub(super) address: SocketAddr,
    /// This is our own address on the way there.
    pub(super) local: Ipv4Addr,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot find {host}: {source}; check `servers`")]
pub(super) struct LookupError {
    host: Host,
    source: io::Error,
}

/// Looks up the servers' addresses now and from time to time, since they may change.
pub(super) fn watch(hosts: Vec<Host>) -> impl Stream<Item = Result<Vec<Server>, LookupError>> {
    stream::unfold(
        (hosts, Backoff::reconnecting(), Duration::ZERO),
        async |(hosts, mut backoff, wait)| {
            sleep(wait).await;
            let found = find_any(&hosts).await;
            let wait = if found.is_ok() {
                LOOKUP_INTERVAL
            } else {
                backoff.next_wait()
            };
            Some((found, (hosts, backoff, wait)))
        },
    )
}

pub(super) async fn find_any(hosts: &[Host]) -> Result<Vec<Server>, LookupError> {
    let mut servers = Vec::new();
    let mut last_error = None;
    for host in hosts {
        match find(host).await {
            Ok(found) => servers.extend(found),
            Err(error) => {
                last_error = Some(LookupError {
                    host: host.clone(),
                    source: error,
                })
            }
        }
    }
    match last_error {
        Some(error) if servers.is_empty() => Err(error),
        _ => Ok(servers),
    }
}

async fn find(host: &Host) -> io::Result<Vec<Server>> {
    let mut servers = Vec::new();
    let addresses = lookup_host(host.or_port(DEFAULT_PORT)).await?;
    for address in addresses.filter(SocketAddr::is_ipv4) {
        // Connecting sends nothing. It has the kernel choose the route.
        let probe = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?;
        probe.connect(address).await?;
        if let IpAddr::V4(local) = probe.local_addr()?.ip() {
            servers.push(Server { address, local });
        }
    }
    if servers.is_empty() {
        Err(io::Error::other("Zephyr needs an IPv4 address"))
    } else {
        Ok(servers)
    }
}
