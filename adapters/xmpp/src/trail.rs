//! An event's trail in a stanza.

use rxml::{Namespace, NcName};
use windrose_core::{Trail, urn};

use crate::xml::{Build, Element, element};

/// Of the element in which the trail travels.
pub(crate) const WINDROSE: &str = urn::NAMESPACE;

pub(crate) fn trail_element(trail: &Trail) -> Element {
    element("trail", WINDROSE).saying(&trail.to_string())
}

pub(crate) fn trail_in(parent: &Element) -> Option<Trail> {
    parent.get_child("trail", WINDROSE)?.text().parse().ok()
}

/// For an element that may hold no child of ours.
pub(crate) fn with_trail(mut request: Element, trail: &Trail) -> Element {
    if let Ok(name) = NcName::try_from("trail") {
        request.set_attr(Namespace::from(WINDROSE), name, trail.to_string());
    }
    request
}

pub(crate) fn trail_on(request: &Element) -> Option<Trail> {
    request.attrs().get(WINDROSE, "trail")?.parse().ok()
}
