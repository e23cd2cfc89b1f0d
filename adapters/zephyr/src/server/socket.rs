//! The UDP socket, read and written many datagrams to a system call.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::{SocketAddr, SocketAddrV4};
use std::os::fd::AsRawFd;

use nix::sys::socket::{MsgFlags, MultiHeaders, SockaddrIn, recvmmsg, sendmmsg};
use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::UdpSocket;

use crate::wire::MAX_DATAGRAM;

const BATCH: usize = 32;
/// Zephyr has no flow control. The kernel caps these at `net.core.rmem_max` and `wmem_max`.
const BUFFER: usize = 8 << 20;

pub(super) struct Socket(UdpSocket);

pub(super) struct Received {
    /// One byte more shows that a datagram was too long.
    buffers: Vec<[u8; MAX_DATAGRAM + 1]>,
    arrivals: Vec<(usize, Option<SockaddrIn>)>,
}

impl Received {
    pub(super) fn new() -> Self {
        Self {
            buffers: vec![[0; MAX_DATAGRAM + 1]; BATCH],
            arrivals: Vec::new(),
        }
    }

    pub(super) fn datagrams(&self) -> impl Iterator<Item = (&[u8], SocketAddr)> {
        let filled = self.buffers.iter().zip(&self.arrivals);
        filled.filter_map(|(buffer, (length, from))| {
            Some((buffer.get(..*length)?, SocketAddr::V4((*from)?.into())))
        })
    }
}

impl Socket {
    pub(super) async fn bind(address: SocketAddrV4) -> io::Result<Self> {
        let socket = UdpSocket::bind(address).await?;
        SockRef::from(&socket).set_recv_buffer_size(BUFFER)?;
        SockRef::from(&socket).set_send_buffer_size(BUFFER)?;
        tracing::info!(server = "zephyr", address = %socket.local_addr()?, "listening");
        Ok(Self(socket))
    }

    /// It may be cancelled and called again.
    pub(super) async fn receive(&self, into: &mut Received) -> io::Result<()> {
        let receive = || {
            let mut headers = MultiHeaders::preallocate(BATCH, None);
            let mut slices: Vec<_> = into
                .buffers
                .iter_mut()
                .map(|buffer| [IoSliceMut::new(buffer)])
                .collect();
            let received = recvmmsg(
                self.0.as_raw_fd(),
                &mut headers,
                &mut slices,
                MsgFlags::empty(),
                None,
            )?;
            into.arrivals = received
                .map(|message| (message.bytes, message.address))
                .collect();
            Ok(())
        };
        self.0.async_io(Interest::READABLE, receive).await
    }

    /// A datagram that cannot be sent is as one lost on the way, which both sides make up for.
    pub(super) async fn send_all(&self, mut datagrams: &[(SocketAddr, Vec<u8>)]) {
        while let Some((to, _)) = datagrams.first() {
            let sent = self
                .0
                .async_io(Interest::WRITABLE, || self.send_some(datagrams))
                .await;
            let passed = match sent {
                Ok(count) => count,
                Err(error) => {
                    tracing::debug!(%to, %error, "datagram not sent");
                    1
                }
            };
            datagrams = datagrams.get(passed.max(1)..).unwrap_or_default();
        }
    }

    fn send_some(&self, datagrams: &[(SocketAddr, Vec<u8>)]) -> io::Result<usize> {
        let address = |to: &SocketAddr| {
            if let SocketAddr::V4(to) = to {
                Some(SockaddrIn::from(*to))
            } else {
                None
            }
        };
        let batch = datagrams.iter().take(BATCH * 4);
        let (addresses, slices): (Vec<_>, Vec<_>) = batch
            .map(|(to, bytes)| (address(to), [IoSlice::new(bytes)]))
            .unzip();
        let mut headers = MultiHeaders::preallocate(slices.len(), None);
        let socket = self.0.as_raw_fd();
        let flags = MsgFlags::empty();
        let sent = sendmmsg(socket, &mut headers, &slices, addresses, [], flags)?;
        Ok(sent.count())
    }
}
