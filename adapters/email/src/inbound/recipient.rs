//! Answering RCPT: what an address stands for, and whether the rules already refuse it.

use std::sync::Arc;

use windrose_core::control::ControlError;
use windrose_core::ingest::Refusal;
use windrose_core::log::SigningKey;
use windrose_core::model::{Channel, Leg, SubscriptionId};
use windrose_core::policy::{Action, Caller};

use super::Transaction;
use super::author::envelope_author;
use super::parent::PersonalParent;
use crate::lists::{self, ReturnPath};
use crate::local::{LocalPart, Purpose, Request};
use crate::smtp::{Protocol, Reply};

pub(crate) struct Recipient {
    pub(super) local: LocalPart,
    pub(super) role: Role,
}

pub(super) enum Role {
    Post(Destination),
    Request(Channel, Request),
    Confirm(String),
    Leave(SubscriptionId),
    Bounce(ReturnPath),
}

pub(super) enum Destination {
    /// The caller is known already if a token or a secret address proves them.
    Channel(Channel, Option<Box<Caller>>),
    Link(Arc<Leg>),
    /// The mail answers a personal message. The caller is known already if a token proves them.
    SenderOf(Box<PersonalParent>, Option<Box<Caller>>),
}

pub(crate) async fn check_recipient(
    transaction: &Transaction<'_>,
    address: &str,
    earlier: &[Recipient],
) -> Result<Recipient, Reply> {
    let not_ours = || {
        Reply::new(
            550,
            "5.7.1",
            format_args!(
                "no relaying; only {} is served here",
                transaction.service.settings.domain
            ),
        )
    };
    let local = transaction
        .local_in(address)
        .ok_or_else(not_ours)?
        .map_err(|error| Reply::new(553, "5.1.3", error))?;
    let recipient = Recipient {
        role: role_of(transaction, &local).await?,
        local,
    };
    if transaction.peer.protocol == Protocol::Smtp
        && let Some(first) = earlier.first()
        && first.local != recipient.local
        && (is_undecided(transaction, &first.role) || is_undecided(transaction, &recipient.role))
    {
        return Err(Reply::new(
            452,
            "4.5.3",
            "these recipients may differ in their verdict; send it again to this one",
        ));
    }
    Ok(recipient)
}

async fn role_of(transaction: &Transaction<'_>, local: &LocalPart) -> Result<Role, Reply> {
    let service = transaction.service;
    let signing_key = &transaction.service.tokens;
    let role = match local {
        LocalPart::NoReply => {
            return Err(Reply::new(
                550,
                "5.1.1",
                "nobody reads this address; write to the message's sender in another way, or to a list if all may read your words",
            ));
        }
        LocalPart::Post(channel) => {
            let proved = logged_in(transaction)?;
            Some(posting_role(transaction, channel.clone(), proved)?)
        }
        LocalPart::Request(..) if service.settings.relay.is_none() => {
            return Err(Reply::new(
                550,
                "5.3.3",
                "this gateway sends no mail; ask the operator",
            ));
        }
        LocalPart::Request(channel, request) => Some(Role::Request(channel.clone(), *request)),
        LocalPart::Keyed(Purpose::Post, secret) => match lists::poster_at(service, secret).await? {
            Some((channel, caller)) => Some(posting_role(transaction, channel, Some(caller))?),
            None => None,
        },
        LocalPart::Keyed(Purpose::Link, token) => {
            let link = service.links.find(|link| {
                link.leg.direction().takes_in()
                    && SigningKey::is_same(&signing_key.mark_link(Purpose::Link, link), token)
            });
            link.map(|link| Role::Post(Destination::Link(Arc::clone(&link.leg))))
        }
        LocalPart::Keyed(Purpose::Reply, token) => match signing_key.open_reply(token) {
            Some(id) => {
                let parent = Box::new(PersonalParent::find(transaction, id).await?);
                let proved = logged_in(transaction)?.map(Box::new);
                Some(Role::Post(Destination::SenderOf(parent, proved)))
            }
            None => None,
        },
        LocalPart::Keyed(Purpose::Confirm, token) => lists::action_at(service, token)
            .await?
            .map(|_| Role::Confirm(token.clone())),
        LocalPart::Keyed(Purpose::Leave, token) => {
            signing_key.open(Purpose::Leave, token).map(Role::Leave)
        }
        LocalPart::Keyed(Purpose::Bounce, token) => {
            ReturnPath::at(service, token).map(Role::Bounce)
        }
    };
    role.ok_or_else(|| {
        Reply::new(
            550,
            "5.1.1",
            "this address is mistyped, used up or revoked; ask for a new one",
        )
    })
}

fn logged_in(transaction: &Transaction<'_>) -> Result<Option<Caller>, Reply> {
    let Some(token) = &transaction.peer.token else {
        return Ok(None);
    };
    match transaction.service.port.control().bearer_of(token) {
        Some(caller) => Ok(Some(caller)),
        None => Err(Reply::new(
            550,
            "5.7.8",
            "the token has ended; ask the operator for another",
        )),
    }
}

fn posting_role(
    transaction: &Transaction<'_>,
    channel: Channel,
    proved: Option<Caller>,
) -> Result<Role, Reply> {
    if proved.is_some() || transaction.authserv_id().is_none() {
        let author = envelope_author(transaction, &LocalPart::Post(channel.clone()));
        let port = &transaction.service.port;
        let caller = transaction.caller(proved.as_ref(), author.claim);
        let session = port.control().session(caller);
        if let Err(ControlError::Denied(why)) = session.require_action(Action::Publish, &channel) {
            return Err(port.count_refused(Refusal::Denied(why)).into());
        }
    }
    Ok(Role::Post(Destination::Channel(
        channel,
        proved.map(Box::new),
    )))
}

/// Tells whether the rules can be asked only once the message is here.
fn is_undecided(transaction: &Transaction<'_>, role: &Role) -> bool {
    match role {
        Role::Post(Destination::Channel(_, None)) => transaction.authserv_id().is_some(),
        Role::Post(Destination::Link(_) | Destination::SenderOf(..)) => true,
        _ => false,
    }
}
