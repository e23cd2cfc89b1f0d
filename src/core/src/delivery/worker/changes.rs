//! Whether a change goes to a destination. It does only if its message went there.

use std::sync::Arc;

use super::DeliveryWorker;
use crate::delivery::DeadLetters;
use crate::delivery::conversation_cache::Conversation;
use crate::delivery::history::ended_terms_of;
use crate::log::Message;
use crate::log::store::StoreError;
use crate::log::stored::tables::UNREAD;
use crate::log::stored::{Cause, Consumer, DeadLetter, LinkTerms, PassReason};
use crate::model::{Entry, Envelope, Filter, MessageChange, Target};
use crate::policy::{Abilities, Due, SubscriptionState};

impl DeliveryWorker {
    pub(super) async fn reason_to_pass_change(
        &self,
        due: &Due,
        change: &MessageChange,
        abilities: Abilities,
        conversation: &Conversation,
    ) -> Result<Option<PassReason>, StoreError> {
        let entry = &due.entry;
        let log = &*self.context.log;
        let is_spared = self
            .destination
            .omissions
            .lock()
            .as_ref()
            .is_some_and(|omissions| omissions.is_spared(change.target(), entry.cursor));
        let has_message = if let MessageChange::Deletion(deleted) = change {
            let confirmed_by = &conversation.changes(log, entry).await?.confirmed_by;
            let was_cancelled = is_spared || self.state.has_never_sent(deleted.envelope.cursor);
            let passes = |filter: &Filter| {
                filter
                    .digest()
                    .is_none_or(|it| deleted.filters_passed.contains(&it))
            };
            self.is_confirmed_by_link(confirmed_by)
                || self.came_from_here(&deleted.envelope)
                || (!was_cancelled
                    && self
                        .was_sent(due, &deleted.envelope, abilities, &passes)
                        .await?)
        } else if let Some(message) = conversation.message(log, entry).await? {
            let is_outdated = abilities.takes_newest_text && message.newest.cursor > entry.cursor;
            if entry.event.has_words() && is_spared {
                return Ok(Some(PassReason::Handled));
            }
            let passes = |filter: &Filter| filter.passes(&message.first.event);
            let has_message = self.is_confirmed_by_link(&message.confirmed_by)
                || self.came_from_here(&message.envelope)
                || self
                    .was_sent(due, &message.envelope, abilities, &passes)
                    .await?;
            if has_message && entry.event.has_words() && is_outdated {
                return Ok(Some(PassReason::Handled));
            }
            if !has_message
                && entry.event.has_words()
                && self.awaits_replay(message, abilities).await?
            {
                let reason = "the message that it corrects is a dead letter; replay both";
                self.context
                    .add_dead_letter(&self.destination, entry, reason.into())
                    .await?;
                return Ok(Some(PassReason::Handled));
            }
            has_message
        } else {
            false
        };
        Ok(match change {
            _ if has_message => None,
            MessageChange::Correction { .. } => Some(PassReason::Omitted(
                Cause::MessageNotSent,
                entry.event.channel.clone(),
            )),
            // No trace is made of these, so nothing need be noted.
            MessageChange::Reaction { .. } | MessageChange::Deletion(_) => {
                Some(PassReason::NotAskedFor)
            }
        })
    }

    /// Whether a replay may yet send a message with its first text, which its corrections must then follow.
    async fn awaits_replay(
        &self,
        message: &Message,
        abilities: Abilities,
    ) -> Result<bool, StoreError> {
        if abilities.takes_newest_text {
            return Ok(false);
        }
        let id = DeadLetter::id_of(&self.destination.target, message.first.cursor);
        let letter = DeadLetters(&self.context.log.records).get(&id).await?;
        Ok(letter.is_some_and(|letter| letter.is_open()))
    }

    fn came_from_here(&self, message: &Envelope) -> bool {
        message.link.is_some() && message.link.as_ref() == self.link()
    }

    /// Works out from the history whether a message went to this destination, as a trace does.
    async fn was_sent(
        &self,
        due: &Due,
        message: &Envelope,
        abilities: Abilities,
        passes: &(dyn Fn(&Filter) -> bool + Sync),
    ) -> Result<bool, StoreError> {
        let change = &due.entry.event;
        let is_for_its_author =
            change.recipient.is_some() && change.recipient == message.sender.party();
        if is_for_its_author {
            return Ok(true);
        }
        if abilities.has_history {
            return Ok(self
                .present_terms()
                .iter()
                .any(|terms| passes(terms.filter())));
        }
        // The change has its message's channel and recipient, and so can stand in for it.
        let stand_in = Entry {
            cursor: message.cursor,
            event: Arc::clone(change),
        };
        if !self.was_asked_for(due, &stand_in, passes).await? {
            return Ok(false);
        }
        let was_omitted = self
            .destination
            .omissions
            .lock()
            .as_ref()
            .is_some_and(|omissions| {
                omissions
                    .cause_for(&change.channel, message.cursor)
                    .is_some()
            });
        let records = &self.context.log.records;
        let target = &self.destination.target;
        let letter = DeadLetter::id_of(target, message.cursor);
        if was_omitted || DeadLetters(records).get(&letter).await?.is_some() {
            return Ok(false);
        }
        let unread = records.get(&UNREAD.key(target)).await?;
        let is_unread =
            change.is_broadcast() && unread.is_some_and(|spans| spans.is_unread(&stand_in));
        Ok(!is_unread)
    }

    /// Whether the destination's terms took a message, be they today's or ones that have ended since.
    async fn was_asked_for(
        &self,
        due: &Due,
        message: &Entry,
        passes: &(dyn Fn(&Filter) -> bool + Sync),
    ) -> Result<bool, StoreError> {
        let takes = |consumer: &Consumer| {
            consumer.covers(message)
                && consumer.selects(message).is_ok()
                && passes(consumer.filter())
        };
        if self.present_terms().iter().any(takes) {
            return Ok(true);
        }
        let top = match (&self.destination.leg, &due.interest) {
            (Some(leg), _) => &leg.base,
            (None, Some(interest)) => &interest.channel,
            (None, None) => return Ok(false),
        };
        let ended =
            ended_terms_of(&self.context.log.records, &self.destination.target, top).await?;
        Ok(ended
            .iter()
            .any(|ended| message.cursor <= ended.reached && takes(&ended.consumer)))
    }

    fn present_terms(&self) -> Vec<Consumer> {
        let state = self.context.policy.read();
        match &self.destination.target {
            Target::Leg(leg) => {
                let terms = state
                    .legs
                    .get(leg)
                    .map(|route| LinkTerms::of(route, &self.destination.adapter.id));
                terms
                    .map(|terms| Consumer::Link(terms.into()))
                    .into_iter()
                    .collect()
            }
            Target::Endpoint(address) => {
                let held = state.subscriptions.delivered_to(address);
                let active = held.filter(|held| held.state == SubscriptionState::Active);
                active.cloned().map(Consumer::Subscription).collect()
            }
        }
    }
}
