//! News that waits for its reader: when an endpoint takes none, and reading what was kept.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::error::{ControlResult, Objection};
use super::paging::PAGE;
use super::session::Desk;
use crate::delivery::{Destination, EndedTerms, Spans, Taker};
use crate::model::{Address, Channel, Cursor, Entry, Event, Scope, Target};
use crate::policy::{Availability, Endpoint, Fact, Standing, Subscription};

/// The oldest of what is unread.
#[derive(Debug)]
pub struct Unread {
    pub events: Vec<Arc<Event>>,
    pub has_more: bool,
    /// For [`Desk::mark_read`].
    pub through: Cursor,
}

pub async fn take_news_while(desk: &Desk, endpoint: Address, states: BTreeSet<Availability>) -> ControlResult<()> {
    desk.change_alone(async move |desk| {
        require_holder_of(&desk, &endpoint)?;
        if !is_known(&desk) {
            return Err(Objection::Denied("subscribe to something first".into()));
        }
        let chosen = Endpoint { news_while: Some(states), ..desk.services.notifier.endpoint_at(&endpoint) };
        Ok(desk.services.policy.record(vec![Fact::Endpoint(chosen)]).await?)
    })
    .await
}

/// Whether the caller is a principal or a subscriber, and so worth remembering things for.
pub fn is_known(desk: &Desk) -> bool {
    let subscribes = |party| desk.services.policy.read().subscriptions.count_held_by(&party) > 0;
    desk.caller.principal().is_some() || desk.caller.party().is_some_and(subscribes)
}

/// Up to `limit` events after `shown` that were kept for an endpoint, and that it may still have.
pub async fn list(desk: &Desk, endpoint: &Address, shown: Cursor, limit: usize) -> ControlResult<Unread> {
    require_holder_of(desk, endpoint)?;
    let mut unread = Unread { events: Vec::new(), has_more: false, through: shown };
    let Some(destination) = desk.services.delivery.destinations.at(endpoint) else { return Ok(unread) };
    let mut spans: Spans = desk.services.log.records.get(&Spans::key(&destination.target)).await?.unwrap_or_default();
    spans.mark_read(shown);
    if spans.stretches.is_empty() {
        return Ok(unread);
    }
    let periods = periods_of(desk, endpoint).await?;
    let scopes: Arc<[Scope]> = periods.iter().map(|(held, _)| held.terms.scope.clone()).collect();
    for (mut after, through) in spans.stretches.iter().copied() {
        while after < through {
            let page = desk.services.log.store.read(Arc::clone(&scopes), after, PAGE).await?;
            for entry in page
                .entries
                .iter()
                .filter(|it| it.cursor <= through && spans.is_unread(it) && is_news(desk, &destination, &periods, it))
            {
                if unread.events.len() == limit {
                    return Ok(Unread { has_more: true, through: entry.cursor.just_before(), ..unread });
                }
                unread.events.push(Arc::clone(&entry.event));
            }
            after = page.next;
        }
        unread.through = through;
    }
    Ok(unread)
}

pub async fn mark_read(desk: &Desk, endpoint: &Address, through: Cursor) -> ControlResult<()> {
    require_holder_of(desk, endpoint)?;
    let key = Spans::key(&Target::Endpoint(endpoint.clone()));
    Ok(desk.services.log.records.update(&key, |spans: &mut Spans| spans.mark_read(through)).await?)
}

pub async fn mark_channel_read(
    desk: &Desk,
    endpoint: &Address,
    channel: &Channel,
    through: Cursor,
) -> ControlResult<()> {
    require_holder_of(desk, endpoint)?;
    let (key, through) = (Spans::key(&Target::Endpoint(endpoint.clone())), through.min(desk.services.log.head()));
    desk.services.log.records.update(&key, |spans: &mut Spans| spans.mark_channel_read(channel, through)).await?;
    // So that what has been read is not looked through again.
    mark_read(desk, endpoint, list(desk, endpoint, Cursor::START, 0).await?.through).await
}

/// The terms under which an endpoint's present subscriptions have been active, each with the cursor at its end.
async fn periods_of(desk: &Desk, endpoint: &Address) -> ControlResult<Vec<(Arc<Subscription>, Cursor)>> {
    let present: Vec<Arc<Subscription>> =
        desk.services.policy.read().subscriptions.delivered_to(endpoint).cloned().collect();
    let target = Target::Endpoint(endpoint.clone());
    let mut periods = Vec::new();
    for held in present.into_iter().filter(|held| matches!(held.standing, Standing::Active | Standing::Paused)) {
        let ended = EndedTerms::of(&desk.services.log.records, &target, &held.terms.scope.channel).await?;
        for ended in ended.into_iter().chain(EndedTerms::of_format_1(&held)) {
            if let Taker::Subscription(earlier) = ended.taker {
                let earlier = Subscription { standing: Standing::Active, ends: held.ends, ..(*earlier).clone() };
                periods.push((Arc::new(earlier), ended.reached));
            }
        }
        if held.standing == Standing::Active {
            periods.push((held, Cursor::END));
        }
    }
    Ok(periods)
}

fn is_news(desk: &Desk, destination: &Destination, periods: &[(Arc<Subscription>, Cursor)], entry: &Entry) -> bool {
    let (state, event) = (desk.services.policy.read(), &entry.event);
    let was_due = |(held, through): &(Arc<Subscription>, Cursor)| {
        entry.cursor <= *through && held.is_for(event) && state.fits_subscription(held, entry).is_ok()
    };
    event.is_broadcast()
        && state.can_carry(&destination.target, event)
        && !state.has_skipped(&destination.target, entry)
        && periods.iter().any(was_due)
        && state.may_read(&desk.caller, entry)
}

fn require_holder_of(desk: &Desk, endpoint: &Address) -> ControlResult<()> {
    if desk.caller.addresses.contains(endpoint) { Ok(()) } else { Err(Objection::NotFound("address of yours")) }
}
