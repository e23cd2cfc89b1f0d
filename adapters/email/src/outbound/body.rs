//! An event's MIME body, in ASCII. A mail's own parts are built anew, so that none of its headers
//! is passed on.

use std::sync::Arc;

use lettre::message::SinglePart;
use tokio::task::spawn_blocking;
use windrose_core::adapter::Port;
use windrose_core::format::files::text_with_lines;
use windrose_core::log::store::StoreError;
use windrose_core::model::{Attachment, Event};
use windrose_core::text::printable;

use super::attachment::OpenFile;
use super::wire::{Piece, Wire};
use crate::mail::Mailed;

/// The body of one event, as far as it can be written before the relay's limit is known.
pub(super) enum Body {
    Written(Wire),
    WithFiles(Arc<Mailed>),
}

pub(super) fn of_text(text: &str) -> String {
    written(&SinglePart::plain(lines(text)))
}

impl Body {
    /// Takes long enough to block.
    pub(super) fn of(event: &Event) -> Self {
        let mailed = Mailed::of(event);
        if mailed.content.attachments.is_empty() {
            Self::Written(compose(&mailed, &[]))
        } else {
            Self::WithFiles(Arc::new(mailed))
        }
    }

    /// Writes the body without all that needs the event's payload.
    pub(super) fn plain(event: &Event) -> Self {
        Self::Written(of_text(&text_with_lines(&event.content, |_| true)).into())
    }

    /// Attaches as many files as keep the body within `room` bytes. Each of the others is a line
    /// of the text.
    pub(super) async fn within(&self, room: u64, port: &Port) -> Result<Wire, StoreError> {
        let mailed = match self {
            Self::Written(wire) => return Ok(wire.clone()),
            Self::WithFiles(mailed) => Arc::clone(mailed),
        };
        let mut files = Vec::new();
        for (index, attachment) in mailed.content.attachments.iter().enumerate() {
            if attachment.size.is_some_and(|size| size < room) {
                files.extend(OpenFile::of(port, index, attachment).await?);
            }
        }
        let write = move || compose_within(room, &mailed, files);
        spawn_blocking(write).await.map_err(StoreError::failed)
    }
}

/// The largest files are left out first.
fn compose_within(room: u64, mailed: &Mailed, mut files: Vec<OpenFile>) -> Wire {
    loop {
        let body = compose(mailed, &files);
        let mut excess = body.size().saturating_sub(room);
        if excess == 0 || files.is_empty() {
            return body;
        }
        while excess > 0
            && let Some(largest) = (0..files.len()).max_by_key(|at| files[*at].size())
        {
            excess = excess.saturating_sub(files.remove(largest).part().size());
        }
    }
}

fn compose(Mailed { content, html }: &Mailed, attached: &[OpenFile]) -> Wire {
    let is_listed = |attachment: &Attachment| {
        let is_it = |file: &OpenFile| std::ptr::eq(&content.attachments[file.index], attachment);
        !attached.iter().any(is_it)
    };
    let mut shown = Wire::from(of_text(&text_with_lines(content, is_listed)));
    let mut beside: Vec<&OpenFile> = attached.iter().collect();
    // Those who read the HTML would not see the lines.
    if let Some(html) = html
        && attached.len() == content.attachments.len()
    {
        let pictures: Vec<&OpenFile> = beside
            .extract_if(.., |file| file.is_shown_in(html))
            .collect();
        let page = Wire::from(written(&SinglePart::html(lines(html))));
        let page = with_files("related; type=\"text/html\"", page, &pictures);
        shown = multipart("alternative", [shown, page]);
    }
    with_files("mixed", shown, &beside)
}

fn with_files(subtype: &str, first: Wire, files: &[&OpenFile]) -> Wire {
    if files.is_empty() {
        return first;
    }
    let parts = files.iter().map(|file| file.part());
    multipart(subtype, std::iter::once(first).chain(parts))
}

fn multipart(subtype: &str, parts: impl IntoIterator<Item = Wire>) -> Wire {
    let boundary = hex::encode(rand::random::<[u8; 20]>());
    let mut whole = Wire::from(format!(
        "Content-Type: multipart/{subtype};\r\n boundary=\"{boundary}\"\r\n"
    ));
    for part in parts {
        whole.push(Piece::Text(format!("\r\n--{boundary}\r\n")));
        whole.append(part);
    }
    whole.push(Piece::Text(format!("\r\n--{boundary}--\r\n")));
    whole
}

fn lines(text: &str) -> String {
    printable(text).replace('\n', "\r\n")
}

fn written(part: &SinglePart) -> String {
    String::from_utf8_lossy(&part.formatted()).into()
}
