//! The order of commands in one session. It touches no socket, and knows no channel.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::command::Command;
use super::{Protocol, Reply};

/// This is the least that RFC 5321 allows.
const MAX_RECIPIENTS: usize = 100;
/// Commands that lead to no message are limited, so that an idler or a guesser cannot keep a
/// connection.
const MAX_IDLE_COMMANDS: u32 = 4 * MAX_RECIPIENTS as u32;
const MAX_FAILED_LOGINS: u32 = 3;

/// What one session is offered.
#[derive(Clone)]
pub(crate) struct SessionOptions {
    pub(crate) protocol: Protocol,
    pub(crate) domain: String,
    pub(crate) max_message_bytes: usize,
    pub(crate) offers_tls: bool,
    /// Nobody can listen in, or the operator accepts that they can.
    pub(crate) offers_login: bool,
}

/// What the connection does next.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Send(Reply),
    /// The sender has announced a message of this size. Tell [`Dialogue::handle_room`] whether the
    /// store has room for it.
    CheckRoom(usize),
    /// Tell [`Dialogue::handle_recipient`] what comes of it.
    CheckRecipient(String),
    /// Tell [`Dialogue::handle_login`] what comes of it.
    CheckToken(String),
    ReadData,
    /// Then begin a new dialogue.
    StartTls,
    Close(Reply),
}

/// `R` is what an accepted recipient stands for.
pub(crate) struct Envelope<R> {
    /// This is empty for the null sender.
    pub(crate) sender: String,
    pub(crate) recipients: Vec<R>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Login {
    None,
    AwaitsPlain,
    AwaitsName,
    AwaitsPassword,
    Done,
}

/// The state of one SMTP or LMTP session.
///
/// Give each line to [`Self::handle_line`], and finish the [`Step`] that it returns before giving
/// the next. An envelope exists only after a greeting, and [`Step::ReadData`] comes only when it
/// has a recipient.
pub(crate) struct Dialogue<R> {
    options: SessionOptions,
    is_greeted: bool,
    login: Login,
    envelope: Option<Envelope<R>>,
    idle_commands: u32,
    failed_logins: u32,
}

impl<R> Dialogue<R> {
    pub(crate) fn new(options: SessionOptions) -> Self {
        Self {
            options,
            is_greeted: false,
            login: Login::None,
            envelope: None,
            idle_commands: 0,
            failed_logins: 0,
        }
    }

    pub(crate) fn envelope(&self) -> Option<&Envelope<R>> {
        self.envelope.as_ref()
    }

    /// Ends the transaction, after [`Step::ReadData`].
    pub(crate) fn take_envelope(&mut self) -> Option<Envelope<R>> {
        self.idle_commands = 0;
        self.envelope.take()
    }

    /// `line` is without its end.
    pub(crate) fn handle_line(&mut self, line: &str) -> Step {
        self.idle_commands += 1;
        if self.idle_commands > MAX_IDLE_COMMANDS {
            return Step::Close(Reply::new(421, "4.7.0", "too many commands and no message"));
        }
        match self.login {
            Login::None | Login::Done => Command::parse(line)
                .and_then(|command| self.handle_command(command))
                .unwrap_or_else(Step::Send),
            _ => self.continue_login(line),
        }
    }

    pub(crate) fn handle_room(&mut self, checked: Result<(), Reply>) -> Step {
        if let Err(refusal) = checked {
            self.envelope = None;
            return Step::Send(refusal);
        }
        Step::Send(Reply::new(250, "2.1.0", "OK"))
    }

    pub(crate) fn handle_recipient(&mut self, checked: Result<R, Reply>) -> Step {
        let recipient = match checked {
            Ok(recipient) => recipient,
            Err(refusal) => return Step::Send(refusal),
        };
        if let Some(envelope) = &mut self.envelope {
            envelope.recipients.push(recipient);
        }
        Step::Send(Reply::new(250, "2.1.5", "OK"))
    }

    pub(crate) fn handle_login(&mut self, is_valid: bool) -> Step {
        if is_valid {
            self.login = Login::Done;
            return Step::Send(Reply::new(235, "2.7.0", "logged in"));
        }
        self.failed_logins += 1;
        let refusal = Reply::new(
            535,
            "5.7.8",
            "the password must be a valid token; ask the operator for one",
        );
        if self.failed_logins < MAX_FAILED_LOGINS {
            Step::Send(refusal)
        } else {
            Step::Close(refusal)
        }
    }

    fn handle_command(&mut self, command: Command<'_>) -> Result<Step, Reply> {
        let hello = if self.options.protocol == Protocol::Lmtp {
            "this is LMTP; say LHLO"
        } else {
            "this is SMTP; say EHLO"
        };
        let recipients = self
            .envelope
            .as_ref()
            .map(|envelope| envelope.recipients.len());
        Ok(match command {
            Command::Quit => Step::Close(Reply::new(221, "2.0.0", "bye")),
            Command::Noop => Step::Send(Reply::ok("OK")),
            Command::Verify => Step::Send(Reply::new(252, "2.1.5", "send some mail, and see")),
            Command::Reset => {
                self.envelope = None;
                Step::Send(Reply::ok("OK"))
            }
            Command::Hello { protocol, .. } if protocol != self.options.protocol => {
                return Err(Reply::new(500, "5.5.1", hello));
            }
            Command::Hello { is_extended, .. } => {
                self.is_greeted = true;
                self.envelope = None;
                let lines = if is_extended { usize::MAX } else { 1 };
                Step::Send(Reply::of_lines(250, self.features().take(lines)))
            }
            _ if !self.is_greeted => return Err(Reply::out_of_order(hello)),
            Command::Recipient(_) | Command::Data if recipients.is_none() => {
                return Err(Reply::out_of_order("say MAIL first"));
            }
            Command::Recipient(_) if recipients == Some(MAX_RECIPIENTS) => {
                return Err(Reply::new(
                    452,
                    "4.5.3",
                    format_args!(
                        "a message may have {MAX_RECIPIENTS} recipients; send it again to the rest"
                    ),
                ));
            }
            Command::Recipient(address) => Step::CheckRecipient(address),
            Command::Data if recipients == Some(0) => {
                return Err(Reply::out_of_order("no recipient was accepted"));
            }
            Command::Data => Step::ReadData,
            _ if recipients.is_some() => {
                return Err(Reply::out_of_order(
                    "a message is under way; finish it, or say RSET",
                ));
            }
            Command::Mail { size, .. } if size > self.options.max_message_bytes => {
                return Err(self.too_long());
            }
            Command::Mail { from, size } => {
                self.envelope = Some(Envelope {
                    sender: from,
                    recipients: Vec::new(),
                });
                Step::CheckRoom(size)
            }
            Command::StartTls if self.options.offers_tls => Step::StartTls,
            Command::StartTls => return Err(Reply::new(502, "5.5.1", "STARTTLS is not on offer")),
            Command::Auth {
                mechanism,
                response,
            } => self.begin_login(mechanism, response)?,
        })
    }

    pub(crate) fn too_long(&self) -> Reply {
        Reply::new(
            552,
            "5.3.4",
            format_args!(
                "a message may hold {} bytes; send less",
                self.options.max_message_bytes
            ),
        )
    }

    fn features(&self) -> impl Iterator<Item = String> + use<R> {
        let SessionOptions {
            domain,
            max_message_bytes,
            offers_tls,
            offers_login,
            ..
        } = &self.options;
        let always = ["PIPELINING", "ENHANCEDSTATUSCODES", "8BITMIME", "SMTPUTF8"].into_iter();
        let words = always
            .chain(offers_tls.then_some("STARTTLS"))
            .chain(offers_login.then_some("AUTH PLAIN LOGIN"));
        [domain.clone(), format!("SIZE {max_message_bytes}")]
            .into_iter()
            .chain(words.map(String::from))
    }

    fn begin_login(&mut self, mechanism: &str, response: Option<&str>) -> Result<Step, Reply> {
        if self.login == Login::Done {
            return Err(Reply::out_of_order("you are logged in"));
        }
        if !self.options.offers_login {
            return Err(Reply::new(
                538,
                "5.7.11",
                "a token needs TLS; say STARTTLS, or ask the operator",
            ));
        }
        let (login, prompt) = match &*mechanism.to_ascii_uppercase() {
            "PLAIN" => (Login::AwaitsPlain, ""),
            "LOGIN" => (Login::AwaitsName, "Username:"),
            _ => return Err(Reply::new(504, "5.5.4", "use PLAIN or LOGIN")),
        };
        self.login = login;
        Ok(match response {
            Some(response) => self.continue_login(response),
            None => challenge(prompt),
        })
    }

    /// The token alone says who it is, so the name is passed over.
    fn continue_login(&mut self, response: &str) -> Step {
        let awaited = std::mem::replace(&mut self.login, Login::None);
        let encoded = if response == "=" { "" } else { response };
        let Ok(decoded) = BASE64_STANDARD.decode(encoded) else {
            return Step::Send(Reply::new(
                501,
                "5.5.2",
                "the login is cancelled, or is not in base64",
            ));
        };
        if awaited == Login::AwaitsName {
            self.login = Login::AwaitsPassword;
            return challenge("Password:");
        }
        let fields = String::from_utf8_lossy(&decoded);
        let password = fields.rsplit('\0').next().unwrap_or_default();
        Step::CheckToken(password.trim().into())
    }
}

fn challenge(prompt: &str) -> Step {
    Step::Send(Reply::of_lines(334, [BASE64_STANDARD.encode(prompt)]))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The code of each reply. Only `good` is a recipient or a token.
    fn codes(protocol: Protocol, offers_login: bool, lines: &[&str]) -> Vec<u16> {
        let options = SessionOptions {
            protocol,
            domain: "x".into(),
            max_message_bytes: 100,
            offers_tls: false,
            offers_login,
        };
        let mut dialogue = Dialogue::new(options);
        let answer = |line: &&str| {
            let step = match dialogue.handle_line(line) {
                Step::CheckRoom(_) => dialogue.handle_room(Ok(())),
                Step::CheckRecipient(to) => dialogue
                    .handle_recipient((to == "good").then_some(()).ok_or(Reply::new(550, "", ""))),
                Step::CheckToken(token) => dialogue.handle_login(token == "good"),
                other => other,
            };
            match step {
                Step::Send(reply) => reply.code,
                Step::Close(_) => 0,
                _ => dialogue.take_envelope().map_or(1, |_| 354),
            }
        };
        lines.iter().map(answer).collect()
    }

    #[test]
    fn commands_must_come_in_their_order() {
        let mail = "MAIL FROM:<>";
        let good = "RCPT TO:<good>";
        let lines = [
            mail,
            "EHLO a",
            "LHLO a",
            good,
            "MAIL FROM:<> SIZE=101",
            mail,
            mail,
            "RCPT TO:<bad>",
            "DATA",
            good,
            "DATA",
            "DATA",
        ];
        assert_eq!(
            codes(Protocol::Lmtp, false, &lines),
            [503, 500, 250, 503, 552, 250, 503, 550, 503, 250, 354, 503]
        );
        assert_eq!(
            codes(Protocol::Smtp, false, &["HELO", mail, good, "RSET", "DATA"]),
            [250, 250, 250, 250, 503]
        );
    }

    #[test]
    fn a_login_needs_privacy_and_gets_three_tries() {
        assert_eq!(
            codes(Protocol::Smtp, false, &["EHLO", "AUTH PLAIN AGEAZ29vZA=="]),
            [250, 538]
        );
        let lines = [
            "EHLO",
            "AUTH PLAIN",
            "*",
            "AUTH LOGIN",
            "YQ==",
            "Z29vZA==",
            "AUTH PLAIN AGEAZ29vZA==",
        ];
        assert_eq!(
            codes(Protocol::Smtp, true, &lines),
            [250, 334, 501, 334, 334, 235, 503]
        );
        assert_eq!(
            codes(
                Protocol::Smtp,
                true,
                &["EHLO", "AUTH PLAIN =", "AUTH PLAIN =", "AUTH PLAIN ="]
            ),
            [250, 535, 535, 0]
        );
    }

    #[test]
    fn recipients_and_idle_commands_are_counted() {
        let lines = [&["EHLO", "MAIL FROM:<>"][..], &["RCPT TO:<good>"; 399]].concat();
        let codes = codes(Protocol::Smtp, false, &lines);
        assert_eq!((codes[101], codes[102], codes[400]), (250, 452, 0));
    }
}
