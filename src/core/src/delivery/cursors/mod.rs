//! Storing how far each destination has got.
//!
//! A cursor is stored in a record of its own or, if many endpoints have moved at once, in a checkpoint with theirs. A
//! cursor never goes back, so the furthest that is stored anywhere counts.

mod checkpointer;
mod folding;
mod saved;

pub(super) use self::checkpointer::Checkpointer;
pub(crate) use self::folding::fold_checkpoints;
pub(super) use self::saved::{SavedCursors, saved_cursor_of, saved_cursor_of_endpoint};
