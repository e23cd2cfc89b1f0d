//! The destinations that fail, are paused, have a backlog or have dead letters.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use super::dead_letters::{self, DeadLetterTally};
use super::error::ControlResult;
use super::services::Services;
use super::session::Session;
use super::status::age;
use crate::model::{Name, Party, Target};

/// The order is that of urgency.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum DestinationState {
    /// Its events wait, since it refuses them or cannot be reached.
    Failing,
    Paused,
    /// Its link or its subscriptions have ended, and only dead letters are left.
    Gone,
    /// It has dead letters, and nothing waits for it.
    Idle,
    /// Its events are on their way, or wait for their reader or their digest.
    Waiting,
}

#[derive(Debug)]
pub struct DestinationView {
    /// What [`super::backlog::change`] and the dead letters know it by.
    pub id: String,
    /// It leaves out the path and the query of a URL, which are often a key.
    pub name: String,
    pub adapter: Name,
    /// Those whose subscriptions go there. A link has none.
    pub subscribers: BTreeSet<Party>,
    pub state: DestinationState,
    /// Why its events wait.
    pub reason: Option<String>,
    pub backlog: usize,
    pub backlog_oldest_seconds: u64,
    pub dead_letters: Option<DeadLetterTally>,
}

#[derive(Debug)]
pub struct DestinationList {
    /// Those that were asked for.
    pub items: Vec<DestinationView>,
    pub total: usize,
    pub failing: usize,
    pub paused: usize,
}

/// Lists a range of those that are wanted, the most urgent first. A backlog is counted by reading it, so that is done
/// only after `is_wanted` was asked, and the range should be short.
pub async fn list(
    session: &Session,
    is_wanted: impl Fn(&DestinationView) -> bool,
    range: Range<usize>,
) -> ControlResult<DestinationList> {
    let services = &session.services;
    let mut dead = dead_letters::tally(session).await?;
    let mut targets = held_up(services);
    targets.extend(dead.keys().cloned());
    let mut found: Vec<(Target, DestinationView)> = targets
        .into_iter()
        .filter_map(|target| {
            let view = view_of(services, &target, &mut dead)?;
            is_wanted(&view).then_some((target, view))
        })
        .collect();
    found.sort_by_cached_key(|(_, view)| (view.state, view.name.clone(), view.id.clone()));
    let count = |state| found.iter().filter(|(_, view)| view.state == state).count();
    let mut list = DestinationList {
        items: Vec::new(),
        total: found.len(),
        failing: count(DestinationState::Failing),
        paused: count(DestinationState::Paused),
    };
    for (target, mut view) in found.into_iter().take(range.end).skip(range.start) {
        if let Some(destination) = services.delivery.destination(&target) {
            let (backlog, oldest) = services.delivery.count_waiting(&destination).await?;
            view.backlog = backlog;
            view.backlog_oldest_seconds = age(oldest);
        }
        list.items.push(view);
    }
    Ok(list)
}

/// An adapter reports only its oldest backlogs, so those that fail here are looked for besides.
fn held_up(services: &Services) -> HashSet<Target> {
    let delivery = &services.delivery;
    let adapters = delivery.adapters();
    let mut targets: HashSet<Target> = adapters
        .all()
        .flat_map(|adapter| delivery.backlog_of(adapter).waiting)
        .collect();
    let failing = delivery.destinations.select(|to| to.failure().is_some());
    targets.extend(failing.iter().map(|to| to.target.clone()));
    let state = services.policy.read();
    let paused = state.backlog_control.values().filter(|it| it.is_paused);
    targets.extend(paused.map(|control| control.target.clone()));
    targets
}

fn view_of(
    services: &Services,
    target: &Target,
    dead: &mut HashMap<Target, DeadLetterTally>,
) -> Option<DestinationView> {
    let dead_letters = dead.remove(target);
    let (is_paused, subscribers) = {
        let state = services.policy.read();
        let subscribers = match target {
            Target::Leg(_) => BTreeSet::new(),
            Target::Endpoint(address) => {
                let held = state.subscriptions.delivered_to(address);
                held.filter_map(|held| held.terms.holder.clone()).collect()
            }
        };
        (state.is_paused(target), subscribers)
    };
    let destination = services.delivery.destination(target);
    let (state, reason) = match &destination {
        None => (DestinationState::Gone, None),
        Some(_) if is_paused => (DestinationState::Paused, None),
        Some(to) => match to.failure() {
            Some(failure) => (DestinationState::Failing, Some(failure)),
            None if dead_letters.is_some() && to.progress.lock().waiting_since.is_none() => {
                (DestinationState::Idle, None)
            }
            None => (DestinationState::Waiting, to.obstacle()),
        },
    };
    let adapter = match &destination {
        Some(to) => to.adapter.info.name.clone(),
        None => dead_letters.as_ref()?.adapter.clone(),
    };
    Some(DestinationView {
        id: target.id(),
        name: dead_letters::name_of(services, target),
        adapter,
        subscribers,
        state,
        reason,
        backlog: 0,
        backlog_oldest_seconds: 0,
        dead_letters,
    })
}
