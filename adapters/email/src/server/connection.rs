//! One connection: lines and data in, replies out.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_rustls::TlsAcceptor;
use windrose_core::policy::Caller;

use crate::Service;
use crate::inbound::{Recipient, Spool, Transaction, check_recipient, check_room};
use crate::smtp::{DataReader, Dialogue, Envelope, Peer, Protocol, Reply, SessionOptions, Step};

const MAX_LINE_BYTES: u64 = 4096;
/// A message must end within this time, so that a trickle cannot keep a connection.
const MESSAGE_WITHIN: Duration = Duration::from_secs(600);
/// A client that is silent this long after such a dot takes its mail for ended.
const AFTER_BARE_DOT: Duration = Duration::from_secs(1);

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

struct Connection<'a> {
    service: &'a Service,
    stream: BufReader<Box<dyn Stream>>,
    peer: Peer,
    dialogue: Dialogue<Recipient>,
}

enum End {
    Closed,
    Quit(Reply),
    StartTls,
}

impl From<io::Error> for End {
    fn from(_: io::Error) -> Self {
        Self::Closed
    }
}

pub(super) async fn serve(
    service: &Service,
    stream: Box<dyn Stream>,
    peer: Peer,
    tls: Option<TlsAcceptor>,
) -> io::Result<()> {
    let settings = &service.settings;
    let protocol = peer.protocol;
    let options = SessionOptions {
        protocol,
        domain: settings.domain.clone(),
        max_message_bytes: settings.max_message_bytes,
        offers_tls: tls.is_some(),
        offers_login: settings.auth_without_tls
            || peer.address.is_none_or(|address| address.is_loopback()),
    };
    let open = |stream, options| Connection {
        service,
        stream: BufReader::new(stream),
        peer: peer.clone(),
        dialogue: Dialogue::new(options),
    };
    let mut plain = open(stream, options.clone());
    let name = if protocol == Protocol::Lmtp {
        "LMTP"
    } else {
        "ESMTP"
    };
    let greeting = Reply::of_lines(220, [format!("{} {name} Windrose", options.domain)]);
    plain.send(&[greeting]).await?;
    let end = plain.run().await?;
    if matches!(end, End::StartTls)
        && let Some(tls) = tls
    {
        // What was sent ahead of the handshake goes with the buffer, as does all that the dialogue
        // knew.
        let stream =
            timeout(settings.idle_timeout, tls.accept(plain.stream.into_inner())).await??;
        let options = SessionOptions {
            offers_tls: false,
            offers_login: true,
            ..options
        };
        open(Box::new(stream), options).run().await?;
    }
    Ok(())
}

impl Connection<'_> {
    async fn run(&mut self) -> io::Result<End> {
        let end = loop {
            if let Err(end) = self.answer_next().await {
                break end;
            }
        };
        match &end {
            End::Closed => {}
            End::StartTls => self.send(&[Reply::new(220, "2.0.0", "go ahead")]).await?,
            End::Quit(reply) => {
                self.send(std::slice::from_ref(reply)).await?;
                timeout(self.service.settings.idle_timeout, self.stream.shutdown()).await??;
            }
        }
        Ok(end)
    }

    async fn answer_next(&mut self) -> Result<(), End> {
        let line = self.read_line().await?;
        let mut step = self.dialogue.handle_line(&line);
        loop {
            step = match step {
                Step::Send(reply) => return Ok(self.send(&[reply]).await?),
                Step::Close(reply) => return Err(End::Quit(reply)),
                Step::StartTls => return Err(End::StartTls),
                Step::ReadData => return self.take_message().await,
                Step::CheckToken(token) => {
                    let is_valid = self.is_valid_token(&token);
                    self.peer.token = is_valid.then_some(token);
                    self.dialogue.handle_login(is_valid)
                }
                Step::CheckRoom(size) => {
                    let checked = check_room(self.service, size).await;
                    self.dialogue.handle_room(checked)
                }
                Step::CheckRecipient(address) => {
                    let Envelope { sender, recipients } =
                        self.dialogue.envelope().ok_or(End::Closed)?;
                    let checked =
                        check_recipient(&self.transaction(sender), &address, recipients).await;
                    self.dialogue.handle_recipient(checked)
                }
            };
        }
    }

    async fn take_message(&mut self) -> Result<(), End> {
        let Envelope { sender, recipients } = self.dialogue.take_envelope().ok_or(End::Closed)?;
        let prompt = Reply::of_lines(354, ["end with a line that holds only a dot".into()]);
        self.send(&[prompt]).await?;
        let data = self
            .read_data()
            .await
            .inspect_err(|_| self.service.port.count_abandoned())?;
        let mut replies = match data {
            Some(data) => self.transaction(&sender).deliver(data, &recipients).await,
            None => {
                self.service.port.count_invalid();
                vec![self.dialogue.too_long(); recipients.len()]
            }
        };
        if self.peer.protocol == Protocol::Smtp {
            // A repeat is harmless to those who have it, so the worst news goes for all.
            replies.sort_by_key(|reply| (!reply.is_transient(), !reply.is_refusal()));
            replies.truncate(1);
        }
        Ok(self.send(&replies).await?)
    }

    /// A token that is not valid is noted in the audit log.
    fn is_valid_token(&self, token: &str) -> bool {
        let control = self.service.port.control();
        if control.bearer_of(token).is_some() {
            return true;
        }
        let mut caller = Caller::anonymous();
        if let Some(address) = self.peer.address {
            caller = caller.calling_from(address);
        }
        control.session(caller).note_false_proof();
        false
    }

    fn transaction<'a>(&'a self, sender: &'a str) -> Transaction<'a> {
        Transaction {
            service: self.service,
            peer: &self.peer,
            sender,
        }
    }

    async fn read_line(&mut self) -> Result<String, End> {
        let mut line = Vec::new();
        let mut limited = (&mut self.stream).take(MAX_LINE_BYTES);
        wait(self.service, None, limited.read_until(b'\n', &mut line)).await?;
        match line.last() {
            Some(b'\n') => Ok(String::from_utf8_lossy(line.trim_ascii_end()).into()),
            _ if limited.limit() > 0 => Err(End::Closed),
            _ => Err(End::Quit(Reply::new(
                500,
                "5.5.2",
                format_args!("a command may hold {MAX_LINE_BYTES} bytes"),
            ))),
        }
    }

    /// Returns `None` if the message is too long.
    async fn read_data(&mut self) -> Result<Option<Spool>, End> {
        let mut spool = Spool::default();
        let mut reader = DataReader::new(self.service.settings.max_message_bytes);
        let deadline = Instant::now() + MESSAGE_WITHIN;
        loop {
            if reader.seems_ended()
                && timeout(AFTER_BARE_DOT, self.stream.fill_buf())
                    .await
                    .is_err()
            {
                let why = "this mail's lines end in a bare LF; have the sender end each in CRLF";
                return Err(End::Quit(Reply::new(554, "5.5.2", why)));
            }
            let bytes = wait(self.service, Some(deadline), self.stream.fill_buf()).await?;
            let end = reader.handle(bytes);
            let read = bytes.len();
            self.stream.consume(end.unwrap_or(read));
            spool.write(&reader.take_data()).await;
            match (end, read) {
                (Some(_), _) => return Ok((!reader.is_too_long()).then_some(spool)),
                (None, 0) => return Err(End::Closed),
                (None, _) => {}
            }
        }
    }

    async fn send(&mut self, replies: &[Reply]) -> io::Result<()> {
        let text: String = replies.iter().map(Reply::to_string).collect();
        let write = async {
            self.stream.write_all(text.as_bytes()).await?;
            self.stream.flush().await
        };
        timeout(self.service.settings.idle_timeout, write).await?
    }
}

/// Waits for the client, unless it is too slow or the gateway stops.
async fn wait<T>(
    service: &Service,
    deadline: Option<Instant>,
    read: impl Future<Output = io::Result<T>>,
) -> Result<T, End> {
    let now = Instant::now();
    let too_slow = || End::Quit(Reply::new(421, "4.4.2", "that took too long; try again"));
    let idle = now + service.settings.idle_timeout;
    let deadline = deadline.map_or(idle, |deadline| deadline.min(idle));
    if deadline <= now {
        return Err(too_slow());
    }
    tokio::select! {
        biased;
        () = service.port.stopping() => {
            Err(End::Quit(Reply::new(421, "4.3.2", "shutting down; try again")))
        }
        read = timeout_at(deadline, read) => Ok(read.map_err(|_| too_slow())??),
    }
}
