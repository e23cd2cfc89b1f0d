//! A mail's attachments and inline pictures as files.

use std::fmt::Write;

use bytes::Bytes;
use windrose_core::format::files::PLACEHOLDER_START;
use windrose_core::model::{Disposition, FileInfo};
use windrose_core::text::one_line;

use super::is_plain_id;
use super::parts::Part;
use super::redaction::{holds_token, without_tokens};

#[derive(Debug, Clone)]
pub(crate) struct File {
    pub(crate) info: FileInfo,
    pub(crate) bytes: Bytes,
}

/// What becomes of the attachments of a mail that comes in.
#[derive(Default)]
pub(super) struct Files {
    pub(super) kept: Vec<File>,
    /// Each attachment has a line in the event's text, also one that is withheld.
    pub(super) lines: String,
    pub(super) is_any_withheld: bool,
}

impl File {
    pub(super) fn of(part: &Part<'_>) -> Self {
        Self {
            info: info_of(part),
            bytes: part.bytes().into_owned().into(),
        }
    }

    pub(crate) fn size(&self) -> u64 {
        self.bytes.len() as u64
    }
}

impl Files {
    /// A file cannot be edited as a text can, so one that holds a token is withheld whole.
    pub(super) fn of(attachments: &[Part<'_>]) -> Self {
        let mut files = Self::default();
        for part in attachments {
            let file = File::of(part);
            let is_withheld = part.body_may_hold_token(&file.bytes, 0);
            let name = part.file_name.as_ref().unwrap_or(&part.media_type);
            let name = one_line(&without_tokens(name));
            let note = if is_withheld { ", not kept" } else { "" };
            let size = file.size();
            let _ = writeln!(
                files.lines,
                "{PLACEHOLDER_START}{name:.80}, {size} bytes{note}]"
            );
            if is_withheld {
                files.is_any_withheld = true;
            } else {
                files.kept.push(file);
            }
        }
        files
    }
}

fn info_of(part: &Part<'_>) -> FileInfo {
    let is_clean = |text: &String| !holds_token(text.as_bytes());
    let name = part.file_name.as_deref().map(without_tokens);
    let is_word = |label: &&String| {
        let is_in_word = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        !label.is_empty() && label.bytes().all(is_in_word)
    };
    let media_type = match part.charset.as_ref().filter(is_word) {
        Some(charset) => format!("{}; charset={charset}", part.media_type),
        None => part.media_type.clone(),
    };
    let media_type = Some(media_type).filter(is_clean);
    let mut info = FileInfo::new(name.as_deref(), media_type.as_deref());
    info.content_id = part
        .content_id
        .clone()
        .filter(|id| is_plain_id(id) && is_clean(id));
    info.disposition = match (part.disposition, &info.content_id) {
        (Some(disposition), _) => disposition,
        (None, Some(_)) => Disposition::Inline,
        (None, None) => Disposition::Attached,
    };
    info
}
