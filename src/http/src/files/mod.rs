//! Files over HTTP: uploads, and the route that serves them.

mod download;
mod multipart;
mod range;
mod upload;

pub use self::download::routes;
pub use self::multipart::{peek_multipart, read_multipart};
pub use self::upload::UploadBody;
