//! Whose fault it is when the relay does not take a mail. Each holds the reason in words.

use windrose_core::log::store::StoreError;
use windrose_core::text::one_line;

use crate::mail::Status;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum SendError {
    /// It cannot be reached, or does not let us in.
    Relay(String),
    Transient(String),
    /// It will not carry our mail there until an operator changes something.
    Policy(String),
    Mailbox(String, Status),
    Message(String),
    /// Our own store did not give what the mail needs.
    Store(String),
}

impl From<StoreError> for SendError {
    fn from(error: StoreError) -> Self {
        Self::Store(error.to_string())
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Stage {
    Sender,
    Recipient,
    Content,
}

impl SendError {
    pub(super) fn of_reply(stage: Stage, code: u16, text: &str) -> Self {
        let why = format!("the relay answered {code} {:.300}", one_line(text));
        let status = Status::leading(text);
        // Postfix refuses a sender only at RCPT.
        let is_about_us = text
            .to_ascii_lowercase()
            .contains("sender address rejected");
        match (stage, code, status) {
            (_, 421, _) => Self::Relay(why),
            (_, ..500, _) => Self::Transient(why),
            (Stage::Sender, ..) => Self::Policy(why),
            (.., Some(status)) if status.names_mailbox() && !is_about_us => {
                Self::Mailbox(why, status)
            }
            (.., Some(status)) if status.blames_message() => Self::Message(why),
            (Stage::Content, 552, None) => Self::Message(why),
            _ => Self::Policy(why),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_refusal_of_the_mailbox_or_the_message_gives_an_event_up() {
        let kind = |stage, code, text| {
            format!("{:?}", SendError::of_reply(stage, code, text))
                .split('(')
                .next()
                .map(String::from)
        };
        for (stage, code, text, expected) in [
            (
                Stage::Recipient,
                550,
                "5.1.1 <a@b>: User unknown in relay recipient table",
                "Mailbox",
            ),
            (Stage::Recipient, 552, "5.2.2 Mailbox full", "Mailbox"),
            (
                Stage::Recipient,
                550,
                "5.4.5 Daily sending quota exceeded",
                "Policy",
            ),
            (
                Stage::Recipient,
                504,
                "5.5.2 <lists>: Helo command rejected",
                "Policy",
            ),
            (
                Stage::Recipient,
                554,
                "5.7.1 <a@b>: Relay access denied",
                "Policy",
            ),
            (Stage::Recipient, 550, "relay not permitted", "Policy"),
            (
                Stage::Recipient,
                550,
                "5.1.0 <b@c>: Sender address rejected: User unknown",
                "Policy",
            ),
            (Stage::Recipient, 450, "4.2.0 Greylisted", "Transient"),
            (Stage::Sender, 550, "no", "Policy"),
            (Stage::Content, 554, "5.7.1 Rejected", "Policy"),
            (
                Stage::Content,
                550,
                "5.4.5 Daily sending quota exceeded",
                "Policy",
            ),
            (Stage::Content, 552, "5.3.4 too big", "Message"),
            (Stage::Content, 552, "too big", "Message"),
        ] {
            assert_eq!(kind(stage, code, text).unwrap(), expected, "{text}");
        }
    }
}
