//! News that waits for its reader: when an endpoint takes none, and reading what was kept.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::error::{ControlError, ControlResult};
use super::messages;
use super::session::Session;
use crate::delivery::{Destination, ended_terms_of};
use crate::log::stored::tables::{OMISSIONS, UNREAD};
use crate::log::stored::{Consumer, EndedTerms, Omissions, UnreadSpans};
use crate::log::{Message, SCAN_PAGE};
use crate::model::{Address, Channel, Cursor, Entry, Event, Scope, Target};
use crate::policy::{
    Abilities, Availability, Endpoint, PolicyRecord, Subscription, SubscriptionState, Support,
};

/// What is unread is shown apart from the messages that it refers to, so its text says how it relates to them.
const SHOWN_APART: Abilities = Abilities {
    replies: Support::Fallback,
    corrections: Support::Fallback,
    has_subjects: true,
    ..Abilities::CHAT
};

/// A filter may have left out any number of events between two unread ones, and a count reads no more pages than this.
const PAGES_COUNTED: usize = 2;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Count {
    pub at_least: usize,
    pub may_be_more: bool,
}

/// The oldest of what is unread.
#[derive(Debug)]
pub struct Unread<T = Arc<Event>> {
    /// Each message is as it now stands.
    pub events: Vec<T>,
    pub has_more: bool,
    /// The cursor to give to [`mark_read`] once these have been shown.
    pub through: Cursor,
}

pub async fn take_news_while(
    session: &Session,
    endpoint: Address,
    states: BTreeSet<Availability>,
) -> ControlResult<()> {
    session
        .change_alone(async move |session| {
            require_holder_of(&session, &endpoint)?;
            if !is_known(&session) {
                return Err(ControlError::Denied("subscribe to something first".into()));
            }
            let chosen = Endpoint {
                news_while: Some(states),
                ..session.services.notifier.endpoint_at(&endpoint)
            };
            let record = PolicyRecord::Endpoint(chosen);
            session.services.policy.record(vec![record]).await?;
            Ok(())
        })
        .await
}

/// Whether the caller is a principal or a subscriber, and so worth remembering things for.
pub fn is_known(session: &Session) -> bool {
    let subscribes = |party| {
        let state = session.services.policy.read();
        state.subscriptions.count_held_by(&party) > 0
    };
    session.caller.principal().is_some() || session.caller.party().is_some_and(subscribes)
}

/// Lists up to `limit` events after `shown` that were kept for an endpoint, and that it may still
/// have.
pub async fn list(
    session: &Session,
    endpoint: &Address,
    shown: Cursor,
    limit: usize,
) -> ControlResult<Unread> {
    let found = find(session, endpoint, shown, limit, usize::MAX).await?;
    let mut events = Vec::new();
    for entry in &found.events {
        let mut rendition = messages::render(session, entry, SHOWN_APART).await?;
        rendition.leave_out_known_files();
        events.push(rendition.event);
    }
    Ok(Unread {
        events,
        has_more: found.has_more,
        through: found.through,
    })
}

/// Counts what is unread at all the caller's addresses, up to `limit` and with little work.
pub async fn count(session: &Session, limit: usize) -> ControlResult<Count> {
    let mut count = Count::default();
    for address in &session.caller.addresses {
        let room = limit - count.at_least;
        let found = find(session, address, Cursor::START, room, PAGES_COUNTED).await?;
        count.at_least += found.events.len();
        count.may_be_more |= found.has_more;
    }
    Ok(count)
}

/// It also stops after so many full pages of the log.
async fn find(
    session: &Session,
    endpoint: &Address,
    shown: Cursor,
    limit: usize,
    mut pages: usize,
) -> ControlResult<Unread<Entry>> {
    let services = &session.services;
    require_holder_of(session, endpoint)?;
    let mut unread = Unread {
        events: Vec::new(),
        has_more: false,
        through: shown,
    };
    let Some(destination) = services.delivery.destinations.at(endpoint) else {
        return Ok(unread);
    };
    let key = UNREAD.key(&destination.target);
    let stored = services.log.records.get(&key).await?;
    let mut spans: UnreadSpans = stored.unwrap_or_default();
    spans.mark_read(shown);
    if spans.stretches.is_empty() {
        return Ok(unread);
    }
    let periods = periods_of(session, endpoint).await?;
    let scopes: Arc<[Scope]> = periods
        .iter()
        .map(|(held, _)| held.terms.scope.clone())
        .collect();
    let omissions = services
        .log
        .records
        .get(&OMISSIONS.key(&destination.target))
        .await?;
    let omissions = omissions.unwrap_or_default();
    let was_due = |entry: &Entry| is_news(session, &destination, &periods, entry);
    for (after, through) in spans.stretches.iter().copied() {
        let mut scan = services.log.scan(Arc::clone(&scopes), after, through);
        while let Some(page) = scan.next_page().await? {
            for entry in &page {
                if !spans.is_unread(entry) || !was_due(entry) {
                    continue;
                }
                if entry.event.replaces().is_some() {
                    let message = Message::load(&services.log, entry.event.id).await?;
                    let is_needed = message.is_some_and(|message| {
                        was_due(&message.first)
                            && corrects_what_was_read(entry, &message, &spans, &omissions)
                    });
                    if !is_needed {
                        continue;
                    }
                }
                if unread.events.len() == limit {
                    return Ok(Unread {
                        has_more: true,
                        through: entry.cursor.just_before(),
                        ..unread
                    });
                }
                unread.events.push(entry.clone());
            }
            pages -= usize::from(page.len() == SCAN_PAGE);
            if pages == 0 {
                return Ok(Unread {
                    has_more: true,
                    through: scan.position(),
                    ..unread
                });
            }
        }
        unread.through = through;
    }
    Ok(unread)
}

pub async fn mark_read(
    session: &Session,
    endpoint: &Address,
    through: Cursor,
) -> ControlResult<()> {
    require_holder_of(session, endpoint)?;
    let target = Target::Endpoint(endpoint.clone());
    let mark = |spans: &mut UnreadSpans| spans.mark_read(through);
    session.services.log.update_unread(&target, mark).await?;
    Ok(())
}

pub async fn mark_channel_read(
    session: &Session,
    endpoint: &Address,
    channel: &Channel,
    through: Cursor,
) -> ControlResult<()> {
    require_holder_of(session, endpoint)?;
    let target = Target::Endpoint(endpoint.clone());
    let through = through.min(session.services.log.head());
    let mark = |spans: &mut UnreadSpans| spans.mark_channel_read(channel, through);
    session.services.log.update_unread(&target, mark).await?;
    // All before the first unread event is marked too, so that it is not looked through again.
    let unread = find(session, endpoint, Cursor::START, 0, usize::MAX).await?;
    mark_read(session, endpoint, unread.through).await
}

/// The terms under which an endpoint's present subscriptions have been active, each with the cursor
/// at its end.
async fn periods_of(
    session: &Session,
    endpoint: &Address,
) -> ControlResult<Vec<(Arc<Subscription>, Cursor)>> {
    let present: Vec<Arc<Subscription>> = {
        let state = session.services.policy.read();
        state
            .subscriptions
            .delivered_to(endpoint)
            .cloned()
            .collect()
    };
    let target = Target::Endpoint(endpoint.clone());
    let mut periods = Vec::new();
    for held in present {
        if !matches!(
            held.state,
            SubscriptionState::Active | SubscriptionState::Paused
        ) {
            continue;
        }
        let channel = &held.terms.scope.channel;
        let ended = ended_terms_of(&session.services.log.records, &target, channel).await?;
        for ended in ended.into_iter().chain(EndedTerms::of_format_1(&held)) {
            if let Consumer::Subscription(earlier) = ended.consumer {
                let earlier = Subscription {
                    state: SubscriptionState::Active,
                    ends: held.ends,
                    ..(*earlier).clone()
                };
                periods.push((Arc::new(earlier), ended.reached));
            }
        }
        if held.state == SubscriptionState::Active {
            periods.push((held, Cursor::END));
        }
    }
    Ok(periods)
}

fn is_news(
    session: &Session,
    destination: &Destination,
    periods: &[(Arc<Subscription>, Cursor)],
    entry: &Entry,
) -> bool {
    let state = session.services.policy.read();
    let event = &entry.event;
    let was_due = |(held, through): &(Arc<Subscription>, Cursor)| {
        entry.cursor <= *through
            && held.is_for(event)
            && state.fits_subscription(held, entry).is_ok()
    };
    event.is_broadcast()
        && state.can_carry(&destination.target, event)
        && !state.has_skipped(&destination.target, entry)
        && periods.iter().any(was_due)
        && state.may_read(&session.caller, entry)
}

/// Whether a correction is the newest of a message that its reader has had with an older text. Delivery omits the
/// corrections of a message that is still unread, since that is then shown with their text.
fn corrects_what_was_read(
    correction: &Entry,
    message: &Message,
    spans: &UnreadSpans,
    omissions: &Omissions,
) -> bool {
    let omission = omissions.cause_for(message.channel(), correction.cursor);
    correction.cursor == message.newest.cursor
        && !spans.is_unread(&message.first)
        && omission.is_none()
}

fn require_holder_of(session: &Session, endpoint: &Address) -> ControlResult<()> {
    if session.caller.addresses.contains(endpoint) {
        Ok(())
    } else {
        Err(ControlError::NotFound("address of yours"))
    }
}
