//! Windrose's durable log, and the small records beside it.

mod sqlite;

pub use sqlite::{OpenError, Sqlite};
