//! Which legs go to which classes.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use windrose_core::model::{Channel, Leg, LegId};
use windrose_core::text::fold;

use crate::class_mapping::{ClassError, ClassMapping};

#[derive(Clone)]
pub(super) struct LinkedClass {
    pub(super) leg: Arc<Leg>,
    pub(super) mapping: ClassMapping,
}

impl LinkedClass {
    /// Returns why nothing comes in by this link, if the server refuses its class.
    pub(super) fn refusal(&self, refused: &BTreeSet<ClassKey>, principal: &str) -> Option<String> {
        let is_refused = self.leg.direction().takes_in()
            && refused.contains(&ClassKey::of(self.mapping.class.as_bytes()));
        is_refused
            .then(|| format!("{principal} may not subscribe; see the class's sub and iws ACLs"))
    }
}

/// The name is folded, since zephyrd compares classes that way.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct ClassKey(String);

impl ClassKey {
    pub(super) fn of(class: &[u8]) -> Self {
        Self(fold(&String::from_utf8_lossy(class)))
    }
}

#[derive(Clone, Default)]
pub(super) struct Classes {
    by_leg: HashMap<LegId, LinkedClass>,
    listeners: HashMap<ClassKey, Vec<LinkedClass>>,
}

impl Classes {
    pub(super) fn add(&mut self, leg: Arc<Leg>) -> Result<(), ClassError> {
        let remote = leg.remote(Channel::to_string).parse()?;
        let linked = LinkedClass {
            mapping: ClassMapping::of(&remote)?,
            leg,
        };
        if linked.leg.direction().takes_in() {
            self.listeners
                .entry(ClassKey::of(linked.mapping.class.as_bytes()))
                .or_default()
                .push(linked.clone());
        }
        self.by_leg.insert(linked.leg.id().clone(), linked);
        Ok(())
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &LinkedClass> {
        self.by_leg.values()
    }

    pub(super) fn of_leg(&self, leg: &LegId) -> Option<&LinkedClass> {
        self.by_leg.get(leg)
    }

    pub(super) fn listening_to(&self, class: &[u8]) -> &[LinkedClass] {
        self.listeners
            .get(&ClassKey::of(class))
            .map_or(&[], Vec::as_slice)
    }

    /// Returns the classes to subscribe to.
    pub(super) fn wanted(&self) -> impl Iterator<Item = &str> {
        self.listeners
            .values()
            .filter_map(|legs| Some(&*legs.first()?.mapping.class))
    }
}
