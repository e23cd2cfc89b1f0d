//! One file as a MIME part.

use std::fmt::Write;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use windrose_core::adapter::Port;
use windrose_core::log::FileContent;
use windrose_core::log::store::StoreError;
use windrose_core::model::{Attachment, Disposition, FileInfo};

use super::wire::{self, Encoding, Piece, Wire};
use crate::mail;

/// A longer name is continued on further lines.
const NAME_LINE_BYTES: usize = 54;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// A file that is ready to be attached.
pub(super) struct OpenFile {
    /// This is its place among its event's attachments.
    pub(super) index: usize,
    info: FileInfo,
    content: FileContent,
    encoding: Encoding,
}

impl OpenFile {
    /// Gives nothing for a file that lies elsewhere, or is gone.
    pub(super) async fn of(
        port: &Port,
        index: usize,
        attachment: &Attachment,
    ) -> Result<Option<Self>, StoreError> {
        let Some(content) = port.open_file(attachment).await? else {
            return Ok(None);
        };
        let is_mail = attachment.info.essence() == "message/rfc822";
        let encoding = if is_mail && wire::is_seven_bit(&content).await? {
            Encoding::SevenBit
        } else {
            Encoding::Base64
        };
        Ok(Some(Self {
            index,
            info: attachment.info.clone(),
            content,
            encoding,
        }))
    }

    pub(super) fn size(&self) -> u64 {
        self.content.size
    }

    /// Tells whether it is a picture within this HTML.
    pub(super) fn is_shown_in(&self, html: &str) -> bool {
        let Some(id) = content_id_of(&self.info) else {
            return false;
        };
        // A reference is a URL, so it may be escaped (RFC 2392).
        let references = html.split("cid:").skip(1);
        references
            .map(percent_decode_str)
            .any(|reference| reference.take(id.len()).eq(id.bytes()))
    }

    pub(super) fn part(&self) -> Wire {
        let mut part = Wire::from(head_of(&self.info, self.encoding));
        part.push(Piece::File(self.content.clone(), self.encoding));
        part
    }
}

fn content_id_of(info: &FileInfo) -> Option<&str> {
    info.content_id
        .as_deref()
        .filter(|id| mail::is_plain_id(id))
}

fn head_of(info: &FileInfo, encoding: Encoding) -> String {
    let is_composite = ["message/", "multipart/"]
        .iter()
        .any(|kind| info.essence().starts_with(kind));
    let (media_type, encoding) = match encoding {
        Encoding::SevenBit => (info.media_type(), "7bit"),
        // MIME forbids base64 on the composite types.
        Encoding::Base64 if is_composite => ("application/octet-stream", "base64"),
        Encoding::Base64 => (info.media_type(), "base64"),
    };
    let disposition = match info.disposition {
        Disposition::Attached => "attachment",
        Disposition::Inline => "inline",
    };
    let name = name_parameters(&info.shown_name());
    let mut head = format!(
        "Content-Type: {media_type}\r\n\
         Content-Transfer-Encoding: {encoding}\r\n\
         Content-Disposition: {disposition}{name}\r\n"
    );
    if let Some(id) = content_id_of(info) {
        let _ = write!(head, "Content-ID: <{id}>\r\n");
    }
    head + "\r\n"
}

/// Writes a name by RFC 2231. `email-encoding` would leave one that looks like an encoded word as
/// it is, and mail programs would show something else.
fn name_parameters(name: &str) -> String {
    let is_plain = name.is_ascii() && !name.contains(['"', '\\']) && !name.contains("=?");
    if is_plain && name.len() <= NAME_LINE_BYTES {
        return format!(";\r\n filename=\"{name}\"");
    }
    let mut lines = Vec::new();
    let mut line = String::from("utf-8''");
    // Some mail programs decode each line alone, so no character is split.
    for character in name.split_inclusive(|_| true) {
        let encoded = utf8_percent_encode(character, ESCAPED).to_string();
        if line.len() + encoded.len() > NAME_LINE_BYTES {
            lines.push(std::mem::take(&mut line));
        }
        line.push_str(&encoded);
    }
    if lines.is_empty() {
        return format!(";\r\n filename*={line}");
    }
    lines.push(line);
    let numbered = lines.iter().enumerate();
    numbered
        .map(|(index, line)| format!(";\r\n filename*{index}*={line}"))
        .collect()
}
