//! An administrator's dealings with dead letters.

use futures::future::try_join_all;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::error::{ControlResult, Objection};
use super::paging::{Listed, PAGE};
use super::session::Desk;
use crate::delivery::{DeadLetter, DeadLetters, Fate};
use crate::model::{Channel, Entry, EventId, Name, Sender, Target};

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

pub async fn list(desk: &Desk, after: Option<String>) -> ControlResult<Listed<DeadLetterView>> {
    let (mut pages, mut views) = (stored_letters(desk)?.pages(after), Vec::new());
    while views.len() < PAGE
        && let Some(page) = pages.next().await?
    {
        for letter in page.into_iter().filter(DeadLetter::is_open).take(PAGE - views.len()) {
            views.push(open_letter(desk, letter).await?.0);
        }
    }
    Ok(Listed::page(views, |view| view.id.clone()))
}

/// With its event, if the caller may read that.
pub async fn get(desk: &Desk, id: String) -> ControlResult<(DeadLetterView, Option<Entry>)> {
    open_letter(desk, find_open(desk, &id).await?).await
}

/// Sends one again, or all. Returns how many. Those whose destination is gone stay as they are.
pub async fn replay(desk: &Desk, id: Option<String>) -> ControlResult<usize> {
    desk.change_alone(async move |desk| {
        let Some(id) = id else { return treat_all(&desk, Remedy::Replay).await };
        let letter = find_open(&desk, &id).await?;
        if desk.services.delivery.destination(&letter.target).is_none() {
            return Err(Objection::Conflict("its link or endpoint is gone; purge it".into()));
        }
        treat(&desk, vec![letter], Remedy::Replay).await
    })
    .await
}

/// Gives one up for good, or all. Returns how many.
pub async fn purge(desk: &Desk, id: Option<String>) -> ControlResult<usize> {
    desk.change_alone(async move |desk| {
        let Some(id) = id else { return treat_all(&desk, Remedy::Purge).await };
        treat(&desk, vec![find_open(&desk, &id).await?], Remedy::Purge).await
    })
    .await
}

pub(crate) async fn count_dead(desk: &Desk) -> ControlResult<usize> {
    let (mut pages, mut count) = (stored_letters(desk)?.pages(None), 0);
    while let Some(page) = pages.next().await? {
        count += page.iter().filter(|letter| letter.is_open()).count();
    }
    Ok(count)
}

async fn treat_all(desk: &Desk, remedy: Remedy) -> ControlResult<usize> {
    // Or a busy destination that refuses everything would never let this end.
    let (mut pages, mut count, newest) = (stored_letters(desk)?.pages(None), 0, desk.services.log.head());
    while let Some(page) = pages.next().await?.filter(|page| page.iter().any(|letter| letter.cursor <= newest)) {
        count += treat(desk, page, remedy).await?;
    }
    Ok(count)
}

/// Returns how many of them it applied to.
async fn treat(desk: &Desk, mut letters: Vec<DeadLetter>, remedy: Remedy) -> ControlResult<usize> {
    let destination = |letter: &DeadLetter| desk.services.delivery.destination(&letter.target);
    match remedy {
        Remedy::Replay => {
            letters.retain(|letter| letter.fate == Fate::Dead && destination(letter).is_some());
            set_state(desk, &mut letters, Fate::Replaying).await?;
            letters
                .iter()
                .for_each(|it| destination(it).iter().for_each(|to| desk.services.delivery.replay(to, it.event)));
        }
        Remedy::Purge => {
            letters.retain(DeadLetter::is_open);
            letters.iter().for_each(|it| destination(it).iter().for_each(|to| to.cancel_replay(it.event)));
            set_state(desk, &mut letters, Fate::Purged).await?;
        }
    }
    Ok(letters.len())
}

async fn set_state(desk: &Desk, letters: &mut [DeadLetter], fate: Fate) -> ControlResult<()> {
    letters.iter_mut().for_each(|letter| letter.fate = fate);
    let kept = stored_letters(desk)?;
    try_join_all(letters.iter().map(|letter| kept.put(letter))).await?;
    Ok(())
}

fn stored_letters(desk: &Desk) -> ControlResult<DeadLetters<'_>> {
    desk.require_admin()?;
    Ok(DeadLetters(&desk.services.log.records))
}

async fn find_open(desk: &Desk, id: &str) -> ControlResult<DeadLetter> {
    stored_letters(desk)?.get(id).await?.filter(DeadLetter::is_open).ok_or(Objection::NotFound("dead letter"))
}

async fn open_letter(desk: &Desk, letter: DeadLetter) -> ControlResult<(DeadLetterView, Option<Entry>)> {
    let entry = desk.services.log.records.event_at(letter.cursor).await?;
    let entry = entry.filter(|entry| desk.services.policy.read().may_read(&desk.caller, entry));
    let destination = || match (desk.services.delivery.destination(&letter.target), &letter.target) {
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
        adapter: desk.services.delivery.adapters().name_of(&letter.adapter),
        state: letter.fate,
        reason: letter.reason,
    };
    Ok((view, entry))
}
