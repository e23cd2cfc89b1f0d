//! A few connections to the relay, kept for the next mail.
//!
//! lettre's own pool does not tell at which command a mail was refused, and that decides between
//! holding the queue and giving an event up.

use std::error::Error;
use std::time::Duration;

use lettre::transport::smtp::Error as SmtpError;
use lettre::transport::smtp::authentication::{Credentials, DEFAULT_MECHANISMS};
use lettre::transport::smtp::client::{
    AsyncSmtpConnection, Certificate, CertificateStore, TlsParameters,
};
use lettre::transport::smtp::extension::{ClientId, Extension};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use windrose_core::runtime::StartError;
use windrose_core::text::one_line;

use super::send_error::{SendError, Stage};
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
    Unreachable { address: String, source: SmtpError },
    #[error(
        "no verified TLS with {address}: {}; check `relay_ca_file`, or end `relay` in ?tls=none",
        summary(.source)
    )]
    Tls { address: String, source: SmtpError },
    #[error(
        "cannot log in to {address}: {}; check `relay_user` and `relay_password`",
        summary(.source)
    )]
    Login { address: String, source: SmtpError },
    #[error("{address} does not answer; check `relay`")]
    Timeout { address: String },
}

/// The error may quote the relay, whose answer can be of any length.
fn summary(error: &SmtpError) -> String {
    format!("{:.300}", one_line(&error.to_string()))
}

pub(super) struct Relay {
    url: RelayUrl,
    name: ClientId,
    tls: Option<TlsParameters>,
    login: Option<Credentials>,
    permits: Semaphore,
    idle: Mutex<Vec<AsyncSmtpConnection>>,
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
        }))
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
        for mut connection in idle {
            let _ = timeout(QUIT_WITHIN, connection.abort()).await;
        }
        let connection = self.connect().await?;
        self.idle.lock().push(connection);
        Ok(())
    }

    async fn connect(&self) -> Result<AsyncSmtpConnection, ConnectError> {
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
            let connected = AsyncSmtpConnection::connect_tokio1(
                (&**host, *port),
                None,
                &self.name,
                wrapper,
                None,
            )
            .await;
            let mut connection = connected.map_err(|source| ConnectError::Unreachable {
                address: address(),
                source,
            })?;
            if *tls_mode == TlsMode::StartTls
                && let Some(tls) = self.tls.clone()
            {
                let secured = connection.starttls(tls, &self.name).await;
                secured.map_err(|source| ConnectError::Tls {
                    address: address(),
                    source,
                })?;
            }
            if let Some(login) = &self.login {
                let logged_in = connection.auth(DEFAULT_MECHANISMS, login).await;
                logged_in.map_err(|source| ConnectError::Login {
                    address: address(),
                    source,
                })?;
            }
            Ok(connection)
        };
        timeout(CONNECT_WITHIN, connect)
            .await
            .map_err(|_| ConnectError::Timeout { address: address() })?
    }
}

impl RelayPermit<'_> {
    /// Both addresses must be plain, and each line of the message must end in CRLF.
    pub(super) async fn send(self, from: &str, to: &str, message: &str) -> Result<(), SendError> {
        let exchange = async {
            let mut connection = self.begin(from, to).await?;
            let sent = finish(&mut connection, to, message).await;
            let is_reusable = match &sent {
                Ok(()) => true,
                Err(SendError::Relay(_)) => false,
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
    async fn begin(&self, from: &str, to: &str) -> Result<AsyncSmtpConnection, SendError> {
        let begin = async |mut connection: AsyncSmtpConnection| {
            if !to.is_ascii()
                && !connection
                    .server_info()
                    .supports_feature(Extension::SmtpUtfEight)
            {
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

async fn finish(
    connection: &mut AsyncSmtpConnection,
    to: &str,
    message: &str,
) -> Result<(), SendError> {
    command(connection, Stage::Recipient, format!("RCPT TO:<{to}>\r\n")).await?;
    // Nothing of the message has been seen yet, so a refusal here is of us.
    command(connection, Stage::Sender, "DATA\r\n".into()).await?;
    // The message goes in one write, since a final dot of its own would wait 40 ms for an
    // acknowledgement.
    let data = message.replace("\r\n.", "\r\n..") + ".\r\n";
    command(connection, Stage::Content, data).await
}

async fn command(
    connection: &mut AsyncSmtpConnection,
    stage: Stage,
    text: String,
) -> Result<(), SendError> {
    let Err(error) = connection.command(text).await else {
        return Ok(());
    };
    let Some(code) = error.status() else {
        return Err(SendError::Relay(format!(
            "the connection to the relay broke: {}",
            one_line(&error.to_string())
        )));
    };
    let reply = error.source().map(ToString::to_string).unwrap_or_default();
    Err(SendError::of_reply(stage, code.into(), &reply))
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
