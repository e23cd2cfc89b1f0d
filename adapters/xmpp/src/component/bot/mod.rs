//! The bot, at the component's own domain.

mod command;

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
use super::fault::{Fault, Kind};
use super::listing::{applications, channels};
use super::people;
use super::wire::{body, stanza};
use crate::line;
use crate::stanza::has_type;
use crate::trail::trail_in;
use crate::xml::{Build, Element};

const MAX_COMMAND_BYTES: usize = 4096;
/// Then it falls silent, or it would talk to another bot for ever.
const MAX_MISSES: u8 = 3;
const MAX_LISTED: usize = 100;
const UNREAD_AT_ONCE: usize = 25;
/// Enough of an id to tell it from its holder's or its channel's others.
const SHORT_ID: usize = 8;

type Said = Result<String, Fault>;

pub(super) async fn handle_message(context: &mut StanzaContext, message: &Element) {
    let is_for_us = !has_type(message, "groupchat") && trail_in(message).is_none();
    let Some(typed) = people::content_in(message).filter(|_| is_for_us).map(|content| content.text) else { return };
    context.service.contacts.lock().handle_sign_of_life(&context.from.bare);
    let command = match typed.len() <= MAX_COMMAND_BYTES {
        true => Command::parse(&typed),
        false => Err(CommandError::Misused(format!("A command may hold {MAX_COMMAND_BYTES} bytes."))),
    };
    let misses = count_misses(context, matches!(command, Err(CommandError::Unknown)));
    let said = match command {
        Ok(command) => obey(context, command).await.unwrap_or_else(|fault| format!("Sorry, {}.", fault.text())),
        Err(CommandError::Misused(advice)) => advice,
        Err(CommandError::Unknown) if misses <= MAX_MISSES => "I do not know that command. Say: help".into(),
        Err(CommandError::Unknown) => return,
    };
    let reply = |text: String| {
        let message = stanza("message", &context.service.domain, &context.from).with("type", "chat");
        message.with("id", EventId::generate().to_string()).holding(body(&text))
    };
    let replies: Vec<_> = line::cut("", &said, context.service.max_stanza_bytes).into_iter().map(reply).collect();
    context.send(replies);
}

fn count_misses(context: &StanzaContext, is_miss: bool) -> u8 {
    let (misses, person) = (&mut context.service.bot.lock().misses, context.from.without_resource());
    let count = misses.remove(&person).filter(|_| is_miss).unwrap_or(0).saturating_add(is_miss.into());
    misses.insert(person, count);
    count
}

async fn obey(context: &mut StanzaContext, command: Command) -> Said {
    match command {
        Command::Help => Ok(format!("{HELP}\nEach channel is also a room: #CHANNEL@{}", context.service.domain)),
        Command::List(top) => list(context, top).await,
        Command::Subscribe(subscribe_request) => subscribe(context, *subscribe_request).await,
        Command::Unsubscribe(which) => unsubscribe(context, &which).await,
        Command::Unread => unread(context).await,
        Command::Presence(states) => presence(context, states).await,
        Command::Applications => {
            Ok(match applications(context)?.iter().map(describe_application).collect::<Vec<_>>() {
                lines if lines.is_empty() => "Nobody awaits your approval.".into(),
                lines => format!("These await your word. Say: approve ID, or: deny ID\n{}", lines.join("\n")),
            })
        }
        Command::Approve(which) => {
            let decided =
                control::approvals::approve(&context.session, find_owned(context, &which)?.id, Precondition::Undecided)
                    .await?;
            Ok(format!("Approved: {}", describe_application(&decided)))
        }
        Command::Deny(which, reason) => {
            let decided =
                control::approvals::deny(&context.session, find_owned(context, &which)?.id, reason, Precondition::None)
                    .await?;
            Ok(format!("Denied: {}", describe_application(&decided)))
        }
    }
}

async fn list(context: &StanzaContext, top: Channel) -> Said {
    let held: Vec<String> = own(context)?.iter().take(MAX_LISTED).map(describe).collect();
    let mut said = match held.is_empty() {
        true => "You have no subscriptions here.\nChannels:".into(),
        false => format!("Your subscriptions:\n{}\nChannels:", held.join("\n")),
    };
    let channels: Vec<_> = channels(&context.session, top, MAX_LISTED + 1).await?.collect();
    for view in channels.iter().take(MAX_LISTED) {
        let title = view.title.as_ref().map(|title| format!(": {:.80}", windrose_core::text::one_line(title)));
        let lock = if view.access == Ruling::Pending { " (needs approval)" } else { "" };
        let _ = write!(said, "\n{}{lock}{}", view.channel, title.unwrap_or_default());
    }
    Ok(match channels.len() {
        0 => said + " none yet",
        1..=MAX_LISTED => said,
        _ => said + "\nThere are more. Say: list CHANNEL",
    })
}

async fn subscribe(context: &mut StanzaContext, mut subscribe_request: SubscribeRequest) -> Said {
    if subscribe_request.depth == Depth::Tree {
        subscribe_request.depth = context.session.widest_depth(&subscribe_request.channel);
    }
    let held = control::subscriptions::subscribe(
        &context.session,
        SubscribeRequest { endpoint: Some(context.from.address()), ..subscribe_request },
    )
    .await?;
    let request = context.service.contacts.lock().request_to_follow(&context.service.domain, &context.from.bare);
    let advice = request
        .as_ref()
        .map_or("", |_| "\nLet me see your presence, and I keep news back while you are offline or busy.");
    context.send(request);
    Ok(match held.state {
        SubscriptionState::Pending => {
            format!("{} is secure. I have asked its owners, and will tell you.{advice}", held.scope.channel)
        }
        _ => format!("Subscribed: {}{advice}", describe(&held)),
    })
}

async fn unsubscribe(context: &StanzaContext, which: &str) -> Said {
    let (channel, is_all) = (command::channel(which).ok(), which.eq_ignore_ascii_case("all"));
    let is_meant = |held: &SubscriptionView| {
        let is_named = channel.as_ref() == Some(&held.scope.channel);
        // The one on the root brings them all their chat.
        let is_personal_news = is_named && !held.scope.channel.is_root();
        ((is_named || is_all) && held.audience == Audience::Broadcast) || is_personal_news || has_id(held, which)
    };
    let mut ended = Vec::new();
    for held in own(context)?.into_iter().filter(is_meant) {
        control::subscriptions::unsubscribe(&context.session, held.id).await?;
        ended.push(format!("Unsubscribed: {}", describe(&held)));
    }
    Ok(if ended.is_empty() { "You have no such subscription. Say: list".into() } else { ended.join("\n") })
}

/// It counts as read once the server has it.
async fn unread(context: &mut StanzaContext) -> Said {
    let (session, address, person) = (context.session.clone(), context.from.address(), context.from.without_resource());
    let shown = context.service.bot.lock().shown.get(&person).copied().unwrap_or_default();
    let unread = control::unread::list(&session, &address, shown, UNREAD_AT_ONCE).await?;
    context.service.bot.lock().shown.insert(person.clone(), unread.through);
    let news: Vec<_> =
        unread.events.iter().flat_map(|event| people::chat(&context.service, &context.from, event)).collect();
    context.send(news);
    unread
        .events
        .chunk_by(|one, next| one.channel == next.channel)
        .for_each(|run| session.note_read(&run[0].channel, run.len()));
    context.once_taken(move |service| async move {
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

async fn presence(context: &mut StanzaContext, chosen: Option<BTreeSet<Availability>>) -> Said {
    if let Some(states) = chosen {
        control::unread::take_news_while(&context.session, context.from.address(), states).await?;
    }
    let request = context.service.contacts.lock().request_to_follow(&context.service.domain, &context.from.bare);
    context.send(request);
    let states = context.service.port.control().news_while(&context.from.address());
    let names: Vec<&str> = STATES.iter().filter(|(_, state)| states.contains(state)).map(|(name, _)| *name).collect();
    Ok(match names.is_empty() {
        true => "All news is kept as unread.".into(),
        false => format!("You get news at once while: {}. Otherwise it is kept as unread.", names.join(" ")),
    })
}

/// Those that the bot delivers.
fn own(context: &StanzaContext) -> Result<Vec<SubscriptionView>, Fault> {
    let chat = Outlet { peer: context.from.without_resource(), form: Form::Chat }.address();
    Ok(control::subscriptions::own_subscriptions(&context.session)?
        .into_iter()
        .filter(|held| held.endpoint.as_ref() == Some(&chat))
        .collect())
}

/// By its whole id; or, if it is pending, by the start of its id or by its holder and perhaps its channel.
fn find_owned(context: &StanzaContext, which: &str) -> Result<SubscriptionView, Fault> {
    if let Ok(id) = which.parse() {
        return Ok(control::subscriptions::get(&context.session, id)?);
    }
    let (name, place) = which.split_once(' ').map_or((which, None), |(name, place)| (name, Some(place.trim())));
    let is_meant = |held: &SubscriptionView| {
        let names = held.principal.iter().flat_map(|holder| [holder.to_string(), context.service.jid_of_party(holder)]);
        let is_there = place.is_none_or(|place| command::channel(place).as_ref() == Ok(&held.scope.channel));
        has_id(held, which) || (is_there && names.into_iter().any(|known| known.eq_ignore_ascii_case(name)))
    };
    let meant: Vec<_> = applications(context)?.into_iter().filter(is_meant).collect();
    let first = meant
        .first()
        .ok_or_else(|| Kind::NOT_FOUND.because("no such request awaits you; to see them, say: approve"))?;
    match meant.iter().all(|other| (&other.principal, &other.scope.channel) == (&first.principal, &first.scope.channel))
    {
        true => Ok(first.clone()),
        false => Err(Kind::CONFLICT.because("several requests fit; to see their ids, say: approve")),
    }
}

fn has_id(held: &SubscriptionView, typed: &str) -> bool {
    typed.len() >= SHORT_ID && held.id.to_string().starts_with(&typed.to_lowercase())
}

fn describe(held: &SubscriptionView) -> String {
    let Filter { tags, subject, text, sender } = &held.filter;
    let parts = [("subject", subject), ("text", text), ("sender", sender)].into_iter();
    let filters = (tags.iter().map(|tag| ("tag", tag)))
        .chain(parts.filter_map(|(key, value)| Some((key, value.as_ref()?))))
        .map(|(key, value)| format!(" {key}={value:?}"));
    let marks = [
        (held.scope.depth == Depth::Exact, " exact"),
        (held.audience == Audience::Personal, " personal"),
        (held.is_shut_out, ", denied"),
        (held.state == SubscriptionState::Pending && !held.is_shut_out, ", pending"),
        (held.state == SubscriptionState::Paused, ", paused"),
    ];
    let marks = marks.into_iter().filter(|(holds, _)| *holds).map(|(_, mark)| mark.to_owned());
    format!(
        "{}{} (id {:.SHORT_ID$})",
        held.scope.channel,
        filters.chain(marks).collect::<String>(),
        held.id.to_string()
    )
}

fn describe_application(held: &SubscriptionView) -> String {
    let holder = held.principal.as_ref().map_or_else(|| "somebody".into(), ToString::to_string);
    format!("{holder} for {} (id {:.SHORT_ID$})", held.scope.channel, held.id.to_string())
}
