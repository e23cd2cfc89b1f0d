//! Windrose's durable log, and the small records beside it.

mod meters;
mod sqlite;

pub use meters::describe_metrics;
pub use sqlite::{BackupError, Existing, OpenError, Sqlite, back_up, restore};
