//! Whether an event passes a destination's own terms.

use crate::model::{Event, Filter, Name};

/// Says why a destination does not want an event.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Filtered(pub(crate) &'static str);

pub(crate) fn link_selects(link: &Name, filter: &Filter, event: &Event) -> Result<(), Filtered> {
    require_that(event.is_broadcast(), "it is personal")?;
    require_that(
        event.origin.link.as_ref() != Some(link),
        "it came in by this link",
    )?;
    require_that(filter.selects(event), "the link's filter leaves it out")
}

pub(crate) fn require_that(holds: bool, otherwise: &'static str) -> Result<(), Filtered> {
    if holds {
        Ok(())
    } else {
        Err(Filtered(otherwise))
    }
}
