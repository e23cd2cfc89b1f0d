//! The one ordered log, the records beside it, and how both are read, kept and trimmed.

mod audit;
mod items;
mod keys;
mod policy_store;
mod reader;
mod records;
mod retention;
mod signing_key;
pub mod store;
mod tail;

pub use self::audit::AuditEntry;
pub(crate) use self::audit::AuditLog;
pub(crate) use self::items::{ItemIndex, ItemRef};
pub(crate) use self::keys::{ADAPTER_RECORDS, bookmark_key, split_note_key};
pub(crate) use self::policy_store::{EffectHandler, FollowUp, PolicyStore, decode_policy_record};
pub(crate) use self::reader::{LONGEST_WAIT, Reader};
pub use self::reader::{Query, ReadError, Reading};
pub(crate) use self::records::{Records, decode_record};
pub(crate) use self::retention::{Retention, TrimObserver, erase_ended};
pub use self::signing_key::SigningKey;
pub use self::tail::GATEWAY_ID;
pub(crate) use self::tail::Log;
