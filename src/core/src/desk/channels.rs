//! Making and configuring channels at run time.

use std::sync::Arc;

use super::listing::ChannelView;
use super::notices::Verdict;
use super::{Answer, Desk, Objection, carry_out};
use crate::reserved::chat_channel;
use crate::rules::Decision;
use crate::state::Fact;
use crate::{Action, Amendment, Caller, Channel, ChannelSettings, Deed, Party, Precondition, Ruling, Scope};

const MAX_MADE: usize = 100_000;
const MAX_SETTINGS_BYTES: usize = 16 * 1024;

impl Desk {
    /// The caller becomes an owner.
    pub async fn create_channel(self, channel: Channel, mut settings: ChannelSettings) -> Answer<ChannelView> {
        carry_out(self.core.turn_alone().await?, async move {
            self.require(Action::Create, &channel)?;
            let (creator, owners) = (self.party()?.to_string(), settings.owners.get_or_insert_default());
            if !owners.contains(&creator) {
                owners.insert(0, creator);
            }
            self.check(&settings)?;
            if self.is_taken(&channel, None).await? {
                // One who may not see what has the name is told no more than one who may not create.
                let is_hidden = self.access_to(&self.core.state.read(), &channel) == Ruling::Deny;
                return Err(match is_hidden {
                    true => Decision::no_rule_to_create().into(),
                    false => Objection::Conflict("this name is in use, or one below it is; choose another".into()),
                });
            }
            self.create(channel, settings).await
        })
        .await
    }

    /// For a name that is free, and that the caller may have.
    pub(super) async fn create(&self, channel: Channel, settings: ChannelSettings) -> Answer<ChannelView> {
        let tombstone = self.core.state.read().rules.tombstone(&channel);
        if tombstone.is_none() && self.core.state.read().rules.count_made() >= MAX_MADE {
            return Err(Objection::TooMany(format!("{MAX_MADE} channels can be made at run time; delete some")));
        }
        // They are left from a secure channel that was taken out of the settings.
        let stale_grants = self.core.state.read().rules.grants.under(&channel).cloned().map(Fact::Grant).collect();
        self.core.erase(stale_grants).await?;
        let created = self.apply(channel, settings).await?;
        self.core.erase(tombstone.into_iter().map(Fact::Tombstone).collect()).await?;
        Ok(created)
    }

    /// Replaces all its keys. If `owners` is left out, they stay as they are.
    pub async fn configure_channel(
        self,
        channel: Channel,
        mut settings: ChannelSettings,
        expected: Precondition,
    ) -> Answer<ChannelView> {
        carry_out(self.core.turn_alone().await?, async move {
            let earlier = self.made_by_caller(&channel, &expected)?;
            settings.owners = settings.owners.or(earlier.owners);
            self.check(&settings)?;
            self.apply(channel, settings).await
        })
        .await
    }

    pub(super) async fn apply(&self, channel: Channel, settings: ChannelSettings) -> Answer<ChannelView> {
        let actor = self.party()?;
        let earlier = self.core.state.read().rules.made_settings(&channel).cloned();
        let is_news =
            settings.items.announce_changes && earlier.as_ref().is_some_and(|it| it.policy() != settings.policy());
        let is_opened = earlier.as_ref().is_some_and(|earlier| settings.is_opened_from(earlier));
        let members = is_opened.then(|| self.core.state.read().members_of(&channel, Some(&actor)));
        // The entry comes first, so that no change outlasts a crash without it.
        match &earlier {
            None => self.note(Deed::Create, &channel),
            Some(earlier) if *earlier != settings => self.note(Deed::Configure, &channel),
            Some(_) => {}
        }
        self.core.pin_floor(&channel).await?;
        self.core.record(vec![Fact::Channel(channel.clone(), settings)]).await?;
        self.core.retain_changed.notify_one();
        if let Some(members) = members {
            self.core.tell_of_opening(members, &actor.to_string()).await?;
        }
        let mut shut_out = self.core.settle_under(&channel).await?;
        shut_out.retain(|held| self.core.state.read().ruling_on(held) == Ruling::Pending);
        for held in &shut_out {
            self.core.tell_owners(held).await?;
            self.core.tell_holder(held, Verdict::Awaited, &actor).await?;
        }
        if is_news {
            self.core.amend(&Caller::gateway(), &channel, Amendment::Policy, &[None]).await?;
        }
        Ok(self.view_of(&self.core.state.read(), channel))
    }

    pub(super) fn check(&self, settings: &ChannelSettings) -> Answer<()> {
        if settings.owners.as_ref().is_some_and(Vec::is_empty) {
            return Err(Objection::Invalid("`owners`: a created channel needs one; name another, or delete it".into()));
        }
        if serde_json::to_vec(settings).is_ok_and(|written| written.len() > MAX_SETTINGS_BYTES) {
            return Err(Objection::Invalid(format!(
                "a channel's rules may hold {MAX_SETTINGS_BYTES} bytes; use groups"
            )));
        }
        let checked = settings.check(&self.core.state.read().known());
        checked.map_err(|error| Objection::Invalid(format!("`{}`: {error}", error.key)))
    }

    pub(super) fn made_by_caller(&self, channel: &Channel, expected: &Precondition) -> Answer<ChannelSettings> {
        self.require(Action::Own, channel)?;
        let rules = &self.core.state.read().rules;
        if rules.file_settings(channel).is_some() {
            return Err(Objection::Conflict("this channel is in the settings file; change it there".into()));
        }
        let settings = rules.made_settings(channel).ok_or(Objection::NotFound("channel made at run time"))?;
        if !expected.admits(settings.version()) {
            return Err(Objection::Outdated(
                "this channel's rules have changed since you read them, so nothing was saved",
            ));
        }
        Ok(settings.clone())
    }

    /// What lies below counts too: whoever made the channel would come to own it. The events and subscriptions of
    /// `ignored` do not count.
    pub(super) async fn is_taken(&self, channel: &Channel, ignored: Option<&Party>) -> Answer<bool> {
        let counts = |user: Option<&Party>| ignored.is_none() || user != ignored;
        // Everybody's personals and the gateway's own notices go there.
        if channel.truncated(1) == chat_channel() {
            return Ok(true);
        }
        let mut after = {
            let state = self.core.state.read();
            let is_anothers = |closed: &Channel| state.rules.may_reopen(&self.caller, closed).is_none();
            if self.named_under(&state, channel).next().is_some() {
                return Ok(true);
            }
            // Nothing is posted under a closed name, and a subscription to one must not keep its owners out.
            if state.rules.tombstone(channel).is_some() {
                return Ok(false);
            }
            if state.subscriptions.under(channel).any(|held| counts(held.terms.holder.as_ref()))
                || state.rules.tombstones_under(channel).any(is_anothers)
            {
                return Ok(true);
            }
            state.rules.hidden_through(channel)
        };
        let scopes: Arc<[Scope]> = [Scope::tree(channel.clone())].into();
        loop {
            let page = self.core.store.read(Arc::clone(&scopes), after, super::PAGE).await?;
            let rules = &self.core.state.read().rules;
            let mut shown =
                page.entries.iter().filter(|entry| entry.cursor > rules.hidden_through(&entry.event.channel));
            let holds_events =
                shown.any(|entry| counts(entry.event.sender.principal.clone().map(Party::Member).as_ref()));
            if holds_events || page.entries.is_empty() {
                return Ok(holds_events);
            }
            after = page.next;
        }
    }
}
