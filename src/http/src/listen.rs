//! Listening sockets: those that a service manager has handed over, or our own.

use std::io;
use std::net::{self, SocketAddr};
use std::os::unix::net as unix;
use std::path::Path;
use std::sync::LazyLock;

use listenfd::ListenFd;
use tokio::net::{TcpListener, UnixListener};

/// Only copies are used, so that each outlasts an adapter's restart.
static INHERITED: LazyLock<(Vec<net::TcpListener>, Vec<unix::UnixListener>)> = LazyLock::new(|| {
    let mut given = ListenFd::from_env();
    let tcp = (0..given.len()).filter_map(|place| given.take_tcp_listener(place).ok()?).collect();
    (tcp, (0..given.len()).filter_map(|place| given.take_unix_listener(place).ok()?).collect())
});

/// Call it before any thread is started, since it changes the environment.
pub fn inherit() {
    LazyLock::force(&INHERITED);
}

pub async fn tcp(address: SocketAddr) -> io::Result<TcpListener> {
    let Some(given) = INHERITED.0.iter().find(|given| given.local_addr().is_ok_and(|at| at == address)) else {
        return TcpListener::bind(address).await;
    };
    given.set_nonblocking(true)?;
    TcpListener::from_std(given.try_clone()?)
}

pub fn inherited_unix(path: &Path) -> io::Result<Option<UnixListener>> {
    let is_there = |given: &&unix::UnixListener| given.local_addr().is_ok_and(|at| at.as_pathname() == Some(path));
    let adopt = |given: &unix::UnixListener| {
        given.set_nonblocking(true).and_then(|()| UnixListener::from_std(given.try_clone()?))
    };
    INHERITED.1.iter().find(is_there).map(adopt).transpose()
}
