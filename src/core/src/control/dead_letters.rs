//! An administrator's dealings with dead letters.

use std::collections::HashMap;

use futures::future::try_join_all;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::error::{ControlError, ControlResult};
use super::paging::{ListPage, PAGE};
use super::services::Services;
use super::session::Session;
use crate::delivery::DeadLetters;
use crate::log::stored::{DeadLetter, DeadLetterState};
use crate::model::{Channel, Entry, EventId, Name, Sender, Target};

/// A delivery that was given up. If the caller may not read its event, it tells only that there is
/// one.
#[derive(Debug, Serialize, JsonSchema)]
pub struct DeadLetterView {
    pub id: String,
    pub event: EventId,
    #[schemars(with = "String")]
    pub time: Timestamp,
    pub adapter: Name,
    pub state: DeadLetterState,
    pub reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destination: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub channel: Option<Channel>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sender: Option<Sender>,
}

/// One destination's dead letters.
#[derive(Debug)]
pub struct DeadLetterTally {
    pub count: usize,
    /// Why the newest was given up.
    pub reason: String,
    pub time: Timestamp,
    pub(crate) adapter: Name,
}

/// What an administrator can do to a dead letter.
#[derive(Clone, Copy)]
enum DeadLetterAction {
    Replay,
    Purge,
}

pub async fn list(
    session: &Session,
    after: Option<String>,
) -> ControlResult<ListPage<DeadLetterView>> {
    list_where(session, after, PAGE, None).await
}

/// Lists the letters of the destination that has this id, if the caller may read their events. Any other would tell who
/// was to get it.
pub async fn list_for(
    session: &Session,
    destination: &str,
    after: Option<String>,
    limit: usize,
) -> ControlResult<ListPage<DeadLetterView>> {
    list_where(session, after, limit.min(PAGE), Some(destination)).await
}

async fn list_where(
    session: &Session,
    after: Option<String>,
    limit: usize,
    destination: Option<&str>,
) -> ControlResult<ListPage<DeadLetterView>> {
    let mut pages = stored_letters(session)?.pages(after);
    let mut views = Vec::new();
    while views.len() < limit
        && let Some(mut open) = pages.next().await?
    {
        open.retain(|letter| {
            letter.is_open() && destination.is_none_or(|id| letter.target.id() == id)
        });
        for letter in open {
            if views.len() == limit {
                break;
            }
            let (view, entry) = view_with_event(session, letter).await?;
            if destination.is_none() || entry.is_some() {
                views.push(view);
            }
        }
    }
    Ok(ListPage::first(limit, views, |view| view.id.clone()))
}

/// Gives a dead letter, with its event if the caller may read that.
pub async fn get(session: &Session, id: String) -> ControlResult<(DeadLetterView, Option<Entry>)> {
    let letter = find_open(session, &id).await?;
    let (view, mut entry) = view_with_event(session, letter).await?;
    session.show_files(entry.as_mut_slice()).await?;
    Ok((view, entry))
}

/// Sends one again, or all. Returns how many. Those whose destination is gone stay as they are.
pub async fn replay(session: &Session, id: Option<String>) -> ControlResult<usize> {
    session
        .change_alone(async move |session| {
            let services = &session.services;
            let Some(id) = id else {
                return apply_to_all(&session, DeadLetterAction::Replay, None).await;
            };
            let letter = find_open(&session, &id).await?;
            if services.delivery.destination(&letter.target).is_none() {
                return Err(ControlError::Conflict(
                    "its link or endpoint is gone; purge it".into(),
                ));
            }
            apply_action(&session, vec![letter], DeadLetterAction::Replay).await
        })
        .await
}

/// Gives one up for good, or all. Returns how many.
pub async fn purge(session: &Session, id: Option<String>) -> ControlResult<usize> {
    session
        .change_alone(async move |session| {
            let Some(id) = id else {
                return apply_to_all(&session, DeadLetterAction::Purge, None).await;
            };
            let letter = find_open(&session, &id).await?;
            apply_action(&session, vec![letter], DeadLetterAction::Purge).await
        })
        .await
}

/// Sends again all those of the destination that has this id. Returns how many.
pub async fn replay_for(session: &Session, destination: String) -> ControlResult<usize> {
    session
        .change_alone(async move |session| {
            apply_to_all(&session, DeadLetterAction::Replay, Some(&destination)).await
        })
        .await
}

/// Gives up all those of the destination that has this id. Returns how many.
pub async fn purge_for(session: &Session, destination: String) -> ControlResult<usize> {
    session
        .change_alone(async move |session| {
            apply_to_all(&session, DeadLetterAction::Purge, Some(&destination)).await
        })
        .await
}

pub(crate) async fn tally(session: &Session) -> ControlResult<HashMap<Target, DeadLetterTally>> {
    let mut pages = stored_letters(session)?.pages(None);
    let adapters = session.services.delivery.adapters();
    let mut tallies: HashMap<Target, DeadLetterTally> = HashMap::new();
    while let Some(page) = pages.next().await? {
        for letter in page.into_iter().filter(DeadLetter::is_open) {
            let earlier = tallies.get(&letter.target).map_or(0, |tally| tally.count);
            let tally = DeadLetterTally {
                count: earlier + 1,
                reason: letter.reason,
                time: letter.time,
                adapter: adapters.name_of(&letter.adapter),
            };
            tallies.insert(letter.target, tally);
        }
    }
    Ok(tallies)
}

/// Names a destination without its secrets, also one that is gone.
pub(crate) fn name_of(services: &Services, target: &Target) -> String {
    match (services.delivery.destination(target), target) {
        (Some(destination), _) => destination.to_string(),
        (None, Target::Leg(leg)) => leg.to_string(),
        (None, Target::Endpoint(address)) => address.without_secrets().into(),
    }
}

pub(crate) async fn count_dead(session: &Session) -> ControlResult<usize> {
    let mut pages = stored_letters(session)?.pages(None);
    let mut count = 0;
    while let Some(page) = pages.next().await? {
        count += page.iter().filter(|letter| letter.is_open()).count();
    }
    Ok(count)
}

async fn apply_to_all(
    session: &Session,
    action: DeadLetterAction,
    destination: Option<&str>,
) -> ControlResult<usize> {
    let mut pages = stored_letters(session)?.pages(None);
    let mut count = 0;
    // Without this bound, a busy destination that refuses everything would never let the loop end.
    let newest = session.services.log.head();
    while let Some(mut page) = pages.next().await? {
        if page.iter().all(|letter| letter.cursor > newest) {
            break;
        }
        page.retain(|letter| destination.is_none_or(|id| letter.target.id() == id));
        count += apply_action(session, page, action).await?;
    }
    Ok(count)
}

/// Returns how many of them it applied to.
async fn apply_action(
    session: &Session,
    mut letters: Vec<DeadLetter>,
    action: DeadLetterAction,
) -> ControlResult<usize> {
    let destination = |letter: &DeadLetter| session.services.delivery.destination(&letter.target);
    match action {
        DeadLetterAction::Replay => {
            letters.retain(|letter| {
                letter.state == DeadLetterState::Dead && destination(letter).is_some()
            });
            set_state(session, &mut letters, DeadLetterState::Replaying).await?;
            for letter in &letters {
                if let Some(to) = destination(letter) {
                    session.services.delivery.replay(&to, letter.event);
                }
            }
        }
        DeadLetterAction::Purge => {
            letters.retain(DeadLetter::is_open);
            for letter in &letters {
                if let Some(to) = destination(letter) {
                    to.cancel_replay(letter.event);
                }
            }
            set_state(session, &mut letters, DeadLetterState::Purged).await?;
        }
    }
    Ok(letters.len())
}

async fn set_state(
    session: &Session,
    letters: &mut [DeadLetter],
    state: DeadLetterState,
) -> ControlResult<()> {
    for letter in letters.iter_mut() {
        letter.state = state;
    }
    let kept = stored_letters(session)?;
    try_join_all(letters.iter().map(|letter| kept.put(letter))).await?;
    Ok(())
}

fn stored_letters(session: &Session) -> ControlResult<DeadLetters<'_>> {
    session.require_admin()?;
    Ok(DeadLetters(&session.services.log.records))
}

async fn find_open(session: &Session, id: &str) -> ControlResult<DeadLetter> {
    let letter = stored_letters(session)?.get(id).await?;
    letter
        .filter(DeadLetter::is_open)
        .ok_or(ControlError::NotFound("dead letter"))
}

async fn view_with_event(
    session: &Session,
    letter: DeadLetter,
) -> ControlResult<(DeadLetterView, Option<Entry>)> {
    let services = &session.services;
    let entry = services.log.records.event_at(letter.cursor).await?;
    let entry = entry.filter(|entry| services.policy.read().may_read(&session.caller, entry));
    let delivery = &services.delivery;
    let destination = || name_of(services, &letter.target);
    let view = DeadLetterView {
        id: letter.id(),
        destination: entry.is_some().then(destination),
        channel: entry.as_ref().map(|entry| entry.event.channel.clone()),
        sender: entry.as_ref().map(|entry| entry.event.sender.clone()),
        event: letter.event,
        time: letter.time,
        adapter: delivery.adapters().name_of(&letter.adapter),
        state: letter.state,
        reason: letter.reason,
    };
    Ok((view, entry))
}
