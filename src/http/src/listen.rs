//! Listening sockets: those that a service manager has handed over, or our own.

use std::io;
use std::net::{self, SocketAddr};
use std::os::unix::net as unix;
use std::path::Path;
use std::sync::LazyLock;

use listenfd::ListenFd;
use tokio::net::{TcpListener, UnixListener};

struct Inherited {
    tcp: Vec<net::TcpListener>,
    unix: Vec<unix::UnixListener>,
}

/// Only copies of these sockets are handed out, so that each outlasts an adapter's restart.
static INHERITED: LazyLock<Inherited> = LazyLock::new(|| {
    let mut given = ListenFd::from_env();
    let tcp = (0..given.len())
        .filter_map(|index| given.take_tcp_listener(index).ok()?)
        .collect();
    let unix = (0..given.len())
        .filter_map(|index| given.take_unix_listener(index).ok()?)
        .collect();
    Inherited { tcp, unix }
});

/// Call it before any thread is started, since it changes the environment.
pub fn inherit() {
    LazyLock::force(&INHERITED);
}

pub async fn tcp(address: SocketAddr) -> io::Result<TcpListener> {
    let is_there = |given: &&net::TcpListener| given.local_addr().is_ok_and(|at| at == address);
    let Some(given) = INHERITED.tcp.iter().find(is_there) else {
        return TcpListener::bind(address).await;
    };
    given.set_nonblocking(true)?;
    TcpListener::from_std(given.try_clone()?)
}

pub fn inherited_unix(path: &Path) -> io::Result<Option<UnixListener>> {
    let is_there = |given: &&unix::UnixListener| {
        given
            .local_addr()
            .is_ok_and(|at| at.as_pathname() == Some(path))
    };
    let Some(given) = INHERITED.unix.iter().find(is_there) else {
        return Ok(None);
    };
    given.set_nonblocking(true)?;
    UnixListener::from_std(given.try_clone()?).map(Some)
}
