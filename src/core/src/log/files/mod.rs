//! The files of events: each stored once, and for as long as an event has it.

mod catalog;
mod content;
mod upload;
mod urls;

pub(crate) use self::catalog::Files;
pub use self::content::FileContent;
pub use self::upload::Upload;
pub(crate) use self::upload::UploadWriter;
pub use self::urls::{FILES_PATH, TOKEN_PREFIX};
pub(crate) use self::urls::{FileGrant, FileUrls, url_name_of};
