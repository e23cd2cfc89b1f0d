//! Reading a mail, and the original that its event keeps.

mod head;
mod parts;
mod quotes;
mod report;
mod results;
mod scrubbing;
mod signature;
mod text;
mod vouching;

use windrose_core::{Digest, Event, Payload};

pub(crate) use self::head::{Automation, Head, TRAIL_HEADER, is_plain_id};
pub(crate) use self::parts::{Part, Parts};
pub(crate) use self::report::Status;
use self::scrubbing::{holds_token, without_tokens};
pub(crate) use self::vouching::{Doubt, Question};

const WHOLE: &str = "message/rfc822";
const HEAD_ONLY: &str = "text/rfc822-headers";

/// Why a mail is not read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Flaw {
    #[error("headers may hold {} bytes; send fewer", parts::MAX_HEAD_BYTES)]
    LongHead,
    #[error("MIME parts may be nested {} deep; send a simpler message", parts::MAX_DEPTH)]
    TooDeep,
    #[error("a message may have {} MIME parts; send fewer", parts::MAX_PARTS)]
    TooManyParts,
    #[error("this message cannot be taken apart; send it as plain text")]
    Unreadable,
}

#[derive(Debug)]
pub(crate) struct Mail {
    pub(crate) head: Head,
    /// What its sender wrote, and a line for each attachment.
    pub(crate) text: String,
    /// The same without what it quotes, if it is written as a reply.
    pub(crate) own_words: Option<String>,
    pub(crate) original: Payload,
    /// The same for a repeat. Absent if nothing tells a repeat from the same thing said again.
    pub(crate) fingerprint: Option<Digest>,
    /// Set if it reports a delivery that has failed for good.
    pub(crate) failure: Option<Status>,
}

impl Mail {
    /// `data` has CRLF at the end of each line. Takes long enough to block.
    pub(crate) fn read(data: &[u8], max_kept_bytes: usize) -> Result<Self, Flaw> {
        let (raw_head, body) = parts::split_head(data)?;
        let (head, kept_head) = Head::read(raw_head);
        let parts = Parts::of(data)?;
        let written = text::of(&parts.texts);
        let is_kept = kept_head.len() + body.len() <= max_kept_bytes
            && !holds_token(body)
            && !holds_token(written.as_bytes())
            && !parts.all().any(|part| part.may_hold_token(0));
        let finish = |written: String| without_tokens(&text::with_attachments(written, &parts.attachments, is_kept));
        let fingerprint = match &head.id {
            Some(id) => {
                let (subject, date) = (head.subject.as_deref().unwrap_or_default(), head.date.unwrap_or_default());
                Some(Digest::of(&[id.as_bytes(), subject.as_bytes(), &date.as_second().to_be_bytes(), body]))
            }
            None => (head.date.is_some() || head.hops > 0).then(|| Digest::of(&[data])),
        };
        Ok(Self {
            own_words: head.is_reply().then(|| finish(quotes::strip(&written))),
            text: finish(written),
            original: match is_kept {
                true => Payload { media_type: WHOLE.into(), bytes: [&kept_head[..], b"\r\n", body].concat() },
                false => Payload { media_type: HEAD_ONLY.into(), bytes: kept_head },
            },
            fingerprint,
            failure: parts.all().find_map(report::failure_in),
            head,
        })
    }

    pub(crate) fn as_reply(&self) -> &str {
        self.own_words.as_ref().unwrap_or(&self.text)
    }
}

impl Part<'_> {
    /// `depth` counts the attached mails that this part is inside.
    fn may_hold_token(&self, depth: usize) -> bool {
        let name = self.file_name.as_deref().unwrap_or_default();
        let bytes = self.bytes();
        if holds_token(name.as_bytes()) || holds_token(&bytes) {
            return true;
        }
        if self.media_type != WHOLE {
            return self.media_type.starts_with("text/") && holds_token(self.text().as_bytes());
        }
        // An attached mail's parts have encodings of their own.
        match Parts::of(&bytes) {
            Ok(parts) if depth < parts::MAX_DEPTH => parts.all().any(|part| part.may_hold_token(depth + 1)),
            _ => true,
        }
    }
}

fn original_of(event: &Event) -> Option<&Payload> {
    event.content.payload.as_ref().filter(|payload| [WHOLE, HEAD_ONLY].contains(&&*payload.media_type))
}

/// Of an event that came as a mail.
pub(crate) fn head_of(event: &Event) -> Option<Head> {
    Some(Head::read(parts::split_head(&original_of(event)?.bytes).ok()?.0).0)
}

pub(crate) fn parts_of(event: &Event) -> Option<Parts<'_>> {
    Parts::of(&original_of(event).filter(|payload| payload.media_type == WHOLE)?.bytes).ok()
}

pub(crate) fn came_with_id(event: &Event, id: &str) -> bool {
    original_of(event).is_some_and(|payload| payload.bytes.starts_with(head::id_line(id).as_bytes()))
}

#[cfg(test)]
mod tests;
