//! What `tests/fuzz` checks of this adapter's parsers. Not part of the promised interface.

use windrose_core::testing::FuzzTarget;

use super::Protocol;
use super::data::DataReader;
use super::dialogue::{Dialogue, SessionOptions, Step};
use crate::mail::Mail;

const MAX_MESSAGE_BYTES: usize = 1000;

pub const TARGETS: [FuzzTarget; 2] = [
    FuzzTarget {
        name: "smtp-dialogue",
        check: dialogue,
        seeds: &[b"EHLO a\r\nAUTH LOGIN\r\nYQ==\r\nYg==\r\nMAIL FROM:<a@b> SIZE=9 BODY=8BITMIME\r\nRCPT TO:<@c:\"d\"@e>\r\n\
            DATA\r\n..f\r\n.\r\nQUIT\r\n"],
    },
    FuzzTarget {
        name: "mail",
        check: mail,
        seeds: &[b"From: a@b\r\nSubject: =?latin1?q?=E9?=\r\nIn-Reply-To: <c@d>\r\nContent-Type: multipart/mixed; boundary=x\r\n\r\n\
            --x\r\nContent-Type: text/plain; format=flowed\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\ne=20\r\n\
            On Monday, f wrote:\r\n> g\r\n--x\r\nContent-Type: message/delivery-status\r\n\r\nAction: failed\r\nStatus: 5.1.1\r\n--x--\r\n"],
    },
];

fn mail(bytes: &[u8]) {
    if let Ok(mail) = Mail::read(bytes, MAX_MESSAGE_BYTES) {
        mail.opening();
    }
}

fn dialogue(mut bytes: &[u8]) {
    let protocol = Protocol::Smtp;
    let domain = "l.example".into();
    let max_message_bytes = MAX_MESSAGE_BYTES;
    let mut dialogue = Dialogue::new(SessionOptions {
        protocol,
        domain,
        max_message_bytes,
        offers_tls: true,
        offers_login: true,
    });
    while let Some(end) = bytes.iter().position(|byte| *byte == b'\n') {
        let (line, rest) = bytes.split_at(end + 1);
        bytes = rest;
        let step = match dialogue.handle_line(String::from_utf8_lossy(line).trim_end()) {
            Step::CheckRoom(_) => dialogue.handle_room(Ok(())),
            Step::CheckRecipient(_) => dialogue.handle_recipient(Ok(())),
            Step::CheckToken(token) => dialogue.handle_login(token == "b"),
            other => other,
        };
        if let Step::Send(reply) | Step::Close(reply) = &step {
            let code = reply.code.to_string();
            assert!(
                reply
                    .to_string()
                    .split_terminator(['\r', '\n'])
                    .step_by(2)
                    .all(|line| line.starts_with(&code))
            );
        } else if step == Step::ReadData {
            assert!(
                dialogue
                    .take_envelope()
                    .is_some_and(|envelope| !envelope.recipients.is_empty())
            );
            let Some(end) = DataReader::new(MAX_MESSAGE_BYTES).handle(bytes) else {
                return;
            };
            assert!(bytes[..end] == *b".\r\n" || bytes[..end].ends_with(b"\r\n.\r\n"));
            bytes = &bytes[end..];
        }
    }
}

#[test]
fn targets_hold_near_their_seeds() {
    for target in &TARGETS {
        target.check_near_seeds();
    }
}
