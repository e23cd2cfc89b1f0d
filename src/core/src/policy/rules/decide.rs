//! The one function that decides who may do what.

use std::sync::Arc;

use super::decision::{Access, Action, Decision, Reason, Ruling};
use super::table::{Key, Rule, Setting};
use super::{Rules, Withheld};
use crate::model::{Channel, Depth, Entry, Scope, is_in_audit_channel};
use crate::policy::directory::Caller;
use crate::text::fold;

/// A refusal is the error, so that `?` stops at the first.
type Step<T = Decision> = Result<T, Decision>;

/// Whether a channel is `NAME/CHILD`, with the name of the caller's principal.
pub(crate) fn is_named_after(caller: &Caller, channel: &Channel) -> bool {
    if channel.depth() != 2 {
        return false;
    }
    match (channel.segments().next(), caller.principal()) {
        (Some(top), Some(name)) => fold(top) == fold(name.as_str()),
        _ => false,
    }
}

impl Rules {
    pub(crate) fn decide(&self, caller: &Caller, action: Action, channel: &Channel) -> Decision {
        if is_in_audit_channel(channel) {
            return Decision::deny(Reason::Reserved);
        }
        if self.is_disabled(caller) {
            return Decision::deny(Reason::Disabled);
        }
        let decision = self.decide_by_lists(caller, action, channel);
        match caller.at_best() {
            Some(best)
                if self.decide_by_lists(&best, action, channel).ruling != decision.ruling =>
            {
                Decision::deny(Reason::AwaitsDirectory)
            }
            _ => decision,
        }
    }

    fn decide_by_lists(&self, caller: &Caller, action: Action, channel: &Channel) -> Decision {
        let decided = match action {
            Action::Publish => self
                .may_publish(caller, channel)
                .and_then(|allowed| self.unless_closed(channel, allowed)),
            Action::Subscribe(depth) => self.may_read(caller, depth, channel),
            Action::Create => self.may_create(caller, channel),
            Action::Own => self.may_own(caller, channel),
        };
        decided.unwrap_or_else(|refusal| refusal)
    }

    /// Whether an event reaches one who reads or subscribes to `scope`, which must cover it.
    pub(crate) fn lets_through(
        &self,
        caller: &Caller,
        scope: &Scope,
        entry: &Entry,
    ) -> Result<(), Withheld> {
        self.rises(entry, &scope.channel)?;
        self.admits_reader(caller, scope.depth, entry)
    }

    /// Like [`Self::lets_through`], for an event that is known to rise as far as the reader's
    /// scope.
    pub(crate) fn admits_reader(
        &self,
        caller: &Caller,
        depth: Depth,
        entry: &Entry,
    ) -> Result<(), Withheld> {
        let channel = &entry.event.channel;
        self.decide(caller, Action::Subscribe(depth), channel)
            .required()
            .map_err(Withheld::Refused)?;
        if self.opens(caller, channel, &entry.event.metadata.secure_depths) {
            Ok(())
        } else {
            Err(Withheld::WasSecure)
        }
    }

    /// Whether a caller is let into each channel that was secure when an event was written.
    pub(crate) fn opens(
        &self,
        caller: &Caller,
        channel: &Channel,
        secure_depths: &[usize],
    ) -> bool {
        secure_depths
            .iter()
            .all(|depth| self.is_let_into(caller, &channel.truncated(*depth)))
    }

    pub(crate) fn access(&self, caller: &Caller, depth: Depth, channel: &Channel) -> Access {
        let Decision { ruling, reason } = self.decide(caller, Action::Subscribe(depth), channel);
        match (ruling, reason) {
            (Ruling::Allow, _) => Access::Open,
            (Ruling::Pending, _) => Access::OnApproval,
            (_, Reason::List(rule))
                if rule.list.deciding(caller).is_none() && !rule.set_on.channel.is_root() =>
            {
                Access::Restricted
            }
            (_, Reason::NeedsGrant(_)) => Access::Restricted,
            _ => Access::Barred,
        }
    }

    fn may_publish(&self, caller: &Caller, channel: &Channel) -> Step {
        let maker = self.as_maker(caller, Key::Publish, channel);
        let is_maker = maker.is_some();
        let listed = match maker {
            Some(maker) => maker,
            None => self.passes(caller, Key::Publish, channel)?,
        };
        for rule in self.chain(Key::PublishAnywhere, channel) {
            if rule.admits(caller) || (is_maker && !rule.denies(caller)) {
                continue;
            }
            let below = channel.below(&rule.set_on.channel).unwrap_or_default();
            let child = fold(&below.to_foreign());
            if !caller.names().any(|name| fold(name) == child) {
                return Err(Decision::deny(Reason::OwnChild(Arc::clone(rule))));
            }
        }
        Ok(listed)
    }

    fn may_read(&self, caller: &Caller, depth: Depth, channel: &Channel) -> Step {
        let Some(closed) = self.first_closed_gate(caller, channel) else {
            return self
                .owns(caller, channel)
                .or_else(|_| self.is_listed_reader(caller, depth, channel));
        };
        let mut refusal = self.refusal_at_gate(caller, closed);
        if closed.channel == *channel && matches!(refusal.reason, Reason::NeedsGrant(_)) {
            self.is_listed_reader(caller, depth, channel)?;
            refusal.ruling = Ruling::Pending;
        }
        Err(refusal)
    }

    fn may_create(&self, caller: &Caller, channel: &Channel) -> Step {
        let parent = channel.parent().ok_or_else(Decision::no_rule_to_create)?;
        self.is_past_gates(caller, &parent)?;
        if let Some(reopening) = self.may_reopen(caller, channel) {
            return Ok(reopening);
        }
        let allowed = match self.as_maker(caller, Key::Create, &parent) {
            Some(maker) => maker,
            None => self.may_create_below(caller, &parent)?,
        };
        if caller.is_proved() {
            self.unless_closed(channel, allowed)
        } else {
            Err(Decision::deny(Reason::Unverified))
        }
    }

    /// The name of a deleted private channel is for its former owners, the owners above it and
    /// administrators.
    pub(crate) fn may_reopen(&self, caller: &Caller, channel: &Channel) -> Option<Decision> {
        let former = self.closed_name(channel)?;
        if former.set_on.channel != *channel {
            return None;
        }
        let was_owner = former.admits(caller) && self.could_have_had(caller, channel);
        let is_entitled = was_owner || caller.admin || self.owns(caller, channel).is_ok();
        (is_entitled && caller.is_proved()).then(|| Decision::allow(Reason::Reopening))
    }

    /// Refuses a closed name. It is asked last, so that only a caller who would otherwise be
    /// allowed learns that a channel was there.
    fn unless_closed(&self, channel: &Channel, allowed: Decision) -> Step {
        match self.closed_name(channel) {
            Some(owners) => Err(Decision::deny(Reason::Deleted(
                owners.set_on.channel.clone(),
            ))),
            None => Ok(allowed),
        }
    }

    /// A creator may publish and subscribe beyond the lists that stand beside `create` or above it.
    /// A `!`, or a list that is set further down, still keeps them out.
    fn may_create_below(&self, caller: &Caller, parent: &Channel) -> Step {
        let allowed = self.passes(caller, Key::Create, parent)?;
        let given_at = self
            .chain(Key::Create, parent)
            .next()
            .map_or(0, |rule| rule.set_on.channel.depth());
        let keeps_out = |rule: &&Arc<Rule>| match rule.list.deciding(caller) {
            Some(entry) => entry.denies,
            None => rule.set_on.channel.depth() > given_at,
        };
        let keys = [
            Key::Publish,
            Key::PublishAnywhere,
            Key::Subscribe,
            Key::SubscribeTree,
        ];
        for key in keys {
            if let Some(rule) = self.chain(key, parent).find(keeps_out) {
                return Err(Decision::deny(Reason::KeptOut(Arc::clone(rule))));
            }
        }
        Ok(allowed)
    }

    fn may_own(&self, caller: &Caller, channel: &Channel) -> Step {
        let owner = self.owns(caller, channel)?;
        self.is_past_gates(caller, channel)?;
        Ok(owner)
    }

    /// Every list in the chain must admit the caller, so one set at run time can only narrow.
    fn passes(&self, caller: &Caller, key: Key, channel: &Channel) -> Step {
        if let Some(rule) = self.chain(key, channel).find(|rule| !rule.admits(caller)) {
            return Err(Decision::deny(Reason::List(Arc::clone(rule))));
        }
        match self.chain(key, channel).find(|rule| rule.is_in_file()) {
            Some(rule) => Ok(Decision::allow(Reason::List(Arc::clone(rule)))),
            None => Err(Decision::deny(Reason::NoRule(key))),
        }
    }

    fn is_listed_reader(&self, caller: &Caller, depth: Depth, channel: &Channel) -> Step {
        let listed = self.passes(caller, Key::Subscribe, channel)?;
        if depth == Depth::Exact {
            return Ok(listed);
        }
        match self.passes(caller, Key::SubscribeTree, channel) {
            Err(Decision {
                reason: Reason::NoRule(_),
                ..
            }) => Ok(listed),
            decided => decided,
        }
    }

    /// Any list in the chain makes an owner. One named at run time gains nothing by it that they
    /// could not have had: they must be able to read above the channel, or to create it.
    fn owns(&self, caller: &Caller, channel: &Channel) -> Step {
        let is_owner = |rule: &&Arc<Rule>| {
            rule.admits(caller)
                && (rule.is_in_file() || self.could_have_had(caller, &rule.set_on.channel))
        };
        let lists = || self.chain(Key::Owners, channel);
        let Some(rule) = lists().find(is_owner) else {
            let reason = match lists().find(|rule| !rule.admits(caller)) {
                Some(refusing) => Reason::List(Arc::clone(refusing)),
                None => Reason::NoRule(Key::Owners),
            };
            return Err(Decision::deny(reason));
        };
        if !caller.is_proved() {
            return Err(Decision::deny(Reason::Unverified));
        }
        Ok(Decision::allow(Reason::List(Arc::clone(rule))))
    }

    /// Whether a caller could have read or created a channel without being named as its owner.
    fn could_have_had(&self, caller: &Caller, made: &Channel) -> bool {
        let parent = made.parent().unwrap_or_default();
        self.may_create_below(caller, &parent).is_ok()
            || self.is_listed_reader(caller, Depth::Tree, &parent).is_ok()
            || (is_named_after(caller, made) && self.may_have_own_below(caller, &parent))
    }

    /// Whoever may publish under their own name may have a channel there, unless a `!` keeps them
    /// from reading.
    fn may_have_own_below(&self, caller: &Caller, parent: &Channel) -> bool {
        let mut reader_lists = self.chain(Key::Subscribe, parent);
        self.passes(caller, Key::Publish, parent).is_ok()
            && !reader_lists.any(|rule| rule.denies(caller))
    }

    /// Those who own a channel made at run time, and may create it, are free in it, down to where
    /// the file sets `key`. A `!` holds against them as against anybody.
    fn as_maker(&self, caller: &Caller, key: Key, channel: &Channel) -> Option<Decision> {
        if !caller.is_proved() || self.chain(key, channel).any(|rule| rule.denies(caller)) {
            return None;
        }
        let may_create = |made: &Channel| {
            let parent = made.parent().unwrap_or_default();
            self.may_create_below(caller, &parent).is_ok()
        };
        for table in self.above(channel) {
            if table.is_in_file {
                if table.rule(key).is_some() {
                    break;
                }
            } else if let Some(owners) = table.rule(Key::Owners)
                && owners.admits(caller)
                && may_create(&owners.set_on.channel)
            {
                return Some(Decision::allow(Reason::Maker(Arc::clone(owners))));
            }
        }
        None
    }

    /// Returns the outermost secure channel that keeps the caller out, so that a refusal says
    /// nothing of what lies behind it.
    fn first_closed_gate(&self, caller: &Caller, channel: &Channel) -> Option<&Setting> {
        self.gates(channel)
            .filter(|gate| !self.is_let_into(caller, &gate.channel))
            .last()
    }

    fn is_past_gates(&self, caller: &Caller, channel: &Channel) -> Step<()> {
        match self.first_closed_gate(caller, channel) {
            Some(closed) => Err(self.refusal_at_gate(caller, closed)),
            None => Ok(()),
        }
    }

    fn is_let_into(&self, caller: &Caller, gate: &Channel) -> bool {
        let is_granted = caller.is_proved()
            && caller
                .party()
                .is_some_and(|party| self.grants.get(gate, &party).is_some());
        (is_granted && self.passes(caller, Key::Subscribe, gate).is_ok())
            || self.owns(caller, gate).is_ok()
    }

    /// Only those who may apply learn that a channel is secure.
    fn refusal_at_gate(&self, caller: &Caller, gate: &Setting) -> Decision {
        match self.passes(caller, Key::Subscribe, &gate.channel) {
            Err(refusal) => refusal,
            Ok(_) if !caller.is_proved() => Decision::deny(Reason::Unverified),
            Ok(_) => Decision::deny(Reason::NeedsGrant(gate.clone())),
        }
    }
}
