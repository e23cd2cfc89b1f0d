//! Taking in what other gateways have written.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::lease::Lease;
use crate::delivery::{DeadLetter, DeadLetters, Fate, Position, Target};
use crate::gateway::Core;
use crate::meters;
use crate::state::{FACTS, Fact};
use crate::store::{Change, DecodeError, Observer, decode};

/// An adapter's interest in records whose keys have some prefix.
pub(crate) type PrefixObserver = (String, Observer);

pub(crate) fn follow(core: &Arc<Core>) {
    let Some(shared) = core.store.shared() else { return };
    let weak = Arc::downgrade(core);
    shared.watch(Box::new(move |change| match weak.upgrade() {
        Some(core) => take_change(&core, change),
        None => Ok(()),
    }));
}

impl Change<'_> {
    /// The old and the new value. An old one that cannot be read was never in effect here.
    pub(crate) fn decoded<T: DeserializeOwned>(&self) -> Result<[Option<T>; 2], DecodeError> {
        let old = self.old.and_then(|old| decode(old).ok());
        let new = self.new.map(decode).transpose()?;
        Ok([old, new])
    }
}

fn take_change(core: &Arc<Core>, change: Change<'_>) -> Result<(), DecodeError> {
    match change.key {
        key if key.starts_with(FACTS) => {
            let [old, new] = change.decoded::<Fact>()?;
            if let Some(new) = &new {
                new.check_understood(&core.state.read().directory)?;
            }
            take_fact(core, [old, new]);
        }
        key if key.starts_with(DeadLetters::PREFIX) => take_dead_letter(core, change.decoded()?),
        key if Lease::is_named_by(key) => {
            if change.new.is_none() {
                core.cluster.vacated.send_replace(());
            }
        }
        key if Position::is_named_by(key) => take_position(core, change.decoded()?),
        key => {
            for adapter in core.setup().adapters.values() {
                for (prefix, observe) in adapter.observers.lock().iter() {
                    if key.starts_with(prefix) {
                        observe(change)?;
                    }
                }
            }
        }
    }
    Ok(())
}

fn take_fact(core: &Arc<Core>, [old, new]: [Option<Fact>; 2]) {
    if matches!(new.as_ref().or(old.as_ref()), Some(Fact::Channel(..))) {
        core.retain_changed.notify_one();
    }
    // It may start from a point that has passed.
    let opened = match &new {
        Some(Fact::Endpoint(endpoint)) if old.is_none() => Some(Target::Endpoint(endpoint.address.clone())),
        _ => None,
    };
    match (old, new) {
        (_, Some(new)) => core.state.write().add(new),
        (Some(old), None) => core.state.write().remove(&old),
        (None, None) => {}
    }
    opened.and_then(|target| core.destination(&target)).iter().for_each(|destination| destination.call(core, None));
    core.changes.send_replace(());
}

fn take_dead_letter(core: &Arc<Core>, [old, new]: [Option<DeadLetter>; 2]) {
    let count = |letter: &Option<DeadLetter>| i8::from(letter.as_ref().is_some_and(|letter| letter.fate == Fate::Dead));
    meters::dead_letters().increment(count(&new) - count(&old));
    if let Some((letter, destination)) = new.and_then(|letter| core.destination(&letter.target).map(|to| (letter, to)))
    {
        match letter.fate {
            Fate::Replaying => destination.replay(core, letter.event),
            _ => destination.cancel_replay(letter.event),
        }
    }
}

fn take_position(core: &Core, [_, new]: [Option<Position>; 2]) {
    let Some(Position(target, cursor)) = new else { return };
    if let Some(destination) = core.destination(&target).filter(|destination| !destination.adapter.duty.is_ours()) {
        destination.progress.lock().cursor = cursor;
    }
}
