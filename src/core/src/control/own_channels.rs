//! The channel `NAME/CHILD` that a principal gets by using it, where a protocol implies that it is
//! theirs alone.

use super::channels;
use super::error::{ControlError, ControlResult};
use super::session::Session;
use crate::model::{Channel, Party};
use crate::policy::{Action, ChannelSettings, is_named_after};

/// An own channel needs no `create`, so one principal must not be able to use up the channels that
/// a site can have.
const MAX_OWN_CHANNELS: usize = 10_000;

/// Creates the channel for the caller alone, unless they have it already.
pub async fn ensure(session: &Session, channel: Channel) -> ControlResult<()> {
    if has_own(session, &channel) {
        return Ok(());
    }
    session
        .change_alone(async move |session| {
            if has_own(&session, &channel) {
                return Ok(());
            }
            let owner = session.party()?;
            check_may_have(&session, &channel)?;
            if is_used_by_others(&session, &channel, &owner).await? {
                return Err(ControlError::Conflict(
                    "others use this name already; choose another name".into(),
                ));
            }
            let settings = ChannelSettings::private_to(&owner);
            channels::create_unchecked(&session, channel, settings).await?;
            Ok(())
        })
        .await
}

/// Tells whether the caller has the channel already. It also counts if the operator has chosen its
/// readers, or if it is from before there were own channels.
fn has_own(session: &Session, channel: &Channel) -> bool {
    let rules = &session.services.policy.read().rules;
    rules.names_owner(&session.caller, channel)
        || rules
            .file_settings(channel)
            .is_some_and(ChannelSettings::is_private)
        || session.services.open_queues.contains(channel)
}

fn check_may_have(session: &Session, channel: &Channel) -> ControlResult<()> {
    if !is_named_after(&session.caller, channel) {
        return Err(ControlError::invalid("this channel is not named after you"));
    }
    let may_reopen = {
        let state = session.services.policy.read();
        state.rules.may_reopen(&session.caller, channel).is_some()
    };
    if !may_reopen {
        session.require(Action::Publish, channel)?;
    }
    let state = session.services.policy.read();
    if state.rules.made_under(&channel.truncated(1)).count() >= MAX_OWN_CHANNELS {
        return Err(ControlError::invalid(format!(
            "{MAX_OWN_CHANNELS} channels can be yours; use one that exists"
        )));
    }
    Ok(())
}

/// Whoever created the channel above would own this one too.
async fn is_used_by_others(
    session: &Session,
    channel: &Channel,
    owner: &Party,
) -> ControlResult<bool> {
    let parent = channel.truncated(1);
    let is_parent_anothers = {
        let rules = &session.services.policy.read().rules;
        rules.made_settings(&parent).is_some() && !rules.names_owner(&session.caller, &parent)
    };
    Ok(is_parent_anothers || channels::is_taken(session, channel, Some(owner)).await?)
}
