//! An owner's decisions: approving, denying and revoking.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::notices::Verdict;
use super::subscriptions::SubscriptionView;
use super::{Answer, Desk, Listed, Objection, carry_out, check_length};
use crate::audit::Deed;
use crate::gateway::Core;
use crate::rules::Grant;
use crate::state::Fact;
use crate::store::StoreError;
use crate::subscription::Subscription;
use crate::{Action, Address, Channel, Party, Precondition, Ruling, Standing, SubscriptionId, Turn, Wish};

impl Desk {
    /// On a secure channel this grants it to the holder, for all of their protocols.
    pub async fn approve(self, id: SubscriptionId, expected: Precondition) -> Answer<SubscriptionView> {
        carry_out(self.core.turn_alone().await?, async move {
            let applied = self.find_owned(id, &expected)?;
            let channel = &applied.terms.scope.channel;
            let ruling = self.core.state.read().ruling_on(&applied);
            match (ruling, applied.terms.holder.clone()) {
                (Ruling::Allow, _) => {}
                (Ruling::Pending, Some(holder)) => self.grant(channel, [holder]).await?,
                _ => {
                    let why = "its holder no longer passes `subscribe`, or lacks a grant for a secure channel above";
                    return Err(Objection::Conflict(why.into()));
                }
            }
            if applied.standing == Standing::Denied {
                let reopened = applied.moved(Standing::Pending, self.core.head());
                self.core.record(vec![Fact::Subscription(reopened.into())]).await?;
            }
            self.core.settle_under(channel).await?;
            self.core.tell_holder(&self.find(id)?, Verdict::Approved, &self.party()?).await?;
            self.subscription(id)
        })
        .await
    }

    /// On a secure channel this also revokes the holder's grant.
    pub async fn deny(
        self,
        id: SubscriptionId,
        reason: Option<String>,
        expected: Precondition,
    ) -> Answer<SubscriptionView> {
        check_length("reason", reason.as_deref())?;
        carry_out(self.core.turn_alone().await?, async move {
            let held = self.find_owned(id, &expected)?;
            let shut_out = match &held.terms.holder {
                Some(holder) => self.withdraw(&held.terms.scope.channel, holder).await?,
                None => Vec::new(),
            };
            if held.standing == Standing::Pending {
                let applicant = self.core.state.read().caller_of(&held);
                self.core.note_refusal(&applicant, Deed::Subscribe, &held.terms.scope.channel);
            }
            self.mark_denied([held].into_iter().chain(shut_out).collect(), reason).await?;
            self.core.tell_holder(&self.find(id)?, Verdict::Denied, &self.party()?).await?;
            self.subscription(id)
        })
        .await
    }

    /// Takes a grant away, whether or not its holder has a subscription.
    pub async fn revoke(self, channel: Channel, holder: Party) -> Answer<()> {
        carry_out(self.core.turn_alone().await?, async move {
            self.require(Action::Own, &channel)?;
            let grant = self.core.state.read().rules.grants.get(&channel, &holder).cloned();
            let grant = grant.ok_or(Objection::NotFound("grant"))?;
            let shut_out = self.withdraw(&channel, &holder).await?;
            self.mark_denied(shut_out, None).await?;
            self.core.tell_of_revocation(&grant, &self.party()?).await
        })
        .await
    }

    /// Subscribes the principal at an endpoint to a channel that the caller owns, granting it if it is secure.
    pub async fn enrol(self, channel: Channel, endpoint: Address) -> Answer<SubscriptionView> {
        carry_out(self.core.turn_alone().await?, async move {
            self.require(Action::Own, &channel)?;
            let caller = {
                let state = self.core.state.read();
                state.directory.holder_of(state.person_at(&state.spell_endpoint(&endpoint)?))
            };
            if caller.principal().is_none() {
                return Err(Objection::Denied("somebody from another site must subscribe for themselves".into()));
            }
            let member = Self { caller, ..self.clone() };
            let wanted = member.draw_up(Wish::new(channel.clone(), Some(endpoint.clone())))?;
            if self.core.state.read().ruling_on(&wanted) == Ruling::Pending {
                self.grant(&channel, wanted.terms.holder.clone()).await?;
            }
            self.core.welcome_at(&endpoint).await?;
            self.core.record(vec![Fact::Subscription(wanted.clone().into())]).await?;
            self.core.settle_under(&channel).await?;
            self.subscription(wanted.id)
        })
        .await
    }

    /// The caller's own grants, and those on channels that they own.
    pub fn grants(&self, under: &Channel) -> Answer<Listed<Grant>> {
        let (party, state) = (self.party()?, self.core.state.read());
        let may_see =
            |grant: &&Grant| grant.principal == party || self.may_list_as_owner(&state, under, &grant.channel);
        Ok(Listed { items: state.rules.grants.under(under).filter(may_see).cloned().collect(), next: None })
    }

    fn find_owned(&self, id: SubscriptionId, expected: &Precondition) -> Answer<Subscription> {
        let subscription = self.find(id)?;
        self.require(Action::Own, &subscription.terms.scope.channel)?;
        let is_decided = subscription.standing != Standing::Pending;
        if expected.admits(subscription.version()) && !(is_decided && *expected == Precondition::Undecided) {
            return Ok(subscription);
        }
        let why = match subscription.standing {
            Standing::Denied => "this request has been decided already: an owner denied it",
            Standing::Active | Standing::Paused => "this request has been decided already: an owner approved it",
            Standing::Pending => "this request was decided and made again since you read it",
        };
        match expected {
            Precondition::Undecided => Err(Objection::Conflict(why.into())),
            _ => Err(Objection::Outdated(why)),
        }
    }

    pub(super) async fn grant(&self, channel: &Channel, holders: impl IntoIterator<Item = Party>) -> Answer<()> {
        let (by, time) = (self.party()?, Timestamp::now());
        let is_new = |holder: &Party| self.core.state.read().rules.grants.get(channel, holder).is_none();
        let grant = |principal| Fact::Grant(Grant { channel: channel.clone(), principal, by: by.clone(), time });
        let new: Vec<Party> = holders.into_iter().filter(is_new).collect();
        // First, so that no grant outlasts a crash without its entry.
        new.iter().for_each(|holder| self.core.note_grant(&self.caller, Deed::Grant, channel, holder));
        Ok(self.core.record(new.into_iter().map(grant).collect()).await?)
    }

    /// Erases any grant, which stops deliveries at once. Returns the subscriptions that are left
    /// without a right.
    pub(super) async fn withdraw(&self, channel: &Channel, holder: &Party) -> Answer<Vec<Subscription>> {
        let grant = self.core.state.read().rules.grants.get(channel, holder).cloned();
        grant.iter().for_each(|_| self.core.note_grant(&self.caller, Deed::Revoke, channel, holder));
        self.core.erase(grant.into_iter().map(Fact::Grant).collect()).await?;
        let state = self.core.state.read();
        let behind_it = state.subscriptions.held_by(holder).filter(|held| channel.contains(&held.terms.scope.channel));
        let is_gate = state.rules.is_secure(channel);
        Ok(behind_it
            .filter(|held| is_gate && state.ruling_on(held) != Ruling::Allow)
            .map(|held| (**held).clone())
            .collect())
    }

    pub(super) async fn mark_denied(&self, subscriptions: Vec<Subscription>, reason: Option<String>) -> Answer<()> {
        let deny = |held: &Subscription| {
            let denied = held.moved(Standing::Denied, self.core.head());
            (held.id, Arc::new(Subscription { reason: reason.clone(), ..denied }))
        };
        let once_each: BTreeMap<_, _> = subscriptions.iter().map(deny).collect();
        Ok(self.core.record_turns(&Vec::from_iter(once_each.into_values())).await?)
    }
}

impl Core {
    /// Brings the subscriptions in a subtree into line with the rules, and returns those that changed.
    pub(super) async fn settle_under(&self, top: &Channel) -> Result<Vec<Arc<Subscription>>, StoreError> {
        let changed: Vec<Arc<Subscription>> = {
            let (state, head) = (self.state.read(), self.head());
            state.subscriptions.under(top).filter_map(|held| state.settled(held, head)).map(Arc::new).collect()
        };
        self.record_turns(&changed).await.map(|()| changed)
    }

    /// For changes of standing that their holders did not make themselves.
    async fn record_turns(&self, changed: &[Arc<Subscription>]) -> Result<(), StoreError> {
        self.record(changed.iter().cloned().map(Fact::Subscription).collect()).await?;
        let turn = |held: &Subscription| match held.standing {
            _ if self.state.read().is_shut_out(held) => Turn::Ended,
            Standing::Pending => Turn::Pending,
            _ => Turn::Active,
        };
        self.tell_outlets(changed, turn).await
    }
}
