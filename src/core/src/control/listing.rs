//! Which channels there are, as far as one caller may know.

use std::collections::BTreeSet;

use memchr::memmem::Finder;
use schemars::JsonSchema;
use serde::Serialize;

use super::error::{ControlError, ControlResult};
use super::paging::{ListPage, PAGE};
use super::session::Session;
use crate::model::{Audience, Channel, Cursor, Entry, Scope, Version};
use crate::policy::{Action, ChannelSettings, PolicyState, Ruling};
use crate::text::fold;

/// How far back to look for an event that the caller may read, where the newest is not one.
const LOOK_BACK: usize = 32;
/// How many pages to look back when one channel is asked for by name.
const PAGES_BACK: usize = 20;

#[derive(Debug, Serialize, JsonSchema)]
pub struct ChannelView {
    pub channel: Channel,
    pub secure: bool,
    /// It lies below a secure channel, and so is only for that one's members.
    #[serde(skip)]
    pub is_below_secure: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// Whether the caller may read it, or may apply.
    pub access: Ruling,
    pub owner: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
    /// The keys that it sets, for its owners.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<ChannelSettings>,
    /// The version of those keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    File,
    Created,
}

/// Lists the channels at or below `top` that have rules, a link or an event for the caller, in
/// order.
pub async fn list(
    session: &Session,
    top: Channel,
    after: Option<Channel>,
) -> ControlResult<ListPage<ChannelView>> {
    search(session, &top, "", after, PAGE).await
}

/// Lists the first `limit` channels that [`list`] would, and whose names or titles contain `part`.
pub async fn search(
    session: &Session,
    top: &Channel,
    part: &str,
    after: Option<Channel>,
    limit: usize,
) -> ControlResult<ListPage<ChannelView>> {
    // Chat programs write a `#` before a channel's name.
    let title_part = fold(part.trim_start_matches('#'));
    let name_part = title_part.replace('/', "\0");
    let in_title = Finder::new(&title_part);
    let in_name = Finder::new(&name_part);
    let is_named = |channel: &Channel| in_name.find(channel.key().as_bytes()).is_some();
    let is_next = |channel: &Channel| Some(channel) > after.as_ref();
    let mut found = match named_with_events(session, top, after.clone(), limit, &in_name).await? {
        Some(found) => found,
        None => holding_events(session, top, after.clone(), limit, is_named).await?,
    };
    let state = session.services.policy.read();
    let is_shown = |channel: &&Channel| is_next(channel) && may_list(session, &state, top, channel);
    let is_wanted = |(channel, title): &(&Channel, Option<&str>)| {
        is_named(channel) || title.is_some_and(|title| in_title.find(title.as_bytes()).is_some())
    };
    let linked = state.linked_under(top).filter(|channel| is_named(channel));
    let in_tables = |part: &Finder<'_>| {
        part.needle().is_empty()
            || part
                .find(state.rules.names_and_titles().as_bytes())
                .is_some()
    };
    let may_be_in_tables = in_tables(&in_name) || in_tables(&in_title);
    let with_rules = state
        .rules
        .titles_under(top)
        .into_iter()
        .filter(|_| may_be_in_tables)
        .flat_map(|titled| {
            let wanted = titled.filter(is_wanted).map(|(channel, _)| channel);
            wanted.filter(is_shown).take(limit)
        });
    // The rules' own spelling wins over an event's.
    for channel in linked.filter(is_shown).chain(with_rules) {
        found.replace(channel.clone());
    }
    let views = found
        .into_iter()
        .map(|channel| channel_view(session, &state, channel));
    Ok(ListPage::first(limit, views, |view| {
        view.channel.to_string()
    }))
}

/// Describes a channel, even one on which nothing has been said yet.
pub fn outline(session: &Session, channel: Channel) -> ControlResult<ChannelView> {
    let state = session.services.policy.read();
    match session.access_to(&state, &channel) {
        Ruling::Deny => Err(ControlError::NotFound("channel")),
        _ => Ok(channel_view(session, &state, channel)),
    }
}

/// A channel that is hidden is answered as one that does not exist.
pub async fn get(session: &Session, channel: Channel) -> ControlResult<ChannelView> {
    let is_visible = session.access_to(&session.services.policy.read(), &channel) != Ruling::Deny;
    if is_visible && (is_set_up(session, &channel) || holds_events(session, &channel).await?) {
        let state = session.services.policy.read();
        Ok(channel_view(session, &state, channel))
    } else {
        Err(ControlError::NotFound("channel"))
    }
}

/// Whether the caller may know of rules, a link or a subscription at or below a channel.
fn is_set_up(session: &Session, top: &Channel) -> bool {
    let state = session.services.policy.read();
    let subscribed = state
        .subscriptions
        .under(top)
        .filter(|held| held.terms.audience == Audience::Broadcast);
    let mut channels = state
        .named_under(top)
        .chain(subscribed.map(|held| &held.terms.scope.channel));
    channels.any(|channel| may_list(session, &state, top, channel))
}

fn may_list(session: &Session, state: &PolicyState, top: &Channel, channel: &Channel) -> bool {
    session.access_to(state, channel) != Ruling::Deny
        && state.lists_channel(&session.caller, top, channel)
}

/// Whether an owner who looks down from `top` is shown what concerns a channel. They know the names
/// of the channels whose own `owners` name them.
pub(crate) fn may_list_as_owner(
    session: &Session,
    state: &PolicyState,
    top: &Channel,
    channel: &Channel,
) -> bool {
    let is_named_below = |name: Channel| {
        let owned = state.rules.listing_as_owner(&session.caller);
        owned
            .filter(|owned| name.contains(owned))
            .any(|owned| owned.contains(channel))
    };
    let decision = state.rules.decide(&session.caller, Action::Own, channel);
    if !decision.allows() {
        return false;
    }
    if state.lists_channel(&session.caller, top, channel) {
        return true;
    }
    let unlisted = state.rules.unlisted_name(channel, top);
    unlisted.is_some_and(is_named_below)
}

async fn holds_events(session: &Session, top: &Channel) -> ControlResult<bool> {
    let scope = Scope::tree(top.clone());
    let scan = session.services.log.scan_back(scope, Cursor::END);
    let mut scan = scan.starting_with(LOOK_BACK);
    for _ in 0..=PAGES_BACK {
        let Some(events) = scan.next_page().await? else {
            break;
        };
        if events.iter().any(|entry| reveals(session, top, entry)) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn reveals(session: &Session, top: &Channel, entry: &Entry) -> bool {
    let state = session.services.policy.read();
    state.reveals(&session.caller, top, entry)
}

pub(crate) fn channel_view(
    session: &Session,
    state: &PolicyState,
    channel: Channel,
) -> ChannelView {
    let rules = &state.rules;
    let (source, settings) = match (rules.file_settings(&channel), rules.made_settings(&channel)) {
        (Some(settings), _) => (Some(Source::File), Some(settings)),
        (None, Some(settings)) => (Some(Source::Created), Some(settings)),
        (None, None) => (None, None),
    };
    let owner = rules
        .decide(&session.caller, Action::Own, &channel)
        .allows();
    let secure = rules.is_secure(&channel);
    let is_below_secure = rules.has_secure_ancestor(&channel);
    let access = session.access_to(state, &channel);
    let title = settings.and_then(|settings| settings.policy().title);
    let rules = if owner { settings.cloned() } else { None };
    let version = rules.as_ref().map(ChannelSettings::version);
    ChannelView {
        channel,
        secure,
        is_below_secure,
        title,
        access,
        owner,
        source,
        rules,
        version,
    }
}

/// Does what [`holding_events`] does, and asks the store only about the names that contain `part`. Gives nothing if all
/// names are wanted, or if there are too many to keep in memory.
async fn named_with_events(
    session: &Session,
    top: &Channel,
    mut after: Option<Channel>,
    limit: usize,
    part: &Finder<'_>,
) -> ControlResult<Option<BTreeSet<Channel>>> {
    if part.needle().is_empty() {
        return Ok(None);
    }
    let services = &session.services;
    let log = &services.log;
    let names = &log.channel_names;
    names.load(&*log.store).await?;
    let mut unannounced = log.scan([Scope::tree(top.clone())], log.end(), log.head());
    while let Some(page) = unannounced.next_page().await? {
        names.note(&page);
    }
    let mut found = BTreeSet::new();
    while found.len() < limit {
        let Some(named) = names.containing(part, top, after.as_ref(), limit) else {
            return Ok(None);
        };
        let Some((last, _)) = named.last() else { break };
        after = Some(last.clone());
        for (channel, noted) in named {
            if session.access_to(&services.policy.read(), &channel) != Ruling::Allow {
                continue;
            }
            let scope = Scope::exact(channel.clone());
            let Some(newest) = log.store.newest(scope, Cursor::END, 1).await?.pop() else {
                names.forget(&channel, noted);
                continue;
            };
            if has_visible_event(session, top, &newest).await? {
                found.insert(newest.event.channel.clone());
            }
        }
    }
    Ok(Some(found))
}

/// Finds the wanted channels that hold an event for the caller: at least `limit`, if there are that
/// many.
async fn holding_events(
    session: &Session,
    top: &Channel,
    mut after: Option<Channel>,
    limit: usize,
    is_wanted: impl Fn(&Channel) -> bool,
) -> ControlResult<BTreeSet<Channel>> {
    let services = &session.services;
    let mut found = BTreeSet::new();
    while found.len() < limit {
        let newest = services
            .log
            .store
            .newest_by_channel(top.clone(), after.take(), limit)
            .await?;
        let Some(last) = newest.last() else { break };
        after = Some(last.event.channel.clone());
        for entry in newest {
            if is_wanted(&entry.event.channel) && has_visible_event(session, top, &entry).await? {
                found.insert(entry.event.channel.clone());
            }
        }
    }
    Ok(found)
}

async fn has_visible_event(
    session: &Session,
    top: &Channel,
    newest: &Entry,
) -> ControlResult<bool> {
    let services = &session.services;
    let channel = newest.event.channel.clone();
    let shows = |entry: &Entry| reveals(session, top, entry);
    if shows(newest) {
        return Ok(true);
    }
    let is_open = session.access_to(&services.policy.read(), &channel) == Ruling::Allow;
    if !is_open {
        return Ok(false);
    }
    let scope = Scope::exact(channel);
    let recent = services
        .log
        .store
        .newest(scope, Cursor::END, LOOK_BACK)
        .await?;
    Ok(recent.iter().any(shows))
}
