//! Telling an owner what a channel's rules come to, before and after they are changed.

use std::collections::BTreeMap;
use std::time::Duration;

use super::channels;
use super::error::ControlResult;
use super::session::Session;
use crate::model::{Channel, Party, Precondition};
use crate::policy::{
    Action, Caveat, ChannelSettings, Owners, PolicyState, Posting, Rights, Rules, Subject,
};

/// What holds on a channel, with all that it inherits.
#[derive(Debug)]
pub struct EffectiveRules {
    /// The caller, those whom the channel's own lists name, and everybody else.
    pub rights: BTreeMap<Subject, Rights>,
    pub retain: Duration,
    pub caveats: Vec<Caveat>,
}

/// What a change would do that its maker may not mean.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Concern {
    /// The caller could not undo it.
    LosesOwnership,
    LosesPosting,
    NoOwnerLeft,
    EverybodyOwns,
    Caveat(Caveat),
}

#[derive(Debug)]
pub struct Review {
    pub effective: EffectiveRules,
    /// What is so already is left out.
    pub concerns: Vec<Concern>,
}

/// Tells an owner what holds now.
pub fn current(session: &Session, channel: &Channel) -> ControlResult<EffectiveRules> {
    session.require(Action::Own, channel)?;
    let state = session.services.policy.read();
    Ok(effective_rules(session, &state, &state.rules, channel))
}

/// Gives nothing to a caller who is no owner.
pub fn caveats(session: &Session, channel: &Channel) -> Vec<Caveat> {
    if !session.may(Action::Own, channel) {
        return Vec::new();
    }
    let state = session.services.policy.read();
    caveats_under(session, &state, &state.rules, channel)
}

/// Tells what [`channels::create`] would lead to, without asking whether the name is free.
pub fn of_creation(
    session: &Session,
    channel: &Channel,
    settings: ChannelSettings,
) -> ControlResult<Review> {
    session.require(Action::Create, channel)?;
    let creator = session.party()?;
    let settings = settings.with_owner(&creator);
    channels::check(session, &settings)?;
    let state = session.services.policy.read();
    let plain = ChannelSettings::default().with_owner(&creator);
    let before = state.rules.supposing_new(channel, plain, &state.directory);
    let after = state
        .rules
        .supposing_new(channel, settings, &state.directory);
    Ok(compare(session, &state, channel, &before, &after))
}

/// Tells what [`channels::configure`] would lead to.
pub fn of_change(
    session: &Session,
    channel: &Channel,
    mut settings: ChannelSettings,
    expected: &Precondition,
) -> ControlResult<Review> {
    let earlier = channels::made_by_caller(session, channel, expected)?;
    settings.owners = settings.owners.or(earlier.owners);
    channels::check(session, &settings)?;
    let state = session.services.policy.read();
    let after = state.rules.supposing(channel, settings, &state.directory);
    Ok(compare(session, &state, channel, &state.rules, &after))
}

/// Whether the caller owns a created channel that has these keys already, as it has when a form is sent twice.
pub fn is_in_effect(session: &Session, channel: &Channel, settings: &ChannelSettings) -> bool {
    let Some(caller) = session.caller.party() else {
        return false;
    };
    if !session.may(Action::Own, channel) {
        return false;
    }
    let state = session.services.policy.read();
    state
        .rules
        .made_settings(channel)
        .is_some_and(|stored| stored == settings || *stored == settings.clone().with_owner(&caller))
}

fn compare(
    session: &Session,
    state: &PolicyState,
    channel: &Channel,
    before: &Rules,
    after: &Rules,
) -> Review {
    let had = before.rights_of(&session.caller, channel);
    let keeps = after.rights_of(&session.caller, channel);
    let mut concerns = Vec::new();
    if !keeps.owns {
        concerns.push(Concern::LosesOwnership);
    }
    if had.posting != Posting::Denied && keeps.posting == Posting::Denied {
        concerns.push(Concern::LosesPosting);
    }
    if after.owners_left(channel, &state.directory, |_| true) == Owners::None {
        concerns.push(Concern::NoOwnerLeft);
    }
    let [unnamed, _] = state.directory.unnamed_members();
    if after.rights_of(&unnamed, channel).owns && !before.rights_of(&unnamed, channel).owns {
        concerns.push(Concern::EverybodyOwns);
    }
    let effective = effective_rules(session, state, after, channel);
    let earlier = caveats_under(session, state, before, channel);
    let new = effective.caveats.iter().filter(|it| !earlier.contains(it));
    concerns.extend(new.cloned().map(Concern::Caveat));
    Review {
        effective,
        concerns,
    }
}

fn effective_rules(
    session: &Session,
    state: &PolicyState,
    rules: &Rules,
    channel: &Channel,
) -> EffectiveRules {
    let mut rights = rules.rights_on(channel, &state.directory);
    if let Some(caller) = session.caller.party() {
        let own = rules.rights_of(&session.caller, channel);
        rights.insert(Subject::Person(caller), own);
    }
    EffectiveRules {
        rights,
        retain: rules.retain(channel),
        caveats: caveats_under(session, state, rules, channel),
    }
}

fn caveats_under(
    session: &Session,
    state: &PolicyState,
    rules: &Rules,
    channel: &Channel,
) -> Vec<Caveat> {
    let caller = session.caller.party();
    let is_known = |party: &Party| Some(party) == caller.as_ref() || is_known(state, party);
    rules.caveats_on(channel, &state.directory, is_known)
}

/// Whether there is any sign of somebody. A site without a directory keeps no list of its people, so one who has only
/// ever posted is unknown.
pub(super) fn is_known(state: &PolicyState, party: &Party) -> bool {
    let Party::Member(name) = party else {
        return true;
    };
    let directory = &state.directory;
    directory.knows(name)
        || directory.disabled(name).is_some()
        || state.subscriptions.count_held_by(party) > 0
        || !directory.proved_by(name).is_empty()
        || directory.issued.values().any(|it| it.principal == *name)
}
