//! Logging in beside any running gateway, and asking each room and node about itself.

use tokio::time::timeout;
use tokio_xmpp::parsers::ns;
use windrose_core::model::Finding;
use windrose_core::policy::{Readership, Site};

use super::access::requests::{self, lists_as_owner};
use super::access::too_open;
use super::connect::{Connector, ask};
use super::remote::{Creation, Remote, RemoteId};
use super::settings::Account;
use crate::SCHEME;
use crate::connect_error::NegotiationError;
use crate::connection::Connection;
use crate::stanza::{has_feature, has_type, iq};
use crate::stanza_error::{Condition, StanzaError};
use crate::timing::{CLOSE_TIMEOUT, CONNECT_TIMEOUT, with_connect_timeout};
use crate::xml::{Build, Element, element};

pub(super) async fn examine(account: Account, remotes: &[Remote], site: &Site) -> Vec<Finding> {
    let jid = account.jid.clone();
    let log_in = async {
        let connector = Connector::new(account, "windrose-doctor".into()).await?;
        with_connect_timeout(connector.connect(None)).await
    };
    let mut connection = match log_in.await {
        Ok((connection, _)) => connection,
        Err(why) => return vec![Finding::failure("server", why)],
    };
    let mut findings = vec![Finding::ok(
        "server",
        format!("{jid} is logged in, over verified TLS"),
    )];
    for (number, remote) in remotes.iter().enumerate() {
        let readership = site.readership(&remote.legs, SCHEME, remote.kind.discovery());
        let mut probe = Probe {
            connection: &mut connection,
            id: remote.kind.id(),
            number,
            asked: 0,
        };
        let check = probe.check(remote, &readership, jid.as_str());
        let checked = timeout(CONNECT_TIMEOUT, check).await;
        let outcome = checked.unwrap_or(Err(ProbeError::Timeout));
        for leg in &remote.legs {
            findings.push(Finding::of(format_args!("link {leg}"), outcome.as_ref()));
        }
    }
    let _ = timeout(CLOSE_TIMEOUT, connection.close()).await;
    findings
}

/// A probe asks one room or node, and changes nothing there.
struct Probe<'a> {
    connection: &'a mut Connection,
    id: RemoteId,
    /// These two make the questions' ids.
    number: usize,
    asked: usize,
}

impl Probe<'_> {
    async fn check(
        &mut self,
        remote: &Remote,
        readership: &Readership,
        account: &str,
    ) -> Result<String, ProbeError> {
        let noun = self.id.noun();
        let description = match self.ask(requests::description_request(&self.id)).await? {
            Ok(description) => description,
            Err(failure) if failure.condition == Condition::NotFound => {
                if remote.creation() == Creation::LeftToOthers {
                    return Err(ProbeError::Missing);
                }
                let closed = if readership.is_narrow {
                    ", for the channel's readers only"
                } else {
                    ""
                };
                return Ok(format!(
                    "it is not there yet; the gateway will create it{closed}. If it was there before, see `windrose status`"
                ));
            }
            Err(failure) => return Err(ProbeError::Refused(failure)),
        };
        if has_feature(&description, "muc_passwordprotected") && remote.password.is_none() {
            return Err(ProbeError::NeedsPassword);
        }
        if let Some(node) = &self.id.node
            && remote.listeners().next().is_some()
        {
            let newest = element("items", ns::PUBSUB)
                .with("node", node)
                .with("max_items", "1");
            self.ask(element("pubsub", ns::PUBSUB).with_child(newest))
                .await?
                .map_err(ProbeError::Refused)?;
        }
        if requests::is_described_as_closed(&self.id, &description) {
            Ok(format!("the {noun} is there, and for members only"))
        } else if !readership.is_narrow {
            Ok("it is there, and open to us".into())
        } else if self.is_owned_by(account).await? {
            Ok(format!(
                "the {noun} is open, and the gateway will close it to all but the channel's readers"
            ))
        } else if readership.holds_while_open {
            Err(ProbeError::TooOpen(self.id.clone()))
        } else {
            Ok("it is there, and open to us".into())
        }
    }

    async fn is_owned_by(&mut self, account: &str) -> Result<bool, ProbeError> {
        let Some(request) = requests::list_requests(&self.id).into_iter().next() else {
            return Ok(false);
        };
        let answer = self.ask(request).await?;
        Ok(answer.is_ok_and(|owners| lists_as_owner(&owners, account)))
    }

    /// The outer error is the connection's.
    async fn ask(&mut self, question: Element) -> Result<Result<Element, StanzaError>, ProbeError> {
        self.asked += 1;
        let id = format!("look-{}-{}", self.number, self.asked);
        let request = iq("get", self.id.jid.as_str(), &id).with_child(question);
        let answer = ask(self.connection, &request).await?;
        Ok(if has_type(&answer, "result") {
            Ok(answer)
        } else {
            Err(StanzaError::of(&answer))
        })
    }
}

#[derive(Debug, thiserror::Error)]
enum ProbeError {
    #[error("the node does not exist; have its publisher create it, or correct `remote`")]
    Missing,
    #[error(transparent)]
    Connection(#[from] NegotiationError),
    #[error("it does not answer; check `remote`")]
    Timeout,
    #[error("{0}; check `remote`, and the account's rights there")]
    Refused(#[source] StanzaError),
    #[error("the room has a password; set `password` on the link")]
    NeedsPassword,
    #[error("{}", too_open(.0))]
    TooOpen(RemoteId),
}
