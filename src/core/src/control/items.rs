//! Reading a channel's items, and taking them back.

use std::sync::Arc;

use jiff::Timestamp;

use super::error::{ControlError, ControlResult};
use super::paging::PAGE;
use super::services::Services;
use super::session::Session;
use crate::log::ItemRef;
use crate::log::store::{Batch, Lookup, StoreError};
use crate::model::{
    Amendment, AuditAction, Channel, Content, Cursor, Depth, Digest, Event, EventKind, Leg,
};
use crate::policy::{Action, Caller, PolicyRecord, Withdrawal};

/// This many withdrawals take about fifty megabytes.
const MAX_WITHDRAWALS: usize = 500_000;

/// The items of one channel that a caller may see, oldest first.
pub struct Items {
    session: Session,
    ids: Vec<(Digest, Cursor)>,
}

impl Items {
    pub fn count(&self) -> usize {
        self.ids.len()
    }

    pub fn position(&self, item: &str) -> Option<usize> {
        let wanted = Digest::of(&[item.as_bytes()]);
        self.ids.iter().position(|(id, _)| *id == wanted)
    }

    /// Gives an item's event, or `None` if it has just passed its `retain` time.
    pub async fn get(&self, position: usize) -> ControlResult<Option<Arc<Event>>> {
        let Some((_, cursor)) = self.ids.get(position) else {
            return Ok(None);
        };
        let Some(entry) = self.session.services.log.records.event_at(*cursor).await? else {
            return Ok(None);
        };
        Ok(Some(self.session.with_files(entry).await?.event))
    }
}

pub async fn list(session: &Session, channel: &Channel) -> ControlResult<Items> {
    let services = &session.services;
    session.require(Action::Subscribe(Depth::Exact), channel)?;
    let item_list = services.items.item_list(channel).await?;
    let state = services.policy.read();
    let now = Timestamp::now();
    let is_shown = |item: &ItemRef| {
        item.expires.is_none_or(|expires| expires > now)
            && state.erasures.get(item.message).is_none()
            && state
                .rules
                .opens(&session.caller, channel, &item.secure_depths)
    };
    let mut ids = Vec::new();
    for (id, item) in &item_list.items {
        if is_shown(item) {
            ids.push((*id, item.cursor));
        }
    }
    Ok(Items {
        session: session.clone(),
        ids,
    })
}

/// Retracts items, for an owner or for the one who published them. It takes all of them or none.
/// The channel's settings say whether subscribers are told, unless `announced` does.
pub async fn retract(
    session: &Session,
    channel: Channel,
    items: Vec<String>,
    announced: Option<bool>,
) -> ControlResult<()> {
    session
        .change_own(async move |session| {
            let services = &session.services;
            let is_owner = session.may(Action::Own, &channel);
            if !is_owner {
                let authorized = services.policy.read().authorize(&session.caller, &channel);
                if let Err(refusal) = authorized {
                    let audit = &services.audit;
                    audit.note_refusal(&session.caller, AuditAction::Retract, &channel);
                    return Err(refusal.into());
                }
            }
            let party = session.party()?;
            let item_list = services.items.item_list(&channel).await?;
            let mut events = Vec::new();
            for item in items {
                let id = Digest::of(&[item.as_bytes()]);
                let found = fetch(services, item_list.items.get(&id)).await?;
                let event = found.ok_or(ControlError::NotFound("item"))?;
                let is_publisher =
                    event.origin.link.is_none() && event.sender.party().as_ref() == Some(&party);
                if !is_owner && !is_publisher {
                    return Err(ControlError::Denied(
                        "only an owner or its publisher retracts an item".into(),
                    ));
                }
                events.push(event);
            }
            let extent = if is_owner {
                Withdrawal::of_item
            } else {
                Withdrawal::of_own_item
            };
            retract_events(
                services,
                &session.caller,
                &channel,
                &events,
                extent,
                announced,
            )
            .await
        })
        .await
}

pub async fn purge(session: &Session, channel: Channel) -> ControlResult<()> {
    session
        .change_alone(async move |session| {
            let services = &session.services;
            session.require(Action::Own, &channel)?;
            let caller = &session.caller;
            let through = amend(services, caller, &channel, Amendment::Purge, &[None]).await?;
            let record = PolicyRecord::Withdrawal(Withdrawal {
                channel,
                of: None,
                through,
            });
            services.policy.record(vec![record]).await?;
            Ok(())
        })
        .await
}

/// Retracts one item that came in by a leg, or all that did. Only what stands is taken back, so a
/// retraction that goes round a ring ends where it began.
pub(crate) async fn take_back(
    services: &Services,
    leg: &Leg,
    path: &Channel,
    item: Option<&str>,
) -> ControlResult<()> {
    let channel = leg.channel_for(path).map_err(ControlError::invalid)?;
    let channel = match item {
        Some(item) => channel_holding(services, item, channel).await?,
        None => channel,
    };
    let item_list = services.items.item_list(&channel).await?;
    let named = item.map(|item| Digest::of(&[item.as_bytes()]));
    let mut events = Vec::new();
    for (id, item_ref) in &item_list.items {
        if named.is_some_and(|named| named != *id) {
            continue;
        }
        if let Some(event) = fetch(services, Some(item_ref)).await?
            && event.origin.link.as_ref() == Some(&leg.link)
        {
            events.push(event);
        }
        if events.len() == PAGE {
            retract_for(services, leg, &channel, &std::mem::take(&mut events)).await?;
        }
    }
    retract_for(services, leg, &channel, &events).await
}

/// Keeps what an item limit has pushed off from coming back when there is room again.
pub(crate) async fn pin_floor(services: &Services, channel: &Channel) -> Result<(), StoreError> {
    if services.policy.read().rules.item_limit(channel).is_none() {
        return Ok(());
    }
    let through = services.items.item_list(channel).await?.floor();
    let floor = services.policy.read().withdrawals.floor(channel);
    if through <= floor {
        return Ok(());
    }
    let record = PolicyRecord::Withdrawal(Withdrawal {
        channel: channel.clone(),
        of: None,
        through,
    });
    services.policy.record(vec![record]).await
}

/// Appends an amendment for each of `items`, and tells where the last went.
pub(crate) async fn amend(
    services: &Services,
    caller: &Caller,
    channel: &Channel,
    amendment: Amendment,
    items: &[Option<&Event>],
) -> ControlResult<Cursor> {
    let on_channel = services.policy.read().rules.metadata_on(channel);
    let entry = |item: &Option<&Event>| {
        let content = Content {
            key: item.map(|item| item.item_id().into()),
            ..Content::default()
        };
        let kind = EventKind::Amendment(amendment);
        let mut event = services
            .log
            .own_event(kind, &caller.sender, channel.clone(), content);
        event.metadata = on_channel.clone();
        if let Some(item) = item {
            // An item's id is as private as the item.
            event
                .metadata
                .secure_depths
                .extend(&item.metadata.secure_depths);
        }
        event.origin.link.clone_from(&caller.link);
        Arc::new(event)
    };
    let batch = Batch {
        events: items.iter().map(entry).collect(),
        ..Batch::default()
    };
    let appended = services.log.store.append(batch)?.await?;
    let last = appended.receipts.last();
    Ok(last.map(|receipt| receipt.cursor).unwrap_or_default())
}

/// Finds the channel that holds an item. An item may have named a path below `top`, which its
/// retraction does not.
async fn channel_holding(
    services: &Services,
    item: &str,
    top: Channel,
) -> Result<Channel, StoreError> {
    let store = &services.log.store;
    let find = |channel: &Channel| store.find(Lookup::Key(channel.clone(), item.into()));
    if find(&top).await?.is_none() {
        for newest in store.newest_by_channel(top.clone(), None, PAGE).await? {
            if let Some(found) = find(&newest.event.channel).await? {
                return Ok(found.event.channel.clone());
            }
        }
    }
    Ok(top)
}

async fn retract_for(
    services: &Services,
    leg: &Leg,
    channel: &Channel,
    events: &[Arc<Event>],
) -> ControlResult<()> {
    let caller = Caller::link(&leg.link);
    let extent = Withdrawal::of_own_item;
    retract_events(services, &caller, channel, events, extent, None).await
}

async fn retract_events(
    services: &Services,
    caller: &Caller,
    channel: &Channel,
    events: &[Arc<Event>],
    extent: fn(&Event) -> Digest,
    announced: Option<bool>,
) -> ControlResult<()> {
    if events.is_empty() {
        return Ok(());
    }
    if services.policy.read().withdrawals.len() >= MAX_WITHDRAWALS {
        let why = format!(
            "{MAX_WITHDRAWALS} retracted items are within their `retain` time; wait until some have passed it"
        );
        return Err(ControlError::TooMany(why));
    }
    pin_floor(services, channel).await?;
    let announced = announced.unwrap_or_else(|| {
        let state = services.policy.read();
        state.rules.item_rules(channel).announce_retractions
    });
    let items: Vec<_> = events.iter().map(|event| Some(&**event)).collect();
    let hide = |through: Cursor| {
        let withdrawal = |event: &Arc<Event>| Withdrawal {
            channel: channel.clone(),
            of: Some(extent(event)),
            through,
        };
        let withdrawals = events.iter().map(withdrawal);
        let records = withdrawals.map(PolicyRecord::Withdrawal).collect();
        services.policy.record(records)
    };
    // The items are also hidden before the amendment is written, since one that has left the item
    // list cannot be retracted again after a crash.
    hide(services.log.head()).await?;
    let retraction = Amendment::Retraction { announced };
    let through = amend(services, caller, channel, retraction, &items).await?;
    hide(through).await?;
    Ok(())
}

/// Fetches an item's event without its content, since a thousand may be held at once.
async fn fetch(
    services: &Services,
    item_ref: Option<&ItemRef>,
) -> Result<Option<Arc<Event>>, StoreError> {
    let Some(item_ref) = item_ref else {
        return Ok(None);
    };
    let emptied = |event: Event| Event {
        content: Content {
            key: event.content.key,
            ..Content::default()
        },
        ..event
    };
    let entry = services.log.records.event_at(item_ref.cursor).await?;
    Ok(entry.map(|entry| emptied(Arc::unwrap_or_clone(entry.event)).into()))
}
