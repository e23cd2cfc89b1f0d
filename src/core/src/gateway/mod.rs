//! Putting the layers together, and starting and stopping them in order.

mod adapter_ids;
mod offline;
mod open_queues;
mod preview;
pub mod restore;
mod running;

pub use self::offline::{StoredParts, add_stored, erase_ended_events, read_token_files};
pub use self::open_queues::examine_queues;
pub use self::preview::{Preview, PreviewError, preview_link};
pub use self::running::Gateway;
