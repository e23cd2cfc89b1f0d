//! Which legs go to which classes.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use windrose_core::adapter::ClassNames;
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
    /// The leg of a link's `*`.
    on_demand: Option<Arc<Leg>>,
}

impl Classes {
    pub(super) fn add(&mut self, leg: Arc<Leg>) -> Result<(), ClassError> {
        if leg.is_on_demand() {
            return match self.on_demand.replace(leg) {
                Some(_) => Err(ClassError::SecondOnDemand),
                None => Ok(()),
            };
        }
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

    pub(super) fn on_demand(&self) -> Option<&Arc<Leg>> {
        self.on_demand.as_ref()
    }

    pub(super) fn is_on_demand(&self, leg: &LegId) -> bool {
        self.on_demand().is_some_and(|any| any.id() == leg)
    }

    /// Returns the class that a leg's path leads to, and the part of the path that is left for the instance.
    pub(super) fn place_of(
        &self,
        leg: &LegId,
        path: &Channel,
    ) -> Option<(Cow<'_, ClassMapping>, Channel)> {
        if self.is_on_demand(leg) {
            let (mapping, below) = ClassMapping::split(path);
            return Some((Cow::Owned(mapping), below));
        }
        Some((Cow::Borrowed(&self.by_leg.get(leg)?.mapping), path.clone()))
    }

    pub(super) fn listening_to(&self, class: &[u8]) -> &[LinkedClass] {
        self.listeners
            .get(&ClassKey::of(class))
            .map_or(&[], Vec::as_slice)
    }

    /// Returns all classes to subscribe to.
    pub(super) fn wanted_with<'a>(
        &'a self,
        demanded: &'a ClassNames,
    ) -> impl Iterator<Item = &'a str> {
        demanded.iter().map(String::as_str).chain(self.wanted())
    }

    /// Returns the classes to subscribe to for the links that name them.
    pub(super) fn wanted(&self) -> impl Iterator<Item = &str> {
        self.listeners
            .values()
            .filter_map(|legs| Some(&*legs.first()?.mapping.class))
    }
}
