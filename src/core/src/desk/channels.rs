//! Making, configuring and deleting channels at run time.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::timeout;

use super::listing::ChannelView;
use super::members::Members;
use super::notices::Verdict;
use super::{Answer, Desk, Objection, carry_out, check_length};
use crate::gateway::Core;
use crate::reserved::chat_channel;
use crate::rules::{Decision, Deletion};
use crate::state::Fact;
use crate::store::{Cursor, StoreError};
use crate::subscription::Subscription;
use crate::{
    Action, Amendment, Caller, Channel, ChannelSettings, Deed, Party, Precondition, Ruling, Scope, Turn, retention,
};

const MAX_MADE: usize = 100_000;
/// How long a deletion waits for what was published before it to go out.
const DRAIN_WITHIN: Duration = Duration::from_secs(3);
const MAX_SETTINGS_BYTES: usize = 16 * 1024;

/// What deleting a channel comes to.
struct Removal {
    /// The facts that take the place of its rules.
    remains: Vec<Fact>,
    belongings: Vec<Fact>,
    tables: Vec<Fact>,
    ended: Vec<Arc<Subscription>>,
    /// Of each private channel.
    members: Vec<Members>,
}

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

    /// Hides the events at and below it from readers, and removes the rules, grants and subscriptions there.
    /// The names of the private channels among them are closed. `successor` tells subscribers where to go instead.
    pub async fn delete_channel(
        self,
        channel: Channel,
        successor: Option<String>,
        expected: Precondition,
    ) -> Answer<()> {
        check_length("successor", successor.as_deref())?;
        self.made_by_caller(&channel, &expected)?;
        drop(timeout(DRAIN_WITHIN, self.drain(&channel)).await);
        carry_out(self.core.turn_alone().await?, async move {
            let announced = self.made_by_caller(&channel, &expected)?.items.announce_deletion;
            let actor = self.party()?;
            let Removal { remains, belongings, tables, ended, members } = self.plan_removal(&channel)?;
            self.note(Deed::Delete, &channel);
            // In this order, neither a crash halfway nor an event that comes meanwhile is exposed.
            self.core.record(remains).await?;
            self.core.erase(belongings).await?;
            self.core.erase(tables).await?;
            self.core.close_deletions().await?;
            self.core.retain_changed.notify_one();
            self.core.spawn(|core| erase_events(core, channel));
            self.core.tell_outlets(&ended, |_| Turn::Deleted { announced, successor: successor.clone() }).await?;
            for members in members {
                self.core.tell_of_deletion(members, &actor).await?;
            }
            Ok(())
        })
        .await
    }

    /// Waits for the other subscribers' endpoints that are merely behind, and not held up.
    async fn drain(&self, top: &Channel) {
        let party = self.caller.party();
        let behind: Vec<_> = {
            let state = self.core.state.read();
            let others = state.subscriptions.under(top).filter(|held| held.terms.holder != party);
            others.filter_map(|held| state.destination_at(held.terms.endpoint.as_ref()?)).cloned().collect()
        };
        self.core.drain(behind).await;
    }

    fn plan_removal(&self, top: &Channel) -> Answer<Removal> {
        let state = self.core.state.read();
        let rules = &state.rules;
        if rules.in_file_under(top).next().is_some() || state.linked_under(top).next().is_some() {
            return Err(Objection::Conflict("the settings file now names a channel here; ask the operator".into()));
        }
        let (deletion, tombstones) = rules.plan_deletion(top, Timestamp::now());
        let actor = self.caller.party();
        let members = tombstones.iter().map(|closed| state.members_of(&closed.channel, actor.as_ref())).collect();
        let subscriptions = state.subscriptions.under(top).cloned().map(Fact::Subscription);
        let grants = rules.grants.under(top).cloned().map(Fact::Grant);
        let tables = rules.made_under(top).map(|(made, settings)| Fact::Channel(made.clone(), settings.clone()));
        Ok(Removal {
            remains: tombstones.into_iter().map(Fact::Tombstone).chain([Fact::Deletion(deletion)]).collect(),
            belongings: subscriptions.chain(grants).collect(),
            tables: tables.collect(),
            ended: state.subscriptions.under(top).filter(|held| !state.is_shut_out(held)).cloned().collect(),
            members,
        })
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

/// If this fails, the next upkeep does it.
async fn erase_events(core: Arc<Core>, deleted: Channel) {
    let deletion = core.state.read().rules.deletions.get(&deleted).cloned();
    if let Some(deletion) = deletion
        && let Err(error) = retention::erase_deleted(&core, &deletion).await
    {
        tracing::error!(%error, "cannot erase a deleted channel's events; trying again later");
    }
}

impl Core {
    /// A deletion starts out hiding all events to come. This ends it at the present.
    pub(super) async fn close_deletions(&self) -> Result<(), StoreError> {
        let is_open = |deletion: &&Deletion| deletion.through == Cursor::END;
        let open: Vec<Deletion> = self.state.read().rules.deletions.values().filter(is_open).cloned().collect();
        if open.is_empty() {
            return Ok(());
        }
        // After this, all that the old rules let in is behind the head.
        self.flush().await?;
        let head = self.head();
        let close =
            |open: Deletion| Deletion { through: head, private_through: open.private_through.min(head), ..open };
        self.record(open.into_iter().map(close).map(Fact::Deletion).collect()).await
    }
}
