//! Finding a domain's server by its SRV records (RFC 6120, 3.2), which tokio-xmpp tries unsorted.

use std::cmp::Reverse;
use std::io;
use std::time::Duration;

use hickory_resolver::TokioResolver;
use hickory_resolver::proto::rr::RData;
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::tcp;

pub(super) const DEFAULT_PORT: u16 = 5222;
/// A server that drops packets must leave time for the next.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);

/// `domain` must be in ASCII. A domain with no SRV records is its own server.
pub(super) async fn connect(domain: &str) -> io::Result<TcpStream> {
    let mut outcome = Err(io::ErrorKind::NotFound.into());
    let servers = servers_of(domain)
        .await
        .unwrap_or_else(|| vec![(domain.into(), DEFAULT_PORT)]);
    for (host, port) in servers {
        let attempt = tcp::connect(host.trim_end_matches('.'), port);
        outcome = match timeout(ATTEMPT_TIMEOUT, attempt).await {
            Ok(connected) => connected,
            Err(elapsed) => Err(elapsed.into()),
        };
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

/// The preferred server comes first.
async fn servers_of(domain: &str) -> Option<Vec<(String, u16)>> {
    // Making the builder reads resolv.conf, and so blocks.
    let builder = spawn_blocking(TokioResolver::builder_tokio).await.ok()?;
    let resolver = builder.ok()?.build().ok()?;
    let lookup = resolver.srv_lookup(format!("_xmpp-client._tcp.{domain}."));
    let found = timeout(ATTEMPT_TIMEOUT, lookup).await.ok()?.ok()?;
    let mut records = Vec::new();
    for record in found.answers() {
        if let RData::SRV(server) = &record.data {
            records.push(server);
        }
    }
    if records.is_empty() {
        return None;
    }
    records.sort_by_key(|server| (server.priority, Reverse(server.weight)));
    Some(
        records
            .iter()
            .map(|server| (server.target.to_ascii(), server.port))
            .collect(),
    )
}
