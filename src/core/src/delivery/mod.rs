//! Getting events out: one cursor and one courier for each destination.

mod adapter;
mod breaker;
mod context;
mod dead_letters;
mod destination;
mod digest_period;
mod history;
mod omissions;
mod parcel;
mod position;
mod registry;
mod service;
mod unread;
mod worker;

pub(crate) use self::adapter::{AdapterState, Backlog, STOP_WITHIN};
pub use self::dead_letters::Fate;
pub(crate) use self::dead_letters::{DeadLetter, DeadLetters};
pub(crate) use self::destination::Destination;
pub(crate) use self::history::{EndedTerms, LinkTerms, Taker, TakerId, drop_outlived};
pub(crate) use self::omissions::{Cause, Omissions};
pub use self::parcel::{Outbox, Outcome, Parcel, SendOne, Window, send_one_by_one};
pub(crate) use self::position::Position;
pub(crate) use self::registry::Destinations;
pub(crate) use self::service::Delivery;
pub(crate) use self::unread::Spans;
