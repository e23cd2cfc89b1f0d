//! Which channels there are, as far as one caller may know.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Answer, Desk, Listed, Objection, PAGE};
use crate::state::State;
use crate::store::{Cursor, Entry};
use crate::text::fold;
use crate::{Action, Audience, Channel, ChannelSettings, Depth, Ruling, Scope, Version};

/// How far back to look for an event that the caller may read, where the newest is not one.
const LOOK_BACK: usize = 32;
/// The same, in pages, where one channel is asked for by name.
const PAGES_BACK: usize = 20;

#[derive(Debug, Serialize, JsonSchema)]
pub struct ChannelView {
    pub channel: Channel,
    pub secure: bool,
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
    /// Of those keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    File,
    Created,
}

impl Desk {
    /// Those at or below `top` that have rules, a link or an event for the caller, in order.
    pub async fn channels(&self, top: Channel, after: Option<Channel>) -> Answer<Listed<ChannelView>> {
        self.find_channels(&top, "", after, PAGE).await
    }

    /// The first `limit` of those, whose names contain `part`.
    pub async fn find_channels(
        &self,
        top: &Channel,
        part: &str,
        after: Option<Channel>,
        limit: usize,
    ) -> Answer<Listed<ChannelView>> {
        let part = fold(part).replace('/', "\0");
        let is_wanted = |channel: &Channel| Some(channel) > after.as_ref() && channel.key().contains(&part);
        let mut found = self.holding_events(top, after.clone(), limit, is_wanted).await?;
        let state = self.core.state.read();
        let is_shown = |channel: &&Channel| is_wanted(channel) && self.may_list(&state, top, channel);
        let made = state.rules.made_under(top).map(|(channel, _)| channel).filter(is_shown).take(limit);
        let in_file = state.rules.in_file_under(top).filter(is_shown).take(limit);
        // The rules' own spelling wins over an event's.
        for channel in state.linked_under(top).filter(is_shown).chain(made).chain(in_file) {
            found.replace(channel.clone());
        }
        let views = found.into_iter().map(|channel| self.view_of(&state, channel));
        Ok(Listed::first(limit, views, |view| view.channel.to_string()))
    }

    /// Also for one that nothing has been said on yet.
    pub fn outline(&self, channel: Channel) -> Answer<ChannelView> {
        let state = self.core.state.read();
        match self.access_to(&state, &channel) {
            Ruling::Deny => Err(Objection::NotFound("channel")),
            _ => Ok(self.view_of(&state, channel)),
        }
    }

    /// A channel that is hidden is answered as one that does not exist.
    pub async fn channel(&self, channel: Channel) -> Answer<ChannelView> {
        let is_visible = self.access_to(&self.core.state.read(), &channel) != Ruling::Deny;
        if is_visible && (self.is_set_up(&channel) || self.holds_events(&channel).await?) {
            Ok(self.view_of(&self.core.state.read(), channel))
        } else {
            Err(Objection::NotFound("channel"))
        }
    }

    /// Whether the caller may know of rules, a link or a subscription at or below a channel.
    fn is_set_up(&self, top: &Channel) -> bool {
        let state = self.core.state.read();
        let subscribed = state.subscriptions.under(top).filter(|held| held.terms.audience == Audience::Broadcast);
        let mut channels = self.named_under(&state, top).chain(subscribed.map(|held| &held.terms.scope.channel));
        channels.any(|channel| self.may_list(&state, top, channel))
    }

    fn may_list(&self, state: &State, top: &Channel, channel: &Channel) -> bool {
        self.access_to(state, channel) != Ruling::Deny && state.lists_channel(&self.caller, top, channel)
    }

    /// Whether an owner who looks down from `top` is shown what concerns a channel. They know the names of the
    /// channels whose own `owners` name them.
    pub(super) fn may_list_as_owner(&self, state: &State, top: &Channel, channel: &Channel) -> bool {
        let is_named_below = |name: Channel| {
            let owned = state.rules.listing_as_owner(&self.caller);
            owned.filter(|owned| name.contains(owned)).any(|owned| owned.contains(channel))
        };
        state.rules.decide(&self.caller, Action::Own, channel).allows()
            && (state.lists_channel(&self.caller, top, channel)
                || state.rules.unlisted_name(channel, top).is_some_and(is_named_below))
    }

    async fn holds_events(&self, top: &Channel) -> Answer<bool> {
        let mut through = Cursor::END;
        for wanted in [LOOK_BACK].into_iter().chain([PAGE; PAGES_BACK]) {
            let events = self.core.store.newest(Scope::tree(top.clone()), through, wanted).await?;
            let Some(oldest) = events.first() else { break };
            if events.iter().any(|entry| self.core.state.read().reveals(&self.caller, top, entry)) {
                return Ok(true);
            }
            through = oldest.cursor.just_before();
        }
        Ok(false)
    }

    pub(super) fn view_of(&self, state: &State, channel: Channel) -> ChannelView {
        let rules = &state.rules;
        let in_file = rules.file_settings(&channel).map(|settings| (Source::File, settings));
        let (source, settings) =
            in_file.or(rules.made_settings(&channel).map(|settings| (Source::Created, settings))).unzip();
        let owner = rules.decide(&self.caller, Action::Own, &channel).allows();
        let (secure, access) = (rules.is_secure(&channel), self.access_to(state, &channel));
        let title = settings.and_then(|settings| settings.policy().title);
        let rules = settings.filter(|_| owner).cloned();
        let version = rules.as_ref().map(ChannelSettings::version);
        ChannelView { channel, secure, title, access, owner, source, rules, version }
    }

    /// Those that have rules or a link.
    pub(super) fn named_under<'a>(&'a self, state: &'a State, top: &'a Channel) -> impl Iterator<Item = &'a Channel> {
        let made = state.rules.made_under(top).map(|(channel, _)| channel);
        state.linked_under(top).chain(made).chain(state.rules.in_file_under(top))
    }

    pub(super) fn access_to(&self, state: &State, channel: &Channel) -> Ruling {
        state.rules.decide(&self.caller, Action::Subscribe(Depth::Exact), channel).ruling
    }

    /// At least `limit` of them, if there are that many.
    async fn holding_events(
        &self,
        top: &Channel,
        mut after: Option<Channel>,
        limit: usize,
        is_wanted: impl Fn(&Channel) -> bool,
    ) -> Answer<BTreeSet<Channel>> {
        let mut found = BTreeSet::new();
        while found.len() < limit {
            let newest = self.core.store.newest_by_channel(top.clone(), after.take(), limit).await?;
            let Some(last) = newest.last() else { break };
            after = Some(last.event.channel.clone());
            for entry in newest {
                if is_wanted(&entry.event.channel) && self.shows_any_beside(top, &entry).await? {
                    found.insert(entry.event.channel.clone());
                }
            }
        }
        Ok(found)
    }

    async fn shows_any_beside(&self, top: &Channel, newest: &Entry) -> Answer<bool> {
        let channel = newest.event.channel.clone();
        let shows = |entry: &Entry| self.core.state.read().reveals(&self.caller, top, entry);
        if shows(newest) {
            return Ok(true);
        }
        let is_open = self.access_to(&self.core.state.read(), &channel) == Ruling::Allow;
        Ok(is_open && self.core.store.newest(Scope::exact(channel), Cursor::END, LOOK_BACK).await?.iter().any(shows))
    }
}

impl State {
    pub(super) fn linked_under<'a>(&'a self, top: &'a Channel) -> impl Iterator<Item = &'a Channel> {
        self.setup.legs.iter().flat_map(|leg| &leg.channels).filter(|linked| top.contains(linked))
    }
}
