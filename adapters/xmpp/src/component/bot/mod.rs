//! The bot, at the component's own domain.

mod command;

use std::collections::BTreeSet;
use std::fmt::Write;

use hashlink::LruCache;
use windrose_core::control;
use windrose_core::control::SubscriptionView;
use windrose_core::control::subscriptions::Wish;
use windrose_core::model::{Audience, Channel, Cursor, Depth, EventId, Filter, Precondition};
use windrose_core::policy::{Action, Availability, Ruling, Standing};

use self::command::{Command, HELP, Puzzle, STATES};
use super::address::{Form, Outlet, Peer};
use super::fault::{Fault, Kind};
use super::visit::Visit;
use super::wire::{body, stanza};
use super::{disco, people};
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
const REMEMBERED: usize = 4096;

pub(super) struct Memory {
    /// How many of each sender's last messages the bot has not understood.
    misses: LruCache<Peer, u8>,
    /// How far each has been sent what is unread, while the server is not yet known to have it.
    shown: LruCache<Peer, Cursor>,
}

impl Memory {
    pub(super) fn new() -> Self {
        Self { misses: LruCache::new(REMEMBERED), shown: LruCache::new(REMEMBERED) }
    }

    pub(super) fn handle_attachment(&mut self) {
        self.shown.clear();
    }
}

type Said = Result<String, Fault>;

pub(super) async fn handle_message(visit: &mut Visit, message: &Element) {
    let is_for_us = !has_type(message, "groupchat") && trail_in(message).is_none();
    let Some(typed) = people::content_in(message).filter(|_| is_for_us).map(|content| content.text) else { return };
    visit.service.contacts.lock().handle_sign_of_life(&visit.from.bare);
    let command = match typed.len() <= MAX_COMMAND_BYTES {
        true => Command::parse(&typed),
        false => Err(Puzzle::Misused(format!("A command may hold {MAX_COMMAND_BYTES} bytes."))),
    };
    let misses = count_misses(visit, matches!(command, Err(Puzzle::Unknown)));
    let said = match command {
        Ok(command) => obey(visit, command).await.unwrap_or_else(|fault| format!("Sorry, {}.", fault.text())),
        Err(Puzzle::Misused(advice)) => advice,
        Err(Puzzle::Unknown) if misses <= MAX_MISSES => "I do not know that command. Say: help".into(),
        Err(Puzzle::Unknown) => return,
    };
    let reply = |text: String| {
        let message = stanza("message", &visit.service.domain, &visit.from).with("type", "chat");
        message.with("id", EventId::generate().to_string()).holding(body(&text))
    };
    let replies: Vec<_> = line::cut("", &said, visit.service.max_stanza_bytes).into_iter().map(reply).collect();
    visit.send(replies);
}

fn count_misses(visit: &Visit, is_miss: bool) -> u8 {
    let (misses, person) = (&mut visit.service.bot.lock().misses, visit.from.without_resource());
    let count = misses.remove(&person).filter(|_| is_miss).unwrap_or(0).saturating_add(is_miss.into());
    misses.insert(person, count);
    count
}

async fn obey(visit: &mut Visit, command: Command) -> Said {
    match command {
        Command::Help => Ok(format!("{HELP}\nEach channel is also a room: #CHANNEL@{}", visit.service.domain)),
        Command::List(top) => list(visit, top).await,
        Command::Subscribe(wish) => subscribe(visit, *wish).await,
        Command::Unsubscribe(which) => unsubscribe(visit, &which).await,
        Command::Unread => unread(visit).await,
        Command::Presence(states) => presence(visit, states).await,
        Command::Applications => Ok(match applications(visit)?.iter().map(describe_application).collect::<Vec<_>>() {
            lines if lines.is_empty() => "Nobody awaits your approval.".into(),
            lines => format!("These await your word. Say: approve ID, or: deny ID\n{}", lines.join("\n")),
        }),
        Command::Approve(which) => {
            let decided =
                control::approvals::approve(&visit.desk, find_owned(visit, &which)?.id, Precondition::Undecided)
                    .await?;
            Ok(format!("Approved: {}", describe_application(&decided)))
        }
        Command::Deny(which, reason) => {
            let decided =
                control::approvals::deny(&visit.desk, find_owned(visit, &which)?.id, reason, Precondition::None)
                    .await?;
            Ok(format!("Denied: {}", describe_application(&decided)))
        }
    }
}

async fn list(visit: &Visit, top: Channel) -> Said {
    let held: Vec<String> = own(visit)?.iter().take(MAX_LISTED).map(describe).collect();
    let mut said = match held.is_empty() {
        true => "You have no subscriptions here.\nChannels:".into(),
        false => format!("Your subscriptions:\n{}\nChannels:", held.join("\n")),
    };
    let channels: Vec<_> = disco::channels(&visit.desk, top, MAX_LISTED + 1).await?.collect();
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

async fn subscribe(visit: &mut Visit, mut wish: Wish) -> Said {
    if wish.depth == Depth::Tree {
        wish.depth = visit.desk.widest_depth(&wish.channel);
    }
    let held =
        control::subscriptions::subscribe(&visit.desk, Wish { endpoint: Some(visit.from.address()), ..wish }).await?;
    let request = visit.service.contacts.lock().request_to_follow(&visit.service.domain, &visit.from.bare);
    let advice = request
        .as_ref()
        .map_or("", |_| "\nLet me see your presence, and I keep news back while you are offline or busy.");
    visit.send(request);
    Ok(match held.state {
        Standing::Pending => {
            format!("{} is secure. I have asked its owners, and will tell you.{advice}", held.scope.channel)
        }
        _ => format!("Subscribed: {}{advice}", describe(&held)),
    })
}

async fn unsubscribe(visit: &Visit, which: &str) -> Said {
    let (channel, is_all) = (command::channel(which).ok(), which.eq_ignore_ascii_case("all"));
    let is_meant = |held: &SubscriptionView| {
        let is_named = channel.as_ref() == Some(&held.scope.channel);
        // The one on the root brings them all their chat.
        let is_personal_news = is_named && !held.scope.channel.is_root();
        ((is_named || is_all) && held.audience == Audience::Broadcast) || is_personal_news || has_id(held, which)
    };
    let mut ended = Vec::new();
    for held in own(visit)?.into_iter().filter(is_meant) {
        control::subscriptions::unsubscribe(&visit.desk, held.id).await?;
        ended.push(format!("Unsubscribed: {}", describe(&held)));
    }
    Ok(if ended.is_empty() { "You have no such subscription. Say: list".into() } else { ended.join("\n") })
}

/// It counts as read once the server has it.
async fn unread(visit: &mut Visit) -> Said {
    let (desk, address, person) = (visit.desk.clone(), visit.from.address(), visit.from.without_resource());
    let shown = visit.service.bot.lock().shown.get(&person).copied().unwrap_or_default();
    let unread = control::unread::list(&desk, &address, shown, UNREAD_AT_ONCE).await?;
    visit.service.bot.lock().shown.insert(person.clone(), unread.through);
    let news: Vec<_> =
        unread.events.iter().flat_map(|event| people::chat(&visit.service, &visit.from, event)).collect();
    visit.send(news);
    unread
        .events
        .chunk_by(|one, next| one.channel == next.channel)
        .for_each(|run| desk.note_read(&run[0].channel, run.len()));
    visit.once_taken(move |service| async move {
        control::unread::mark_read(&desk, &address, unread.through).await?;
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

async fn presence(visit: &mut Visit, chosen: Option<BTreeSet<Availability>>) -> Said {
    if let Some(states) = chosen {
        control::unread::take_news_while(&visit.desk, visit.from.address(), states).await?;
    }
    let request = visit.service.contacts.lock().request_to_follow(&visit.service.domain, &visit.from.bare);
    visit.send(request);
    let states = visit.service.port.office().news_while(&visit.from.address());
    let names: Vec<&str> = STATES.iter().filter(|(_, state)| states.contains(state)).map(|(name, _)| *name).collect();
    Ok(match names.is_empty() {
        true => "All news is kept as unread.".into(),
        false => format!("You get news at once while: {}. Otherwise it is kept as unread.", names.join(" ")),
    })
}

/// Those that the bot delivers.
fn own(visit: &Visit) -> Result<Vec<SubscriptionView>, Fault> {
    let chat = Outlet { peer: visit.from.without_resource(), form: Form::Chat }.address();
    Ok(control::subscriptions::own_subscriptions(&visit.desk)?
        .into_iter()
        .filter(|held| held.endpoint.as_ref() == Some(&chat))
        .collect())
}

pub(super) fn applications(visit: &Visit) -> Result<Vec<SubscriptionView>, Fault> {
    let pending = control::subscriptions::list(&visit.desk, &Channel::root(), Some(Standing::Pending), None)?.items;
    Ok(pending
        .into_iter()
        .filter(|held| !held.is_shut_out && visit.desk.may(Action::Own, &held.scope.channel))
        .collect())
}

/// By its whole id; or, if it is pending, by the start of its id or by its holder and perhaps its channel.
fn find_owned(visit: &Visit, which: &str) -> Result<SubscriptionView, Fault> {
    if let Ok(id) = which.parse() {
        return Ok(control::subscriptions::get(&visit.desk, id)?);
    }
    let (name, place) = which.split_once(' ').map_or((which, None), |(name, place)| (name, Some(place.trim())));
    let is_meant = |held: &SubscriptionView| {
        let names = held.principal.iter().flat_map(|holder| [holder.to_string(), visit.service.jid_of_party(holder)]);
        let is_there = place.is_none_or(|place| command::channel(place).as_ref() == Ok(&held.scope.channel));
        has_id(held, which) || (is_there && names.into_iter().any(|known| known.eq_ignore_ascii_case(name)))
    };
    let meant: Vec<_> = applications(visit)?.into_iter().filter(is_meant).collect();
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
        (held.state == Standing::Pending && !held.is_shut_out, ", pending"),
        (held.state == Standing::Paused, ", paused"),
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
