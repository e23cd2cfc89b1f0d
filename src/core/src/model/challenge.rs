//! Asking an endpoint to agree to a subscription.

use serde::Deserialize;

use super::event::Event;
use super::ids::SubscriptionId;

/// What a notice holds that asks an endpoint to agree to a subscription.
#[derive(Debug, Deserialize)]
pub struct Challenge {
    pub subscription: SubscriptionId,
    pub code: String,
}

impl Challenge {
    pub fn asked_by(event: &Event) -> Option<Self> {
        serde_json::from_slice(
            &event
                .content
                .payload
                .as_ref()
                .filter(|_| event.is_notice())?
                .bytes,
        )
        .ok()
    }
}
