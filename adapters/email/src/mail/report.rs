//! Delivery reports (RFC 3464), and their status codes (RFC 3463).

use std::fmt;

use super::Part;

/// A permanent failure: `5.SUBJECT.DETAIL`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Status {
    subject: u16,
    detail: u16,
}

impl Status {
    pub(crate) const UNSPECIFIED: Self = Self { subject: 0, detail: 0 };

    /// The one that a text starts with.
    pub(crate) fn leading(text: &str) -> Option<Self> {
        let (subject, detail) =
            text.split([' ', '(']).find(|word| !word.is_empty())?.strip_prefix("5.")?.split_once('.')?;
        Some(Self { subject: subject.parse().ok()?, detail: detail.parse().ok()? })
    }

    /// Policy, which is mostly about our own signature or reputation, or the sender's address.
    pub(crate) fn blames_us(self) -> bool {
        matches!((self.subject, self.detail), (7, _) | (1, 7 | 8))
    }

    /// Nothing that the next message could do better.
    pub(crate) fn blames_mailbox(self) -> bool {
        !self.blames_us() && !matches!((self.subject, self.detail), (2, 3) | (3, 4) | (6, _))
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "5.{}.{}", self.subject, self.detail)
    }
}

pub(super) fn failure_in(part: &Part<'_>) -> Option<Status> {
    if !["message/delivery-status", "message/global-delivery-status"].contains(&&*part.media_type) {
        return None;
    }
    let report = String::from_utf8_lossy(&part.bytes()).to_ascii_lowercase();
    report.split("\r\n\r\n").find_map(|recipient| {
        let field = |name: &str| recipient.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        field("action:").filter(|action| action.starts_with("failed"))?;
        Status::leading(field("status:")?)
    })
}
