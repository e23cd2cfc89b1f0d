//! News that waits for its reader: when an endpoint takes none, and reading what was kept.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Answer, Desk, Objection, Office, PAGE, carry_out};
use crate::delivery::history::{EndedTerms, Taker};
use crate::delivery::{Destination, Spans};
use crate::state::{Endpoint, Fact, State};
use crate::store::{Cursor, Entry};
use crate::subscription::Subscription;
use crate::{Address, Channel, Event, Scope, Standing, Target};

/// How ready somebody is for news.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Availability {
    Chatty,
    Online,
    Away,
    LongAway,
    Busy,
    Offline,
}

impl Availability {
    const TAKE_NEWS_BY_DEFAULT: [Self; 4] = [Self::Chatty, Self::Online, Self::Away, Self::LongAway];
}

/// The oldest of what is unread.
#[derive(Debug)]
pub struct Unread {
    pub events: Vec<Arc<Event>>,
    pub has_more: bool,
    /// For [`Desk::mark_read`].
    pub through: Cursor,
}

impl State {
    pub(super) fn news_while(&self, endpoint: &Address) -> BTreeSet<Availability> {
        let chosen = self.endpoint(endpoint).and_then(|endpoint| endpoint.news_while.clone());
        chosen.unwrap_or_else(|| Availability::TAKE_NEWS_BY_DEFAULT.into())
    }
}

impl Office {
    /// The states in which an endpoint takes news.
    pub fn news_while(&self, endpoint: &Address) -> BTreeSet<Availability> {
        self.core.state.read().news_while(endpoint)
    }

    /// Whether to send an event now, or to report it as [`crate::Outcome::Unread`]. Personal ones never wait.
    pub fn is_welcome(&self, event: &Event, endpoint: &Address, reader: Availability) -> bool {
        !event.is_broadcast() || self.news_while(endpoint).contains(&reader)
    }
}

impl Desk {
    pub async fn take_news_while(self, endpoint: Address, states: BTreeSet<Availability>) -> Answer<()> {
        carry_out(self.core.turn_alone().await?, async move {
            self.require_holder_of(&endpoint)?;
            if !self.is_known() {
                return Err(Objection::Denied("subscribe to something first".into()));
            }
            let chosen = Endpoint { news_while: Some(states), ..self.core.endpoint_at(&endpoint) };
            Ok(self.core.record(vec![Fact::Endpoint(chosen)]).await?)
        })
        .await
    }

    /// Whether the caller is a principal or a subscriber, and so worth remembering things for.
    pub fn is_known(&self) -> bool {
        let subscribes = |party| self.core.state.read().subscriptions.count_held_by(&party) > 0;
        self.caller.principal().is_some() || self.caller.party().is_some_and(subscribes)
    }

    /// Up to `limit` events after `shown` that were kept for an endpoint, and that it may still have.
    pub async fn unread(&self, endpoint: &Address, shown: Cursor, limit: usize) -> Answer<Unread> {
        self.require_holder_of(endpoint)?;
        let mut unread = Unread { events: Vec::new(), has_more: false, through: shown };
        let Some(destination) = self.core.state.read().destination_at(endpoint).cloned() else { return Ok(unread) };
        let mut spans: Spans = self.core.records.get(&Spans::key(&destination.target)).await?.unwrap_or_default();
        spans.mark_read(shown);
        if spans.stretches.is_empty() {
            return Ok(unread);
        }
        let periods = self.periods_of(endpoint).await?;
        let scopes: Arc<[Scope]> = periods.iter().map(|(held, _)| held.terms.scope.clone()).collect();
        for (mut after, through) in spans.stretches.iter().copied() {
            while after < through {
                let page = self.core.store.read(Arc::clone(&scopes), after, PAGE).await?;
                for entry in page.entries.iter().filter(|it| {
                    it.cursor <= through && spans.is_unread(it) && self.is_news(&destination, &periods, it)
                }) {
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

    pub async fn mark_read(&self, endpoint: &Address, through: Cursor) -> Answer<()> {
        self.require_holder_of(endpoint)?;
        let key = Spans::key(&Target::Endpoint(endpoint.clone()));
        Ok(self.core.records.update(&key, |spans: &mut Spans| spans.mark_read(through)).await?)
    }

    pub async fn mark_channel_read(&self, endpoint: &Address, channel: &Channel, through: Cursor) -> Answer<()> {
        self.require_holder_of(endpoint)?;
        let (key, through) = (Spans::key(&Target::Endpoint(endpoint.clone())), through.min(self.core.head()));
        self.core.records.update(&key, |spans: &mut Spans| spans.mark_channel_read(channel, through)).await?;
        // So that what has been read is not looked through again.
        self.mark_read(endpoint, self.unread(endpoint, Cursor::START, 0).await?.through).await
    }

    /// The terms under which an endpoint's present subscriptions have been active, each with the cursor at its end.
    async fn periods_of(&self, endpoint: &Address) -> Answer<Vec<(Arc<Subscription>, Cursor)>> {
        let present: Vec<Arc<Subscription>> =
            self.core.state.read().subscriptions.delivered_to(endpoint).cloned().collect();
        let target = Target::Endpoint(endpoint.clone());
        let mut periods = Vec::new();
        for held in present.into_iter().filter(|held| matches!(held.standing, Standing::Active | Standing::Paused)) {
            let ended = EndedTerms::of(&self.core.records, &target, &held.terms.scope.channel).await?;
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

    fn is_news(&self, destination: &Destination, periods: &[(Arc<Subscription>, Cursor)], entry: &Entry) -> bool {
        let (state, event) = (self.core.state.read(), &entry.event);
        let was_due = |(held, through): &(Arc<Subscription>, Cursor)| {
            entry.cursor <= *through && held.is_for(event) && state.fits_subscription(held, entry).is_ok()
        };
        event.is_broadcast()
            && (event.amendment().is_none() || destination.adapter.amends)
            && !state.has_skipped(destination, entry)
            && periods.iter().any(was_due)
            && state.may_read(&self.caller, entry)
    }

    fn require_holder_of(&self, endpoint: &Address) -> Answer<()> {
        if self.caller.addresses.contains(endpoint) { Ok(()) } else { Err(Objection::NotFound("address of yours")) }
    }
}
