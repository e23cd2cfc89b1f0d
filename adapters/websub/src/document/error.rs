//! Why a document cannot be read.

use std::io;

#[derive(Debug, thiserror::Error)]
pub(crate) enum DocumentError {
    #[error("the gateway is stopping")]
    Stopping,
    #[error("its answer is too long")]
    TooLong,
    #[error("its gzip is not valid: {0}")]
    Gzip(#[source] io::Error),
    #[error("this is no valid feed: {0}")]
    Feed(#[source] FeedError),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum FeedError {
    #[error("{source}, near byte {position}")]
    Xml {
        source: quick_xml::Error,
        position: usize,
    },
    #[error("it breaks off before its end")]
    Truncated,
    #[error("it declares entities")]
    Entities,
    #[error("its root element is none of `feed`, `rss` and `RDF`")]
    UnknownRoot,
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("its `version` is not JSON Feed's")]
    NotJsonFeed,
}
