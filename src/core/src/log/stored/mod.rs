//! The stored form of entries and records. Changing a name or a shape here changes the store's
//! format.
//!
//! These types stand apart from those of the settings and the API, which are thus free to change.
//! The store as a whole has the format's version, and a release that adds a field raises it. A new
//! field has a default, and is not written while it has that. The files in `golden` hold one of
//! each kind, as it is stored.

mod event;
mod policy;

pub use self::event::{StoredEvent, decode_event, encode_event};
pub(crate) use self::policy::{FilterFields, SharedSubscription, StoredPolicy};

#[cfg(test)]
mod tests;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
