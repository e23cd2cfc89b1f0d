//! What a link that follows a feed keeps in the store.

use serde::{Deserialize, Serialize};
use windrose_core::log::SigningKey;
use windrose_core::model::Digest;

use super::history::History;
use super::news::News;
use super::schedule::Schedule;

/// What is polled. The serde form is the stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Source {
    pub(super) url: String,
    pub(super) is_feed: bool,
    pub(super) etag: Option<String>,
    pub(super) modified: Option<String>,
}

/// One subscription at a hub. The serde form is the stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct HubSubscription {
    pub(super) hub: String,
    pub(super) topic: String,
    pub(super) callback: String,
    pub(super) secret: Option<String>,
}

/// The serde form is the stored format.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Bookmark {
    /// The source is unknown until the first fetch, which is not news.
    pub(super) source: Option<Source>,
    #[serde(flatten)]
    pub(super) history: History,
    /// These entries wait for a rule that lets the link publish them. The oldest is first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) waiting: Vec<News>,
    #[serde(rename = "held")]
    pub(super) active: Option<HubSubscription>,
    #[serde(rename = "asked")]
    pub(super) requested: Option<HubSubscription>,
    pub(super) schedule: Schedule,
    /// This is the digest of the settings that the schedule was made under.
    pub(super) settings: Option<Digest>,
}

impl Bookmark {
    /// A request that is pending comes first.
    pub(super) fn subscriptions_at<'a>(
        &'a self,
        token: &'a str,
    ) -> impl Iterator<Item = &'a HubSubscription> {
        self.requested
            .iter()
            .chain(&self.active)
            .filter(|subscription| SigningKey::is_same(&subscription.callback, token))
    }
}

#[cfg(test)]
mod tests {
    use windrose_core::log::stored::tables::bookmarks;
    use windrose_core::testing::assert_golden;

    use super::*;

    #[test]
    fn records_keep_their_stored_form() {
        assert_golden("bookmarks", &bookmarks::<Bookmark>());
    }
}
