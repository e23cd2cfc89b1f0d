//! What a protocol implements, and the handle through which it reaches the gateway.

mod contract;
mod demand;
mod links;
mod mirror;
mod port;
mod presence;
mod successors;

pub use self::contract::{Adapter, Listening, Task, describe};
pub use self::demand::{ClassNames, Demand};
pub use self::links::Links;
pub use self::mirror::Mirror;
pub use self::port::{CitedMessage, Port, Versions};
pub use self::presence::{PresenceChanges, PresenceReporter};
pub use self::successors::Successors;
pub use crate::cluster::PresenceChange;
