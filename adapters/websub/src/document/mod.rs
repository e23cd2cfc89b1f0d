//! Reading what a topic serves: a feed, a page, or anything else.

mod deletions;
mod enclosure;
mod entry;
mod error;
mod feed;
mod item;
mod links;
mod mask;
mod message_mark;
mod outline;
mod page;
mod xml;

use std::collections::HashSet;
use std::io::Read;
use std::sync::Arc;

use flate2::read::MultiGzDecoder;
use mime::Mime;
use tokio::sync::Semaphore;
use url::Url;
use windrose_core::model::{Digest, Payload};
use windrose_core::text::charset;

pub(crate) use self::deletions::{DeletedEntry, Deletions};
pub(crate) use self::entry::Entry;
pub(crate) use self::error::DocumentError;
pub(crate) use self::links::Links;
use self::mask::Mask;
use self::outline::Outline;

pub(crate) const MAX_DOCUMENT_BYTES: usize = 8 << 20;
/// This many entries of one document are read. Older ones are passed over.
pub(crate) const MAX_ENTRIES: usize = 5000;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub(crate) struct Document {
    /// A document that is no feed has itself as its one entry.
    pub(crate) is_feed: bool,
    pub(crate) links: Links,
    /// The entries are in the document's own order.
    pub(crate) entries: Vec<Entry>,
    pub(crate) deleted: Deletions,
}

/// What a feed holds beyond some entries.
pub(crate) struct NewEntries {
    /// This is `None` if the feed holds nothing more.
    pub(crate) feed: Option<Vec<u8>>,
    pub(crate) entries: HashSet<Digest>,
}

/// Runs work that would hold up the runtime, and needs many times a document's size in memory.
pub(crate) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, DocumentError> {
    static PERMITS: Semaphore = Semaphore::const_new(4);
    let _permit = PERMITS
        .acquire()
        .await
        .map_err(|_| DocumentError::Stopping)?;
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|_| DocumentError::Stopping)
}

/// `earlier` are the addresses that led to `url`, the link's own first.
pub(crate) async fn read(
    served: Payload,
    url: Url,
    earlier: Vec<Url>,
) -> Result<Document, DocumentError> {
    run_blocking(move || read_now(served, &url, &earlier)).await?
}

/// A byte order mark counts first, then the type's charset, then the document's own (RFC 7303).
pub(crate) fn decode(bytes: &[u8], media_type: Option<&Mime>) -> String {
    let in_header = media_type.and_then(|it| charset::named(it.get_param(mime::CHARSET)?.as_str()));
    let in_page = || charset::named(&windrose_core::text::html::declared_charset(bytes)?);
    let encoding = in_header
        .or_else(|| outline::declared_encoding(bytes))
        .or_else(in_page);
    charset::decode(bytes, encoding)
}

/// Servers also send a gzip file as it lies on their disk, with no `Content-Encoding`.
pub(crate) fn inflate(bytes: Vec<u8>) -> Result<Vec<u8>, DocumentError> {
    if !bytes.starts_with(&GZIP_MAGIC) {
        return Ok(bytes);
    }
    let mut plain = Vec::new();
    let mut reader = MultiGzDecoder::new(&bytes[..]).take(MAX_DOCUMENT_BYTES as u64 + 1);
    match reader.read_to_end(&mut plain) {
        Ok(length) if length <= MAX_DOCUMENT_BYTES => Ok(plain),
        Ok(_) => Err(DocumentError::TooLong),
        Err(error) => Err(DocumentError::Gzip(error)),
    }
}

/// Entries are cut out of the original, which keeps all else as it was. Returns `None` if it is no
/// XML feed in UTF-8.
pub(crate) fn without(feed: &[u8], known: &HashSet<Digest>) -> Option<NewEntries> {
    let whole = str::from_utf8(feed).ok()?;
    let text = whole.trim_start_matches('\u{feff}');
    let outline = Outline::of(text)
        .ok()
        .filter(|outline| !outline.entries.is_empty())?;
    let mut kept = whole[..whole.len() - text.len()].to_owned();
    let mut at = 0;
    let mut entries = HashSet::new();
    for span in outline.entries {
        let digest = Digest::of(&[text[span.clone()].as_bytes()]);
        let end = if known.contains(&digest) {
            span.start
        } else {
            span.end
        };
        kept += &text[at..end];
        at = span.end;
        entries.insert(digest);
    }
    Some(NewEntries {
        feed: (!entries.is_subset(known)).then(|| (kept + &text[at..]).into()),
        entries,
    })
}

pub(crate) fn read_now(
    mut served: Payload,
    url: &Url,
    earlier: &[Url],
) -> Result<Document, DocumentError> {
    served.bytes = inflate(served.bytes)?;
    let media_type = served.media_type.parse::<Mime>().ok();
    let text = decode(&served.bytes, media_type.as_ref());
    let text = text.trim_start();
    let kind = media_type.as_ref().map_or("", Mime::essence_str);
    let mask = Arc::new(Mask::of(url, earlier));
    // Servers give feeds any type at all.
    let error = match feed::read(&mask.apply(text), url, &mask) {
        Ok(feed) => return Ok(feed),
        Err(error) => error,
    };
    match kind {
        "text/html" | "application/xhtml+xml" => Ok(page::read(text, url, &mask)),
        _ if text.is_empty() || kind.ends_with("xml") || kind == "application/feed+json" => {
            Err(DocumentError::Feed(error))
        }
        _ => Ok(Document {
            is_feed: false,
            links: Links::default(),
            entries: vec![Entry::of_other(served, &mask)],
            deleted: Deletions::default(),
        }),
    }
}

#[cfg(test)]
mod tests;
