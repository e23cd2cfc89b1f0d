//! Windrose's durable log, and the small records beside it.

mod copy;
mod damage;
mod meters;
mod nats;
mod sqlite;

pub use copy::{Import, copy, copy_events, head_after_restore, write_records};
pub use meters::describe_metrics;
pub use nats::{Nats, NatsError, NatsSettings};
pub use sqlite::{Backup, BackupError, DataFolder, Existing, OpenError, PartialFile, Sqlite};
