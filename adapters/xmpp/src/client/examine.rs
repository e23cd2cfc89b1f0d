//! Logging in beside any running gateway, and asking each room and node about itself.

use tokio::time::timeout;
use tokio_xmpp::parsers::ns;
use windrose_core::Finding;

use super::connect::{Connector, ask};
use super::remote::{Remote, Source};
use super::settings::Account;
use crate::connection::Connection;
use crate::failure::{Condition, Failure};
use crate::stanza::{has_feature, has_type, iq};
use crate::timing::{CLOSE_WITHIN, CONNECT_WITHIN, in_time};
use crate::xml::{Build, element};

pub(super) async fn examine(account: Account, remotes: &[Remote]) -> Vec<Finding> {
    let jid = account.jid.clone();
    let log_in = async {
        let connector = Connector::new(account, "windrose-doctor".into()).await.map_err(|error| error.to_string())?;
        in_time(connector.connect(None)).await
    };
    let mut connection = match log_in.await {
        Ok((connection, _)) => connection,
        Err(why) => return vec![Finding::failure("server", why)],
    };
    let mut findings = vec![Finding::ok("server", format!("{jid} is logged in, over verified TLS"))];
    for (number, remote) in remotes.iter().enumerate() {
        let looked = timeout(CONNECT_WITHIN, look_at(&mut connection, remote, number)).await;
        let outcome = looked.unwrap_or_else(|_| Err("it does not answer; check `remote`".into()));
        findings.extend(remote.legs.iter().map(|leg| Finding::of(format_args!("link {leg}"), outcome.as_ref())));
    }
    drop(timeout(CLOSE_WITHIN, connection.close()).await);
    findings
}

async fn look_at(connection: &mut Connection, remote: &Remote, number: usize) -> Result<&'static str, String> {
    let Source { jid, node } = remote.place.source();
    let question = match &node {
        Some(node) if remote.listeners().next().is_some() => element("pubsub", ns::PUBSUB)
            .holding(element("items", ns::PUBSUB).with("node", node).with("max_items", "1")),
        _ => node.iter().fold(element("query", ns::DISCO_INFO), |query, node| query.with("node", node)),
    };
    let request = iq("get", jid.as_str(), &format!("look-{number}")).holding(question);
    let answer = ask(connection, &request).await.map_err(|error| error.to_string())?;
    match has_type(&answer, "result") {
        true if has_feature(&answer, "muc_passwordprotected") => {
            Err("the room has a password; make the gateway a member instead".into())
        }
        true if has_feature(&answer, "muc_membersonly") => Ok("the room is there, and for members only"),
        true => Ok("it is there, and open to us"),
        false => match Failure::of(&answer) {
            failure if failure.condition == Condition::NotFound => {
                Ok("it is not there yet; the gateway will create it")
            }
            failure => Err(format!("{failure}; check `remote`, and the account's rights there")),
        },
    }
}
