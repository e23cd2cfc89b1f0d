//! A few connections to the relay, kept for the next mail.
//!
//! lettre's own pool does not tell at which command a mail was refused, and that decides between
//! holding the queue and giving an event up.

use std::error::Error;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Certificate, CertificateStore, TlsParameters};
use lettre::transport::smtp::extension::ClientId;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use windrose_core::runtime::StartError;
use windrose_core::text::one_line;

use super::connection::{Connection, ConnectionError};
use super::send_error::{SendError, Stage};
use super::wire::{DataWriter, Piece, Wire};
use crate::settings::{RelayUrl, Settings, TlsMode};

const CONNECTIONS: usize = 8;
const CONNECT_WITHIN: Duration = Duration::from_secs(20);
/// A relay may scan a mail for minutes, and giving up early sends it twice.
const SEND_WITHIN: Duration = Duration::from_secs(170);
const QUIT_WITHIN: Duration = Duration::from_secs(2);

/// Why no connection to the relay can be opened.
#[derive(Debug, thiserror::Error)]
pub(super) enum ConnectError {
    #[error("cannot reach {address}: {}; check `relay`, and that it is running", summary(.source))]
    Unreachable {
        address: String,
        source: ConnectionError,
    },
    #[error(
        "no verified TLS with {address}: {}; check `relay_ca_file`, or end `relay` in ?tls=none",
        summary(.source)
    )]
    Tls {
        address: String,
        source: ConnectionError,
    },
    #[error(
        "cannot log in to {address}: {}; check `relay_user` and `relay_password`",
        summary(.source)
    )]
    Login {
        address: String,
        source: ConnectionError,
    },
    #[error("{address} does not answer; check `relay`")]
    Timeout { address: String },
}

/// The error may quote the relay, whose answer can be of any length.
fn summary(error: &ConnectionError) -> String {
    format!("{:.300}", one_line(&error.to_string()))
}

pub(super) struct Relay {
    url: RelayUrl,
    name: ClientId,
    tls: Option<TlsParameters>,
    login: Option<Credentials>,
    permits: Semaphore,
    idle: Mutex<Vec<Connection>>,
    max_size: AtomicU64,
}

/// The right to use one connection.
pub(super) struct RelayPermit<'a> {
    relay: &'a Relay,
    _permit: Option<SemaphorePermit<'a>>,
}

impl Relay {
    pub(super) async fn new(settings: &Settings) -> Result<Option<Self>, StartError> {
        let Some(url) = settings.relay.clone() else {
            return Ok(None);
        };
        let host = url.host.clone();
        let ca_file = settings.relay_ca_file.clone();
        let tls = match url.tls_mode {
            TlsMode::None => None,
            TlsMode::StartTls | TlsMode::Tls => {
                let made = spawn_blocking(|| tls_for(host, ca_file))
                    .await
                    .map_err(StartError::new)?;
                let unusable = |error| {
                    StartError::new(format!("cannot set up TLS: {error}; check `relay_ca_file`"))
                };
                Some(made.map_err(unusable)?)
            }
        };
        let password = settings.relay_password().map_err(StartError::new)?;
        let login = match (&settings.relay_user, password) {
            (Some(user), Some(password)) => {
                let password = password.read().await?;
                Some(Credentials::new(user.clone(), password.expose().into()))
            }
            _ => None,
        };
        let name = ClientId::Domain(settings.domain.clone());
        Ok(Some(Self {
            url,
            name,
            tls,
            login,
            permits: Semaphore::new(CONNECTIONS),
            idle: Mutex::default(),
            max_size: AtomicU64::new(u64::MAX),
        }))
    }

    /// Returns the size limit that the relay has last announced.
    pub(super) fn max_size(&self) -> u64 {
        self.max_size.load(Ordering::Relaxed)
    }

    pub(super) async fn permit(&self) -> RelayPermit<'_> {
        RelayPermit {
            relay: self,
            _permit: self.permits.acquire().await.ok(),
        }
    }

    /// Opens a fresh connection, which takes the place of those that have been idle.
    pub(super) async fn probe(&self) -> Result<(), ConnectError> {
        let idle = std::mem::take(&mut *self.idle.lock());
        for connection in idle {
            let _ = timeout(QUIT_WITHIN, connection.quit()).await;
        }
        let connection = self.connect().await?;
        self.idle.lock().push(connection);
        Ok(())
    }

    async fn connect(&self) -> Result<Connection, ConnectError> {
        let RelayUrl {
            host,
            port,
            tls_mode,
        } = &self.url;
        let address = || format!("{host}:{port}");
        let connect = async {
            let wrapper = match tls_mode {
                TlsMode::Tls => self.tls.clone(),
                TlsMode::StartTls | TlsMode::None => None,
            };
            let connected = Connection::open((host, *port), wrapper, &self.name).await;
            let mut connection = connected.map_err(|source| ConnectError::Unreachable {
                address: address(),
                source,
            })?;
            if *tls_mode == TlsMode::StartTls
                && let Some(tls) = self.tls.clone()
            {
                let secured = connection.start_tls(tls, &self.name).await;
                connection = secured.map_err(|source| ConnectError::Tls {
                    address: address(),
                    source,
                })?;
            }
            if let Some(login) = &self.login {
                let logged_in = connection.log_in(login).await;
                logged_in.map_err(|source| ConnectError::Login {
                    address: address(),
                    source,
                })?;
            }
            let max_size = connection.max_size().unwrap_or(u64::MAX);
            self.max_size.store(max_size, Ordering::Relaxed);
            Ok(connection)
        };
        timeout(CONNECT_WITHIN, connect)
            .await
            .map_err(|_| ConnectError::Timeout { address: address() })?
    }
}

impl RelayPermit<'_> {
    /// Both addresses must be plain.
    pub(super) async fn send(&self, from: &str, to: &str, message: &Wire) -> Result<(), SendError> {
        let exchange = async {
            let mut connection = self.begin(from, to).await?;
            let sent = finish(&mut connection, to, message).await;
            let is_reusable = match &sent {
                Ok(()) => true,
                // Hanging up is the only way to take back a mail that is half sent.
                Err(SendError::Relay(_) | SendError::Store(_)) => false,
                Err(_) => connection.command("RSET\r\n").await.is_ok(),
            };
            if is_reusable {
                self.relay.idle.lock().push(connection);
            }
            sent
        };
        timeout(SEND_WITHIN, exchange)
            .await
            .map_err(|_| SendError::Relay("the relay does not answer".into()))?
    }

    /// The relay may have closed an idle connection, so only a fresh one's refusal counts.
    async fn begin(&self, from: &str, to: &str) -> Result<Connection, SendError> {
        let begin = async |mut connection: Connection| {
            if !to.is_ascii() && !connection.offers("SMTPUTF8") {
                return Err(SendError::Message(
                    "the relay takes only ASCII addresses; turn SMTPUTF8 on there".into(),
                ));
            }
            let parameters = if to.is_ascii() { "" } else { " SMTPUTF8" };
            let line = format!("MAIL FROM:<{from}>{parameters}\r\n");
            command(&mut connection, Stage::Sender, line).await?;
            Ok(connection)
        };
        let idle = self.relay.idle.lock().pop();
        if let Some(idle) = idle
            && let Ok(connection) = begin(idle).await
        {
            return Ok(connection);
        }
        let fresh = self
            .relay
            .connect()
            .await
            .map_err(|error| SendError::Relay(error.to_string()))?;
        begin(fresh).await
    }
}

async fn finish(connection: &mut Connection, to: &str, message: &Wire) -> Result<(), SendError> {
    command(connection, Stage::Recipient, format!("RCPT TO:<{to}>\r\n")).await?;
    // Nothing of the message has been seen yet, so a refusal here is of us.
    command(connection, Stage::Sender, "DATA\r\n".into()).await?;
    let mut writer = DataWriter::default();
    for piece in message.pieces() {
        match piece {
            Piece::Text(text) => writer.write_text(text.as_bytes()),
            Piece::File(file, encoding) => {
                let mut chunks = file.read(0..file.size);
                while let Some(chunk) = chunks.try_next().await? {
                    write(connection, &mut writer).await?;
                    writer.write_file(&chunk, *encoding);
                }
                writer.end_file();
            }
        }
    }
    // The final dot goes with the last piece, since alone it would wait 40 ms for an
    // acknowledgement.
    writer.output.extend_from_slice(b".\r\n");
    write(connection, &mut writer).await?;
    let reply = connection.read_reply().await;
    reply.map_err(|error| send_error(Stage::Content, error))?;
    Ok(())
}

async fn write(connection: &mut Connection, writer: &mut DataWriter) -> Result<(), SendError> {
    let Err(error) = connection.write(&writer.output).await else {
        writer.output.clear();
        return Ok(());
    };
    // A relay may refuse a mail as soon as it is too large, and hang up.
    let cause = match timeout(QUIT_WITHIN, connection.read_reply()).await {
        Ok(Err(refusal @ ConnectionError::Refused { .. })) => refusal,
        _ => error.into(),
    };
    Err(send_error(Stage::Content, cause))
}

async fn command(connection: &mut Connection, stage: Stage, line: String) -> Result<(), SendError> {
    let reply = connection.command(line).await;
    reply.map_err(|error| send_error(stage, error))?;
    Ok(())
}

fn send_error(stage: Stage, error: ConnectionError) -> SendError {
    match error {
        ConnectionError::Refused { code, text } => SendError::of_reply(stage, code, &text),
        other => SendError::Relay(format!(
            "the connection to the relay broke: {}",
            summary(&other)
        )),
    }
}

/// Reads files, and so blocks.
fn tls_for(
    host: String,
    ca_file: Option<std::path::PathBuf>,
) -> Result<TlsParameters, Box<dyn Error + Send + Sync>> {
    let mut builder = TlsParameters::builder(host);
    if let Some(file) = ca_file {
        let pem = std::fs::read_to_string(file)?;
        let authorities = Certificate::from_pem(pem.trim_start_matches('\u{feff}').as_bytes())?;
        builder = builder
            .certificate_store(CertificateStore::None)
            .add_root_certificate(authorities);
    }
    Ok(builder.build()?)
}
