//! Windrose's durable log, and the small records beside it.

mod copy;
mod damage;
mod nats;
mod sqlite;
mod store_metrics;

pub use copy::{Import, copy, copy_events, head_after_restore, write_records};
pub use nats::{Nats, NatsError, NatsSettings};
pub use sqlite::{Backup, BackupError, DataFolder, Existing, OpenError, PartialFile, Sqlite};
pub use store_metrics::describe_metrics;
