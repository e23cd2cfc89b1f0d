//! Managing a channel by its policy and its people's roles.

use std::collections::BTreeMap;

use super::error::{ControlError, ControlResult};
use super::session::Session;
use super::{channels, grants, settling};
use crate::model::{Channel, Depth, Party, Precondition};
use crate::policy::{Action, ChannelSettings, Policy, Privacy, Role, Ruling};

/// For those who may read it, or apply.
pub fn policy(session: &Session, channel: &Channel) -> ControlResult<Policy> {
    let state = session.services.policy.read();
    match session.access_to(&state, channel) {
        Ruling::Deny => Err(ControlError::NotFound("channel")),
        _ => Ok(state.rules.policy(channel)),
    }
}

/// For those who may read it, or apply.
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
    settings.set_role(
        &session.party()?,
        Some(Role::Owner),
        &session.services.policy.read().directory,
    );
    channels::create(session, channel, settings).await.map(drop)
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
            settings.set_policy(change(settings.policy())?);
            assign_roles(
                &session,
                channel,
                settings,
                roles
                    .into_iter()
                    .map(|(party, role)| (party, Some(role)))
                    .collect(),
            )
            .await
        })
        .await
}

/// Those whom a channel's own rules or grants name, for its owners.
pub fn roles(session: &Session, channel: &Channel) -> ControlResult<BTreeMap<Party, Role>> {
    session.require(Action::Own, channel)?;
    Ok(session.services.policy.read().roles_on(channel))
}

/// On each channel whose own rules or grants name the caller.
pub fn own_roles(session: &Session) -> ControlResult<BTreeMap<Channel, Role>> {
    let party = session.party()?;
    let state = session.services.policy.read();
    let role = |channel: &Channel| match state.rules.listing_as_owner_on(&session.caller, channel) {
        true => Some((channel.clone(), Role::Owner)),
        false => Some((channel.clone(), *state.roles_on(channel).get(&party)?)),
    };
    // The file's lists are the operator's: they tell nobody of a channel that is hidden from them.
    let may_know = |channel: &&Channel| {
        state.rules.made_settings(channel).is_some()
            || session.access_to(&state, channel) != Ruling::Deny
    };
    Ok(state
        .rules
        .mentioning(&session.caller)
        .filter(may_know)
        .filter_map(role)
        .collect())
}

/// Of a channel in the settings file, only the grants can change.
pub async fn set_role(
    session: &Session,
    channel: Channel,
    party: Party,
    role: Option<Role>,
) -> ControlResult<()> {
    session
        .change_alone(async move |session| {
            session.require(Action::Own, &channel)?;
            let in_file = session
                .services
                .policy
                .read()
                .rules
                .file_settings(&channel)
                .cloned();
            let roles = vec![(party, role)];
            if in_file.is_some_and(|settings| settings.secure)
                && matches!(role, None | Some(Role::Member))
            {
                follow_with_grants(&session, &channel, &roles).await?;
                return Ok(settling::settle_under(&session.services, &channel)
                    .await
                    .map(drop)?);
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
    roles: Vec<(Party, Option<Role>)>,
) -> ControlResult<()> {
    for (party, role) in &roles {
        if party.to_string().contains(['*', '?']) {
            return Err(ControlError::Invalid(
                "a name with `*` or `?` would be a pattern in the rules".into(),
            ));
        }
        settings.set_role(party, *role, &session.services.policy.read().directory);
    }
    channels::check(session, &settings)?;
    // First, so that nobody who has a role is shut out for a moment.
    if settings.secure {
        follow_with_grants(session, &channel, &roles).await?;
    } else {
        follow_with_grants(
            session,
            &channel,
            &Vec::from_iter(roles.into_iter().filter(|(_, role)| !needs_grant(*role))),
        )
        .await?;
    }
    channels::apply(session, channel, settings).await.map(drop)
}

async fn follow_with_grants(
    session: &Session,
    channel: &Channel,
    roles: &[(Party, Option<Role>)],
) -> ControlResult<()> {
    let readers = roles.iter().filter(|(_, role)| needs_grant(*role));
    grants::grant(
        session,
        channel,
        Vec::from_iter(readers.map(|(party, _)| party.clone())),
    )
    .await?;
    for (party, _) in roles
        .iter()
        .filter(|(_, role)| matches!(role, None | Some(Role::Outcast)))
    {
        let shut_out = grants::withdraw(session, channel, party).await?;
        grants::mark_denied(session, shut_out, None).await?;
    }
    Ok(())
}

fn needs_grant(role: Option<Role>) -> bool {
    matches!(role, Some(Role::Member | Role::Publisher))
}
