//! An event's trail in a stanza.

use rxml::{Namespace, NcName};
use windrose_core::model::{Trail, urn};

use crate::xml::{Build, Element, element};

/// The trail travels in this namespace.
pub(crate) const WINDROSE: &str = urn::NAMESPACE;

pub(crate) fn trail_element(trail: &Trail) -> Element {
    element("trail", WINDROSE).with_text(&trail.to_string())
}

pub(crate) fn trail_in(parent: &Element) -> Option<Trail> {
    parent.get_child("trail", WINDROSE)?.text().parse().ok()
}

/// The trail goes in an attribute, because some elements may hold no child of ours.
pub(crate) fn with_trail(element: Element, trail: &Trail) -> Element {
    with_own(element, "trail", trail.to_string())
}

pub(crate) fn trail_on(element: &Element) -> Option<Trail> {
    element.attrs().get(WINDROSE, "trail")?.parse().ok()
}

/// Listed items bear their trails only on request, since a strict client refuses an attribute that
/// it does not know.
pub(crate) fn asking_for_trails(request: Element) -> Element {
    with_own(request, "trails", "true".into())
}

pub(crate) fn asks_for_trails(request: &Element) -> bool {
    request.attrs().get(WINDROSE, "trails").is_some()
}

fn with_own(mut element: Element, attribute: &str, value: String) -> Element {
    if let Ok(name) = NcName::try_from(attribute) {
        element.set_attr(Namespace::from(WINDROSE), name, value);
    }
    element
}
