//! One SMTP connection to the relay.
//!
//! lettre's own connection takes a message only from memory, and does not tell the relay's size
//! limit. Its stream, its logins and its parser of replies are used here.

#![expect(
    deprecated,
    reason = "lettre 0.11 has no other way to write to its TLS stream."
)]

use std::fmt::Display;
use std::io;

use futures::io::BufReader;
use futures::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use lettre::transport::smtp::Error as SmtpError;
use lettre::transport::smtp::authentication::{Credentials, DEFAULT_MECHANISMS};
use lettre::transport::smtp::client::{AsyncNetworkStream, TlsParameters};
use lettre::transport::smtp::commands::{Auth, Ehlo};
use lettre::transport::smtp::extension::ClientId;
use lettre::transport::smtp::response::Response;

const MAX_REPLY_BYTES: u64 = 100_000;
/// LOGIN asks for a name and a password, and PLAIN for less.
const MAX_CHALLENGES: usize = 4;

#[derive(Debug, thiserror::Error)]
pub(super) enum ConnectionError {
    #[error("it answered {code} {text}")]
    Refused { code: u16, text: String },
    #[error("it does not offer {0}")]
    NotOffered(&'static str),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Smtp(#[from] SmtpError),
}

pub(super) struct Connection {
    stream: BufReader<AsyncNetworkStream>,
    /// These are the lines of the last answer to EHLO, in upper case.
    extensions: Vec<String>,
}

impl Connection {
    /// With `tls`, the connection is encrypted from its start.
    pub(super) async fn open(
        address: (&str, u16),
        tls: Option<TlsParameters>,
        name: &ClientId,
    ) -> Result<Self, ConnectionError> {
        let stream = AsyncNetworkStream::connect_tokio1(address, None, tls, None).await?;
        let mut connection = Self {
            stream: BufReader::new(stream),
            extensions: Vec::new(),
        };
        connection.read_reply().await?;
        connection.greet(name).await?;
        Ok(connection)
    }

    pub(super) async fn start_tls(
        mut self,
        tls: TlsParameters,
        name: &ClientId,
    ) -> Result<Self, ConnectionError> {
        if !self.offers("STARTTLS") {
            return Err(ConnectionError::NotOffered("STARTTLS"));
        }
        self.command("STARTTLS\r\n").await?;
        // What was sent ahead of the handshake goes with the buffer.
        let mut stream = self.stream.into_inner();
        stream.upgrade_tls(tls).await?;
        self.stream = BufReader::new(stream);
        self.greet(name).await?;
        Ok(self)
    }

    pub(super) async fn log_in(&mut self, login: &Credentials) -> Result<(), ConnectionError> {
        let offered: Vec<&str> = self.parameters_of("AUTH").into_iter().flatten().collect();
        let mechanism = *DEFAULT_MECHANISMS
            .iter()
            .find(|mechanism| offered.contains(&mechanism.to_string().as_str()))
            .ok_or(ConnectionError::NotOffered("AUTH PLAIN or LOGIN"))?;
        let mut answer = Auth::new(mechanism, login.clone(), None)?;
        for _ in 0..MAX_CHALLENGES {
            let reply = self.command(answer).await?;
            if !reply.has_code(334) {
                return Ok(());
            }
            answer = Auth::new_from_response(mechanism, login.clone(), &reply)?;
        }
        Err(ConnectionError::NotOffered("a login that ends"))
    }

    pub(super) fn offers(&self, extension: &str) -> bool {
        self.parameters_of(extension).is_some()
    }

    /// Returns the size limit that the relay announces. By RFC 1870, 0 means none.
    pub(super) fn max_size(&self) -> Option<u64> {
        let size = self.parameters_of("SIZE")?.next()?.parse().ok()?;
        (size > 0).then_some(size)
    }

    /// `line` ends in CRLF.
    pub(super) async fn command(
        &mut self,
        line: impl Display,
    ) -> Result<Response, ConnectionError> {
        let line = line.to_string();
        self.write(line.as_bytes()).await?;
        self.read_reply().await
    }

    pub(super) async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes).await?;
        self.stream.flush().await
    }

    /// Only a positive reply is `Ok`.
    pub(super) async fn read_reply(&mut self) -> Result<Response, ConnectionError> {
        let mut lines = String::new();
        let mut limited = (&mut self.stream).take(MAX_REPLY_BYTES);
        loop {
            let start = lines.len();
            if limited.read_line(&mut lines).await? == 0 {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            }
            if lines.as_bytes().get(start + "250".len()) != Some(&b'-') {
                break;
            }
        }
        let reply: Response = lines.parse()?;
        if reply.is_positive() {
            return Ok(reply);
        }
        Err(ConnectionError::Refused {
            code: reply.code().into(),
            text: reply.message().collect::<Vec<_>>().join(" "),
        })
    }

    /// The connection is given up, whatever the relay answers.
    pub(super) async fn quit(mut self) {
        let _ = self.command("QUIT\r\n").await;
        let _ = self.stream.close().await;
    }

    async fn greet(&mut self, name: &ClientId) -> Result<(), ConnectionError> {
        let reply = self.command(Ehlo::new(name.clone())).await?;
        self.extensions = reply
            .message()
            .skip(1)
            .map(str::to_ascii_uppercase)
            .collect();
        Ok(())
    }

    fn parameters_of(&self, extension: &str) -> Option<impl Iterator<Item = &str>> {
        self.extensions.iter().find_map(|line| {
            let mut words = line.split_whitespace();
            (words.next() == Some(extension)).then_some(words)
        })
    }
}
