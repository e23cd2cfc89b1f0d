//! Windrose's durable log, and the small records beside it.

mod copy;
mod meters;
mod nats;
mod sqlite;

pub use copy::{Import, copy};
pub use meters::describe_metrics;
pub use nats::{Nats, NatsError, NatsSettings};
pub use sqlite::{BackupError, Existing, OpenError, Sqlite, back_up, restore};
