//! Ending loops: by the marks that gateways leave, and by their look when the marks are stripped.

mod answers;
mod breaker;
mod sightings;
mod trail;

pub(crate) use answers::Answers;
pub use answers::Reaction;
pub(crate) use breaker::{Breaker, Suspicion};
pub(crate) use sightings::Sightings;
pub use trail::{GatewayId, Trail};
