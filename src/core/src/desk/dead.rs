//! An administrator's dealings with dead letters.

use futures::future::try_join_all;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Answer, Desk, Listed, Objection, PAGE, carry_out};
use crate::delivery::{DeadLetter, DeadLetters, Fate, Target};
use crate::store::Entry;
use crate::{Channel, EventId, Name, Sender};

/// Of an event that the caller may not read, it tells only that there is one.
#[derive(Debug, Serialize, JsonSchema)]
pub struct DeadLetterView {
    pub id: String,
    pub event: EventId,
    #[schemars(with = "String")]
    pub time: Timestamp,
    pub adapter: Name,
    pub state: Fate,
    pub reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destination: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channel: Option<Channel>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sender: Option<Sender>,
}

impl Desk {
    pub async fn dead_letters(&self, after: Option<String>) -> Answer<Listed<DeadLetterView>> {
        let mut views = Vec::new();
        for letter in self.letters(None).await?.into_iter().filter(|letter| Some(letter.id()) > after).take(PAGE) {
            views.push(self.open_letter(letter).await?.0);
        }
        Ok(Listed::page(views, |view| view.id.clone()))
    }

    /// With its event, if the caller may read that.
    pub async fn dead_letter(&self, id: String) -> Answer<(DeadLetterView, Option<Entry>)> {
        let letter = self.letters(Some(&id)).await?.pop().ok_or(Objection::NotFound("dead letter"))?;
        self.open_letter(letter).await
    }

    /// Sends one again, or all. Returns how many. Those whose destination is gone stay as they are.
    pub async fn replay_dead(self, id: Option<String>) -> Answer<usize> {
        carry_out(self.core.turn_alone().await?, async move {
            let mut letters = self.letters(id.as_deref()).await?;
            letters.retain(|letter| self.core.destination(&letter.target).is_some());
            if id.is_some() && letters.is_empty() {
                return Err(Objection::Conflict("its link or endpoint is gone; purge it".into()));
            }
            letters.retain(|letter| letter.fate == Fate::Dead);
            self.give_fate(&mut letters, Fate::Replaying).await?;
            for letter in &letters {
                self.core.destination(&letter.target).iter().for_each(|to| to.replay(&self.core, letter.event));
            }
            Ok(letters.len())
        })
        .await
    }

    /// Gives one up for good, or all. Returns how many.
    pub async fn purge_dead(self, id: Option<String>) -> Answer<usize> {
        carry_out(self.core.turn_alone().await?, async move {
            let mut letters = self.letters(id.as_deref()).await?;
            for letter in &letters {
                self.core.destination(&letter.target).iter().for_each(|to| to.cancel_replay(letter.event));
            }
            self.give_fate(&mut letters, Fate::Purged).await?;
            Ok(letters.len())
        })
        .await
    }

    async fn give_fate(&self, letters: &mut [DeadLetter], fate: Fate) -> Answer<()> {
        letters.iter_mut().for_each(|letter| letter.fate = fate);
        let kept = DeadLetters(&self.core.records);
        for group in letters.chunks(PAGE) {
            try_join_all(group.iter().map(|letter| kept.put(letter))).await?;
        }
        Ok(())
    }

    pub(super) async fn letters(&self, id: Option<&str>) -> Answer<Vec<DeadLetter>> {
        self.require_admin()?;
        let kept = DeadLetters(&self.core.records);
        let mut letters = match id {
            Some(id) => kept.get(id).await?.into_iter().collect(),
            None => kept.all().await?,
        };
        letters.retain(|letter| matches!(letter.fate, Fate::Dead | Fate::Replaying));
        if id.is_some() && letters.is_empty() { Err(Objection::NotFound("dead letter")) } else { Ok(letters) }
    }

    async fn open_letter(&self, letter: DeadLetter) -> Answer<(DeadLetterView, Option<Entry>)> {
        let entry = self.core.records.event_at(letter.cursor).await?;
        let entry = entry.filter(|entry| self.core.state.read().may_read(&self.caller, entry));
        let destination = || match (self.core.destination(&letter.target), &letter.target) {
            (Some(destination), _) => destination.to_string(),
            (None, Target::Leg(leg)) => leg.to_string(),
            (None, Target::Endpoint(address)) => address.to_string(),
        };
        let view = DeadLetterView {
            id: letter.id(),
            destination: entry.is_some().then(destination),
            channel: entry.as_ref().map(|entry| entry.event.channel.clone()),
            sender: entry.as_ref().map(|entry| entry.event.sender.clone()),
            event: letter.event,
            time: letter.time,
            adapter: letter.adapter,
            state: letter.fate,
            reason: letter.reason,
        };
        Ok((view, entry))
    }
}
