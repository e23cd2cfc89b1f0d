//! The stored form of entries and records. Changing a name or a shape here changes the store's
//! format.
//!
//! These types stand apart from those of the settings and the API. Only small values, such as a
//! channel or a state, have one serde form for all three, and the golden files hold them to it.
//! [`tables`] gives each kind of record its key and its version. A new field has a default, and is
//! not written while it has that. The crate's folder `golden` holds each kind as it is stored.

mod adapters;
mod attachment;
mod change;
mod checkpoint;
mod cluster;
mod delivery;
mod directory;
mod event;
mod flood;
mod inbox;
mod omissions;
mod policy;
mod presence;
mod sender;
mod table;
pub mod tables;
mod terms;
mod unread;

pub(crate) use self::adapters::{AdapterIds, Known, Register};
pub(crate) use self::attachment::PendingUpload;
pub use self::attachment::StoredFile;
pub(crate) use self::checkpoint::{Checkpoint, CheckpointId, EndpointKey};
pub(crate) use self::cluster::{Backlog, Held, Holder, Member, MemberId};
pub use self::delivery::DeadLetterState;
pub(crate) use self::delivery::{DeadLetter, SavedCursor};
pub(crate) use self::directory::{CopyRecord, RefreshRecord};
pub use self::event::{StoredEvent, decode_event, encode_event};
pub(crate) use self::flood::{
    FloodRecord, Flow, FlowId, HeldMessages, MessageMarks, RateWindow, RecentMessage,
};
pub(crate) use self::inbox::InboxMarks;
pub(crate) use self::omissions::{Cause, Omissions, PassReason};
pub(crate) use self::policy::StoredPolicy;
pub(crate) use self::presence::{PersonsPresence, PresenceShard};
pub use self::table::{Format, Key, Prefix, Table};
pub(crate) use self::terms::{Consumer, ConsumerId, EndedTerms, LinkTerms};
pub(crate) use self::unread::UnreadSpans;

#[cfg(test)]
mod tests;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
