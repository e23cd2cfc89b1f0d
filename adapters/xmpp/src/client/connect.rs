//! Reaching the server: DNS, verified TLS, logging in, and a new or resumed session.

use std::borrow::Cow;
use std::sync::Arc;

use futures::{SinkExt, StreamExt};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use sasl::common::{ChannelBinding, Credentials};
use tokio::io::BufStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_xmpp::jid::BareJid;
use tokio_xmpp::parsers::ns;
use tokio_xmpp::parsers::stream_features::StreamFeatures;
use tokio_xmpp::xmlstream::{StreamHeader, Timeouts, XmlStream, initiate_stream};
use windrose_core::model::Host;
use windrose_core::runtime::{Secret, StartError, authorities};

use super::dns::{self, DEFAULT_PORT};
use super::pacing::Pacer;
use super::settings::Account;
use crate::connect_error::{ConnectError, NegotiationError};
use crate::connection::{Connection, Transport};
use crate::stanza::has_type;
use crate::stanza_error::StanzaError;
use crate::tcp::{self, LowLatencyStream};
use crate::xml::{Build, Element, Frame, element};

/// A client's largest stanza can grow to 1.5 MB on the way, and a list of items holds many.
const MAX_READ_BYTES: usize = 16 << 20;

pub(super) enum Start {
    /// This holds the server's `<resumed/>`, which says how much it had handled.
    Resumed(Element),
    Fresh(Pacer),
}

pub(super) struct Connector {
    jid: BareJid,
    user: String,
    password: Secret,
    resource: String,
    server: Option<Host>,
    tls: TlsConnector,
}

impl Connector {
    pub(super) async fn new(account: Account, resource: String) -> Result<Self, StartError> {
        let Account {
            jid,
            user,
            password,
            server,
            ca_file,
            ..
        } = account;
        let roots = authorities(ca_file).await?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let versions = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(StartError::new)?;
        let tls = Arc::new(versions.with_root_certificates(roots).with_no_client_auth()).into();
        Ok(Self {
            jid,
            user,
            password: password.read().await?,
            resource,
            server,
            tls,
        })
    }

    /// Sends `resumption` if there is one, and starts afresh if that fails.
    pub(super) async fn connect(
        &self,
        resumption: Option<Element>,
    ) -> Result<(Connection, Start), ConnectError> {
        let domain = self.jid.domain();
        let tcp = self
            .reach()
            .await
            .map_err(|source| ConnectError::Unreachable {
                server: domain.to_string(),
                source,
            })?;
        let tls = self.secure(tcp).await.map_err(|source| ConnectError::Tls {
            domain: domain.to_string(),
            source,
        })?;
        let (mut connection, features) =
            self.log_in(tls)
                .await
                .map_err(|source| ConnectError::Login {
                    jid: self.jid.clone(),
                    source,
                })?;
        let start = self
            .start(&mut connection, &features, resumption)
            .await
            .map_err(ConnectError::Session)?;
        Ok((connection, start))
    }

    async fn reach(&self) -> Result<LowLatencyStream, NegotiationError> {
        let tcp = match &self.server {
            Some(server) => {
                let (host, port) = server.or_port(DEFAULT_PORT);
                tcp::connect(host, port).await?
            }
            None => dns::connect(&idna::domain_to_ascii(self.jid.domain())?).await?,
        };
        Ok(LowLatencyStream::new(tcp)?)
    }

    async fn secure(
        &self,
        tcp: LowLatencyStream,
    ) -> Result<TlsStream<LowLatencyStream>, NegotiationError> {
        let (features, mut stream) = self.open::<_, Element>(tcp).await?;
        if !features.can_starttls() {
            return Err(NegotiationError::StartTlsNotOffered);
        }
        stream.send(&element("starttls", ns::TLS)).await?;
        let answer = stream.next().await.transpose()?;
        if !answer.is_some_and(|answer| answer.is("proceed", ns::TLS)) {
            return Err(NegotiationError::StartTlsRefused);
        }
        // The certificate must be the domain's, since DNS cannot be trusted to name its server.
        let name = ServerName::try_from(idna::domain_to_ascii(self.jid.domain())?)?;
        let tcp = stream.into_inner().into_inner();
        Ok(self.tls.connect(name, tcp).await?)
    }

    async fn log_in(
        &self,
        tls: TlsStream<LowLatencyStream>,
    ) -> Result<(Connection, StreamFeatures), NegotiationError> {
        let (mut features, stream) = self.open(tls).await?;
        features.sasl_mechanisms.remove("ANONYMOUS");
        let credentials = Credentials::default()
            .with_username(&self.user)
            .with_password(self.password.expose())
            .with_channel_binding(ChannelBinding::None);
        let stream =
            tokio_xmpp::client_login(stream, features.sasl_mechanisms, credentials).await?;
        let (features, stream) = stream
            .send_header(self.header())
            .await?
            .recv_features::<Element>()
            .await?;
        Ok((
            Connection::new(stream.into_inner(), MAX_READ_BYTES),
            features,
        ))
    }

    async fn start(
        &self,
        connection: &mut Connection,
        features: &StreamFeatures,
        resumption: Option<Element>,
    ) -> Result<Start, NegotiationError> {
        let can_manage = features.stream_management.is_some();
        if can_manage && let Some(resumption) = resumption {
            let answer = ask(connection, &resumption).await?;
            if answer.name() == "resumed" {
                return Ok(Start::Resumed(answer));
            }
        }
        let bind = element("bind", ns::BIND)
            .with_child(element("resource", ns::BIND).with_text(&self.resource));
        let request = element("iq", ns::JABBER_CLIENT)
            .with("type", "set")
            .with("id", "bind")
            .with_child(bind);
        let bound = ask(connection, &request).await?;
        if !has_type(&bound, "result") {
            return Err(NegotiationError::Bind(StanzaError::of(&bound)));
        }
        if !can_manage {
            return Ok(Start::Fresh(Pacer::new(None)));
        }
        let enable = element("enable", ns::SM).with("resume", "true");
        let answer = ask(connection, &enable).await?;
        Ok(Start::Fresh(Pacer::new(Some(&answer))))
    }

    async fn open<T: Transport, X: xso::FromXml>(
        &self,
        transport: T,
    ) -> Result<(StreamFeatures, XmlStream<BufStream<T>, X>), NegotiationError> {
        let opened = initiate_stream(
            BufStream::new(transport),
            ns::JABBER_CLIENT,
            self.header(),
            Timeouts::default(),
        );
        Ok(opened.await?.recv_features().await?)
    }

    fn header(&self) -> StreamHeader<'_> {
        StreamHeader {
            to: Some(Cow::Borrowed(self.jid.domain())),
            from: None,
            id: None,
        }
    }
}

/// Stanzas that come before the answer are left over from an earlier session. Catching up finds
/// what they said.
pub(super) async fn ask(
    connection: &mut Connection,
    request: &Element,
) -> Result<Element, NegotiationError> {
    connection.queue(request);
    loop {
        match connection.next().await? {
            Some(Frame::Whole(answer))
                if request.has_ns(ns::SM)
                    && answer.has_ns(ns::SM)
                    && !matches!(answer.name(), "a" | "r") =>
            {
                return Ok(answer);
            }
            Some(Frame::Whole(answer))
                if answer.name() == "iq" && answer.attr("id") == request.attr("id") =>
            {
                return Ok(answer);
            }
            Some(Frame::EndOfStream) => return Err(NegotiationError::StreamEnded),
            _ => {}
        }
    }
}
