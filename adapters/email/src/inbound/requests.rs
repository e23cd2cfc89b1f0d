//! Mail to a list's subscribe, unsubscribe and help addresses, and our answers.
//!
//! An answer goes to the envelope's sender, so whoever forges that learns nothing from the
//! dialogue.

use jiff::Timestamp;
use windrose_core::control::{ControlError, ReplyRecipient, SubscriptionView};
use windrose_core::ingest::Refusal;
use windrose_core::model::{Channel, NoticeKind};
use windrose_core::policy::{Access, Claim, Proof, SubscriptionState};

use super::Transaction;
use crate::lists::{PendingAction, action_at, session_of, ways_to_confirm};
use crate::local::{LocalPart, Purpose, Request};
use crate::mail::{Head, Mail};
use crate::smtp::Reply;
use crate::{Service, endpoint};

const MAX_LISTED: usize = 50;
const MAX_REASON_BYTES: usize = 1000;

#[derive(Default)]
struct Answer {
    subject: String,
    text: String,
    /// The reader is asked to agree to this.
    action: Option<PendingAction>,
}

pub(super) async fn answer_request(
    transaction: &Transaction<'_>,
    channel: &Channel,
    request: Request,
    head: &Head,
    author: &Claim,
) -> Result<Reply, Reply> {
    let service = transaction.service;
    let mailbox = endpoint::spell_mailbox(without_batv(transaction.sender))
        .filter(|it| endpoint::vet(it, &service.settings.domain).is_ok());
    let mailbox = mailbox.ok_or_else(|| {
        Reply::new(
            550,
            "5.1.7",
            "this sender cannot be answered; write from a plain mailbox",
        )
    })?;
    session_of(service, &mailbox).require_directory()?;
    let answer = match request {
        Request::Subscribe => subscribing(service, &mailbox, "", channel),
        Request::SubscribeHourly => subscribing(service, &mailbox, "?digest=hourly", channel),
        Request::SubscribeDaily => subscribing(service, &mailbox, "?digest=daily", channel),
        Request::Unsubscribe => unsubscribing(service, &mailbox, channel),
        Request::Help => Answer {
            subject: format!("How to use {channel} by mail"),
            text: help(service, &mailbox, channel),
            action: None,
        },
    };
    let to = service.port.reply_recipient(&endpoint::address(&mailbox))?;
    let is_proved = author.proof == Proof::Checked && author.address.name() == mailbox;
    // Behind an MTA, the nearest thing to an asker is the domain that they claim.
    let claimed_asker = match transaction.network_address() {
        Some(device) if !device.is_loopback() => device.to_string(),
        _ => endpoint::domain_of(&mailbox).to_owned(),
    };
    let asker = if is_proved { &mailbox } else { &claimed_asker };
    if to.count_asker(asker).is_err() {
        return Err(Reply::new(
            451,
            "4.7.1",
            "there have been too many requests from there; try again later",
        ));
    }
    if !is_proved && let Err(why) = to.count_unproved() {
        // A refusal would bounce to the very address that is being spared, and it has had answers
        // enough.
        service.port.count_refused(Refusal::Denied(why.to_string()));
        return Ok(Reply::ok(
            "not answered: there have been too many requests; ask again in an hour",
        ));
    }
    send(service, to, answer, head).await?;
    Ok(Reply::ok("an answer is on its way"))
}

/// Some servers sign each envelope's sender, as `prvs=TAG=NAME@DOMAIN`.
fn without_batv(sender: &str) -> &str {
    sender
        .strip_prefix("prvs=")
        .and_then(|signed| signed.split_once('='))
        .map_or(sender, |(_, mailbox)| mailbox)
}

/// A refusal is given in the dialogue. Only those who join or leave are written to.
pub(super) async fn confirm_by_mail(
    transaction: &Transaction<'_>,
    token: &str,
    mail: &Mail,
) -> Result<Reply, Reply> {
    let service = transaction.service;
    let Some(action) = action_at(service, token).await? else {
        return Ok(Reply::ok("done already"));
    };
    let reader = match &action {
        PendingAction::Subscribe { endpoint, .. }
        | PendingAction::Unsubscribe {
            mailbox: endpoint, ..
        } => Some(endpoint::mailbox_in(endpoint).to_owned()),
        _ => None,
    };
    let words = mail.opening();
    let reason = words[..words.floor_char_boundary(MAX_REASON_BYTES)]
        .split("\n-- ")
        .next()
        .filter(|it| !it.is_empty());
    let subject = action
        .run(service, token, reason.map(str::to_owned))
        .await?;
    if let Some(reader) = reader
        && let Ok(to) = service.port.reply_recipient(&endpoint::address(&reader))
    {
        let answer = Answer {
            subject,
            ..Answer::default()
        };
        // It is done, whether or not they can be told.
        let _ = send(service, to, answer, &mail.head).await;
    }
    Ok(Reply::ok("done"))
}

fn subscribing(service: &Service, mailbox: &str, digest: &str, channel: &Channel) -> Answer {
    let session = session_of(service, mailbox);
    match session.access(channel, session.widest_depth(channel)) {
        Access::Open | Access::OnApproval => Answer {
            subject: format!("Confirm your subscription to {channel}"),
            text: format!("Somebody asked to have its messages sent to {mailbox}."),
            action: Some(PendingAction::Subscribe {
                endpoint: format!("{mailbox}{digest}"),
                channel: channel.clone(),
            }),
        },
        Access::Restricted | Access::Barred => Answer {
            subject: format!("You cannot subscribe to {channel}"),
            text: format!(
                "No rule lets {mailbox} read it. Write from your address at this site, or ask the operator."
            ),
            action: None,
        },
    }
}

fn unsubscribing(service: &Service, mailbox: &str, channel: &Channel) -> Answer {
    let subscriptions = service.port.subscriptions_of(&endpoint::address(mailbox));
    if subscriptions
        .iter()
        .any(|view| view.scope.channel == *channel)
    {
        Answer {
            subject: format!("Confirm that you leave {channel}"),
            text: format!("Somebody asked to stop sending its messages to {mailbox}."),
            action: Some(PendingAction::Unsubscribe {
                mailbox: mailbox.into(),
                channel: channel.clone(),
            }),
        }
    } else {
        Answer {
            subject: format!("You are not subscribed to {channel}"),
            text: listing(service, mailbox),
            action: None,
        }
    }
}

fn help(service: &Service, mailbox: &str, channel: &Channel) -> String {
    let uses = [
        ("To subscribe, or to resume", Request::Subscribe),
        ("For an hourly digest", Request::SubscribeHourly),
        ("For a daily digest", Request::SubscribeDaily),
        ("To unsubscribe", Request::Unsubscribe),
    ];
    let post = service.address(&LocalPart::Post(channel.clone()));
    let mut lines = format!("To post: {post}\n");
    for (what, request) in uses {
        let address = service.address(&LocalPart::Request(channel.clone(), request));
        lines += &format!("{what}: {address}\n");
    }
    format!("{lines}\n{}", listing(service, mailbox))
}

fn listing(service: &Service, mailbox: &str) -> String {
    let all = service.port.subscriptions_of(&endpoint::address(mailbox));
    // A subscription that is pending may be somebody else's, on a channel that this reader is not
    // to know of.
    let is_confirmed = |view: &&SubscriptionView| {
        matches!(
            view.state,
            SubscriptionState::Active | SubscriptionState::Paused
        )
    };
    let mut lines = String::new();
    for view in all.iter().filter(is_confirmed).take(MAX_LISTED) {
        let channel = &view.scope.channel;
        let address = service.address(&LocalPart::Request(channel.clone(), Request::Unsubscribe));
        let paused = if view.state == SubscriptionState::Paused {
            " (paused)"
        } else {
            ""
        };
        lines += &format!("\n  {channel}{paused}; to leave, write to {address}");
    }
    if lines.is_empty() {
        format!("{mailbox} has no subscriptions.")
    } else {
        format!("{mailbox} gets:{lines}")
    }
}

async fn send(
    service: &Service,
    to: ReplyRecipient,
    answer: Answer,
    request: &Head,
) -> Result<(), ControlError> {
    let Answer {
        subject,
        mut text,
        action,
    } = answer;
    let mut reply_to = None;
    if let Some(action) = action {
        let token = action.store(service, &Timestamp::now().to_string()).await?;
        text += &format!(
            "\n\nIf that was you, reply to this mail, or\n{}\n\nIf not, do nothing.",
            ways_to_confirm(service, &token)
        );
        reply_to = Some(service.address(&LocalPart::Keyed(Purpose::Confirm, token)));
    }
    let kind = NoticeKind::Answer {
        request: request.id.clone(),
        reply_to,
    };
    to.send(subject, text, kind).await
}
