//! Accepting connections, within limits, until the gateway stops.

use std::fs::Permissions;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use nix::unistd::{AccessFlags, access};
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use windrose_core::model::Finding;
use windrose_core::runtime::StartError;
use windrose_http::{listen, tls_acceptor};

use super::connection::{self, Stream};
use crate::Service;
use crate::settings::{Settings, Socket};
use crate::smtp::{Peer, Protocol};

/// The MTA gets in by the group of the socket's folder.
const SOCKET_MODE: u32 = 0o660;

pub(crate) struct Listener {
    protocol: Protocol,
    socket: Bound,
    tls: Option<TlsAcceptor>,
}

enum Bound {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Listener {
    pub(crate) async fn bind_all(settings: &Settings) -> Result<Vec<Self>, StartError> {
        let tls = match (&settings.tls_certificate, &settings.tls_key) {
            (Some(certificate), Some(key)) => Some(tls_acceptor(certificate, key).await?),
            _ => None,
        };
        let mut listeners = Vec::new();
        for (protocol, server, socket) in sockets(settings) {
            let (bound, place) = match &socket {
                Socket::Tcp(address) => (bind_tcp(*address).await, address.to_string()),
                Socket::Unix(path) => (bind_unix(path).await, path.display().to_string()),
            };
            let (socket, address) = bound.map_err(|error| {
                StartError::new(format!(
                    "cannot listen on {place}: {error}; check `{server}_listen`"
                ))
            })?;
            tracing::info!(server, address, "listening");
            listeners.push(Self {
                protocol,
                socket,
                tls: tls.clone(),
            });
        }
        Ok(listeners)
    }

    /// A Unix socket is left alone, since connecting to a socket unit's would start the gateway.
    pub(crate) async fn examine_all(settings: &Settings) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (_, server, socket) in sockets(settings) {
            let outcome = match &socket {
                Socket::Tcp(address) => match bind_tcp(*address).await {
                    Ok(_) => Ok(format!("{address} is free")),
                    Err(error) => Err(format!(
                        "cannot listen on {address}: {error}; choose another address, unless a socket unit has it"
                    )),
                },
                Socket::Unix(path) if path.exists() => continue,
                Socket::Unix(path) => match access(
                    &path.with_file_name("."),
                    AccessFlags::W_OK | AccessFlags::X_OK,
                ) {
                    Ok(()) => Ok(format!("{} can be made", path.display())),
                    Err(error) => Err(format!(
                        "cannot make {}: {error}; make its folder, for the gateway's user",
                        path.display()
                    )),
                },
            };
            findings.push(Finding::of(format!("{server}_listen"), outcome));
        }
        findings
    }

    /// Clients beyond the limit wait in the kernel's queue. A mail that is being stored is still
    /// answered at the end.
    pub(crate) async fn serve(self, service: Service) {
        let mut open = JoinSet::new();
        let most = usize::from(service.settings.max_connections.get());
        loop {
            tokio::select! {
                () = service.port.stopping() => break,
                Some(_) = open.join_next() => {}
                accepted = self.accept(), if open.len() < most => match accepted {
                    Ok((stream, address)) => {
                        let service = service.clone();
                        let tls = self.tls.clone();
                        let peer = Peer { protocol: self.protocol, address, token: None };
                        open.spawn(async move {
                            let served = connection::serve(&service, stream, peer, tls).await;
                            if let Err(error) = served {
                                tracing::debug!(peer = ?address, %error, "mail connection failed");
                            }
                        });
                    }
                    Err(error) => {
                        tracing::warn!(
                            %error,
                            "cannot accept a connection; check the limit on open files"
                        );
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                },
            }
        }
        drop(self);
        open.join_all().await;
    }

    async fn accept(&self) -> io::Result<(Box<dyn Stream>, Option<IpAddr>)> {
        match &self.socket {
            Bound::Unix(listener) => Ok((Box::new(listener.accept().await?.0), None)),
            Bound::Tcp(listener) => {
                let (stream, peer) = listener.accept().await?;
                // A connection still works without this option.
                let _ = stream.set_nodelay(true);
                Ok((Box::new(stream), Some(peer.ip().to_canonical())))
            }
        }
    }
}

/// Returns each socket, with the word that starts its key.
fn sockets(settings: &Settings) -> impl Iterator<Item = (Protocol, &'static str, Socket)> {
    let smtp = settings.smtp_listen.map(Socket::Tcp);
    let smtp = smtp.map(|socket| (Protocol::Smtp, "smtp", socket));
    let lmtp = settings.lmtp_listen.clone();
    let lmtp = lmtp.map(|socket| (Protocol::Lmtp, "lmtp", socket));
    smtp.into_iter().chain(lmtp)
}

async fn bind_tcp(address: SocketAddr) -> io::Result<(Bound, String)> {
    let listener = listen::tcp(address).await?;
    let address = listener.local_addr()?.to_string();
    Ok((Bound::Tcp(listener), address))
}

/// A socket that nobody listens on is left from an earlier run.
async fn bind_unix(path: &Path) -> io::Result<(Bound, String)> {
    if let Some(listener) = listen::inherited_unix(path)? {
        return Ok((Bound::Unix(listener), path.display().to_string()));
    }
    let is_socket = tokio::fs::symlink_metadata(path)
        .await
        .is_ok_and(|found| found.file_type().is_socket());
    if is_socket && UnixStream::connect(path).await.is_err() {
        tokio::fs::remove_file(path).await?;
    }
    let listener = UnixListener::bind(path)?;
    tokio::fs::set_permissions(path, Permissions::from_mode(SOCKET_MODE)).await?;
    Ok((Bound::Unix(listener), path.display().to_string()))
}
