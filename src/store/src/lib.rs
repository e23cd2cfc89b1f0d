//! Windrose's durable log, and the small records beside it.

mod copy;
mod damage;
mod nats;
mod sqlite;
mod store_metrics;

pub use copy::{Copied, Import, copy, copy_events, copy_files, head_after_restore, write_records};
pub use nats::{Nats, NatsError, NatsSettings};
pub use sqlite::{
    Backup, BackupError, DataFolder, Existing, OpenError, PartialFile, Sqlite, SqliteSearch,
};
pub use store_metrics::describe_metrics;
