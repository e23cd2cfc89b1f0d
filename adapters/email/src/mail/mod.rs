//! Reading a mail, and the original that its event keeps.

mod encodings;
mod files;
mod head;
mod html_field;
mod original;
mod parts;
mod quotes;
mod redaction;
mod report;
mod results;
mod signature;
mod text;
mod verification;

use windrose_core::format::fallback;
use windrose_core::model::{Digest, Event, Payload};
use windrose_core::text::compile;

pub(crate) use self::files::File;
use self::files::Files;
pub(crate) use self::head::{Automation, Head, TRAIL_HEADER, is_plain_id};
pub use self::original::ORIGINAL_READER;
use self::original::quotable_texts_of;
pub(crate) use self::original::{Mailed, came_with_id, head_of};
use self::parts::{Part, Parts};
use self::redaction::holds_token;
pub(crate) use self::report::Status;
pub(crate) use self::verification::{VerificationError, VerificationRequest};

const WHOLE: &str = "message/rfc822";
const HEAD_ONLY: &str = "text/rfc822-headers";

/// Why a mail is not read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum MailError {
    #[error("headers may hold {} bytes; send fewer", parts::MAX_HEAD_BYTES)]
    LongHead,
    #[error(
        "MIME parts may be nested {} deep; send a simpler message",
        parts::MAX_DEPTH
    )]
    TooDeep,
    #[error("a message may have {} MIME parts; send fewer", parts::MAX_PARTS)]
    TooManyParts,
    #[error("this message cannot be taken apart; send it as plain text")]
    Unreadable,
}

#[derive(Debug, Clone)]
pub(crate) struct Mail {
    pub(crate) head: Head,
    /// This is what the sender wrote.
    words: String,
    attachment_lines: String,
    pub(crate) files: Vec<File>,
    /// The name of an attachment that is not among `files`, since it may hold a token.
    pub(crate) file_with_token: Option<String>,
    original: Payload,
    /// A repeat has the same fingerprint. There is none if nothing tells a repeat from the same
    /// thing said again.
    pub(crate) fingerprint: Option<Digest>,
    /// This is set if the mail reports a delivery that has failed for good.
    pub(crate) failure: Option<Status>,
    /// This is the Message-ID of the mail that such a report is about, if it returns that.
    pub(crate) failed_id: Option<String>,
}

/// What an event keeps of a mail.
pub(crate) struct MailContent {
    pub(crate) text: String,
    pub(crate) original: Payload,
}

impl Mail {
    /// `data` has CRLF at the end of each line. Takes long enough to block.
    pub(crate) fn read(data: &[u8], max_kept_bytes: usize) -> Result<Self, MailError> {
        let (raw_head, body) = parts::split_head(data)?;
        let parts = Parts::of(data)?;
        let (head, mut kept_head) = Head::read(raw_head, parts.charset().as_deref());
        let written = text::of(&parts.texts);
        let files = Files::of(&parts.attachments);
        let is_kept = kept_head.len() + body.len() <= max_kept_bytes
            && !holds_token(body)
            && !holds_token(written.as_bytes())
            && !parts.all().any(|part| part.may_hold_token(0));
        if !is_kept
            && !files.kept.is_empty()
            && let Some(html) = html_to_keep(&parts)
        {
            html_field::append(&mut kept_head, &html, max_kept_bytes);
        }
        let fingerprint = match &head.id {
            Some(id) => {
                let subject = head.subject.as_deref().unwrap_or_default();
                let date = head.date.unwrap_or_default().as_second().to_be_bytes();
                Some(Digest::of(&[
                    id.as_bytes(),
                    subject.as_bytes(),
                    &date,
                    body,
                ]))
            }
            None => (head.date.is_some() || head.hops > 0).then(|| Digest::of(&[data])),
        };
        let words = text::redact_and_cut(&written);
        let failure = report::failure_in(&head, &parts, &words);
        Ok(Self {
            failed_id: failure.and_then(|_| report::message_id_in(body)),
            failure,
            words,
            attachment_lines: files.lines,
            files: files.kept,
            file_with_token: files.with_token,
            original: if is_kept {
                Payload {
                    media_type: WHOLE.into(),
                    bytes: [&kept_head[..], b"\r\n", body].concat(),
                }
            } else {
                Payload {
                    media_type: HEAD_ONLY.into(),
                    bytes: kept_head,
                }
            },
            fingerprint,
            head,
        })
    }

    pub(crate) fn whole(&self) -> MailContent {
        MailContent {
            text: text::join(&self.words, &self.attachment_lines),
            original: self.original.clone(),
        }
    }

    /// Returns the content without its quotation of its parent, whose first and newest versions are
    /// given. Takes long enough to block.
    pub(crate) fn as_reply_to(&self, first: &Event, newest: &Event) -> MailContent {
        let whole = self.whole();
        let mut texts = quotable_texts_of(first);
        if newest.id != first.id {
            for text in quotable_texts_of(newest) {
                texts.push(format!("{}{text}", fallback::CORRECTED));
                texts.push(text);
            }
        }
        let cut = |text: &String| quotes::cut(&self.words, text);
        let Some(own_words) = texts.iter().find_map(cut) else {
            return whole;
        };
        // Readers by mail get the whole text, so the payload must have it.
        let original = if self.original.media_type == WHOLE {
            whole.original
        } else {
            self.with_text_alone(&whole.text)
        };
        MailContent {
            text: text::join(&own_words, &self.attachment_lines),
            original,
        }
    }

    /// Returns all that the mail says before it quotes anything.
    pub(crate) fn opening(&self) -> String {
        quotes::opening(&self.words)
    }

    fn with_text_alone(&self, text: &str) -> Payload {
        let head = String::from_utf8_lossy(&self.original.bytes);
        let mut is_about_content = false;
        let others = head.split_inclusive('\n').filter(|line| {
            let continues_field = line.starts_with([' ', '\t']);
            let starts_content = line.to_ascii_lowercase().starts_with("content-");
            is_about_content = starts_content || (is_about_content && continues_field);
            !is_about_content
        });
        let head: String = others.collect();
        let mail = format!(
            "{head}Content-Type: text/plain; charset=utf-8\r\n\r\n{}\r\n",
            text.replace('\n', "\r\n")
        );
        Payload {
            media_type: WHOLE.into(),
            bytes: mail.into(),
        }
    }
}

fn html_to_keep(parts: &Parts<'_>) -> Option<String> {
    let part = parts.html()?;
    if part.bytes().len() > parts::MAX_HEAD_BYTES || part.may_hold_token(0) {
        return None;
    }
    let html = part.text();
    // Tags may stand within a token.
    let shown = windrose_core::text::html::render(&html);
    (!holds_token(shown.as_bytes())).then_some(html)
}

#[cfg(test)]
mod tests;
