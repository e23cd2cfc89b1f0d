//! Subscribing as a person means it. A program's request is taken literally, and a person's is to hold afterwards.

use super::changing::{resume, revise, unsubscribe};
use super::creating::subscribe;
use super::request::{SubscribeRequest, terms_of};
use crate::control::error::ControlResult;
use crate::control::session::Session;
use crate::control::views::SubscriptionView;
use crate::model::{Channel, Depth, Filter, SubscriptionId};
use crate::policy::{Subscription, SubscriptionState, Terms};

#[derive(Debug)]
pub struct Chosen {
    pub subscription: SubscriptionView,
    /// It has taken the place of a subscription that brought more of the same channel.
    pub has_narrowed: bool,
    /// A subscription to this channel above still brings more to the same endpoint.
    pub exceeded_by: Option<Channel>,
}

/// Subscribes. It resumes a paused subscription, and narrows one that brings more of the same channel.
pub async fn choose(session: &Session, request: SubscribeRequest) -> ControlResult<Chosen> {
    let (replaced, exceeded_by) = wider_than(session, &request)?;
    let mut subscription = match replaced.first() {
        Some(wider) => revise(session, *wider, request).await?,
        None => subscribe(session, request).await?,
    };
    for other in replaced.iter().skip(1) {
        unsubscribe(session, *other).await?;
    }
    if subscription.state == SubscriptionState::Paused {
        subscription = resume(session, subscription.id).await?;
    }
    Ok(Chosen {
        subscription,
        has_narrowed: !replaced.is_empty(),
        exceeded_by,
    })
}

/// Finds the subscriptions to the same channel, and the channel of one above, that bring more than is asked for.
fn wider_than(
    session: &Session,
    request: &SubscribeRequest,
) -> ControlResult<(Vec<SubscriptionId>, Option<Channel>)> {
    let party = session.party()?;
    let state = session.services.policy.read();
    let wanted = terms_of(session, &state, request)?;
    let is_narrow = wanted.filter != Filter::default() || wanted.scope.depth == Depth::Exact;
    let mut replaced = Vec::new();
    let mut exceeded_by = None;
    for held in state.subscriptions.held_by(&party) {
        let channel = &held.terms.scope.channel;
        if !is_narrow || !brings_more(held, &wanted) {
            continue;
        }
        if *channel == wanted.scope.channel {
            replaced.push(held.id);
        } else if held.state == SubscriptionState::Active {
            exceeded_by = Some(channel.clone());
        }
    }
    Ok((replaced, exceeded_by))
}

/// One with a lease belongs to the program that renews it.
fn brings_more(held: &Subscription, wanted: &Terms) -> bool {
    let terms = &held.terms;
    let has_all_channels = terms.scope == wanted.scope
        || (terms.scope.depth == Depth::Tree && terms.scope.covers(&wanted.scope.channel));
    let has_all_events = terms.filter == Filter::default() || terms.filter == wanted.filter;
    let lacks_its_filter = terms.scope.channel == wanted.scope.channel
        && terms.filter == Filter::default()
        && wanted.filter != Filter::default();
    held.id != wanted.id()
        && held.ends.is_none()
        && held.state != SubscriptionState::Denied
        && terms.endpoint == wanted.endpoint
        && terms.audience == wanted.audience
        && (lacks_its_filter || (has_all_channels && has_all_events))
}
