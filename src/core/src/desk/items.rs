//! Reading a channel's items, and taking them back.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Answer, Desk, Objection, carry_out};
use crate::audit::Deed;
use crate::event::Handling;
use crate::gateway::Core;
use crate::items::{Slot, Withdrawal};
use crate::state::Fact;
use crate::store::{Batch, Cursor, Lookup, StoreError};
use crate::{Action, Amendment, Caller, Channel, Content, Depth, Digest, Draft, Event, Leg};

/// About fifty megabytes.
const MAX_WITHDRAWALS: usize = 500_000;

/// The items of one channel that a caller may see, oldest first.
pub struct Items {
    core: Arc<Core>,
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
    pub async fn get(&self, position: usize) -> Answer<Option<Arc<Event>>> {
        let Some((_, cursor)) = self.ids.get(position) else { return Ok(None) };
        Ok(self.core.records.event_at(*cursor).await?.map(|entry| entry.event))
    }
}

impl Desk {
    pub async fn items(&self, channel: &Channel) -> Answer<Items> {
        self.require(Action::Subscribe(Depth::Exact), channel)?;
        let shelf = self.core.shelf(channel).await?;
        let (state, now) = (self.core.state.read(), Timestamp::now());
        let is_shown = |Slot { expires, sealed_at, .. }: &Slot| {
            expires.is_none_or(|expires| expires > now) && state.rules.opens(&self.caller, channel, sealed_at)
        };
        let ids = shelf.slots.iter().filter(|(_, slot)| is_shown(slot)).map(|(id, slot)| (*id, slot.cursor)).collect();
        Ok(Items { core: Arc::clone(&self.core), ids })
    }

    /// For owners, and for those who published the items. It takes all of them or none. The
    /// channel's settings say whether subscribers are told, unless `announced` does.
    pub async fn retract(self, channel: Channel, items: Vec<String>, announced: Option<bool>) -> Answer<()> {
        carry_out(self.core.shared_turn().await?, async move {
            let is_owner = self.may(Action::Own, &channel);
            if !is_owner {
                let authorized = self.core.state.read().authorize(&self.caller, &channel);
                authorized.inspect_err(|_| self.core.note_refusal(&self.caller, Deed::Retract, &channel))?;
            }
            let (party, shelf) = (self.party()?, self.core.shelf(&channel).await?);
            let mut events = Vec::new();
            for item in items {
                let standing = self.core.fetch(shelf.slots.get(&Digest::of(&[item.as_bytes()]))).await?;
                let event = standing.ok_or(Objection::NotFound("item"))?;
                if !is_owner && (event.origin.link.is_some() || event.sender.party().as_ref() != Some(&party)) {
                    return Err(Objection::Denied("only an owner or its publisher retracts an item".into()));
                }
                events.push(event);
            }
            let extent = if is_owner { Withdrawal::of_item } else { Withdrawal::of_own_item };
            self.core.retract(&self.caller, &channel, &events, extent, announced).await
        })
        .await
    }

    pub async fn purge(self, channel: Channel) -> Answer<()> {
        carry_out(self.core.turn_alone().await?, async move {
            self.require(Action::Own, &channel)?;
            let through = self.core.amend(&self.caller, &channel, Amendment::Purge, &[None]).await?;
            Ok(self.core.record(vec![Fact::Withdrawal(Withdrawal { channel, of: None, through })]).await?)
        })
        .await
    }
}

impl Core {
    /// Only what stands is taken back, so a retraction that goes round a ring ends where it began.
    pub(crate) async fn take_back(&self, leg: &Leg, path: &Channel, item: Option<&str>) -> Answer<()> {
        let channel = leg.channel_for(path).map_err(|error| Objection::Invalid(error.to_string()))?;
        let channel = match item {
            Some(item) => self.channel_holding(item, channel).await?,
            None => channel,
        };
        let shelf = self.shelf(&channel).await?;
        let named = item.map(|item| Digest::of(&[item.as_bytes()]));
        let mut events = Vec::new();
        for (_, slot) in shelf.slots.iter().filter(|(id, _)| named.is_none_or(|named| named == **id)) {
            let came_by_it = |event: &Arc<Event>| event.origin.link.as_ref() == Some(&leg.link);
            events.extend(self.fetch(Some(slot)).await?.filter(came_by_it));
            if events.len() == super::PAGE {
                self.retract_for(leg, &channel, &std::mem::take(&mut events)).await?;
            }
        }
        self.retract_for(leg, &channel, &events).await
    }

    /// Keeps what an item limit has pushed off from coming back when there is room again.
    pub(super) async fn pin_floor(&self, channel: &Channel) -> Result<(), StoreError> {
        if self.state.read().rules.item_limit(channel).is_none() {
            return Ok(());
        }
        let through = self.shelf(channel).await?.floor();
        let is_new = through > self.state.read().withdrawals.floor(channel);
        let pin = is_new.then(|| Fact::Withdrawal(Withdrawal { channel: channel.clone(), of: None, through }));
        self.record(pin.into_iter().collect()).await
    }

    /// Appends an amendment for each of `items`, and tells where the last went.
    pub(super) async fn amend(
        &self,
        caller: &Caller,
        channel: &Channel,
        amendment: Amendment,
        items: &[Option<&Event>],
    ) -> Answer<Cursor> {
        let on_channel = self.state.read().rules.handling_on(channel);
        let entry = |item: &Option<&Event>| {
            // An item's id is as private as the item.
            let mut handling = Handling { amendment: Some(amendment), ..on_channel.clone() };
            handling.sealed_at.extend(item.iter().flat_map(|item| &item.handling.sealed_at));
            let content = Content { key: item.map(|item| item.item_id().into()), ..Content::default() };
            let event = self.original(&caller.sender, channel, Draft { content, ..Draft::default() }, handling)?;
            let mut event = Arc::unwrap_or_clone(event);
            event.origin.link.clone_from(&caller.link);
            Ok(Arc::new(event))
        };
        let events = items.iter().map(entry).collect::<Answer<_>>()?;
        let appended = self.store.append(Batch { events, ..Batch::default() })?.await?;
        Ok(appended.receipts.last().map(|receipt| receipt.cursor).unwrap_or_default())
    }

    /// An item may have named a path below `top`, which its retraction does not.
    async fn channel_holding(&self, item: &str, top: Channel) -> Result<Channel, StoreError> {
        let find = |channel: &Channel| self.store.find(Lookup::Key(channel.clone(), item.into()));
        if find(&top).await?.is_none() {
            for newest in self.store.newest_by_channel(top.clone(), None, super::PAGE).await? {
                if let Some(found) = find(&newest.event.channel).await? {
                    return Ok(found.event.channel.clone());
                }
            }
        }
        Ok(top)
    }

    async fn retract_for(&self, leg: &Leg, channel: &Channel, events: &[Arc<Event>]) -> Answer<()> {
        self.retract(&Caller::link(&leg.link), channel, events, Withdrawal::of_own_item, None).await
    }

    async fn retract(
        &self,
        caller: &Caller,
        channel: &Channel,
        events: &[Arc<Event>],
        extent: fn(&Event) -> Digest,
        announced: Option<bool>,
    ) -> Answer<()> {
        if events.is_empty() {
            return Ok(());
        }
        if self.state.read().withdrawals.len() >= MAX_WITHDRAWALS {
            let why = format!(
                "{MAX_WITHDRAWALS} retracted items are within their `retain` time; wait until some have passed it"
            );
            return Err(Objection::TooMany(why));
        }
        self.pin_floor(channel).await?;
        let announced = announced.unwrap_or_else(|| self.state.read().rules.item_rules(channel).announce_retractions);
        let items: Vec<_> = events.iter().map(|event| Some(&**event)).collect();
        let hide = |through: Cursor| {
            let withdrawal =
                |event: &Arc<Event>| Withdrawal { channel: channel.clone(), of: Some(extent(event)), through };
            self.record(events.iter().map(withdrawal).map(Fact::Withdrawal).collect())
        };
        // Also before, since an item that has left the shelf cannot be retracted again after a crash.
        hide(self.head()).await?;
        Ok(hide(self.amend(caller, channel, Amendment::Retraction { announced }, &items).await?).await?)
    }

    /// Without what it says, since a thousand may be held at once.
    async fn fetch(&self, slot: Option<&Slot>) -> Result<Option<Arc<Event>>, StoreError> {
        let Some(slot) = slot else { return Ok(None) };
        let emptied =
            |event: Event| Event { content: Content { key: event.content.key, ..Content::default() }, ..event };
        Ok(self.records.event_at(slot.cursor).await?.map(|entry| emptied(Arc::unwrap_or_clone(entry.event)).into()))
    }
}
