//! Which channels a caller may search, and a condition that spares the index the others.

use crate::control::session::Session;
use crate::log::search::Condition;
use crate::model::{Channel, Depth, Party};
use crate::policy::{Action, PolicyState, Ruling};

/// Each subtree in a condition costs the index a lookup, and slows each step of the search.
const MAX_SUBTREES: usize = 500;

/// Whether one who searches from `top` may find broadcasts on a channel. Where `subscribe_tree` keeps them from reading
/// many channels at once, they must name the channel or subscribe to it.
pub(super) fn may_search(
    session: &Session,
    state: &PolicyState,
    top: &Channel,
    channel: &Channel,
) -> bool {
    let caller = &session.caller;
    let reads_tree = || {
        state
            .rules
            .decide(caller, Action::Subscribe(Depth::Tree), channel)
            .allows()
    };
    let subscribes = |party: Party| {
        let mut own = state.subscriptions.held_by(&party);
        own.any(|held| held.terms.scope.channel == *channel)
    };
    is_open(session, state, top, channel)
        && (channel == top || reads_tree() || caller.party().is_some_and(subscribes))
}

fn is_open(session: &Session, state: &PolicyState, top: &Channel, channel: &Channel) -> bool {
    session.access_to(state, channel) == Ruling::Allow
        && state.lists_channel(&session.caller, top, channel)
}

/// Gives a condition that holds at least for all that the caller may find below `top`, if there can be anything.
pub(super) fn readable(session: &Session, top: &Channel) -> Option<Condition> {
    let broadcasts = open_broadcasts(session, top);
    let party = session.caller.party();
    let personals = party.as_ref().map(Condition::is_personal_of);
    let all: Vec<Condition> = broadcasts.into_iter().chain(personals).collect();
    (!all.is_empty()).then_some(Condition::Any(all))
}

fn open_broadcasts(session: &Session, top: &Channel) -> Option<Condition> {
    let state = session.services.policy.read();
    // A channel without rules of its own is as open as the nearest above it that has some.
    let made = state.rules.made_under(top).map(|(channel, _)| channel);
    let with_rules = made.chain(state.rules.in_file_under(top));
    let (mut open, closed): (Vec<&Channel>, Vec<&Channel>) = with_rules
        .chain([top])
        .partition(|channel| is_open(session, &state, top, channel));
    open.sort_unstable();
    let has_open_below = |channel: &Channel| {
        let next = open.get(open.partition_point(|open| *open < channel));
        next.is_some_and(|open| channel.contains(open))
    };
    let wholly_closed = closed.into_iter().filter(|it| !has_open_below(it));
    let mut excluded = outermost(wholly_closed.collect());
    let included = outermost(open);
    if included.is_empty() {
        return None;
    }
    let is_within_included = |channel: &&Channel| {
        let before = &included[..included.partition_point(|open| open <= channel)];
        before.last().is_some_and(|open| open.contains(channel))
    };
    excluded.retain(is_within_included);
    excluded.truncate(MAX_SUBTREES);

    let mut condition = Condition::is_broadcast();
    if included.len() <= MAX_SUBTREES
        && let Some(is_included) = is_in_any(&included)
    {
        condition = Condition::All(vec![condition, is_included]);
    }
    if let Some(is_excluded) = is_in_any(&excluded) {
        condition = Condition::Unless(Box::new([condition, is_excluded]));
    }
    Some(condition)
}

/// Gives those that lie below no other, in order.
fn outermost(mut channels: Vec<&Channel>) -> Vec<&Channel> {
    channels.sort_unstable();
    channels.dedup_by(|later, earlier| earlier.contains(later));
    channels
}

/// Gives nothing for no subtrees, and for the whole tree.
fn is_in_any(tops: &[&Channel]) -> Option<Condition> {
    let each: Vec<Condition> = tops
        .iter()
        .map(|top| Condition::is_in(top))
        .collect::<Option<_>>()?;
    (!each.is_empty()).then_some(Condition::Any(each))
}
