//! Why a connection ended.

use std::io;

use tokio_xmpp::parsers::ns;
use windrose_core::log::store::StoreError;

use crate::connect_error::ConnectError;
use crate::stanza::stream_error;
use crate::stream_failures::Evidence;
use crate::xml::Frame;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Disconnect {
    #[error("the gateway is stopping")]
    Stopping,
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error("the server has gone silent")]
    Silent,
    #[error("the server has stopped reading")]
    NotReading,
    /// A client's session may be resumed.
    #[error("the connection broke: {0}")]
    Broken(#[from] io::Error),
    #[error("the server ended the stream: {0}")]
    StreamError(String),
    /// A new session reads again from the bookmarks.
    #[error("{0}")]
    Store(#[from] StoreError),
}

impl Disconnect {
    pub(crate) fn in_frame(frame: &Frame) -> Option<Self> {
        match frame {
            Frame::EndOfStream => Some(io::Error::other("the server closed it").into()),
            Frame::Whole(error) if error.is("error", ns::STREAM) => {
                Some(Self::StreamError(stream_error(error)))
            }
            _ => None,
        }
    }

    /// Returns how much this counts against a stanza that was in flight.
    pub(crate) fn evidence(&self) -> Option<Evidence> {
        match self {
            Self::StreamError(condition) => Evidence::of_stream_error(condition),
            Self::Broken(_) => Some(Evidence::Break),
            Self::Stopping
            | Self::Connect(_)
            | Self::Silent
            | Self::NotReading
            | Self::Store(_) => None,
        }
    }
}
