//! What operators are shown of adapters and links: health, metrics and traffic.

mod health;
mod hooks;
pub(crate) mod metrics;
mod monitor;
mod traffic;

pub(crate) use self::health::Snapshot;
pub use self::health::{LegHealth, RecentErrors, TemplateKind, TimedError};
pub use self::hooks::HookStatus;
pub(crate) use self::metrics::{AdapterMetrics, TrimLimit};
pub(crate) use self::monitor::AdapterMonitor;
pub use self::traffic::Minute;
pub(crate) use self::traffic::Traffic;
