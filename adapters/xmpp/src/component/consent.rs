//! Who lets the site's people see that they are online.

use serde::{Deserialize, Serialize};
use windrose_core::log::stored::{Format, Table};
use windrose_core::model::Digest;

/// A presence subscription is no such consent, since the bot also asks for one to hold news back.
pub(super) static VISIBLE: Table<String, Consent> = Table::new(VISIBLE_PREFIX, Format::V2, |jid| {
    Digest::of(&[jid.as_bytes()]).to_string()
});
pub(super) const VISIBLE_PREFIX: &str = "visible/";

/// The serde form is the stored format.
#[derive(Serialize, Deserialize)]
pub(super) struct Consent {
    pub(super) jid: String,
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::assert_golden;

    use super::*;

    #[test]
    fn records_keep_their_stored_form() {
        assert_golden("visible", &VISIBLE);
    }
}
