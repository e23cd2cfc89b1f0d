//! Getting events out: one cursor and one worker for each destination.

mod adapter;
mod breaker;
mod context;
mod dead_letters;
mod destination;
mod digest_period;
mod history;
mod omissions;
mod parcel;
mod registry;
mod saved_cursor;
mod service;
mod unread;
mod worker;

pub(crate) use self::adapter::{AdapterState, Backlog, STOP_WITHIN};
pub use self::dead_letters::DeadLetterState;
pub(crate) use self::dead_letters::{DeadLetter, DeadLetters};
pub(crate) use self::destination::Destination;
pub(crate) use self::history::{Consumer, ConsumerId, EndedTerms, LinkTerms, drop_outlived};
pub(crate) use self::omissions::{Cause, Omissions};
pub use self::parcel::{Outbox, Outcome, Parcel, SendOne, Window, send_one_by_one};
pub(crate) use self::registry::Destinations;
pub(crate) use self::saved_cursor::SavedCursor;
pub(crate) use self::service::Delivery;
pub(crate) use self::unread::UnreadSpans;
