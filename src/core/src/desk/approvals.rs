//! An owner's decisions: approving, denying and revoking.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::notices::Verdict;
use super::subscriptions::SubscriptionView;
use super::{Answer, Desk, Listed, Objection, carry_out, check_length};
use crate::gateway::Core;
use crate::rules::Grant;
use crate::state::Fact;
use crate::store::StoreError;
use crate::subscription::Subscription;
use crate::{Action, Channel, Party, Ruling, Standing, SubscriptionId};

impl Desk {
    /// On a secure channel this grants it to the holder, for all of their protocols.
    pub async fn approve(self, id: SubscriptionId) -> Answer<SubscriptionView> {
        carry_out(self.turn_alone().await, async move {
            let applied = self.find_owned(id)?;
            let channel = &applied.terms.scope.channel;
            let ruling = self.core.state.read().ruling_on(&applied);
            match (ruling, applied.terms.holder.clone()) {
                (Ruling::Allow, _) => {}
                (Ruling::Pending, Some(principal)) => {
                    let grant =
                        Grant { channel: channel.clone(), principal, by: self.party()?, time: Timestamp::now() };
                    self.core.record(vec![Fact::Grant(grant)]).await?;
                }
                _ => {
                    let why = "its holder no longer passes `subscribe`, or lacks a grant for a secure channel above";
                    return Err(Objection::Conflict(why.into()));
                }
            }
            if applied.standing == Standing::Denied {
                let reopened = self.core.state.read().moved(&applied, Standing::Pending, self.core.head());
                self.save(reopened).await?;
            }
            self.core.settle_under(channel).await?;
            self.core.tell_holder(&self.find(id)?, Verdict::Approved, &self.party()?).await?;
            self.subscription(id)
        })
        .await
    }

    /// On a secure channel this also revokes the holder's grant.
    pub async fn deny(self, id: SubscriptionId, reason: Option<String>) -> Answer<SubscriptionView> {
        check_length("reason", reason.as_deref())?;
        carry_out(self.turn_alone().await, async move {
            let held = self.find_owned(id)?;
            let shut_out = match &held.terms.holder {
                Some(holder) => self.withdraw(&held.terms.scope.channel, holder).await?,
                None => Vec::new(),
            };
            self.mark_denied([held].into_iter().chain(shut_out).collect(), reason).await?;
            self.core.tell_holder(&self.find(id)?, Verdict::Denied, &self.party()?).await?;
            self.subscription(id)
        })
        .await
    }

    /// Takes a grant away, whether or not its holder has a subscription.
    pub async fn revoke(self, channel: Channel, holder: Party) -> Answer<()> {
        carry_out(self.turn_alone().await, async move {
            self.require(Action::Own, &channel)?;
            let grant = self.core.state.read().rules.grants.get(&channel, &holder).cloned();
            let grant = grant.ok_or(Objection::NotFound("grant"))?;
            let shut_out = self.withdraw(&channel, &holder).await?;
            self.mark_denied(shut_out, None).await?;
            self.core.tell_of_revocation(&grant, &self.party()?).await
        })
        .await
    }

    /// The caller's own grants, and those on channels that they own.
    pub fn grants(&self, under: &Channel) -> Answer<Listed<Grant>> {
        let (party, rules) = (self.party()?, &self.core.state.read().rules);
        let may_see = |grant: &&Grant| {
            grant.principal == party || rules.decide(&self.caller, Action::Own, &grant.channel).allows()
        };
        Ok(Listed { items: rules.grants.under(under).filter(may_see).cloned().collect(), next: None })
    }

    fn find_owned(&self, id: SubscriptionId) -> Answer<Subscription> {
        let subscription = self.find(id)?;
        self.require(Action::Own, &subscription.terms.scope.channel).map(|()| subscription)
    }

    /// Erases any grant, which stops deliveries at once. Returns the subscriptions that are left
    /// without a right.
    async fn withdraw(&self, channel: &Channel, holder: &Party) -> Answer<Vec<Subscription>> {
        let grant = self.core.state.read().rules.grants.get(channel, holder).cloned();
        self.core.erase(grant.into_iter().map(Fact::Grant).collect()).await?;
        let state = self.core.state.read();
        let behind_it = state.subscriptions.held_by(holder).filter(|held| channel.contains(&held.terms.scope.channel));
        let is_gate = state.rules.is_secure(channel);
        Ok(behind_it
            .filter(|held| is_gate && state.ruling_on(held) != Ruling::Allow)
            .map(|held| (**held).clone())
            .collect())
    }

    async fn mark_denied(&self, subscriptions: Vec<Subscription>, reason: Option<String>) -> Answer<()> {
        let deny = |held: &Subscription| {
            let denied = self.core.state.read().moved(held, Standing::Denied, self.core.head());
            (held.id, Fact::Subscription(Subscription { reason: reason.clone(), ..denied }.into()))
        };
        let facts: BTreeMap<_, _> = subscriptions.iter().map(deny).collect();
        Ok(self.core.record(facts.into_values().collect()).await?)
    }
}

impl Core {
    /// Brings the subscriptions in a subtree into line with the rules, and returns those that changed.
    pub(super) async fn settle_under(&self, top: &Channel) -> Result<Vec<Arc<Subscription>>, StoreError> {
        let changed: Vec<Arc<Subscription>> = {
            let (state, head) = (self.state.read(), self.head());
            state.subscriptions.under(top).filter_map(|held| state.settled(held, head)).map(Arc::new).collect()
        };
        self.record(changed.iter().cloned().map(Fact::Subscription).collect()).await.map(|()| changed)
    }
}
