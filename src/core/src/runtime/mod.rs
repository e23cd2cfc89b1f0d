//! Tasks, timers and limits that know nothing of events.

mod authorities;
mod backoff;
mod clock;
mod deadline;
mod error;
mod outgoing;
mod own_thread;
mod ownership;
mod panics;
mod rate_limit;
mod reconnect;
mod secret;
mod tasks;

pub use self::backoff::Backoff;
pub(crate) use self::clock::{DRIFT, DeletionClock};
pub use self::deadline::sleep_until;
pub use self::error::StartError;
pub(crate) use self::outgoing::{BYTES_FOR_DESTINATIONS, BYTES_FOR_HANGING};
pub use self::outgoing::{BYTES_FOR_READERS, FREE_BYTES};
pub(crate) use self::own_thread::on_own_thread;
pub(crate) use self::ownership::{HeldLease, Ownership};
pub use self::panics::{abort_on_panic, contain_panic};
pub use self::rate_limit::RateLimit;
pub use self::reconnect::Reconnector;
pub use self::secret::{Secret, SecretSource};
pub(crate) use self::tasks::TaskGroup;

pub use self::authorities::authorities;
