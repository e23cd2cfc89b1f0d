//! The channel `NAME/CHILD` that a principal gets by using it, where a protocol implies that it is theirs alone.

use super::{Answer, Desk, Objection, carry_out};
use crate::rules::is_named_after;
use crate::{Action, Channel, ChannelSettings, Party};

/// It needs no `create`, so one principal must not be able to use up the channels that a site can have.
const MAX_OWN_CHANNELS: usize = 10_000;

impl Desk {
    /// Creates the channel for the caller alone, unless they have it already.
    pub async fn ensure_own_channel(self, channel: Channel) -> Answer<()> {
        if self.has_own(&channel) {
            return Ok(());
        }
        carry_out(self.core.turn_alone().await?, async move {
            if self.has_own(&channel) {
                return Ok(());
            }
            let owner = self.party()?;
            self.check_may_have(&channel)?;
            if self.is_used_by_others(&channel, &owner).await? {
                return Err(Objection::Conflict("others use this name already; choose another name".into()));
            }
            self.create(channel, ChannelSettings::private_to(&owner)).await.map(drop)
        })
        .await
    }

    /// It also counts if the operator has chosen its readers, or if it is from before there were own channels.
    fn has_own(&self, channel: &Channel) -> bool {
        let rules = &self.core.state.read().rules;
        rules.names_owner(&self.caller, channel)
            || rules.file_settings(channel).is_some_and(ChannelSettings::is_private)
            || self.core.open_queues.contains(channel)
    }

    fn check_may_have(&self, channel: &Channel) -> Answer<()> {
        if !is_named_after(&self.caller, channel) {
            return Err(Objection::Invalid("this channel is not named after you".into()));
        }
        if self.core.state.read().rules.may_reopen(&self.caller, channel).is_none() {
            self.require(Action::Publish, channel)?;
        }
        if self.core.state.read().rules.made_under(&channel.truncated(1)).count() >= MAX_OWN_CHANNELS {
            return Err(Objection::Invalid(format!("{MAX_OWN_CHANNELS} channels can be yours; use one that exists")));
        }
        Ok(())
    }

    /// Whoever created the channel above would own this one too.
    async fn is_used_by_others(&self, channel: &Channel, owner: &Party) -> Answer<bool> {
        let parent = channel.truncated(1);
        let is_parent_anothers = {
            let rules = &self.core.state.read().rules;
            rules.made_settings(&parent).is_some() && !rules.names_owner(&self.caller, &parent)
        };
        Ok(is_parent_anothers || self.is_taken(channel, Some(owner)).await?)
    }
}
