//! Managing a channel by its policy and its people's roles.

use std::collections::BTreeMap;

use super::error::{ControlError, ControlResult};
use super::session::Session;
use super::{channels, grants, settling};
use crate::model::{Channel, Depth, Party, Precondition};
use crate::policy::{Action, ChannelSettings, Policy, Privacy, Role, Ruling};

/// Gives a channel's policy to a caller who may read the channel or apply for it.
pub fn policy(session: &Session, channel: &Channel) -> ControlResult<Policy> {
    let state = session.services.policy.read();
    match session.access_to(&state, channel) {
        Ruling::Deny => Err(ControlError::NotFound("channel")),
        _ => Ok(state.rules.policy(channel)),
    }
}

/// Tells how private a channel is, if the caller may read it or apply for it.
pub fn privacy(session: &Session, channel: &Channel) -> Option<Privacy> {
    let state = session.services.policy.read();
    let may_know = session.access_to(&state, channel) != Ruling::Deny;
    may_know.then(|| state.rules.privacy(channel, Depth::Exact, &state.directory))
}

pub async fn create_with_policy(
    session: &Session,
    channel: Channel,
    policy: Policy,
) -> ControlResult<()> {
    let mut settings = ChannelSettings::default();
    settings.set_policy(policy);
    let owner = session.party()?;
    settings.set_role(
        &owner,
        Some(Role::Owner),
        &session.services.policy.read().directory,
    );
    channels::create(session, channel, settings).await?;
    Ok(())
}

/// `change` is given the policy of this moment. Everybody keeps their role.
pub async fn change_policy<F>(
    session: &Session,
    channel: Channel,
    expected: Precondition,
    change: F,
) -> ControlResult<()>
where
    F: FnOnce(Policy) -> ControlResult<Policy> + Send + 'static,
{
    session
        .change_alone(async move |session| {
            let mut settings = channels::made_by_caller(&session, &channel, &expected)?;
            let roles = session.services.policy.read().roles_on(&channel);
            let changed = change(settings.policy())?;
            settings.set_policy(changed);
            let kept = roles.into_iter().map(|(party, role)| (party, Some(role)));
            assign_roles(&session, channel, settings, kept.collect()).await
        })
        .await
}

/// Gives a channel's owners the roles of those whom its own rules or grants name.
pub fn roles(session: &Session, channel: &Channel) -> ControlResult<BTreeMap<Party, Role>> {
    session.require(Action::Own, channel)?;
    Ok(session.services.policy.read().roles_on(channel))
}

/// Gives the caller's role on each channel whose own rules or grants name them.
pub fn own_roles(session: &Session) -> ControlResult<BTreeMap<Channel, Role>> {
    let party = session.party()?;
    let state = session.services.policy.read();
    let role = |channel: &Channel| {
        let role = if state.rules.listing_as_owner_on(&session.caller, channel) {
            Role::Owner
        } else {
            *state.roles_on(channel).get(&party)?
        };
        Some((channel.clone(), role))
    };
    // The file's lists are the operator's: they tell nobody of a channel that is hidden from them.
    let may_know = |channel: &&Channel| {
        state.rules.made_settings(channel).is_some()
            || session.access_to(&state, channel) != Ruling::Deny
    };
    let channels = state.rules.mentioning(&session.caller);
    Ok(channels.filter(may_know).filter_map(role).collect())
}

/// Gives a party a role, or takes it away. On a channel in the settings file, only the grants can
/// change.
pub async fn set_role(
    session: &Session,
    channel: Channel,
    party: Party,
    role: Option<Role>,
) -> ControlResult<()> {
    session
        .change_alone(async move |session| {
            session.require(Action::Own, &channel)?;
            let is_secure_in_file = {
                let state = session.services.policy.read();
                let in_file = state.rules.file_settings(&channel);
                in_file.is_some_and(|settings| settings.secure)
            };
            let roles = vec![(party, role)];
            if is_secure_in_file && matches!(role, None | Some(Role::Member)) {
                update_grants(&session, &channel, &roles).await?;
                settling::settle_under(&session.services, &channel).await?;
                return Ok(());
            }
            let settings = channels::made_by_caller(&session, &channel, &Precondition::None)?;
            assign_roles(&session, channel, settings, roles).await
        })
        .await
}

async fn assign_roles(
    session: &Session,
    channel: Channel,
    mut settings: ChannelSettings,
    mut roles: Vec<(Party, Option<Role>)>,
) -> ControlResult<()> {
    for (party, role) in &roles {
        if party.to_string().contains(['*', '?']) {
            return Err(ControlError::invalid(
                "a name with `*` or `?` would be a pattern in the rules",
            ));
        }
        settings.set_role(party, *role, &session.services.policy.read().directory);
    }
    channels::check(session, &settings)?;
    if !settings.secure {
        roles.retain(|(_, role)| !needs_grant(*role));
    }
    // The grants come first, so that nobody who has a role is shut out for a moment.
    update_grants(session, &channel, &roles).await?;
    channels::apply(session, channel, settings).await?;
    Ok(())
}

async fn update_grants(
    session: &Session,
    channel: &Channel,
    roles: &[(Party, Option<Role>)],
) -> ControlResult<()> {
    let readers = roles.iter().filter(|(_, role)| needs_grant(*role));
    let holders: Vec<Party> = readers.map(|(party, _)| party.clone()).collect();
    grants::grant(session, channel, holders).await?;
    for (party, role) in roles {
        if !matches!(role, None | Some(Role::Outcast)) {
            continue;
        }
        let shut_out = grants::withdraw(session, channel, party).await?;
        grants::mark_denied(session, shut_out, None).await?;
    }
    Ok(())
}

fn needs_grant(role: Option<Role>) -> bool {
    matches!(role, Some(Role::Member | Role::Publisher))
}
