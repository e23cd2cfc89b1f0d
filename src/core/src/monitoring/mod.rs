//! What operators are shown of adapters and links: health, metrics and traffic.

mod health;
pub(crate) mod metrics;
mod monitor;
mod traffic;

pub(crate) use self::health::Snapshot;
pub use self::health::{LegHealth, Noted, Troubles};
pub(crate) use self::metrics::{Limit, Meters};
pub(crate) use self::monitor::AdapterMonitor;
pub use self::traffic::Minute;
pub(crate) use self::traffic::Traffic;
