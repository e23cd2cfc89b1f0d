//! Getting events out: one cursor for each destination, and a worker for each that needs one.

mod adapter;
mod breaker;
mod budget;
mod context;
mod conversation_cache;
mod cursors;
mod dead_letters;
mod destination;
mod digest_period;
mod encodings;
mod fanout;
mod flood;
mod history;
mod layout;
mod omissions;
mod parcel;
mod queue;
mod registry;
mod renderer;
mod rendition;
mod service;
mod worker;

pub(crate) use self::adapter::{AdapterState, STOP_WITHIN};
pub(crate) use self::conversation_cache::Conversation;
pub(crate) use self::cursors::fold_checkpoints;
pub(crate) use self::dead_letters::DeadLetters;
pub(crate) use self::destination::Destination;
pub(crate) use self::history::{
    drop_ended_terms, drop_outlived, ended_terms_above, ended_terms_of,
};
pub(crate) use self::layout::Layout;
pub use self::layout::Wording;
pub use self::parcel::{Outbox, Outcome, Parcel, SendOne, Window, send_one_by_one};
pub(crate) use self::registry::Destinations;
pub(crate) use self::renderer::Renderer;
pub use self::rendition::{Parent, Relations, Rendition};
pub(crate) use self::service::Delivery;
