//! A mail's attachments and inline pictures as files.

use std::fmt::Write;

use bytes::Bytes;
use windrose_core::format::files::PLACEHOLDER_START;
use windrose_core::model::{Disposition, FileInfo};
use windrose_core::text::{is_word, one_line};

use super::parts::Part;
use super::redaction::{holds_token, with_tokens_overwritten, without_tokens};
use super::{WHOLE, is_plain_id};

#[derive(Debug, Clone)]
pub(crate) struct File {
    pub(crate) info: FileInfo,
    pub(crate) bytes: Bytes,
}

/// What becomes of the attachments of a mail that comes in.
#[derive(Default)]
pub(super) struct Files {
    pub(super) kept: Vec<File>,
    /// Each attachment has a line in the event's text.
    pub(super) lines: String,
    /// The name of a file that may hold a token, and so cannot be passed on.
    pub(super) with_token: Option<String>,
}

impl File {
    pub(super) fn of(part: &Part<'_>) -> Self {
        Self {
            info: info_of(part),
            bytes: part.bytes().into_owned().into(),
        }
    }

    /// An attached mail is text like the one around it, so its tokens are overwritten. No other file is ever altered.
    fn without_tokens(part: &Part<'_>) -> Option<Self> {
        let mut file = Self::of(part);
        if !part.body_may_hold_token(&file.bytes, 0) {
            return Some(file);
        }
        if part.media_type != WHOLE {
            return None;
        }
        file.bytes = with_tokens_overwritten(&file.bytes).into();
        (!part.body_may_hold_token(&file.bytes, 0)).then_some(file)
    }

    pub(crate) fn size(&self) -> u64 {
        self.bytes.len() as u64
    }
}

impl Files {
    pub(super) fn of(attachments: &[Part<'_>]) -> Self {
        let mut files = Self::default();
        for part in attachments {
            let name = part.file_name.as_ref().unwrap_or(&part.media_type);
            let name = format!("{:.80}", one_line(&without_tokens(name)));
            let Some(file) = File::without_tokens(part) else {
                files.with_token.get_or_insert(name);
                continue;
            };
            let size = file.size();
            let _ = writeln!(files.lines, "{PLACEHOLDER_START}{name}, {size} bytes]");
            files.kept.push(file);
        }
        files
    }
}

fn info_of(part: &Part<'_>) -> FileInfo {
    let is_clean = |text: &String| !holds_token(text.as_bytes());
    let name = part.file_name.as_deref().map(without_tokens);
    let mut media_type = part.media_type.clone();
    for (parameter, value) in [("charset", &part.charset), ("method", &part.method)] {
        if let Some(value) = value.as_deref().filter(|value| is_word(value)) {
            let _ = write!(media_type, "; {parameter}={value}");
        }
    }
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
