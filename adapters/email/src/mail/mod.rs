//! Reading a mail, and the original that its event keeps.

mod encodings;
mod head;
mod parts;
mod quotes;
mod redaction;
mod report;
mod results;
mod signature;
mod text;
mod verification;

use std::str::FromStr;

use windrose_core::format::fallback;
use windrose_core::model::{Digest, Event, Payload};

pub(crate) use self::head::{Automation, Head, TRAIL_HEADER, is_plain_id};
pub(crate) use self::parts::{Part, Parts};
use self::redaction::{holds_token, without_tokens};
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
        let (head, kept_head) = Head::read(raw_head, parts.charset().as_deref());
        let written = text::of(&parts.texts);
        let is_kept = kept_head.len() + body.len() <= max_kept_bytes
            && !holds_token(body)
            && !holds_token(written.as_bytes())
            && !parts.all().any(|part| part.may_hold_token(0));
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
            attachment_lines: without_tokens(&text::list(&parts.attachments, is_kept)),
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
        let mut texts = vec![mailed_text_of(first)];
        if newest.id != first.id {
            let text = mailed_text_of(newest);
            texts.push(format!("{}{text}", fallback::CORRECTED));
            texts.push(text);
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

#[expect(
    clippy::expect_used,
    reason = "The patterns are made of constants, and the tests compile them."
)]
fn compile<R: FromStr<Err = regex::Error>>(pattern: &str) -> R {
    pattern.parse().expect("a valid pattern")
}

fn original_of(event: &Event) -> Option<&Payload> {
    event
        .content
        .payload
        .as_ref()
        .filter(|payload| [WHOLE, HEAD_ONLY].contains(&&*payload.media_type))
}

/// Returns the headers of an event that came as a mail.
pub(crate) fn head_of(event: &Event) -> Option<Head> {
    let (raw_head, _) = parts::split_head(&original_of(event)?.bytes).ok()?;
    let (head, _) = Head::read(raw_head, None);
    Some(head)
}

pub(crate) fn parts_of(event: &Event) -> Option<Parts<'_>> {
    let original = original_of(event)?;
    if original.media_type != WHOLE {
        return None;
    }
    Parts::of(&original.bytes).ok()
}

/// Returns what readers by mail get: of a mail, also what it quotes. Takes long enough to block.
pub(crate) fn whole_text_of(event: &Event) -> String {
    // Anybody can give an event such a payload. Only what came by mail has one that says what its
    // text says.
    let written =
        parts_of(event).map(|parts| (text::of(&parts.texts), text::list(&parts.attachments, true)));
    if let Some((words, attachment_lines)) = written
        && let Some(first_line) = event.content.text.lines().next()
        && words.starts_with(first_line)
    {
        return text::join(&words, &attachment_lines);
    }
    event.content.text.clone()
}

/// The core puts the sender before an action.
fn mailed_text_of(event: &Event) -> String {
    if event.content.action {
        return fallback::action_prefix(event) + &event.content.text;
    }
    whole_text_of(event)
}

pub(crate) fn came_with_id(event: &Event, id: &str) -> bool {
    original_of(event)
        .is_some_and(|payload| payload.bytes.starts_with(head::id_line(id).as_bytes()))
}

#[cfg(test)]
mod tests;
