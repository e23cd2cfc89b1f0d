//! A logged-in stream that reads while it writes.

use std::io;

use bytes::BytesMut;
use futures::StreamExt;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf, split};
use tokio_util::codec::FramedRead;

use crate::xml::{Element, Frame, Framer, serialize};

pub(crate) trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

pub(crate) struct Connection {
    frames: FramedRead<ReadHalf<Box<dyn Transport>>, Framer>,
    writer: WriteHalf<Box<dyn Transport>>,
    unwritten: BytesMut,
    is_flushed: bool,
}

impl Connection {
    pub(crate) fn new(transport: impl Transport + 'static, max_stanza_bytes: usize) -> Self {
        let (reader, writer) = split(Box::new(transport) as Box<dyn Transport>);
        Self {
            frames: FramedRead::new(reader, Framer::new(max_stanza_bytes)),
            writer,
            unwritten: BytesMut::new(),
            is_flushed: true,
        }
    }

    pub(crate) fn queue(&mut self, element: &Element) {
        self.queue_bytes(&serialize(element));
    }

    pub(crate) fn queue_bytes(&mut self, bytes: &[u8]) {
        self.unwritten.extend_from_slice(bytes);
        self.is_flushed &= bytes.is_empty();
    }

    pub(crate) fn backlog(&self) -> usize {
        self.unwritten.len()
    }

    /// Returns the next frame, or `None` once all that was queued has been written. It may be
    /// cancelled and called again.
    pub(crate) async fn next(&mut self) -> io::Result<Option<Frame>> {
        let write = async {
            self.writer.write_all_buf(&mut self.unwritten).await?;
            self.writer.flush().await
        };
        tokio::select! {
            biased;
            written = write, if !self.is_flushed => {
                self.is_flushed = true;
                written.map(|()| None)
            }
            frame = self.frames.next() => frame.unwrap_or(Ok(Frame::EndOfStream)).map(Some),
        }
    }

    /// Ends the session, so that the server keeps nothing for us.
    pub(crate) async fn close(mut self) {
        self.queue_bytes(b"</stream:stream>");
        while let Ok(None | Some(Frame::Whole(_) | Frame::Pruned(_) | Frame::Unreadable(_))) =
            self.next().await
        {}
    }
}
