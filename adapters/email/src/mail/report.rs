//! Reports of failed delivery (RFC 3464), and their status codes (RFC 3463).

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

use super::{Head, Part, Parts, compile};

/// The status code of a failure: `CLASS.SUBJECT.DETAIL`. One of the class 4 is final too, once a
/// server has given up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Status {
    class: u16,
    subject: u16,
    detail: u16,
}

impl Status {
    const UNSPECIFIED: Self = Self {
        class: 5,
        subject: 0,
        detail: 0,
    };

    /// Returns the status that a text starts with.
    pub(crate) fn leading(text: &str) -> Option<Self> {
        let word = text.split([' ', '(']).find(|word| !word.is_empty())?;
        let numbers: Option<Vec<u16>> = word.split('.').map(|number| number.parse().ok()).collect();
        match numbers?[..] {
            [class @ (4 | 5), subject @ ..=7, detail] => Some(Self {
                class,
                subject,
                detail,
            }),
            _ => None,
        }
    }

    /// Tells whether the cause is policy, which is mostly about our own signature or reputation, or
    /// the sender's address.
    pub(crate) fn blames_us(self) -> bool {
        matches!((self.subject, self.detail), (7, _) | (1, 7 | 8))
    }

    /// Tells whether the cause is the message's size or its content.
    pub(crate) fn blames_message(self) -> bool {
        matches!((self.subject, self.detail), (2, 3) | (3, 4) | (6, _))
    }

    /// In a report, the mailbox is to blame if there is nothing that the next message could do
    /// better.
    pub(crate) fn blames_mailbox(self) -> bool {
        !self.blames_us() && !self.blames_message()
    }

    /// Tells whether the status is about the address or the mailbox, and not about the way there.
    pub(crate) fn names_mailbox(self) -> bool {
        matches!(self.subject, 1 | 2) && self.blames_mailbox()
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.class, self.subject, self.detail)
    }
}

/// Returns the status, if a mail reports a delivery that has failed for good.
pub(super) fn failure_in(head: &Head, parts: &Parts<'_>, text: &str) -> Option<Status> {
    let types = ["message/delivery-status", "message/global-delivery-status"];
    let is_report = |part: &&Part<'_>| types.contains(&part.media_type.as_str());
    match parts.all().find(is_report) {
        Some(report) => failure_in_report(report),
        None => failure_in_text(head, text),
    }
}

fn failure_in_report(part: &Part<'_>) -> Option<Status> {
    let report = String::from_utf8_lossy(&part.bytes()).to_ascii_lowercase();
    report.split("\r\n\r\n").find_map(|recipient| {
        let field = |name: &str| {
            recipient
                .lines()
                .find_map(|line| line.strip_prefix(name))
                .map(str::trim)
        };
        if !field("action:")?.starts_with("failed") {
            return None;
        }
        let status = field("status:").and_then(Status::leading);
        Some(status.unwrap_or(Status::UNSPECIFIED))
    })
}

/// qmail and older servers write only prose. So do warnings of delay, and people who are away.
fn failure_in_text(head: &Head, text: &str) -> Option<Status> {
    // A copy of our own mail follows, which may say anything.
    let lines = text
        .lines()
        .take_while(|line| !line.starts_with("Return-") && !line.starts_with("Received:"));
    let words: Vec<&str> = lines
        .flat_map(|line| line.split([' ', '-', '(', ')', '#', ',']))
        .collect();
    let status = words.iter().find_map(|word| Status::leading(word));
    let is_refusal = |word: &str| {
        word.parse()
            .is_ok_and(|code: u16| (550..=554).contains(&code))
    };
    let quotes_refusal = words
        .windows(2)
        .any(|pair| is_refusal(pair[0]) && Status::leading(pair[1]).is_some());
    let subject = head.subject.as_deref().unwrap_or_default().to_lowercase();
    let is_warning = subject.contains("delay") || subject.contains("warning");
    let has_failed =
        head.names_failed_recipients || quotes_refusal || (head.is_from_mailer() && !is_warning);
    has_failed.then(|| status.unwrap_or(Status::UNSPECIFIED))
}

/// A report returns the mail's headers, as a part or within its text.
pub(super) fn message_id_in(report: &[u8]) -> Option<String> {
    static FIELD: LazyLock<Regex> = LazyLock::new(|| compile(r"(?im)^message-id:\s*<([^>\s]+)>"));
    Some(FIELD.captures(&String::from_utf8_lossy(report))?[1].to_owned())
}
