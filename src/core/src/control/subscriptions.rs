//! A holder's own dealings with subscriptions.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::codes::{Purpose, wrong_code};
use super::error::{ControlResult, Objection};
use super::paging::{Listed, PAGE};
use super::session::Desk;
use super::validation::end_after;
use super::views::{SubscriptionView, subscription_view, subscription_views};
use super::{confirmation, endpoints, listing, notices};
use crate::model::{Address, Audience, Channel, Deed, Depth, Filter, Scope, SubscriptionId, Turn};
use crate::policy::{Action, Awaited, Caller, Fact, Manner, Ruling, Standing, State, Subscription, Terms};

/// About half a gigabyte.
const MAX_SUBSCRIPTIONS: usize = 500_000;
/// So that one token cannot shut everybody else out.
const MAX_FOR_ONE_HOLDER: usize = 200_000;
/// Its courier compares each event with all of them.
pub(crate) const MAX_FOR_ONE_ENDPOINT: usize = 10_000;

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

/// Subscribes, or applies. Asking again for the same changes nothing but the lease.
pub async fn subscribe(desk: &Desk, wish: Wish) -> ControlResult<SubscriptionView> {
    desk.change_own(async move |desk| store_and_ask(&desk, prepare(&desk, wish)?).await).await
}

/// Replaces one of the caller's subscriptions by another to the same channel and endpoint,
/// which goes on where the first had got to.
pub async fn revise(desk: &Desk, id: SubscriptionId, wish: Wish) -> ControlResult<SubscriptionView> {
    desk.change_alone(async move |desk| {
        let (old, new) = (find(&desk, id)?, prepare(&desk, wish)?);
        let place = |Subscription { terms, .. }: &Subscription| {
            (terms.holder.clone(), terms.scope.channel.clone(), terms.endpoint.clone())
        };
        if place(&old) != place(&new) {
            return Err(Objection::Invalid("its holder, channel and endpoint stay; subscribe anew".into()));
        }
        let Subscription { id, terms, manner, ends, .. } = new;
        let revised = Subscription { id, terms, manner, ends, ..old.clone() };
        desk.services.policy.replace_subscription(old.into(), revised.clone().into()).await?;
        save(&desk, revised).await
    })
    .await
}

/// Stores a subscription, and asks for what it awaits.
pub(crate) async fn store_and_ask(desk: &Desk, subscription: Subscription) -> ControlResult<SubscriptionView> {
    let awaited = desk.services.policy.read().awaited_by(&subscription);
    let is_own = |endpoint| desk.caller.addresses.contains(&desk.services.policy.read().person_at(endpoint));
    match &subscription.terms.endpoint {
        Some(endpoint) if is_own(endpoint) => endpoints::welcome_at(&desk.services, endpoint).await?,
        Some(endpoint) if awaited.contains(&Awaited::Confirmation) => {
            desk.services.notifier.open_endpoint(endpoint).await?;
            let person = desk.services.policy.read().person_at(endpoint);
            confirmation::send_code(desk, &person, &Purpose::Subscription(&subscription)).await?;
        }
        _ => {}
    }
    let view = save(desk, subscription.clone()).await?;
    if awaited.contains(&Awaited::Approval) {
        notices::tell_owners(&desk.services, &subscription).await?;
    }
    Ok(view)
}

/// The caller's own, to whichever endpoint.
pub fn own_subscriptions(desk: &Desk) -> ControlResult<Vec<SubscriptionView>> {
    let (party, state) = (desk.party()?, desk.services.policy.read());
    Ok(subscription_views(&state, state.subscriptions.held_by(&party)))
}

/// The same a page at a time, and perhaps only those to one channel.
pub fn own_page(
    desk: &Desk,
    to: Option<&Channel>,
    after: Option<SubscriptionId>,
) -> ControlResult<Listed<SubscriptionView>> {
    let (party, state, now) = (desk.party()?, desk.services.policy.read(), Timestamp::now());
    let own = state.subscriptions.held_by(&party).filter(|held| {
        Some(held.id) > after && to.is_none_or(|to| held.terms.scope.channel == *to) && !held.has_ended(now)
    });
    Ok(Listed::page(own.map(|held| subscription_view(&state, held)), |view| view.id.to_string()))
}

/// A page of the requests that await the caller's decision. One grant settles all of a holder's for a channel,
/// so only one of them is listed.
pub fn applications(desk: &Desk) -> Vec<SubscriptionView> {
    let (state, now, mut listed) = (desk.services.policy.read(), Timestamp::now(), HashSet::new());
    let is_ours = |held: &&Arc<Subscription>| {
        state.rules.decide(&desk.caller, Action::Own, &held.terms.scope.channel).allows()
            && state.ruling_on(held) == Ruling::Pending
            && !held.has_ended(now)
    };
    let pending = state.subscriptions.pending().filter(is_ours);
    let mut found: Vec<_> =
        pending.filter(|held| listed.insert((&held.terms.holder, &held.terms.scope.channel))).take(PAGE).collect();
    found.sort_by_key(|held| held.changed);
    subscription_views(&state, found.into_iter())
}

/// Those to exactly this channel, for its owners.
pub fn subscriptions_to(desk: &Desk, channel: &Channel) -> ControlResult<Vec<SubscriptionView>> {
    desk.require(Action::Own, channel)?;
    let state = desk.services.policy.read();
    Ok(subscription_views(&state, state.subscriptions.to(channel)))
}

/// The caller's own, and those on channels that they own, in the order of their ids.
pub fn list(
    desk: &Desk,
    under: &Channel,
    standing: Option<Standing>,
    after: Option<SubscriptionId>,
) -> ControlResult<Listed<SubscriptionView>> {
    let (party, state, now) = (desk.party()?, desk.services.policy.read(), Timestamp::now());
    let perhaps_owned = state.rules.listing_as_owner(&desk.caller).flat_map(|top| state.subscriptions.under(top));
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
            || listing::may_list_as_owner(desk, &state, under, &held.terms.scope.channel)
    });
    Ok(Listed::page(seen.map(|held| subscription_view(&state, held)), |view| view.id.to_string()))
}

pub fn get(desk: &Desk, id: SubscriptionId) -> ControlResult<SubscriptionView> {
    let subscription = find(desk, id)?;
    Ok(subscription_view(&desk.services.policy.read(), &subscription))
}

/// A grant outlasts the subscription that applied for it.
pub async fn unsubscribe(desk: &Desk, id: SubscriptionId) -> ControlResult<()> {
    desk.change_alone(async move |desk| {
        let held = Arc::new(find(&desk, id)?);
        desk.services.policy.erase(vec![Fact::Subscription(Arc::clone(&held))]).await?;
        endpoints::end_idle_pauses(&desk.services).await?;
        if held.terms.holder != desk.caller.party() {
            notices::tell_outlets(&desk.services, &[held], |_| Turn::Ended).await?;
        }
        Ok(())
    })
    .await
}

pub async fn pause(desk: &Desk, id: SubscriptionId) -> ControlResult<SubscriptionView> {
    switch(desk, id, Standing::Active, Standing::Paused).await
}

/// It goes on from now: what came while it was paused is skipped. One that the gateway paused
/// can also be resumed by an owner or an administrator.
pub async fn resume(desk: &Desk, id: SubscriptionId) -> ControlResult<SubscriptionView> {
    switch(desk, id, Standing::Paused, Standing::Active).await
}

/// Takes the code that was sent to the endpoint. Whoever has it speaks for the endpoint.
pub async fn confirm(desk: &Desk, id: SubscriptionId, code: String) -> ControlResult<Standing> {
    desk.change_alone(async move |desk| {
        let held = desk.services.policy.read().subscriptions.get(id).cloned();
        let is_right = |held: &Arc<Subscription>| desk.services.codes.is_right(&code, &Purpose::Subscription(held));
        let held = held.filter(is_right).ok_or_else(wrong_code)?;
        Ok(save(&desk, Subscription { confirmed: true, ..(*held).clone() }).await?.state)
    })
    .await
}

async fn switch(desk: &Desk, id: SubscriptionId, from: Standing, to: Standing) -> ControlResult<SubscriptionView> {
    desk.change_alone(async move |desk| {
        let is_suspended = |held: &Subscription| held.standing == Standing::Paused && held.reason.is_some();
        let suspended = desk.services.policy.read().subscriptions.get(id).filter(|held| is_suspended(held)).cloned();
        let held =
            suspended.filter(|_| desk.caller.admin).map_or_else(|| find(&desk, id), |held| Ok((*held).clone()))?;
        if held.terms.holder != desk.caller.party() && !is_suspended(&held) {
            return Err(Objection::Denied("only its holder pauses or resumes a subscription".into()));
        }
        if held.standing != from && held.standing != to {
            return Err(Objection::Conflict("a subscription that is pending or denied carries nothing anyway".into()));
        }
        let moved = held.moved(to, desk.services.log.head());
        save(&desk, moved).await
    })
    .await
}

pub(crate) fn prepare(desk: &Desk, wish: Wish) -> ControlResult<Subscription> {
    let Wish { channel, depth, audience, filter, endpoint, lease, manner } = wish;
    filter.check().map_err(Objection::Invalid)?;
    let (ends, state) = (end_after("lease", lease)?, desk.services.policy.read());
    let decision = state.rules.decide(&desk.caller, Action::Subscribe(depth), &channel);
    if decision.ruling == Ruling::Deny {
        desk.services.audit.note_refusal(&desk.caller, Deed::Subscribe, &channel);
        return Err(decision.into());
    }
    if audience == Audience::Personal && desk.caller.party().is_none() {
        return Err(Objection::Denied("only a verified name gets personal events".into()));
    }
    let holder = if endpoint.is_some() { desk.caller.party() } else { Some(desk.party()?) };
    let endpoint = endpoint.map(|written| state.spell_endpoint(&written)).transpose()?;
    let terms = Terms { holder, scope: Scope { channel, depth }, audience, filter, endpoint };

    let earlier = state.subscriptions.get(terms.id()).filter(|earlier| !earlier.has_ended(Timestamp::now()));
    let held = terms.holder.as_ref().map_or(0, |holder| state.subscriptions.count_held_by(holder));
    let at_endpoint = terms.endpoint.as_ref().map_or(0, |endpoint| state.subscriptions.count_delivered_to(endpoint));
    let asked = match earlier {
        // A stranger must not be able to cut short another stranger's lease.
        Some(earlier) if terms.holder.is_none() && !desk.keeps_nameless => return Ok((**earlier).clone()),
        Some(earlier) if earlier.standing == Standing::Denied => {
            earlier.moved(Standing::Pending, desk.services.log.head())
        }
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
    let Caller { network_address, is_on_trust, .. } = desk.caller;
    Ok(Subscription { ends, manner, network_address, is_on_trust, ..asked })
}

/// Stores a subscription in the standing that the rules give it.
pub(crate) async fn save(desk: &Desk, subscription: Subscription) -> ControlResult<SubscriptionView> {
    let settled = desk.services.policy.read().settled(&subscription, desk.services.log.head());
    let subscription = Arc::new(settled.unwrap_or(subscription));
    desk.services.policy.record(vec![Fact::Subscription(Arc::clone(&subscription))]).await?;
    let state = desk.services.policy.read();
    Ok(subscription_view(&state, state.subscriptions.get(subscription.id).unwrap_or(&subscription)))
}

pub(crate) fn find(desk: &Desk, id: SubscriptionId) -> ControlResult<Subscription> {
    if !desk.keeps_nameless {
        desk.party()?;
    }
    let state = desk.services.policy.read();
    let held =
        state.subscriptions.get(id).filter(|held| !held.has_ended(Timestamp::now()) && may_see(desk, &state, held));
    held.map(|held| (**held).clone()).ok_or(Objection::NotFound("subscription"))
}

pub(crate) fn may_see(desk: &Desk, state: &State, Subscription { terms, .. }: &Subscription) -> bool {
    (terms.holder.is_some() && terms.holder == desk.caller.party())
        || (terms.holder.is_none() && desk.keeps_nameless)
        || state.rules.decide(&desk.caller, Action::Own, &terms.scope.channel).allows()
}
