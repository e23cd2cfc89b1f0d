//! Attaching to the server (XEP-0114).

use sha1::{Digest, Sha1};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_xmpp::minidom::element::escape;
use tokio_xmpp::parsers::ns;
use windrose_core::model::Host;
use windrose_core::runtime::Secret;

use crate::connect_error::{ConnectError, NegotiationError};
use crate::connection::Connection;
use crate::stanza::stream_error;
use crate::tcp::{self, LowLatencyStream};
use crate::xml::{Frame, parse_document};

const DEFAULT_PORT: u16 = 5347;
const MAX_HEADER_BYTES: u64 = 4096;
/// A client's largest stanza can grow to 1.6 MB as its server escapes it afresh.
const MAX_READ_BYTES: usize = 1_700_000;

pub(super) struct Handshake {
    pub(super) domain: String,
    pub(super) server: Host,
    pub(super) secret: Secret,
}

impl Handshake {
    pub(super) async fn connect(&self) -> Result<Connection, ConnectError> {
        let (host, port) = self.server.or_port(DEFAULT_PORT);
        let tcp = tcp::connect(host, port)
            .await
            .map_err(|error| ConnectError::Unreachable {
                server: format!("{host}:{port}"),
                source: error.into(),
            })?;
        self.attach(tcp)
            .await
            .map_err(|source| ConnectError::Attach {
                domain: self.domain.clone(),
                source,
            })
    }

    async fn attach(&self, tcp: TcpStream) -> Result<Connection, NegotiationError> {
        let mut stream = BufReader::new(LowLatencyStream::new(tcp)?);
        let start = format!(
            "<stream:stream xmlns='{}' xmlns:stream='{}' to='",
            ns::COMPONENT_ACCEPT,
            ns::STREAM
        );
        let header = [start.as_bytes(), &escape(self.domain.as_bytes()), b"'>"].concat();
        stream.write_all(&header).await?;
        let id = read_stream_id(&mut stream).await?;

        let mut connection = Connection::new(stream, MAX_READ_BYTES);
        let proof = Sha1::new()
            .chain_update(id)
            .chain_update(self.secret.expose())
            .finalize();
        connection.queue_bytes(format!("<handshake>{}</handshake>", hex::encode(proof)).as_bytes());
        loop {
            match connection.next().await? {
                None => {}
                Some(Frame::Whole(answer)) if answer.name() == "handshake" => {
                    return Ok(connection);
                }
                Some(Frame::Whole(error)) if error.name() == "error" => {
                    return Err(NegotiationError::HandshakeRefused {
                        condition: stream_error(&error),
                    });
                }
                Some(_) => return Err(NegotiationError::NotComponentPort),
            }
        }
    }
}

/// The id is empty if the header has none, as when an error follows.
async fn read_stream_id(
    stream: &mut BufReader<LowLatencyStream>,
) -> Result<String, NegotiationError> {
    let mut header = Vec::new();
    let mut input = stream.take(MAX_HEADER_BYTES);
    while input.read_until(b'>', &mut header).await? > 0 {
        if let Some(parsed) = parse_document(&[&header[..], b"</stream:stream>"].concat()) {
            return Ok(parsed.attr("id").unwrap_or_default().to_owned());
        }
    }
    Err(NegotiationError::NotComponentPort)
}
