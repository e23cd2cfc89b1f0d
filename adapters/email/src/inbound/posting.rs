//! A mail as an event.

use futures::future;
use tokio::task::spawn_blocking;
use windrose_core::adapter::Versions;
use windrose_core::control::ControlError;
use windrose_core::ingest::{
    Draft, Inbound, PossibleAutoReply, Reachability, Reference, Refusal, Submission, Verdict,
};
use windrose_core::log::store::StoreError;
use windrose_core::model::{Alias, Channel, Content, Digest, Leg, MessageName};
use windrose_core::policy::{Action, Caller, Claim};
use windrose_core::runtime::contain_panic;

use super::Transaction;
use super::author::Author;
use super::dedupe::native_id;
use super::parent::{Ancestry, PersonalParent};
use super::recipient::Destination;
use super::uploads::Uploads;
use crate::local::{self, LocalPart};
use crate::mail::{Automation, Mail, MailContent};
use crate::smtp::Reply;
use crate::threads;

pub(super) async fn post(
    transaction: &Transaction<'_>,
    destination: &Destination,
    mail: &Mail,
    uploads: &Uploads<'_>,
    author: Author,
) -> Result<Reply, Reply> {
    let mut verification_error = author.verification_error;
    let verdict = match destination {
        Destination::Channel(channel, proved) => {
            if proved.is_some() {
                // A token or a secret address proves the author, so verification is not needed.
                verification_error = None;
            }
            publish(
                transaction,
                channel,
                proved.as_deref(),
                mail,
                uploads,
                author.claim,
            )
            .await?
        }
        Destination::Link(leg) => take_in(transaction, leg, mail, uploads, author.claim).await?,
        Destination::SenderOf(parent, proved) => {
            if proved.is_some() {
                verification_error = None;
            }
            answer(
                transaction,
                parent,
                proved.as_deref(),
                mail,
                uploads,
                author.claim,
            )
            .await?
        }
    };
    let receipt = match (verdict.await, verification_error) {
        (Err(Refusal::Denied(why)), Some(verification_error)) => {
            return Err(Refusal::Denied(format!("{verification_error} ({why})")).into());
        }
        (Err(Refusal::Unreachable), _) => {
            return Err(Reply::new(
                550,
                "5.2.1",
                "the sender of that message takes no personal messages here; write to them in another way",
            ));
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
    uploads: &Uploads<'_>,
    author: Claim,
) -> Result<Verdict, Reply> {
    let port = &transaction.service.port;
    let caller = transaction.caller(proved, author.clone());
    let ancestry = Ancestry::find(transaction, &mail.head, addressed).await?;
    let joined = ancestry.nearest().filter(|parent| {
        // A channel whose name is too long for an address is written to at an ancestor's.
        let is_meant = LocalPart::nearest(&parent.channel) == LocalPart::Post(addressed.clone());
        let may_join = |versions: &Versions| port.may_join(&caller, &versions.first);
        is_meant
            || (addressed.contains(&parent.channel)
                && parent.versions.as_ref().is_some_and(may_join))
    });
    let channel = joined.map_or(addressed, |parent| &parent.channel);
    let content = content_of(transaction, mail, ancestry.parent_on(channel)).await?;
    stop_loops(
        transaction,
        channel,
        mail,
        &content,
        &author,
        proved.is_some(),
    )?;
    if let Some(denial) = denial_before_storing(transaction, &caller, channel, uploads) {
        return Ok(denial);
    }
    let draft = Draft {
        uploads: uploads.stored().await?,
        reference: ancestry.reference(),
        ..draft_of(mail, content)
    };
    let key = mail
        .fingerprint
        .as_ref()
        .map(|fingerprint| &fingerprint.as_bytes()[..]);
    Ok(port.publish(&caller, channel, Submission::of_one(draft, key)))
}

/// The address says who gets the answer. Who has written it is judged as for any other mail, and so
/// is whether they may publish.
async fn answer(
    transaction: &Transaction<'_>,
    parent: &PersonalParent,
    proved: Option<&Caller>,
    mail: &Mail,
    uploads: &Uploads<'_>,
    author: Claim,
) -> Result<Verdict, Reply> {
    let channel = &parent.channel;
    let content = content_of(transaction, mail, Some(&parent.versions)).await?;
    stop_loops(
        transaction,
        channel,
        mail,
        &content,
        &author,
        proved.is_some(),
    )?;
    let caller = transaction.caller(proved, author);
    if let Some(denial) = denial_before_storing(transaction, &caller, channel, uploads) {
        return Ok(denial);
    }
    let draft = Draft {
        uploads: uploads.stored().await?,
        recipient: Some(parent.sender.clone()),
        reference: Some(Reference::ReplyIfKnown(vec![MessageName::Id(parent.id)])),
        ..draft_of(mail, content)
    };
    // One mail may answer several people on one channel, and is a repeat only for each.
    let key = mail
        .fingerprint
        .map(|fingerprint| [&fingerprint.as_bytes()[..], parent.id.as_bytes()].concat());
    let submission = Submission {
        reachability: Reachability::Eventually,
        ..Submission::of_one(draft, key.as_deref())
    };
    Ok(transaction
        .service
        .port
        .publish(&caller, channel, submission))
}

/// Asks the rules early, so that one who may not publish has no file stored.
fn denial_before_storing(
    transaction: &Transaction<'_>,
    caller: &Caller,
    channel: &Channel,
    uploads: &Uploads<'_>,
) -> Option<Verdict> {
    if uploads.is_empty() {
        return None;
    }
    let port = &transaction.service.port;
    let session = port.control().session(caller.clone());
    let Err(ControlError::Denied(why)) = session.require_action(Action::Publish, channel) else {
        return None;
    };
    let refusal = port.count_refused(Refusal::Denied(why));
    Some(Box::pin(future::ready(Err(refusal))))
}

fn draft_of(mail: &Mail, content: Content) -> Draft {
    Draft {
        content,
        sent: mail.head.date,
        trail: mail.head.trail.clone(),
        aliases: aliases_of(mail),
        ..Draft::default()
    }
}

fn aliases_of(mail: &Mail) -> Vec<Alias> {
    Vec::from_iter(mail.head.id.as_deref().and_then(threads::alias_of))
}

async fn take_in(
    transaction: &Transaction<'_>,
    leg: &Leg,
    mail: &Mail,
    uploads: &Uploads<'_>,
    author: Claim,
) -> Result<Verdict, Reply> {
    let head = &mail.head;
    let is_linked =
        |channel: &&Channel| leg.channels().iter().any(|linked| linked.contains(channel));
    let ancestry = Ancestry::find(transaction, head, leg.base()).await?;
    let parents_channel = ancestry.nearest().map(|parent| &parent.channel);
    let channel = parents_channel.filter(is_linked).unwrap_or(leg.base());
    let parent = ancestry.parent_on(channel).filter(|_| is_linked(&channel));
    let content = content_of(transaction, mail, parent).await?;
    stop_loops(transaction, channel, mail, &content, &author, false)?;

    let inbound = Inbound {
        path: channel.below(leg.base()).unwrap_or_default(),
        content,
        uploads: uploads.stored().await?,
        sent: head.date,
        native_id: mail
            .fingerprint
            .map(|fingerprint| native_id(fingerprint, &author)),
        trail: head.trail.clone(),
        author: Some(author),
        reference: ancestry.reference(),
        aliases: aliases_of(mail),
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
    parent: Option<&Versions>,
) -> Result<Content, StoreError> {
    let MailContent { text, original } = match parent.cloned() {
        Some(parent) => {
            let reply = mail.clone();
            let cut = spawn_blocking(move || {
                contain_panic(|| reply.as_reply_to(&parent.first.event, &parent.newest))
            });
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
            .thread_of(&mail.head, parent.map(|parent| &*parent.first.event)),
        payload: Some(original),
        ..Content::default()
    })
}
