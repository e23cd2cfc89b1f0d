//! Managing a channel by its policy and its people's roles.

use std::collections::{BTreeMap, BTreeSet};

use super::{Answer, Desk, Objection, Office, carry_out};
use crate::state::State;
use crate::{
    Access, Action, Channel, ChannelSettings, Depth, ItemRules, Party, Policy, Precondition, Privacy, Role, Ruling,
};

impl Office {
    /// Whether `owners` is set on a channel or above it.
    pub fn has_owners(&self, channel: &Channel) -> bool {
        self.core.state.read().rules.has_owners(channel)
    }

    pub fn item_rules(&self, channel: &Channel) -> ItemRules {
        self.core.state.read().rules.item_rules(channel)
    }
}

impl Desk {
    /// What would come of subscribing.
    pub fn access(&self, channel: &Channel, depth: Depth) -> Access {
        self.core.state.read().rules.access(&self.caller, depth, channel)
    }

    /// The tree, unless the caller could get no more than the channel itself.
    pub fn widest_depth(&self, channel: &Channel) -> Depth {
        match self.access(channel, Depth::Tree) {
            Access::Open | Access::OnApproval => Depth::Tree,
            Access::Restricted | Access::Barred => Depth::Exact,
        }
    }

    pub fn may(&self, action: Action, channel: &Channel) -> bool {
        match action {
            Action::Publish => self.core.state.read().authorize(&self.caller, channel).is_ok(),
            _ => self.core.state.read().rules.decide(&self.caller, action, channel).allows(),
        }
    }

    /// For those who may read it, or apply.
    pub fn policy(&self, channel: &Channel) -> Answer<Policy> {
        let state = self.core.state.read();
        match self.access_to(&state, channel) {
            Ruling::Deny => Err(Objection::NotFound("channel")),
            _ => Ok(state.rules.policy(channel)),
        }
    }

    /// For those who may read it, or apply.
    pub fn privacy(&self, channel: &Channel) -> Option<Privacy> {
        let state = self.core.state.read();
        let may_know = self.access_to(&state, channel) != Ruling::Deny;
        may_know.then(|| state.rules.privacy(channel, Depth::Exact, &state.directory))
    }

    pub async fn create_with_policy(self, channel: Channel, policy: Policy) -> Answer<()> {
        let mut settings = ChannelSettings::default();
        settings.set_policy(policy);
        settings.set_role(&self.party()?, Some(Role::Owner), &self.core.state.read().directory);
        self.create_channel(channel, settings).await.map(drop)
    }

    /// `change` is given the policy of this moment. Everybody keeps their role.
    pub async fn change_policy<F>(self, channel: Channel, expected: Precondition, change: F) -> Answer<()>
    where
        F: FnOnce(Policy) -> Result<Policy, String> + Send + 'static,
    {
        carry_out(self.core.turn_alone().await?, async move {
            let mut settings = self.made_by_caller(&channel, &expected)?;
            let roles = self.core.state.read().roles_on(&channel);
            settings.set_policy(change(settings.policy()).map_err(Objection::Invalid)?);
            self.cast(channel, settings, roles.into_iter().map(|(party, role)| (party, Some(role))).collect()).await
        })
        .await
    }

    /// Those whom a channel's own rules or grants name, for its owners.
    pub fn roles(&self, channel: &Channel) -> Answer<BTreeMap<Party, Role>> {
        self.require(Action::Own, channel)?;
        Ok(self.core.state.read().roles_on(channel))
    }

    /// On each channel whose own rules or grants name the caller.
    pub fn own_roles(&self) -> Answer<BTreeMap<Channel, Role>> {
        let (party, state) = (self.party()?, self.core.state.read());
        let role = |channel: &Channel| match state.rules.listing_as_owner_on(&self.caller, channel) {
            true => Some((channel.clone(), Role::Owner)),
            false => Some((channel.clone(), *state.roles_on(channel).get(&party)?)),
        };
        // The file's lists are the operator's: they tell nobody of a channel that is hidden from them.
        let may_know = |channel: &&Channel| {
            state.rules.made_settings(channel).is_some() || self.access_to(&state, channel) != Ruling::Deny
        };
        Ok(state.rules.mentioning(&self.caller).filter(may_know).filter_map(role).collect())
    }

    /// Of a channel in the settings file, only the grants can change.
    pub async fn set_role(self, channel: Channel, party: Party, role: Option<Role>) -> Answer<()> {
        carry_out(self.core.turn_alone().await?, async move {
            self.require(Action::Own, &channel)?;
            let in_file = self.core.state.read().rules.file_settings(&channel).cloned();
            let roles = vec![(party, role)];
            if in_file.is_some_and(|settings| settings.secure) && matches!(role, None | Some(Role::Member)) {
                self.follow_with_grants(&channel, &roles).await?;
                return Ok(self.core.settle_under(&channel).await.map(drop)?);
            }
            let settings = self.made_by_caller(&channel, &Precondition::None)?;
            self.cast(channel, settings, roles).await
        })
        .await
    }

    async fn cast(
        &self,
        channel: Channel,
        mut settings: ChannelSettings,
        roles: Vec<(Party, Option<Role>)>,
    ) -> Answer<()> {
        for (party, role) in &roles {
            if party.to_string().contains(['*', '?']) {
                return Err(Objection::Invalid("a name with `*` or `?` would be a pattern in the rules".into()));
            }
            settings.set_role(party, *role, &self.core.state.read().directory);
        }
        self.check(&settings)?;
        // First, so that nobody who has a role is shut out for a moment.
        if settings.secure {
            self.follow_with_grants(&channel, &roles).await?;
        } else {
            self.follow_with_grants(
                &channel,
                &Vec::from_iter(roles.into_iter().filter(|(_, role)| !needs_grant(*role))),
            )
            .await?;
        }
        self.apply(channel, settings).await.map(drop)
    }

    async fn follow_with_grants(&self, channel: &Channel, roles: &[(Party, Option<Role>)]) -> Answer<()> {
        let readers = roles.iter().filter(|(_, role)| needs_grant(*role));
        self.grant(channel, Vec::from_iter(readers.map(|(party, _)| party.clone()))).await?;
        for (party, _) in roles.iter().filter(|(_, role)| matches!(role, None | Some(Role::Outcast))) {
            let shut_out = self.withdraw(channel, party).await?;
            self.mark_denied(shut_out, None).await?;
        }
        Ok(())
    }
}

fn needs_grant(role: Option<Role>) -> bool {
    matches!(role, Some(Role::Member | Role::Publisher))
}

impl State {
    fn roles_on(&self, channel: &Channel) -> BTreeMap<Party, Role> {
        let granted: BTreeSet<Party> = self.rules.grants.on(channel).cloned().collect();
        self.rules.settings(channel).map(|settings| settings.roles(granted, &self.directory)).unwrap_or_default()
    }
}
