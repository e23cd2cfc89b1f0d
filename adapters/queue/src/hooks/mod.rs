//! Hooks: URLs at which tools post in their own formats.

mod error;
mod formats;
mod issued;
mod manage;
mod post;
mod receive;
mod registry;
mod secret;
mod service;
mod settings;
mod translator;

use std::sync::Arc;

use windrose_http::Routes;

pub use self::error::FormatError;
pub(crate) use self::issued::{CREDENTIALS, PERSONAL_TABLES};
pub(crate) use self::registry::Hooks;
pub use self::secret::{WeakSecret, check_hook_secret};
pub use self::settings::{ConfiguredHook, HookSettings};

pub(crate) fn routes(hooks: Arc<Hooks>) -> Routes {
    manage::routes(Arc::clone(&hooks)).merge(receive::routes(hooks))
}
