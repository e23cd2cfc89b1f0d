//! The channel `NAME/CHILD` that a principal gets by using it, where a protocol implies that it is theirs alone.

use super::channels;
use super::error::{ControlResult, Objection};
use super::session::Desk;
use crate::model::{Channel, Party};
use crate::policy::{Action, ChannelSettings, is_named_after};

/// It needs no `create`, so one principal must not be able to use up the channels that a site can have.
const MAX_OWN_CHANNELS: usize = 10_000;

/// Creates the channel for the caller alone, unless they have it already.
pub async fn ensure(desk: &Desk, channel: Channel) -> ControlResult<()> {
    if has_own(desk, &channel) {
        return Ok(());
    }
    desk.change_alone(async move |desk| {
        if has_own(&desk, &channel) {
            return Ok(());
        }
        let owner = desk.party()?;
        check_may_have(&desk, &channel)?;
        if is_used_by_others(&desk, &channel, &owner).await? {
            return Err(Objection::Conflict("others use this name already; choose another name".into()));
        }
        channels::create_unchecked(&desk, channel, ChannelSettings::private_to(&owner)).await.map(drop)
    })
    .await
}

/// It also counts if the operator has chosen its readers, or if it is from before there were own channels.
fn has_own(desk: &Desk, channel: &Channel) -> bool {
    let rules = &desk.services.policy.read().rules;
    rules.names_owner(&desk.caller, channel)
        || rules.file_settings(channel).is_some_and(ChannelSettings::is_private)
        || desk.services.open_queues.contains(channel)
}

fn check_may_have(desk: &Desk, channel: &Channel) -> ControlResult<()> {
    if !is_named_after(&desk.caller, channel) {
        return Err(Objection::Invalid("this channel is not named after you".into()));
    }
    if desk.services.policy.read().rules.may_reopen(&desk.caller, channel).is_none() {
        desk.require(Action::Publish, channel)?;
    }
    if desk.services.policy.read().rules.made_under(&channel.truncated(1)).count() >= MAX_OWN_CHANNELS {
        return Err(Objection::Invalid(format!("{MAX_OWN_CHANNELS} channels can be yours; use one that exists")));
    }
    Ok(())
}

/// Whoever created the channel above would own this one too.
async fn is_used_by_others(desk: &Desk, channel: &Channel, owner: &Party) -> ControlResult<bool> {
    let parent = channel.truncated(1);
    let is_parent_anothers = {
        let rules = &desk.services.policy.read().rules;
        rules.made_settings(&parent).is_some() && !rules.names_owner(&desk.caller, &parent)
    };
    Ok(is_parent_anothers || channels::is_taken(desk, channel, Some(owner)).await?)
}
