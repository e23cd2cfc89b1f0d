//! Managing the gateway while it runs. Each call is made for one caller, under the rules.
//!
//! What the calls return is meant to be shown, and holds nothing that the caller may not see.

pub mod addresses;
pub mod approvals;
pub mod archive;
pub mod audit;
pub mod backlog;
pub mod channels;
mod codes;
mod confirmation;
pub mod dead_letters;
pub mod deletion;
pub mod endpoints;
mod error;
pub mod explain;
pub mod files;
mod grants;
mod handle;
pub mod history;
pub(crate) mod hosting;
pub mod items;
pub mod listing;
pub mod locations;
mod members;
pub mod messages;
mod notices;
pub mod own_channels;
mod paging;
pub mod policies;
pub mod probe;
pub mod scan;
mod services;
mod session;
mod settling;
pub mod sign_in;
pub mod statistics;
pub mod status;
pub mod subscriptions;
pub mod tokens;
pub mod trace;
pub mod unread;
pub(crate) mod upkeep;
mod validation;
mod views;

pub(crate) use self::codes::Codes;
pub use self::error::ControlError;
pub use self::handle::Control;
pub use self::hosting::ReplyRecipient;
pub use self::paging::ListPage;
pub(crate) use self::services::Services;
pub use self::session::Session;
pub use self::views::SubscriptionView;
pub(crate) use self::views::subscription_views;
