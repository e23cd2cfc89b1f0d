//! The budget for the memory that is held for readers and destinations until they have taken it.
//!
//! It has fixed shares, so that those who take nothing cannot keep the others waiting.

/// The share of HTTP answers.
pub const BYTES_FOR_READERS: usize = 48 << 20;
/// The share of the destinations that have taken a delivery. Those that have yet to have as much again.
pub(crate) const BYTES_FOR_DESTINATIONS: usize = 20 << 20;
/// The share of the destinations whose last attempt hung.
pub(crate) const BYTES_FOR_HANGING: usize = 8 << 20;
/// Each reader and each destination may hold this much without asking.
pub const FREE_BYTES: usize = 32 << 10;
