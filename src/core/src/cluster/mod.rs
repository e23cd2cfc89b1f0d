//! Several gateways on one store: who does which work, and how each learns what the others have
//! decided.
//!
//! A gateway whose store is its own does all the work, and never waits here.

mod lease;
mod locks;
mod membership;
mod presence;

pub use self::locks::Exclusive;
pub(crate) use self::locks::Locks;
pub(crate) use self::membership::Cluster;
pub use self::membership::MemberStatus;
pub use self::presence::PresenceChange;
pub(crate) use self::presence::Presences;
