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

/// What an administrator can do to a dead letter.
#[derive(Clone, Copy)]
enum Remedy {
    Replay,
    Purge,
}

impl Desk {
    pub async fn dead_letters(&self, after: Option<String>) -> Answer<Listed<DeadLetterView>> {
        let (mut pages, mut views) = (self.letters()?.pages(after), Vec::new());
        while views.len() < PAGE
            && let Some(page) = pages.next().await?
        {
            for letter in page.into_iter().filter(DeadLetter::is_open).take(PAGE - views.len()) {
                views.push(self.open_letter(letter).await?.0);
            }
        }
        Ok(Listed::page(views, |view| view.id.clone()))
    }

    /// With its event, if the caller may read that.
    pub async fn dead_letter(&self, id: String) -> Answer<(DeadLetterView, Option<Entry>)> {
        self.open_letter(self.letter(&id).await?).await
    }

    /// Sends one again, or all. Returns how many. Those whose destination is gone stay as they are.
    pub async fn replay_dead(self, id: Option<String>) -> Answer<usize> {
        carry_out(self.core.turn_alone().await?, async move {
            let Some(id) = id else { return self.treat_all(Remedy::Replay).await };
            let letter = self.letter(&id).await?;
            if self.core.destination(&letter.target).is_none() {
                return Err(Objection::Conflict("its link or endpoint is gone; purge it".into()));
            }
            self.treat(vec![letter], Remedy::Replay).await
        })
        .await
    }

    /// Gives one up for good, or all. Returns how many.
    pub async fn purge_dead(self, id: Option<String>) -> Answer<usize> {
        carry_out(self.core.turn_alone().await?, async move {
            let Some(id) = id else { return self.treat_all(Remedy::Purge).await };
            self.treat(vec![self.letter(&id).await?], Remedy::Purge).await
        })
        .await
    }

    pub(super) async fn count_dead(&self) -> Answer<usize> {
        let (mut pages, mut count) = (self.letters()?.pages(None), 0);
        while let Some(page) = pages.next().await? {
            count += page.iter().filter(|letter| letter.is_open()).count();
        }
        Ok(count)
    }

    async fn treat_all(&self, remedy: Remedy) -> Answer<usize> {
        // Or a busy destination that refuses everything would never let this end.
        let (mut pages, mut count, newest) = (self.letters()?.pages(None), 0, self.core.head());
        while let Some(page) = pages.next().await?.filter(|page| page.iter().any(|letter| letter.cursor <= newest)) {
            count += self.treat(page, remedy).await?;
        }
        Ok(count)
    }

    /// Returns how many of them it applied to.
    async fn treat(&self, mut letters: Vec<DeadLetter>, remedy: Remedy) -> Answer<usize> {
        let destination = |letter: &DeadLetter| self.core.destination(&letter.target);
        match remedy {
            Remedy::Replay => {
                letters.retain(|letter| letter.fate == Fate::Dead && destination(letter).is_some());
                self.give_fate(&mut letters, Fate::Replaying).await?;
                letters.iter().for_each(|it| destination(it).iter().for_each(|to| to.replay(&self.core, it.event)));
            }
            Remedy::Purge => {
                letters.retain(DeadLetter::is_open);
                letters.iter().for_each(|it| destination(it).iter().for_each(|to| to.cancel_replay(it.event)));
                self.give_fate(&mut letters, Fate::Purged).await?;
            }
        }
        Ok(letters.len())
    }

    async fn give_fate(&self, letters: &mut [DeadLetter], fate: Fate) -> Answer<()> {
        letters.iter_mut().for_each(|letter| letter.fate = fate);
        let kept = self.letters()?;
        try_join_all(letters.iter().map(|letter| kept.put(letter))).await?;
        Ok(())
    }

    fn letters(&self) -> Answer<DeadLetters<'_>> {
        self.require_admin()?;
        Ok(DeadLetters(&self.core.records))
    }

    async fn letter(&self, id: &str) -> Answer<DeadLetter> {
        self.letters()?.get(id).await?.filter(DeadLetter::is_open).ok_or(Objection::NotFound("dead letter"))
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
            adapter: self.core.setup().name_of(&letter.adapter),
            state: letter.fate,
            reason: letter.reason,
        };
        Ok((view, entry))
    }
}
