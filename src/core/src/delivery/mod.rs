//! Getting events out: one cursor and one courier for each destination.

mod bounce;
mod courier;
mod dead;
mod destination;
pub(crate) mod history;
mod matching;
mod parcel;
mod period;
mod position;
mod start;
mod steering;
mod unread;

pub(crate) use courier::Courier;
pub use dead::Fate;
pub(crate) use dead::{DeadLetter, DeadLetters};
pub(crate) use destination::Destination;
pub(crate) use matching::Miss;
pub use parcel::{Interest, Outbox, Outcome, Parcel, SendOne, Target, Window, send_one_by_one};
pub(crate) use position::Position;
pub(crate) use start::{forget_removed_legs, open_leg, resume, route_new_events};
pub(crate) use steering::Steering;
pub(crate) use unread::Spans;
