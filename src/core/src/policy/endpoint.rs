//! The addresses that events are delivered to.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Address, Cursor, Name};

/// An address that we deliver to.
#[derive(Debug, Clone)]
pub(crate) struct Endpoint {
    pub(crate) address: Address,
    pub(crate) start: Cursor,
    /// When it was last sent a code.
    pub(crate) asked: Timestamp,
    /// The default subscriptions that it has been given. This is `None` until its own principal has
    /// used it.
    pub(crate) defaults: Option<Vec<Name>>,
    /// It has been given a subscription to its principal's personal events, once.
    pub(crate) greeted: bool,
    /// When it takes news, if its holder has chosen.
    pub(crate) news_while: Option<BTreeSet<Availability>>,
}

impl Endpoint {
    /// Makes one that has been given nothing, and that gets the events after `start`.
    pub(crate) fn new(address: Address, start: Cursor) -> Self {
        Self {
            address,
            start,
            asked: Timestamp::now(),
            defaults: None,
            greeted: false,
            news_while: None,
        }
    }
}

/// How ready somebody is for news.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Availability {
    Chatty,
    Online,
    Away,
    LongAway,
    Busy,
    Offline,
}

impl Availability {
    pub(crate) const TAKE_NEWS_BY_DEFAULT: [Self; 4] =
        [Self::Chatty, Self::Online, Self::Away, Self::LongAway];
}
