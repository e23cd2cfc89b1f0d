//! Whether an event passes a destination's own terms.

use crate::model::{Event, Filter, Leg, Name};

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

/// A link's `*` takes what was in demand when it was written, so a later subscriber sends nothing old on its way.
pub(crate) fn demand_selects(link: &Name, event: &Event) -> Result<(), Filtered> {
    require_that(
        event.metadata.demanded_by.contains(link),
        "nobody here was subscribed to its class, or `*` did not cover its channel",
    )
}

pub(crate) fn leg_selects(leg: &Leg, event: &Event) -> Result<(), Filtered> {
    link_selects(&leg.link, &leg.filter, event)?;
    if leg.is_on_demand {
        demand_selects(&leg.link, event)?;
    }
    Ok(())
}

pub(crate) fn require_that(holds: bool, otherwise: &'static str) -> Result<(), Filtered> {
    if holds {
        Ok(())
    } else {
        Err(Filtered(otherwise))
    }
}
