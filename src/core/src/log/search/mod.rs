//! The full-text index, which each gateway builds for itself behind the log.

mod handle;
mod index;
mod indexer;
mod reading;
mod terms;
mod trimming;

pub(crate) use self::handle::Search;
pub use self::index::{
    Candidate, Condition, Document, IndexError, Removal, SearchIndex, Series, Term,
};
pub(crate) use self::indexer::keep_indexed;
pub(crate) use self::terms::{has_proved, shown_names};
