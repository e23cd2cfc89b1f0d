//! A mail as an event.

use std::sync::Arc;

use tokio::task::spawn_blocking;
use windrose_core::ingest::{Draft, Inbound, PossibleAutoReply, Refusal, Submission, Verdict};
use windrose_core::log::store::StoreError;
use windrose_core::model::{Channel, Content, Digest, Event, Leg};
use windrose_core::policy::{Caller, Claim};
use windrose_core::runtime::contain_panic;

use super::Transaction;
use super::author::Author;
use super::dedupe::native_id;
use super::recipient::Destination;
use crate::local::{self, LocalPart};
use crate::mail::{Automation, Head, Mail, MailContent};
use crate::smtp::Reply;

pub(super) async fn post(
    transaction: &Transaction<'_>,
    destination: &Destination,
    mail: &Mail,
    author: Author,
) -> Result<Reply, Reply> {
    let mut verification_error = author.verification_error;
    let verdict = match destination {
        Destination::Channel(channel, proved) => {
            if proved.is_some() {
                // A token or a secret address proves the author, so verification is not needed.
                verification_error = None;
            }
            publish(transaction, channel, proved.as_deref(), mail, author.claim).await?
        }
        Destination::Link(leg) => take_in(transaction, leg, mail, author.claim).await?,
    };
    let receipt = match (verdict.await, verification_error) {
        (Err(Refusal::Denied(why)), Some(verification_error)) => {
            return Err(Refusal::Denied(format!("{verification_error} ({why})")).into());
        }
        (outcome, _) => outcome?,
    };
    let id = receipt.first_id().map(|id| id.to_string());
    Ok(Reply::ok(format_args!(
        "stored as {}",
        id.unwrap_or_default()
    )))
}

async fn publish(
    transaction: &Transaction<'_>,
    addressed: &Channel,
    proved: Option<&Caller>,
    mail: &Mail,
    author: Claim,
) -> Result<Verdict, Reply> {
    let port = &transaction.service.port;
    let head = &mail.head;
    // A channel whose name is too long for an address is written to at an ancestor's.
    let is_meant = |channel: &Channel| {
        channel == addressed || LocalPart::nearest(channel) == LocalPart::Post(addressed.clone())
    };
    let parent = parent_of(transaction, head, addressed, is_meant).await?;
    let channel = parent.as_ref().map_or(addressed, |parent| &parent.channel);
    let content = content_of(transaction, mail, parent.as_ref()).await?;
    stop_loops(
        transaction,
        channel,
        mail,
        &content,
        &author,
        proved.is_some(),
    )?;
    let draft = Draft {
        content,
        sent: head.date,
        trail: head.trail.clone(),
        ..Draft::default()
    };
    let key = mail
        .fingerprint
        .as_ref()
        .map(|fingerprint| &fingerprint.as_bytes()[..]);
    let caller = transaction.caller(proved, author);
    Ok(port.publish(&caller, channel, Submission::of_one(draft, key)))
}

async fn take_in(
    transaction: &Transaction<'_>,
    leg: &Leg,
    mail: &Mail,
    author: Claim,
) -> Result<Verdict, Reply> {
    let head = &mail.head;
    let is_linked =
        |channel: &Channel| leg.channels().iter().any(|linked| linked.contains(channel));
    let parent = parent_of(transaction, head, leg.base(), is_linked).await?;
    let channel = parent.as_ref().map_or(leg.base(), |parent| &parent.channel);
    let content = content_of(transaction, mail, parent.as_ref()).await?;
    stop_loops(transaction, channel, mail, &content, &author, false)?;

    let inbound = Inbound {
        path: channel.below(leg.base()).unwrap_or_default(),
        content,
        sent: head.date,
        native_id: mail
            .fingerprint
            .map(|fingerprint| native_id(fingerprint, &author)),
        trail: head.trail.clone(),
        author: Some(author),
        ..Inbound::default()
    };
    Ok(transaction.service.port.take_in(leg, inbound))
}

fn stop_loops(
    transaction: &Transaction<'_>,
    channel: &Channel,
    mail: &Mail,
    content: &Content,
    author: &Claim,
    is_proved: bool,
) -> Result<(), Reply> {
    let port = &transaction.service.port;
    let domain = &transaction.service.settings.domain;
    let head = &mail.head;
    let mut lists =
        (0..=channel.depth()).map(|depth| local::list_id(&channel.truncated(depth), domain));
    if let Some(id) = &head.list_id
        && lists.any(|ours| ours.eq_ignore_ascii_case(id))
    {
        return Err(port.count_refused(Refusal::Echo).into());
    }
    // Another gateway's mail has a trail to stop it, and no responder has a token or a secret
    // address.
    if is_proved || head.trail.is_some() {
        return Ok(());
    }
    let cites_ours = transaction.cites_ours(head);
    let opening = mail.opening();
    // A responder's subject changes with what it answers. A new mail's subject may be all that it
    // says.
    let subject = match &content.subject {
        Some(subject) if !cites_ours || opening.is_empty() => subject.as_str(),
        _ => "",
    };
    let words = if opening.is_empty() {
        &content.text
    } else {
        &opening
    };
    // A device says the same for as long as the same is wrong.
    let may_repeat = head.automation == Automation::Generated && !cites_ours;
    let answer = PossibleAutoReply {
        cites_ours,
        words: (!may_repeat)
            .then(|| Digest::of(&[channel.key(), subject, words].map(str::as_bytes))),
        id: mail.fingerprint,
    };
    port.admit_answer(author, &answer).map_err(|_| {
        Reply::new(
            550,
            "5.4.6",
            "you answer like a machine, too often or in the same words; wait ten minutes, and reword it",
        )
    })
}

async fn content_of(
    transaction: &Transaction<'_>,
    mail: &Mail,
    parent: Option<&Arc<Event>>,
) -> Result<Content, StoreError> {
    let MailContent { text, original } = match parent.cloned() {
        Some(parent) => {
            let reply = mail.clone();
            let cut = spawn_blocking(move || contain_panic(|| reply.as_reply_to(&parent)));
            cut.await
                .map_err(StoreError::failed)?
                .unwrap_or_else(|| mail.whole())
        }
        None => mail.whole(),
    };
    Ok(Content {
        subject: mail.head.subject.clone(),
        text,
        thread: transaction
            .ids()
            .thread_of(&mail.head, parent.map(|parent| &**parent)),
        payload: Some(original),
        ..Content::default()
    })
}

/// Finds the event that a mail answers. One that it names by its original id is looked for on
/// `likeliest`.
async fn parent_of(
    transaction: &Transaction<'_>,
    head: &Head,
    likeliest: &Channel,
    is_meant: impl Fn(&Channel) -> bool,
) -> Result<Option<Arc<Event>>, StoreError> {
    let port = &transaction.service.port;
    let ids = transaction.ids();
    let nearest = head.cited().next();
    let ours = head.cited().find_map(|id| ids.event_in(id));
    if let Some(id) = ours {
        let event = port.broadcast(id).await?;
        return Ok(event.filter(|event| is_meant(&event.channel)));
    }
    let Some(id) = nearest else {
        return Ok(None);
    };
    let recent = port.recent(likeliest, None).await?;
    Ok(recent.into_iter().rfind(|event| ids.names(id, event)))
}
