//! Finding the subscriptions that a caller may see.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;

use crate::control::error::{ControlError, ControlResult};
use crate::control::listing;
use crate::control::paging::{ListPage, PAGE};
use crate::control::session::Session;
use crate::control::views::{SubscriptionView, subscription_view, subscription_views};
use crate::model::{Channel, SubscriptionId};
use crate::policy::{Action, PolicyState, Ruling, Subscription, SubscriptionState};

/// Lists the caller's own subscriptions, to whichever endpoint.
pub fn own_subscriptions(session: &Session) -> ControlResult<Vec<SubscriptionView>> {
    let party = session.party()?;
    let state = session.services.policy.read();
    let own = state.subscriptions.held_by(&party);
    Ok(subscription_views(&state, own))
}

/// Lists a page of the caller's own subscriptions, perhaps only of those to one channel.
pub fn own_page(
    session: &Session,
    to: Option<&Channel>,
    after: Option<SubscriptionId>,
) -> ControlResult<ListPage<SubscriptionView>> {
    let party = session.party()?;
    let state = session.services.policy.read();
    let now = Timestamp::now();
    let own = state.subscriptions.held_by(&party).filter(|held| {
        Some(held.id) > after
            && to.is_none_or(|to| held.terms.scope.channel == *to)
            && !held.has_ended(now)
    });
    let views = own.map(|held| subscription_view(&state, held));
    Ok(ListPage::page(views, |view| view.id.to_string()))
}

/// A page of the requests that await the caller's decision. One grant settles all of a holder's for
/// a channel, so only one of them is listed.
pub fn applications(session: &Session) -> Vec<SubscriptionView> {
    let state = session.services.policy.read();
    let now = Timestamp::now();
    let mut listed = HashSet::new();
    let is_ours = |held: &&Arc<Subscription>| {
        let channel = &held.terms.scope.channel;
        let decision = state.rules.decide(&session.caller, Action::Own, channel);
        decision.allows() && state.ruling_on(held) == Ruling::Pending && !held.has_ended(now)
    };
    let pending = state.subscriptions.pending().filter(is_ours);
    let mut found: Vec<_> = pending
        .filter(|held| listed.insert((&held.terms.holder, &held.terms.scope.channel)))
        .take(PAGE)
        .collect();
    found.sort_by_key(|held| held.changed);
    subscription_views(&state, found.into_iter())
}

/// Lists the subscriptions to exactly this channel, for its owners.
pub fn subscriptions_to(
    session: &Session,
    channel: &Channel,
) -> ControlResult<Vec<SubscriptionView>> {
    session.require(Action::Own, channel)?;
    let state = session.services.policy.read();
    Ok(subscription_views(&state, state.subscriptions.to(channel)))
}

/// Lists the caller's own subscriptions, and those on channels that they own, in the order of their
/// ids.
pub fn list(
    session: &Session,
    under: &Channel,
    wanted: Option<SubscriptionState>,
    after: Option<SubscriptionId>,
) -> ControlResult<ListPage<SubscriptionView>> {
    let party = session.party()?;
    let state = session.services.policy.read();
    let now = Timestamp::now();
    let perhaps_owned = state
        .rules
        .listing_as_owner(&session.caller)
        .flat_map(|top| state.subscriptions.under(top));
    let is_asked_for = |held: &&Arc<Subscription>| {
        Some(held.id) > after
            && under.contains(&held.terms.scope.channel)
            && wanted.is_none_or(|wanted| held.state == wanted)
            && !held.has_ended(now)
    };
    let found = state
        .subscriptions
        .held_by(&party)
        .chain(perhaps_owned)
        .filter(is_asked_for);
    let by_id: BTreeMap<_, _> = found.map(|held| (held.id, held)).collect();
    let seen = by_id.into_values().filter(|held| {
        held.terms.holder.as_ref() == Some(&party)
            || listing::may_list_as_owner(session, &state, under, &held.terms.scope.channel)
    });
    let views = seen.map(|held| subscription_view(&state, held));
    Ok(ListPage::page(views, |view| view.id.to_string()))
}

pub fn get(session: &Session, id: SubscriptionId) -> ControlResult<SubscriptionView> {
    let subscription = find(session, id)?;
    let state = session.services.policy.read();
    Ok(subscription_view(&state, &subscription))
}

pub(crate) fn find(session: &Session, id: SubscriptionId) -> ControlResult<Subscription> {
    if !session.keeps_nameless {
        session.party()?;
    }
    let state = session.services.policy.read();
    let held = state
        .subscriptions
        .get(id)
        .filter(|held| !held.has_ended(Timestamp::now()) && may_see(session, &state, held));
    held.map(|held| (**held).clone())
        .ok_or(ControlError::NotFound("subscription"))
}

pub(crate) fn may_see(session: &Session, state: &PolicyState, subscription: &Subscription) -> bool {
    let terms = &subscription.terms;
    let is_callers = match terms.holder {
        Some(_) => terms.holder == session.caller.party(),
        None => session.keeps_nameless,
    };
    let channel = &terms.scope.channel;
    is_callers
        || state
            .rules
            .decide(&session.caller, Action::Own, channel)
            .allows()
}
