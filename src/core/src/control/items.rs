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

/// About fifty megabytes.
const MAX_WITHDRAWALS: usize = 500_000;

/// The items of one channel that a caller may see, oldest first.
pub struct Items {
    services: Arc<Services>,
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

    /// There is none if it has just passed its `retain` time.
    pub async fn get(&self, position: usize) -> ControlResult<Option<Arc<Event>>> {
        let Some((_, cursor)) = self.ids.get(position) else {
            return Ok(None);
        };
        Ok(self
            .services
            .log
            .records
            .event_at(*cursor)
            .await?
            .map(|entry| entry.event))
    }
}

pub async fn list(session: &Session, channel: &Channel) -> ControlResult<Items> {
    session.require(Action::Subscribe(Depth::Exact), channel)?;
    let item_list = session.services.items.item_list(channel).await?;
    let state = session.services.policy.read();
    let now = Timestamp::now();
    let is_shown = |ItemRef {
                        expires,
                        secure_depths,
                        ..
                    }: &ItemRef| {
        expires.is_none_or(|expires| expires > now)
            && state.rules.opens(&session.caller, channel, secure_depths)
    };
    let ids = item_list
        .items
        .iter()
        .filter(|(_, item_ref)| is_shown(item_ref))
        .map(|(id, item_ref)| (*id, item_ref.cursor))
        .collect();
    Ok(Items {
        services: Arc::clone(&session.services),
        ids,
    })
}

/// For owners, and for those who published the items. It takes all of them or none. The
/// channel's settings say whether subscribers are told, unless `announced` does.
pub async fn retract(
    session: &Session,
    channel: Channel,
    items: Vec<String>,
    announced: Option<bool>,
) -> ControlResult<()> {
    session
        .change_own(async move |session| {
            let is_owner = session.may(Action::Own, &channel);
            if !is_owner {
                let authorized = session
                    .services
                    .policy
                    .read()
                    .authorize(&session.caller, &channel);
                authorized.inspect_err(|_| {
                    session.services.audit.note_refusal(
                        &session.caller,
                        AuditAction::Retract,
                        &channel,
                    )
                })?;
            }
            let party = session.party()?;
            let item_list = session.services.items.item_list(&channel).await?;
            let mut events = Vec::new();
            for item in items {
                let state = fetch(
                    &session.services,
                    item_list.items.get(&Digest::of(&[item.as_bytes()])),
                )
                .await?;
                let event = state.ok_or(ControlError::NotFound("item"))?;
                if !is_owner
                    && (event.origin.link.is_some()
                        || event.sender.party().as_ref() != Some(&party))
                {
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
                &session.services,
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
            session.require(Action::Own, &channel)?;
            let through = amend(
                &session.services,
                &session.caller,
                &channel,
                Amendment::Purge,
                &[None],
            )
            .await?;
            Ok(session
                .services
                .policy
                .record(vec![PolicyRecord::Withdrawal(Withdrawal {
                    channel,
                    of: None,
                    through,
                })])
                .await?)
        })
        .await
}

/// Only what stands is taken back, so a retraction that goes round a ring ends where it began.
pub(crate) async fn take_back(
    services: &Services,
    leg: &Leg,
    path: &Channel,
    item: Option<&str>,
) -> ControlResult<()> {
    let channel = leg
        .channel_for(path)
        .map_err(|error| ControlError::Invalid(error.to_string()))?;
    let channel = match item {
        Some(item) => channel_holding(services, item, channel).await?,
        None => channel,
    };
    let item_list = services.items.item_list(&channel).await?;
    let named = item.map(|item| Digest::of(&[item.as_bytes()]));
    let mut events = Vec::new();
    for (_, item_ref) in item_list
        .items
        .iter()
        .filter(|(id, _)| named.is_none_or(|named| named == **id))
    {
        let came_by_it = |event: &Arc<Event>| event.origin.link.as_ref() == Some(&leg.link);
        events.extend(fetch(services, Some(item_ref)).await?.filter(came_by_it));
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
    let is_new = through > services.policy.read().withdrawals.floor(channel);
    let pin = is_new.then(|| {
        PolicyRecord::Withdrawal(Withdrawal {
            channel: channel.clone(),
            of: None,
            through,
        })
    });
    services.policy.record(pin.into_iter().collect()).await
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
    let events = items.iter().map(entry).collect();
    let appended = services
        .log
        .store
        .append(Batch {
            events,
            ..Batch::default()
        })?
        .await?;
    Ok(appended
        .receipts
        .last()
        .map(|receipt| receipt.cursor)
        .unwrap_or_default())
}

/// An item may have named a path below `top`, which its retraction does not.
async fn channel_holding(
    services: &Services,
    item: &str,
    top: Channel,
) -> Result<Channel, StoreError> {
    let find = |channel: &Channel| {
        services
            .log
            .store
            .find(Lookup::Key(channel.clone(), item.into()))
    };
    if find(&top).await?.is_none() {
        for newest in services
            .log
            .store
            .newest_by_channel(top.clone(), None, PAGE)
            .await?
        {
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
    retract_events(
        services,
        &Caller::link(&leg.link),
        channel,
        events,
        Withdrawal::of_own_item,
        None,
    )
    .await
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
        services
            .policy
            .read()
            .rules
            .item_rules(channel)
            .announce_retractions
    });
    let items: Vec<_> = events.iter().map(|event| Some(&**event)).collect();
    let hide = |through: Cursor| {
        let withdrawal = |event: &Arc<Event>| Withdrawal {
            channel: channel.clone(),
            of: Some(extent(event)),
            through,
        };
        services.policy.record(
            events
                .iter()
                .map(withdrawal)
                .map(PolicyRecord::Withdrawal)
                .collect(),
        )
    };
    // Also before, since an item that has left the item list cannot be retracted again after a
    // crash.
    hide(services.log.head()).await?;
    Ok(hide(
        amend(
            services,
            caller,
            channel,
            Amendment::Retraction { announced },
            &items,
        )
        .await?,
    )
    .await?)
}

/// Without what it says, since a thousand may be held at once.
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
    Ok(services
        .log
        .records
        .event_at(item_ref.cursor)
        .await?
        .map(|entry| emptied(Arc::unwrap_or_clone(entry.event)).into()))
}
