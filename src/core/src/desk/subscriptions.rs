//! A holder's own dealings with subscriptions.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::codes::Purpose;
use super::{Answer, Desk, Listed, Objection, PAGE, carry_out, end_after};
use crate::audit::Deed;
use crate::state::{Fact, State};
use crate::store::Cursor;
use crate::subscription::{Subscription, Terms};
use crate::{
    Action, Address, Audience, Caller, Channel, Depth, Filter, Manner, Party, Ruling, Scope, Standing, SubscriptionId,
    Turn, Version,
};

/// About half a gigabyte.
const MAX_SUBSCRIPTIONS: usize = 500_000;
/// So that one token cannot shut everybody else out.
const MAX_FOR_ONE_HOLDER: usize = 200_000;
/// Its courier compares each event with all of them.
pub(super) const MAX_FOR_ONE_ENDPOINT: usize = 10_000;

/// A request for a subscription.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Wish {
    pub channel: Channel,
    #[serde(default)]
    pub depth: Depth,
    #[serde(default)]
    pub audience: Audience,
    #[serde(default)]
    pub filter: Filter,
    /// Absent, the caller polls.
    pub endpoint: Option<Address>,
    /// Seconds. Asking again renews it.
    pub lease: Option<u64>,
    #[serde(skip)]
    pub manner: Manner,
}

impl Wish {
    /// For all broadcasts at and below a channel.
    pub fn new(channel: Channel, endpoint: Option<Address>) -> Self {
        let (depth, audience, filter, manner) = Default::default();
        Self { channel, depth, audience, filter, endpoint, lease: None, manner }
    }
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct SubscriptionView {
    pub id: SubscriptionId,
    pub state: Standing,
    /// Changes with its state.
    pub version: Version,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub awaiting: Vec<Awaited>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub principal: Option<Party>,
    #[serde(flatten)]
    pub scope: Scope,
    pub audience: Audience,
    pub filter: Filter,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Address>,
    #[serde(skip)]
    pub manner: Manner,
    /// It is denied, or the rules leave no way to let it in.
    #[serde(skip)]
    pub is_shut_out: bool,
    /// Where to poll from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<Cursor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub expires: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Awaited {
    Approval,
    Confirmation,
}

impl Desk {
    /// For a protocol in which those who manage a channel also look after nameless callers' subscriptions to it.
    #[must_use]
    pub fn keeping_nameless(self) -> Self {
        Self { keeps_nameless: true, ..self }
    }

    /// Subscribes, or applies. Asking again for the same changes nothing but the lease.
    pub async fn subscribe(self, wish: Wish) -> Answer<SubscriptionView> {
        carry_out(self.core.shared_turn().await?, async move { self.enter(self.draw_up(wish)?).await }).await
    }

    /// Replaces one of the caller's subscriptions by another to the same channel and endpoint,
    /// which goes on where the first had got to.
    pub async fn revise(self, id: SubscriptionId, wish: Wish) -> Answer<SubscriptionView> {
        carry_out(self.core.turn_alone().await?, async move {
            let (old, new) = (self.find(id)?, self.draw_up(wish)?);
            let place = |Subscription { terms, .. }: &Subscription| {
                (terms.holder.clone(), terms.scope.channel.clone(), terms.endpoint.clone())
            };
            if place(&old) != place(&new) {
                return Err(Objection::Invalid("its holder, channel and endpoint stay; subscribe anew".into()));
            }
            let Subscription { id, terms, manner, ends, .. } = new;
            let revised = Subscription { id, terms, manner, ends, ..old.clone() };
            self.core.replace_subscription(old.into(), revised.clone().into()).await?;
            self.save(revised).await
        })
        .await
    }

    /// Stores a subscription, and asks for what it awaits.
    pub(super) async fn enter(&self, subscription: Subscription) -> Answer<SubscriptionView> {
        let awaited = self.core.state.read().awaited_by(&subscription);
        let is_own = |endpoint| self.caller.addresses.contains(&self.core.state.read().person_at(endpoint));
        match &subscription.terms.endpoint {
            Some(endpoint) if is_own(endpoint) => self.core.welcome_at(endpoint).await?,
            Some(endpoint) if awaited.contains(&Awaited::Confirmation) => {
                self.core.open_endpoint(endpoint).await?;
                let person = self.core.state.read().person_at(endpoint);
                self.send_code(&person, &Purpose::Subscription(&subscription)).await?;
            }
            _ => {}
        }
        let view = self.save(subscription.clone()).await?;
        if awaited.contains(&Awaited::Approval) {
            self.core.tell_owners(&subscription).await?;
        }
        Ok(view)
    }

    /// The caller's own, to whichever endpoint.
    pub fn own_subscriptions(&self) -> Answer<Vec<SubscriptionView>> {
        let (party, state) = (self.party()?, self.core.state.read());
        Ok(state.views_of(state.subscriptions.held_by(&party)))
    }

    /// The same a page at a time, and perhaps only those to one channel.
    pub fn own_page(&self, to: Option<&Channel>, after: Option<SubscriptionId>) -> Answer<Listed<SubscriptionView>> {
        let (party, state, now) = (self.party()?, self.core.state.read(), Timestamp::now());
        let own = state.subscriptions.held_by(&party).filter(|held| {
            Some(held.id) > after && to.is_none_or(|to| held.terms.scope.channel == *to) && !held.has_ended(now)
        });
        Ok(Listed::page(own.map(|held| state.view_of(held)), |view| view.id.to_string()))
    }

    /// A page of the requests that await the caller's decision. One grant settles all of a holder's for a channel,
    /// so only one of them is listed.
    pub fn applications(&self) -> Vec<SubscriptionView> {
        let (state, now, mut listed) = (self.core.state.read(), Timestamp::now(), HashSet::new());
        let is_ours = |held: &&Arc<Subscription>| {
            state.rules.decide(&self.caller, Action::Own, &held.terms.scope.channel).allows()
                && state.ruling_on(held) == Ruling::Pending
                && !held.has_ended(now)
        };
        let pending = state.subscriptions.pending().filter(is_ours);
        let mut found: Vec<_> =
            pending.filter(|held| listed.insert((&held.terms.holder, &held.terms.scope.channel))).take(PAGE).collect();
        found.sort_by_key(|held| held.changed);
        state.views_of(found.into_iter())
    }

    /// Those to exactly this channel, for its owners.
    pub fn subscriptions_to(&self, channel: &Channel) -> Answer<Vec<SubscriptionView>> {
        self.require(Action::Own, channel)?;
        let state = self.core.state.read();
        Ok(state.views_of(state.subscriptions.to(channel)))
    }

    /// The caller's own, and those on channels that they own, in the order of their ids.
    pub fn subscriptions(
        &self,
        under: &Channel,
        standing: Option<Standing>,
        after: Option<SubscriptionId>,
    ) -> Answer<Listed<SubscriptionView>> {
        let (party, state, now) = (self.party()?, self.core.state.read(), Timestamp::now());
        let perhaps_owned = state.rules.listing_as_owner(&self.caller).flat_map(|top| state.subscriptions.under(top));
        let is_asked_for = |held: &&Arc<Subscription>| {
            Some(held.id) > after
                && under.contains(&held.terms.scope.channel)
                && standing.is_none_or(|standing| held.standing == standing)
                && !held.has_ended(now)
        };
        let found = state.subscriptions.held_by(&party).chain(perhaps_owned).filter(is_asked_for);
        let by_id: BTreeMap<_, _> = found.map(|held| (held.id, held)).collect();
        let seen = by_id.into_values().filter(|held| {
            held.terms.holder.as_ref() == Some(&party)
                || self.may_list_as_owner(&state, under, &held.terms.scope.channel)
        });
        Ok(Listed::page(seen.map(|held| state.view_of(held)), |view| view.id.to_string()))
    }

    pub fn subscription(&self, id: SubscriptionId) -> Answer<SubscriptionView> {
        let subscription = self.find(id)?;
        Ok(self.core.state.read().view_of(&subscription))
    }

    /// A grant outlasts the subscription that applied for it.
    pub async fn unsubscribe(self, id: SubscriptionId) -> Answer<()> {
        carry_out(self.core.turn_alone().await?, async move {
            let held = Arc::new(self.find(id)?);
            self.core.erase(vec![Fact::Subscription(Arc::clone(&held))]).await?;
            if held.terms.holder != self.caller.party() {
                self.core.tell_outlets(&[held], |_| Turn::Ended).await?;
            }
            Ok(())
        })
        .await
    }

    pub async fn pause(self, id: SubscriptionId) -> Answer<SubscriptionView> {
        self.switch(id, Standing::Active, Standing::Paused).await
    }

    /// It goes on from now: what came while it was paused is skipped. One that the gateway paused
    /// can also be resumed by an owner or an administrator.
    pub async fn resume(self, id: SubscriptionId) -> Answer<SubscriptionView> {
        self.switch(id, Standing::Paused, Standing::Active).await
    }

    /// Takes the code that was sent to the endpoint. Whoever has it speaks for the endpoint.
    pub async fn confirm(self, id: SubscriptionId, code: String) -> Answer<Standing> {
        carry_out(self.core.turn_alone().await?, async move {
            let held = self.core.state.read().subscriptions.get(id).cloned();
            let is_right = |held: &Arc<Subscription>| self.core.codes.is_right(&code, &Purpose::Subscription(held));
            let held = held.filter(is_right).ok_or_else(super::codes::wrong_code)?;
            Ok(self.save(Subscription { confirmed: true, ..(*held).clone() }).await?.state)
        })
        .await
    }

    async fn switch(self, id: SubscriptionId, from: Standing, to: Standing) -> Answer<SubscriptionView> {
        carry_out(self.core.turn_alone().await?, async move {
            let is_suspended = |held: &Subscription| held.standing == Standing::Paused && held.reason.is_some();
            let suspended = self.core.state.read().subscriptions.get(id).filter(|held| is_suspended(held)).cloned();
            let held =
                suspended.filter(|_| self.caller.admin).map_or_else(|| self.find(id), |held| Ok((*held).clone()))?;
            if held.terms.holder != self.caller.party() && !is_suspended(&held) {
                return Err(Objection::Denied("only its holder pauses or resumes a subscription".into()));
            }
            if held.standing != from && held.standing != to {
                return Err(Objection::Conflict(
                    "a subscription that is pending or denied carries nothing anyway".into(),
                ));
            }
            let moved = held.moved(to, self.core.head());
            self.save(moved).await
        })
        .await
    }

    pub(super) fn draw_up(&self, wish: Wish) -> Answer<Subscription> {
        let Wish { channel, depth, audience, filter, endpoint, lease, manner } = wish;
        filter.check().map_err(Objection::Invalid)?;
        let (ends, state) = (end_after("lease", lease)?, self.core.state.read());
        let decision = state.rules.decide(&self.caller, Action::Subscribe(depth), &channel);
        if decision.ruling == Ruling::Deny {
            self.core.note_refusal(&self.caller, Deed::Subscribe, &channel);
            return Err(decision.into());
        }
        if audience == Audience::Personal && self.caller.party().is_none() {
            return Err(Objection::Denied("only a verified name gets personal events".into()));
        }
        let holder = if endpoint.is_some() { self.caller.party() } else { Some(self.party()?) };
        let endpoint = endpoint.map(|written| state.spell_endpoint(&written)).transpose()?;
        let terms = Terms { holder, scope: Scope { channel, depth }, audience, filter, endpoint };

        let earlier = state.subscriptions.get(terms.id()).filter(|earlier| !earlier.has_ended(Timestamp::now()));
        let held = terms.holder.as_ref().map_or(0, |holder| state.subscriptions.count_held_by(holder));
        let at_endpoint =
            terms.endpoint.as_ref().map_or(0, |endpoint| state.subscriptions.count_delivered_to(endpoint));
        let asked = match earlier {
            // A stranger must not be able to cut short another stranger's lease.
            Some(earlier) if terms.holder.is_none() && !self.keeps_nameless => return Ok((**earlier).clone()),
            Some(earlier) if earlier.standing == Standing::Denied => earlier.moved(Standing::Pending, self.core.head()),
            Some(earlier) => (**earlier).clone(),
            None if at_endpoint >= MAX_FOR_ONE_ENDPOINT => {
                return Err(Objection::TooMany(format!(
                    "an endpoint may have {MAX_FOR_ONE_ENDPOINT} subscriptions; take a whole subtree in their place"
                )));
            }
            None if state.subscriptions.len() < MAX_SUBSCRIPTIONS && held < MAX_FOR_ONE_HOLDER => {
                Subscription::pending(terms)
            }
            None => {
                return Err(Objection::TooMany(format!(
                    "a gateway holds {MAX_SUBSCRIPTIONS} subscriptions, {MAX_FOR_ONE_HOLDER} for each holder; remove some"
                )));
            }
        };
        let Caller { network_address, is_on_trust, .. } = self.caller;
        Ok(Subscription { ends, manner, network_address, is_on_trust, ..asked })
    }

    /// Stores a subscription in the standing that the rules give it.
    pub(super) async fn save(&self, subscription: Subscription) -> Answer<SubscriptionView> {
        let settled = self.core.state.read().settled(&subscription, self.core.head());
        let subscription = Arc::new(settled.unwrap_or(subscription));
        self.core.record(vec![Fact::Subscription(Arc::clone(&subscription))]).await?;
        let state = self.core.state.read();
        Ok(state.view_of(state.subscriptions.get(subscription.id).unwrap_or(&subscription)))
    }

    pub(super) fn find(&self, id: SubscriptionId) -> Answer<Subscription> {
        if !self.keeps_nameless {
            self.party()?;
        }
        let state = self.core.state.read();
        let held =
            state.subscriptions.get(id).filter(|held| !held.has_ended(Timestamp::now()) && self.may_see(&state, held));
        held.map(|held| (**held).clone()).ok_or(Objection::NotFound("subscription"))
    }

    pub(super) fn may_see(&self, state: &State, Subscription { terms, .. }: &Subscription) -> bool {
        (terms.holder.is_some() && terms.holder == self.caller.party())
            || (terms.holder.is_none() && self.keeps_nameless)
            || state.rules.decide(&self.caller, Action::Own, &terms.scope.channel).allows()
    }
}
