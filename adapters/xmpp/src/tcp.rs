//! Reaching a server, by a TCP stream on which neither side waits before it sends.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use futures::future::select_ok;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::sleep;

/// This is the head start of each of a name's addresses over the next (RFC 8305).
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

/// An address that drops packets holds up no other.
pub(crate) async fn connect(host: &str, port: u16) -> io::Result<TcpStream> {
    let attempt = async |(address, rank)| {
        sleep(ATTEMPT_DELAY * rank).await;
        TcpStream::connect(address).await
    };
    let addresses = lookup_host((host, port)).await?;
    let attempts: Vec<_> = addresses
        .zip(0_u32..)
        .map(|ranked| attempt(ranked).boxed())
        .collect();
    if attempts.is_empty() {
        return Err(io::ErrorKind::NotFound.into());
    }
    Ok(select_ok(attempts).await?.0)
}

/// Prosody holds a stanza back until the one before is acknowledged, and Linux puts that off for 40
/// ms. Asking for prompt acknowledgements does not last, so it is done after each read.
pub(crate) struct LowLatencyStream(TcpStream);

impl LowLatencyStream {
    pub(crate) fn new(tcp: TcpStream) -> io::Result<Self> {
        tcp.set_nodelay(true)?;
        Ok(Self(tcp))
    }
}

impl AsyncRead for LowLatencyStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.0).poll_read(context, into))?;
        let _ = self.0.set_quickack(true);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for LowLatencyStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn what_is_read_is_acknowledged_at_once() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut ours = LowLatencyStream::new(
            TcpStream::connect(listener.local_addr().unwrap())
                .await
                .unwrap(),
        )
        .unwrap();
        let (mut server, _) = listener.accept().await.unwrap();
        server.write_u8(7).await.unwrap();
        ours.0.readable().await.unwrap();
        ours.0.set_quickack(false).unwrap();
        assert_eq!(ours.read_u8().await.unwrap(), 7);
        assert!(ours.0.quickack().unwrap());
    }
}
