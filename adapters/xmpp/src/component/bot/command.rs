//! What people type to the bot.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::str::FromStr;

use windrose_core::control::search::SearchRequest;
use windrose_core::control::subscriptions::SubscribeRequest;
use windrose_core::model::{Audience, Channel, Depth};
use windrose_core::policy::Availability;

pub(super) const HELP: &str = "\
I bring you the news of the channels that you choose. You can say:
list [CHANNEL]: your subscriptions, and the channels that there are
subscribe CHANNEL: get all that is said there and below. Narrow it with exact, personal, tag=WORD, subject=WORD, \
text=\"SOME WORDS\" or sender=NAME
unsubscribe CHANNEL: or one subscription by its id, or all
search WORDS: find messages. Narrow it with channel=NAME, sender=NAME, since=2026-03-01 or until=2026-03-31
unread: the news that came while you were offline or busy
presence [STATES]: when you want news at once, out of chat online away xa dnd offline; or always, or never
visible [on|off]: whether the people of this site see that you are online, in Zephyr too
approve [ID], deny ID [REASON]: decide who may read a secure channel that you own
help: this text";

pub(super) const STATES: [(&str, Availability); 6] = [
    ("chat", Availability::Chatty),
    ("online", Availability::Online),
    ("away", Availability::Away),
    ("xa", Availability::LongAway),
    ("dnd", Availability::Busy),
    ("offline", Availability::Offline),
];

#[derive(Debug)]
pub(super) enum Command {
    Help,
    List(Channel),
    Subscribe(Box<SubscribeRequest>),
    /// The argument is a channel, an id, or `all`.
    Unsubscribe(String),
    Search(Box<SearchRequest>),
    Unread,
    Presence(Option<BTreeSet<Availability>>),
    Visible(Option<Visibility>),
    PendingApprovals,
    Approve(String),
    Deny(String, Option<String>),
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Visibility {
    On,
    Off,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum CommandError {
    Unknown,
    Usage(String),
}

impl Command {
    pub(super) fn parse(typed: &str) -> Result<Self, CommandError> {
        let (action, rest) = first_word(typed);
        let misused = |usage: &str| Err(CommandError::Usage(format!("Say: {usage}")));
        let action = action.trim_start_matches(['/', '!']).to_lowercase();
        match (action.as_str(), first_word(rest)) {
            ("help" | "?", _) => Ok(Self::Help),
            ("list", _) => channel(&words(rest)?.join(" ")).map(Self::List),
            ("subscribe", ("", _)) => misused("subscribe CHANNEL"),
            ("subscribe", _) => subscribe_request(&words(rest)?)
                .map(Box::new)
                .map(Self::Subscribe),
            ("unsubscribe", ("", _)) => misused("unsubscribe CHANNEL"),
            ("unsubscribe", _) => Ok(Self::Unsubscribe(words(rest)?.join(" "))),
            ("search", ("", _)) => misused("search WORDS"),
            ("search", _) => search_request(rest).map(Box::new).map(Self::Search),
            ("unread", _) => Ok(Self::Unread),
            ("presence", ("", _)) => Ok(Self::Presence(None)),
            ("presence", _) => states(&rest.to_lowercase()).map(Some).map(Self::Presence),
            ("visible", _) => match rest.to_lowercase().as_str() {
                "" => Ok(Self::Visible(None)),
                "on" => Ok(Self::Visible(Some(Visibility::On))),
                "off" => Ok(Self::Visible(Some(Visibility::Off))),
                _ => misused("visible on, or: visible off"),
            },
            ("approve" | "deny", ("", _)) => Ok(Self::PendingApprovals),
            ("approve", _) => Ok(Self::Approve(rest.into())),
            ("deny", (which, reason)) => Ok(Self::Deny(
                which.into(),
                (!reason.is_empty()).then(|| reason.into()),
            )),
            _ => Err(CommandError::Unknown),
        }
    }
}

/// People copy a channel's name from its room too.
pub(super) fn channel(typed: &str) -> Result<Channel, CommandError> {
    match typed.strip_prefix('#').unwrap_or(typed) {
        "" => Ok(Channel::root()),
        name => name
            .parse()
            .map_err(|error| CommandError::Usage(format!("That is no channel: {error}"))),
    }
}

fn first_word(text: &str) -> (&str, &str) {
    let (first, rest) = text
        .trim()
        .split_once(char::is_whitespace)
        .unwrap_or((text.trim(), ""));
    (first, rest.trim())
}

/// Cuts words as a shell does, but a `#` starts no comment, and a phone's curled quotes count.
fn words(text: &str) -> Result<Vec<String>, CommandError> {
    /// XML cannot carry it, so nobody has typed it.
    const HASH: &str = "\u{1}";
    let plain = text.replace(['“', '”', '„'], "\"").replace('#', HASH);
    let Some(words) = shlex::split(&plain) else {
        let advice = "A quote is left open. Write as in: text=\"it's down\"";
        return Err(CommandError::Usage(advice.into()));
    };
    Ok(words.iter().map(|word| word.replace(HASH, "#")).collect())
}

fn subscribe_request(words: &[String]) -> Result<SubscribeRequest, CommandError> {
    let name = words.first().map_or("", String::as_str);
    let mut request = SubscribeRequest::new(channel(name)?, None);
    for word in words.iter().skip(1) {
        let (key, value) = match word.split_once(['=', ':']) {
            Some((key, value)) => (key, Some(value.to_owned())),
            None => (word.as_str(), None),
        };
        let key = key.trim_start_matches('-').to_lowercase();
        let value = value.filter(|value| !value.is_empty());
        match (key.as_str(), value) {
            ("exact", None) => request.depth = Depth::Exact,
            ("personal", None) => request.audience = Audience::Personal,
            ("tag" | "tags", Some(tag)) => request.filter.tags.push(tag),
            ("subject", part @ Some(_)) => request.filter.subject = part,
            ("text", part @ Some(_)) => request.filter.text = part,
            ("sender", name @ Some(_)) => request.filter.sender = name,
            _ => {
                let known =
                    "exact, personal, tag=WORD, subject=WORD, text=\"SOME WORDS\" or sender=NAME";
                return Err(CommandError::Usage(format!(
                    "I do not know {word:?}. After the channel, say {known}"
                )));
            }
        }
    }
    Ok(request)
}

/// Quotes mean nothing here, and whatever names no filter is a word to find.
fn search_request(typed: &str) -> Result<SearchRequest, CommandError> {
    fn value<T: FromStr<Err: Display>>(key: &str, typed: &str) -> Result<Option<T>, CommandError> {
        let misused = |error| CommandError::Usage(format!("I cannot read `{key}`: {error}"));
        typed.parse().map(Some).map_err(misused)
    }
    let mut request = SearchRequest::default();
    let mut words = Vec::new();
    for word in typed.split_whitespace() {
        let (key, typed) = word.split_once('=').unwrap_or_default();
        match key.to_lowercase().as_str() {
            "channel" => request.channel = channel(typed)?,
            "sender" => request.sender = value(key, typed)?,
            "since" => request.since = value(key, typed)?,
            "until" => request.until = value(key, typed)?,
            "before" => request.before = value(key, typed)?,
            _ => words.push(word),
        }
    }
    request.words = words.join(" ");
    Ok(request)
}

fn states(typed: &str) -> Result<BTreeSet<Availability>, CommandError> {
    let state = |word: &str| {
        let known = || STATES.map(|(name, _)| name).join(" ");
        let found = STATES
            .iter()
            .find(|(name, _)| *name == word)
            .map(|(_, state)| *state);
        found.ok_or_else(|| {
            CommandError::Usage(format!(
                "I do not know {word:?}. Choose from: {}; or say always, or never",
                known()
            ))
        })
    };
    match typed {
        "always" => Ok(STATES.map(|(_, state)| state).into()),
        "never" => Ok(BTreeSet::new()),
        _ => typed
            .split([' ', ','])
            .filter(|word| !word.is_empty())
            .map(state)
            .collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_read_as_a_phone_types_it() {
        let typed = " Subscribe\u{a0}#Help/printers  TAG=urgent text=“it's #1” exact \r\n";
        let Ok(Command::Subscribe(request)) = Command::parse(typed) else {
            panic!("it was not understood")
        };
        assert_eq!(
            (request.channel.to_string(), request.depth),
            ("Help/printers".into(), Depth::Exact)
        );
        assert_eq!(
            (request.filter.tags, request.filter.text),
            (vec!["urgent".into()], Some("it's #1".into()))
        );
    }

    #[test]
    fn a_filter_that_is_not_understood_is_never_left_out() {
        for typed in [
            "subscribe help tga=x",
            "subscribe help text=",
            "subscribe help text=\"x",
            "subscribe help printers",
        ] {
            assert!(
                matches!(Command::parse(typed), Err(CommandError::Usage(_))),
                "{typed}"
            );
        }
        assert_eq!(Command::parse("hello").unwrap_err(), CommandError::Unknown);
    }
}
