//! The one ordered log, the records beside it, and how both are read, kept and trimmed.

pub(crate) use self::payload_file::payload_as_file;

mod aliases;
mod attachments;
mod audit;
mod channel_names;
mod directory_file;
mod fence;
mod files;
mod handle;
mod items;

mod message;
mod observers;
mod party_watchers;
mod payload_file;
mod policy_store;
mod reactions;
mod read_runs;
mod reader;
mod recent_changes;
mod records;
mod retention;
mod scan;
pub mod search;
mod signing_key;
mod size_limit;
pub mod store;
pub mod stored;
mod watchers;

pub(crate) use self::aliases::store_alias;
pub(crate) use self::attachments::{AttachmentViewer, attachments_of, may_have_files};
pub use self::audit::AuditEntry;
pub(crate) use self::audit::AuditLog;

pub(crate) use self::directory_file::DirectoryFile;
pub(crate) use self::fence::await_everywhere;
pub use self::files::{FILES_PATH, FileContent, TOKEN_PREFIX as FILE_TOKEN_PREFIX, Upload};
pub(crate) use self::files::{FileUrls, Files, UploadWriter, url_name_of};
pub(crate) use self::handle::Log;
pub(crate) use self::items::{ItemIndex, ItemRef};

pub(crate) use self::message::{Changes, MAX_CORRECTIONS, Message, erase_with_id};
pub(crate) use self::policy_store::{EffectHandler, FollowUp, PolicyStore, decode_policy_record};
pub(crate) use self::reactions::{MAX_REACTION_ENTRIES, Reactions, Reactor};
pub use self::reader::{Follower, Query, ReadError, Reading};
pub(crate) use self::reader::{LONGEST_WAIT, Reader};
pub use self::records::Records;
pub(crate) use self::records::{decode_record, event_at};
pub(crate) use self::retention::{Retention, TrimObserver, erase_ended};
pub(crate) use self::scan::{SCAN_PAGE, Scan};
pub use self::signing_key::SigningKey;
pub(crate) use self::size_limit::Admission;
