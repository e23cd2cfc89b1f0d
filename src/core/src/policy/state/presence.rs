//! Whose presence is shown, and to whom.

use super::PolicyState;
use crate::model::{PrincipalName, chat_channel};
use crate::policy::{Caller, Exposure};

impl PolicyState {
    /// Whether a name is that of one of the site's people, who is not disabled.
    pub(crate) fn is_active(&self, name: &PrincipalName) -> bool {
        let directory = &self.directory;
        let belongs = directory.source().is_none() || directory.knows(name);
        belongs && directory.disabled(name).is_none()
    }

    /// Gives the most private exposure that a caller may see. Only those who could write to a person see any.
    pub(crate) fn exposure_seen_by(&self, viewer: &Caller) -> Option<Exposure> {
        if !viewer.sender.verified || self.authorize(viewer, &chat_channel()).is_err() {
            return None;
        }
        if viewer.is_authenticated {
            Some(Exposure::Site)
        } else {
            Some(Exposure::Outside)
        }
    }
}
