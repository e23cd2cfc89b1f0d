//! Getting events out: one cursor and one courier for each destination.

mod courier;
mod dead;
mod destination;
mod parcel;

pub(crate) use courier::Courier;
pub(crate) use dead::DeadLetters;
pub(crate) use destination::Destination;
pub use parcel::{Outbox, Outcome, Parcel, Window};
