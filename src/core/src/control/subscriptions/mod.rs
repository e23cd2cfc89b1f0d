//! A holder's own dealings with subscriptions.

mod changing;
mod choosing;
mod creating;
mod finding;
mod request;

pub use self::changing::{confirm, pause, resume, revise, unsubscribe, unsubscribe_all};
pub use self::choosing::{Chosen, choose};
pub use self::creating::{subscribe, subscribe_all};
pub use self::finding::{applications, get, list, own_page, own_subscriptions, subscriptions_to};
pub(crate) use self::finding::{find, may_see};
pub(crate) use self::request::prepare;
pub use self::request::{Consent, SubscribeRequest};
