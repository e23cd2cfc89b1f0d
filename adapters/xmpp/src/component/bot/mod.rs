//! The bot, at the component's own domain.

mod command;
mod search;
mod visible;

use std::collections::BTreeSet;
use std::fmt::Write;

use windrose_core::control;
use windrose_core::control::SubscriptionView;
use windrose_core::control::subscriptions::SubscribeRequest;
use windrose_core::model::{Audience, Channel, Depth, EventId, Filter, Precondition};
use windrose_core::policy::{Availability, Ruling, SubscriptionState};

use self::command::{Command, CommandError, HELP, STATES};
use super::address::{Form, Outlet};
use super::context::StanzaContext;
use super::listing::{channels, pending_approvals};
use super::wire::{body, stanza};
use super::{chat, saying};
use crate::conversations::{Said, Words};
use crate::error_reply::{ErrorKind, ErrorReply};
use crate::line;
use crate::stanza::has_type;
use crate::trail::trail_in;
use crate::xml::{Build, Element};

const MAX_COMMAND_BYTES: usize = 4096;
/// After this many unknown commands the bot falls silent, or it would talk to another bot for ever.
const MAX_UNKNOWN_COMMANDS: u8 = 3;
const MAX_LISTED: usize = 100;
const UNREAD_AT_ONCE: usize = 25;
/// This is enough of an id to tell it from its holder's or its channel's others.
const SHORT_ID: usize = 8;

type BotAnswer = Result<String, ErrorReply>;

pub(super) async fn handle_message(
    context: &mut StanzaContext,
    message: &Element,
) -> Result<(), ErrorReply> {
    let is_for_us = !has_type(message, "groupchat") && trail_in(message).is_none();
    if !is_for_us {
        return Ok(());
    }
    match saying::said_in(message)? {
        None => chat::note_receipt(context, message).await,
        Some(Said::Words(words)) if is_command(&words) => {
            answer_command(context, &words.body).await;
            Ok(())
        }
        Some(said) => chat::handle_reference(context, said, message).await,
    }
}

/// A reply to the bot's own words is a command. A correction never is, since the first version has been carried out.
fn is_command(words: &Words) -> bool {
    let answers_news = words
        .reply_to
        .as_ref()
        .is_some_and(|id| !id.ends_with(chat::NOTICE_SUFFIX));
    words.replaces.is_none() && !answers_news
}

async fn answer_command(context: &mut StanzaContext, typed: &str) {
    context
        .service
        .contacts
        .lock()
        .handle_activity(&context.from.bare);
    let command = if typed.len() <= MAX_COMMAND_BYTES {
        Command::parse(typed)
    } else {
        Err(CommandError::Usage(format!(
            "A command may hold {MAX_COMMAND_BYTES} bytes."
        )))
    };
    let unknown_count = count_unknown(context, matches!(command, Err(CommandError::Unknown)));
    let answer = match command {
        Ok(command) => execute(context, command)
            .await
            .unwrap_or_else(|error| format!("Sorry, {}.", error.text())),
        Err(CommandError::Usage(advice)) => advice,
        Err(CommandError::Unknown) if unknown_count <= MAX_UNKNOWN_COMMANDS => {
            "I do not know that command. Say: help".into()
        }
        Err(CommandError::Unknown) => return,
    };
    let reply = |text: String| {
        let message =
            stanza("message", &context.service.domain, &context.from).with("type", "chat");
        message
            .with(
                "id",
                format!("{}{}", EventId::generate(), chat::NOTICE_SUFFIX),
            )
            .with_child(body(&text))
    };
    let replies: Vec<_> = line::cut("", &answer, context.service.max_stanza_bytes)
        .into_iter()
        .map(reply)
        .collect();
    context.send(replies);
}

fn count_unknown(context: &StanzaContext, is_unknown: bool) -> u8 {
    let unknown_counts = &mut context.service.bot.lock().unknown_counts;
    let person = context.from.without_resource();
    let earlier = unknown_counts.remove(&person).unwrap_or(0);
    let count = if is_unknown {
        earlier.saturating_add(1)
    } else {
        0
    };
    unknown_counts.insert(person, count);
    count
}

async fn execute(context: &mut StanzaContext, command: Command) -> BotAnswer {
    match command {
        Command::Help => Ok(format!(
            "{HELP}\nEach channel is also a room: #CHANNEL@{}",
            context.service.domain
        )),
        Command::List(top) => list(context, top).await,
        Command::Subscribe(subscribe_request) => subscribe(context, *subscribe_request).await,
        Command::Unsubscribe(which) => unsubscribe(context, &which).await,
        Command::Search(request) => search::execute(context, &request).await,
        Command::Unread => unread(context).await,
        Command::Presence(states) => presence(context, states).await,
        Command::Visible(chosen) => visible::execute(context, chosen).await,
        Command::PendingApprovals => {
            let lines: Vec<String> = pending_approvals(context)?
                .iter()
                .map(describe_request)
                .collect();
            if lines.is_empty() {
                return Ok("Nobody awaits your approval.".into());
            }
            Ok(format!(
                "These await your word. Say: approve ID, or: deny ID\n{}",
                lines.join("\n")
            ))
        }
        Command::Approve(which) => {
            let id = find_owned(context, &which)?.id;
            let decided =
                control::approvals::approve(&context.session, id, Precondition::Undecided).await?;
            Ok(format!("Approved: {}", describe_request(&decided)))
        }
        Command::Deny(which, reason) => {
            let id = find_owned(context, &which)?.id;
            let decided =
                control::approvals::deny(&context.session, id, reason, Precondition::None).await?;
            Ok(format!("Denied: {}", describe_request(&decided)))
        }
    }
}

async fn list(context: &StanzaContext, top: Channel) -> BotAnswer {
    let subscriptions = own(context)?;
    let mut own: Vec<String> = subscriptions
        .iter()
        .take(MAX_LISTED)
        .map(describe)
        .collect();
    own.extend(subscriptions.into_iter().find_map(|it| it.note));
    let mut answer = if own.is_empty() {
        "You have no subscriptions here.\nChannels:".into()
    } else {
        format!("Your subscriptions:\n{}\nChannels:", own.join("\n"))
    };
    let channels: Vec<_> = channels(&context.session, top, MAX_LISTED + 1)
        .await?
        .collect();
    for view in channels.iter().take(MAX_LISTED) {
        let title = view
            .title
            .as_ref()
            .map(|title| format!(": {:.80}", windrose_core::text::one_line(title)));
        let lock = if view.access == Ruling::Pending {
            " (needs approval)"
        } else {
            ""
        };
        let _ = write!(
            answer,
            "\n{}{lock}{}",
            view.channel,
            title.unwrap_or_default()
        );
    }
    Ok(match channels.len() {
        0 => answer + " none yet",
        1..=MAX_LISTED => answer,
        _ => answer + "\nThere are more. Say: list CHANNEL",
    })
}

async fn subscribe(
    context: &mut StanzaContext,
    mut subscribe_request: SubscribeRequest,
) -> BotAnswer {
    if subscribe_request.depth == Depth::Tree {
        subscribe_request.depth = context.session.widest_depth(&subscribe_request.channel);
    }
    subscribe_request.endpoint = Some(context.from.address());
    let chosen = control::subscriptions::choose(&context.session, subscribe_request).await?;
    let subscription = chosen.subscription;
    let request = context
        .service
        .contacts
        .lock()
        .request_to_follow(&context.service.domain, &context.from.bare);
    let advice = if request.is_some() {
        "\nLet me see your presence, and I keep news back while you are offline or busy."
    } else {
        ""
    };
    context.send(request);
    let narrowed = chosen
        .has_narrowed
        .then(|| "This takes the place of your wider subscription.".into());
    let exceeded = chosen
        .exceeded_by
        .map(|above| format!("Your subscription to {above} still brings you more."));
    let notes = [subscription.note.clone(), narrowed, exceeded];
    let notes = notes.iter().flatten().map(|note| format!("\n{note}"));
    let advice = notes.collect::<String>() + advice;
    Ok(match subscription.state {
        SubscriptionState::Pending => {
            format!(
                "{} is secure. I have asked its owners, and will tell you.{advice}",
                subscription.scope.channel
            )
        }
        _ => format!("Subscribed: {}{advice}", describe(&subscription)),
    })
}

async fn unsubscribe(context: &StanzaContext, which: &str) -> BotAnswer {
    let channel = command::channel(which).ok();
    let is_all = which.eq_ignore_ascii_case("all");
    let is_meant = |subscription: &SubscriptionView| {
        let is_named = channel.as_ref() == Some(&subscription.scope.channel);
        // The one on the root brings them all their chat.
        let is_personal_news = is_named && !subscription.scope.channel.is_root();
        ((is_named || is_all) && subscription.audience == Audience::Broadcast)
            || is_personal_news
            || has_id(subscription, which)
    };
    let mut ended = Vec::new();
    for subscription in own(context)?.into_iter().filter(is_meant) {
        control::subscriptions::unsubscribe(&context.session, subscription.id).await?;
        ended.push(format!("Unsubscribed: {}", describe(&subscription)));
    }
    Ok(if ended.is_empty() {
        "You have no such subscription. Say: list".into()
    } else {
        ended.join("\n")
    })
}

/// Events count as read only once the server has them, so a broken stream loses none.
async fn unread(context: &mut StanzaContext) -> BotAnswer {
    let session = context.session.clone();
    let address = context.from.address();
    let person = context.from.without_resource();
    let shown = context
        .service
        .bot
        .lock()
        .shown
        .get(&person)
        .copied()
        .unwrap_or_default();
    let unread = control::unread::list(&session, &address, shown, UNREAD_AT_ONCE).await?;
    context
        .service
        .bot
        .lock()
        .shown
        .insert(person.clone(), unread.through);
    let messages: Vec<_> = unread
        .events
        .iter()
        .flat_map(|event| chat::write(&context.service, &context.from, event, None))
        .collect();
    context.send(messages);
    for run in unread
        .events
        .chunk_by(|one, next| one.channel == next.channel)
    {
        session.note_read(&run[0].channel, run.len());
    }
    context.on_confirmed(move |service| async move {
        control::unread::mark_read(&session, &address, unread.through).await?;
        let shown = &mut service.bot.lock().shown;
        if shown.peek(&person) == Some(&unread.through) {
            shown.remove(&person);
        }
        Ok(())
    });
    Ok(match (unread.events.is_empty(), unread.has_more) {
        (true, _) => "Nothing is unread.".into(),
        (false, true) => "There is more. Say again: unread".into(),
        (false, false) => "That was all.".into(),
    })
}

async fn presence(
    context: &mut StanzaContext,
    chosen: Option<BTreeSet<Availability>>,
) -> BotAnswer {
    if let Some(states) = chosen {
        control::unread::take_news_while(&context.session, context.from.address(), states).await?;
    }
    let request = context
        .service
        .contacts
        .lock()
        .request_to_follow(&context.service.domain, &context.from.bare);
    context.send(request);
    let states = context
        .service
        .port
        .control()
        .news_while(&context.from.address());
    let names: Vec<&str> = STATES
        .iter()
        .filter(|(_, state)| states.contains(state))
        .map(|(name, _)| *name)
        .collect();
    Ok(if names.is_empty() {
        "All news is kept as unread.".into()
    } else {
        format!(
            "You get news at once while: {}. Otherwise it is kept as unread.",
            names.join(" ")
        )
    })
}

/// Returns the sender's subscriptions that the bot delivers.
fn own(context: &StanzaContext) -> Result<Vec<SubscriptionView>, ErrorReply> {
    let chat = Outlet {
        peer: context.from.without_resource(),
        form: Form::Chat,
    }
    .address();
    Ok(control::subscriptions::own_subscriptions(&context.session)?
        .into_iter()
        .filter(|subscription| subscription.endpoint.as_ref() == Some(&chat))
        .collect())
}

/// Finds a subscription by its whole id; or, if it is pending, by the start of its id or by its
/// holder and perhaps its channel.
fn find_owned(context: &StanzaContext, which: &str) -> Result<SubscriptionView, ErrorReply> {
    if let Ok(id) = which.parse() {
        return Ok(control::subscriptions::get(&context.session, id)?);
    }
    let (name, channel) = match which.split_once(' ') {
        Some((name, channel)) => (name, Some(channel.trim())),
        None => (which, None),
    };
    let is_meant = |subscription: &SubscriptionView| {
        let mut names = subscription
            .principal
            .iter()
            .flat_map(|holder| [holder.to_string(), context.service.jid_of_party(holder)]);
        let is_there = channel.is_none_or(|channel| {
            command::channel(channel).as_ref() == Ok(&subscription.scope.channel)
        });
        has_id(subscription, which)
            || (is_there && names.any(|known| known.eq_ignore_ascii_case(name)))
    };
    let meant: Vec<_> = pending_approvals(context)?
        .into_iter()
        .filter(is_meant)
        .collect();
    let first = meant.first().ok_or_else(|| {
        ErrorKind::NOT_FOUND.because("no such request awaits you; to see them, say: approve")
    })?;
    let is_same_request = |other: &SubscriptionView| {
        other.principal == first.principal && other.scope.channel == first.scope.channel
    };
    if meant.iter().all(is_same_request) {
        Ok(first.clone())
    } else {
        Err(ErrorKind::CONFLICT.because("several requests fit; to see their ids, say: approve"))
    }
}

fn has_id(subscription: &SubscriptionView, typed: &str) -> bool {
    typed.len() >= SHORT_ID
        && subscription
            .id
            .to_string()
            .starts_with(&typed.to_lowercase())
}

fn describe(subscription: &SubscriptionView) -> String {
    let Filter {
        tags,
        subject,
        text,
        sender,
    } = &subscription.filter;
    let mut details = String::new();
    for tag in tags {
        let _ = write!(details, " tag={tag:?}");
    }
    for (key, value) in [("subject", subject), ("text", text), ("sender", sender)] {
        if let Some(value) = value {
            let _ = write!(details, " {key}={value:?}");
        }
    }
    let marks = [
        (subscription.scope.depth == Depth::Exact, " exact"),
        (subscription.audience == Audience::Personal, " personal"),
        (subscription.is_shut_out, ", denied"),
        (
            subscription.state == SubscriptionState::Pending && !subscription.is_shut_out,
            ", pending",
        ),
        (subscription.state == SubscriptionState::Paused, ", paused"),
    ];
    for (applies, mark) in marks {
        if applies {
            details.push_str(mark);
        }
    }
    format!(
        "{}{details} (id {:.SHORT_ID$})",
        subscription.scope.channel,
        subscription.id.to_string()
    )
}

fn describe_request(subscription: &SubscriptionView) -> String {
    let holder = match &subscription.principal {
        Some(principal) => principal.to_string(),
        None => "somebody".into(),
    };
    format!(
        "{holder} for {} (id {:.SHORT_ID$})",
        subscription.scope.channel,
        subscription.id.to_string()
    )
}
