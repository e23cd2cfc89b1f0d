//! Managing a channel by its policy and its people's roles.

use std::collections::BTreeMap;

use super::error::{ControlResult, Objection};
use super::session::Desk;
use super::{channels, grants, settling};
use crate::model::{Channel, Depth, Party, Precondition};
use crate::policy::{Action, ChannelSettings, Policy, Privacy, Role, Ruling};

/// For those who may read it, or apply.
pub fn policy(desk: &Desk, channel: &Channel) -> ControlResult<Policy> {
    let state = desk.services.policy.read();
    match desk.access_to(&state, channel) {
        Ruling::Deny => Err(Objection::NotFound("channel")),
        _ => Ok(state.rules.policy(channel)),
    }
}

/// For those who may read it, or apply.
pub fn privacy(desk: &Desk, channel: &Channel) -> Option<Privacy> {
    let state = desk.services.policy.read();
    let may_know = desk.access_to(&state, channel) != Ruling::Deny;
    may_know.then(|| state.rules.privacy(channel, Depth::Exact, &state.directory))
}

pub async fn create_with_policy(desk: &Desk, channel: Channel, policy: Policy) -> ControlResult<()> {
    let mut settings = ChannelSettings::default();
    settings.set_policy(policy);
    settings.set_role(&desk.party()?, Some(Role::Owner), &desk.services.policy.read().directory);
    channels::create(desk, channel, settings).await.map(drop)
}

/// `change` is given the policy of this moment. Everybody keeps their role.
pub async fn change_policy<F>(desk: &Desk, channel: Channel, expected: Precondition, change: F) -> ControlResult<()>
where
    F: FnOnce(Policy) -> Result<Policy, String> + Send + 'static,
{
    desk.change_alone(async move |desk| {
        let mut settings = channels::made_by_caller(&desk, &channel, &expected)?;
        let roles = desk.services.policy.read().roles_on(&channel);
        settings.set_policy(change(settings.policy()).map_err(Objection::Invalid)?);
        assign_roles(&desk, channel, settings, roles.into_iter().map(|(party, role)| (party, Some(role))).collect())
            .await
    })
    .await
}

/// Those whom a channel's own rules or grants name, for its owners.
pub fn roles(desk: &Desk, channel: &Channel) -> ControlResult<BTreeMap<Party, Role>> {
    desk.require(Action::Own, channel)?;
    Ok(desk.services.policy.read().roles_on(channel))
}

/// On each channel whose own rules or grants name the caller.
pub fn own_roles(desk: &Desk) -> ControlResult<BTreeMap<Channel, Role>> {
    let (party, state) = (desk.party()?, desk.services.policy.read());
    let role = |channel: &Channel| match state.rules.listing_as_owner_on(&desk.caller, channel) {
        true => Some((channel.clone(), Role::Owner)),
        false => Some((channel.clone(), *state.roles_on(channel).get(&party)?)),
    };
    // The file's lists are the operator's: they tell nobody of a channel that is hidden from them.
    let may_know = |channel: &&Channel| {
        state.rules.made_settings(channel).is_some() || desk.access_to(&state, channel) != Ruling::Deny
    };
    Ok(state.rules.mentioning(&desk.caller).filter(may_know).filter_map(role).collect())
}

/// Of a channel in the settings file, only the grants can change.
pub async fn set_role(desk: &Desk, channel: Channel, party: Party, role: Option<Role>) -> ControlResult<()> {
    desk.change_alone(async move |desk| {
        desk.require(Action::Own, &channel)?;
        let in_file = desk.services.policy.read().rules.file_settings(&channel).cloned();
        let roles = vec![(party, role)];
        if in_file.is_some_and(|settings| settings.secure) && matches!(role, None | Some(Role::Member)) {
            follow_with_grants(&desk, &channel, &roles).await?;
            return Ok(settling::settle_under(&desk.services, &channel).await.map(drop)?);
        }
        let settings = channels::made_by_caller(&desk, &channel, &Precondition::None)?;
        assign_roles(&desk, channel, settings, roles).await
    })
    .await
}

async fn assign_roles(
    desk: &Desk,
    channel: Channel,
    mut settings: ChannelSettings,
    roles: Vec<(Party, Option<Role>)>,
) -> ControlResult<()> {
    for (party, role) in &roles {
        if party.to_string().contains(['*', '?']) {
            return Err(Objection::Invalid("a name with `*` or `?` would be a pattern in the rules".into()));
        }
        settings.set_role(party, *role, &desk.services.policy.read().directory);
    }
    channels::check(desk, &settings)?;
    // First, so that nobody who has a role is shut out for a moment.
    if settings.secure {
        follow_with_grants(desk, &channel, &roles).await?;
    } else {
        follow_with_grants(desk, &channel, &Vec::from_iter(roles.into_iter().filter(|(_, role)| !needs_grant(*role))))
            .await?;
    }
    channels::apply(desk, channel, settings).await.map(drop)
}

async fn follow_with_grants(desk: &Desk, channel: &Channel, roles: &[(Party, Option<Role>)]) -> ControlResult<()> {
    let readers = roles.iter().filter(|(_, role)| needs_grant(*role));
    grants::grant(desk, channel, Vec::from_iter(readers.map(|(party, _)| party.clone()))).await?;
    for (party, _) in roles.iter().filter(|(_, role)| matches!(role, None | Some(Role::Outcast))) {
        let shut_out = grants::withdraw(desk, channel, party).await?;
        grants::mark_denied(desk, shut_out, None).await?;
    }
    Ok(())
}

fn needs_grant(role: Option<Role>) -> bool {
    matches!(role, Some(Role::Member | Role::Publisher))
}
